"""Chooses the commits that a night measures."""

import random
from collections.abc import Sequence

from tazza_gate.system.git import Repository


def since_last_night(repository: Repository, since: str | None, tip: str, most: int) -> list[str]:
    """List the first parents after `since`, oldest first, thinned evenly to `most`. Without `since`, the latest."""
    limit = f"^{since}" if since else f"--max-count={most}"
    commits = repository.git("rev-list", "--first-parent", tip, limit, "--").split()
    if since:  # after a merge the wrong way round, some first parents lack the last night's code
        descendants = set(repository.git("rev-list", "--ancestry-path", tip, limit, "--").split())
        commits = [commit for commit in commits if commit in descendants] or [tip]
    if len(commits) > most:
        commits = [commits[number * len(commits) // most] for number in range(most)]
    return commits[::-1]


def in_measuring_order(commits: Sequence[str], tip: str) -> list[str]:
    """Put `tip` first and shuffle the others. In their own order, a drift of the machine would look like a change."""
    shuffled = list(commits)
    random.Random(tip).shuffle(shuffled)
    return sorted(shuffled, key=lambda commit: commit != tip)


def last_shared(repository: Repository, commit: str, tip: str) -> str | None:
    """Find the commit itself, or where it left the branch if that was rewritten. A fresh clone may know neither."""
    found = repository.find(commit)
    return repository.try_git("merge-base", found, tip) if found else None
