"""Tell people of a night's new regressions: open one issue, or comment on it while it is open.

Its argument is the file that `tazza nightly --json` wrote.
"""

import itertools
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tazza_gate.github.api import RepositoryApi, exiting_if_refused
from tazza_gate.nightly.state import Finding
from tazza_gate.nightly.summary import regression_lines
from tazza_gate.system import text

MARKER = "<!-- tazza nightly -->\n"
TITLE = "The nightly found a performance regression"
CLOSING = "Close this issue once they are mended or accepted. Until then, later regressions are added as comments."
MOST_CHARACTERS = 50_000  # GitHub allows 65,536
MOST_LINE_CHARACTERS = 1000
MOST_COMMITS = 20


@dataclass
class Report:
    """What is read of a night's JSON. Each of `new` is a finding, with its runner."""

    new: list[dict[str, object]]
    subjects: dict[str, str]


def describe(report: Report) -> str:
    """Markdown in which users' text is indented as code, where GitHub links and notifies nothing."""
    by_runner: dict[str, list[Finding]] = {}
    for each in report.new:
        by_runner.setdefault(str(each["runner"]), []).append(msgspec.convert(each, Finding))
    lines = [
        f"    {text.clipped(text.line(line), MOST_LINE_CHARACTERS)}"
        for runner, findings in by_runner.items()
        for line in (f"On {runner}", *regression_lines(findings, report.subjects))
    ]
    kept = sum(total <= MOST_CHARACTERS for total in itertools.accumulate(len(line) + 1 for line in lines))
    parts = [f"{len(report.new):,} new regression(s):", "\n".join(lines[:kept])]
    if lines[kept:]:
        parts.append("The list is cut short. The run's log has it all.")
    named = dict.fromkeys(each.bad for findings in by_runner.values() for each in findings if each.named)
    if commits := [each for each in named if each.isalnum()][:MOST_COMMITS]:
        parts.append(f"Commits: {', '.join(commits)}. `tazza gate COMMIT~1 COMMIT` shows where the time went.")
    return "\n\n".join(parts)


def main(file: Path, env: Mapping[str, str]) -> None:
    if not file.exists() or not (report := msgspec.json.decode(file.read_bytes(), type=Report)).new:
        print("No new regression was reported.")
        return
    run = f"{env['GITHUB_SERVER_URL']}/{env['GITHUB_REPOSITORY']}/actions/runs/{env['GITHUB_RUN_ID']}"
    body = f"{describe(report)}\n\n[The run]({run}) has the dashboard as an artifact."
    repository = RepositoryApi.of_workflow(env)
    if issue := repository.find_own("issues", MARKER, state="open"):
        repository.call("POST", f"issues/{issue['number']}/comments", {"body": body})  # an edit would notify nobody
    else:
        repository.call("POST", "issues", {"title": TITLE, "body": f"{MARKER}{body}\n\n{CLOSING}"})


if __name__ == "__main__":
    with exiting_if_refused("issues: write"):
        main(Path(sys.argv[1]), os.environ)
