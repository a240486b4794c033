"""What the page says of a commit."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tazza_gate.history import History
from tazza_gate.system import text
from tazza_gate.system.git import Repository

HASH = re.compile("[0-9a-f]{7,64}")


@dataclass(frozen=True)
class Commits:
    subjects: Mapping[str, str]
    url: str | None

    def subject(self, commit: str) -> str:
        return shown(self.subjects.get(commit, ""))

    @property
    def address(self) -> str | None:
        """What stands before a hash in a commit's web address, if that is http(s)."""
        return text.line(self.url) if self.url and re.match("https?://", self.url, re.IGNORECASE) else None

    def link(self, commit: str) -> str | None:
        """Return the commit's web address. A CSV file may call its runs anything, and only a hash has a page."""
        return f"{self.address}{commit}" if self.address and HASH.fullmatch(commit) else None


def short(commit: str) -> str:
    return commit[:10] if len(commit) >= 40 and HASH.fullmatch(commit) else shown(commit)


def shown(words: str) -> str:
    """Make a user's text safe and short enough for one line of the page."""
    return text.line(text.clipped(words, 400))


def subjects(history: History, path: Path) -> dict[str, str]:
    """Look up the subjects of the history's commits in the repository around `path`, as far as it knows them."""
    commits = {run.commit for runner in history.runners for run in runner.runs}
    commits |= {change.commit for change in history.changes}
    lengths = {len(commit) for commit in commits if HASH.fullmatch(commit)}
    folder = path if os.path.isdir(path) else path.resolve().parent
    if not (lengths and os.path.isdir(folder)):
        return {}
    log = Repository(folder).try_git("log", "--all", "--no-show-signature", "--format=%H %s") or ""
    rows = (row.partition(" ") for row in log.split("\n"))
    return {name[:length]: subject for name, _, subject in rows for length in lengths if name[:length] in commits}
