"""Keep one comment on a pull request up to date with the gate's result. It runs on a `workflow_run` event.

The pull request's code may have written the artifact. So the event names the pull request, and the comment is rendered
here from the result's data, which cannot hold a link or a mention. It needs only the standard library.
"""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

from tazza_gate.github.api import RepositoryApi, exiting_if_refused
from tazza_gate.report import markdown
from tazza_gate.result import FORMAT, Result

MAX_RESULT_BYTES = 50_000_000
MOST_JOBS = 256  # GitHub's limit for a matrix
MOST_BYTES = 64_000  # of all the jobs' reports. GitHub allows 65,536 characters
NO_REPORT = "## 💥 No verdict\n\nThe gate left no readable result for this commit. The run's log says why.\n"
NO_VERDICT = "no verdict"
VERDICTS = (NO_VERDICT, "broken", "regression", "inconclusive", "pass")  # the worst first
UNREPORTED = "**The run did not succeed, so a job may have left no result.**\n"


class Report(NamedTuple):
    """What one job found."""

    artifact: str
    verdict: str
    text: str


def pull_requests(repository: RepositoryApi, run: Any) -> list[int]:
    """The open ones whose newest commit the run measured. The event's own list is empty for a fork."""
    if run["event"] != "pull_request" or not (source := run["head_repository"]):
        return []
    found = repository.listing("pulls", state="open", head=f"{source['owner']['login']}:{run['head_branch']}")
    return [
        pull["number"]
        for pull in found
        if pull["head"]["sha"] == run["head_sha"] and (pull["head"]["repo"] or {}).get("id") == source["id"]
    ]


def read(path: Path) -> Result:
    if path.is_symlink() or path.stat().st_size > MAX_RESULT_BYTES:
        raise ValueError("not a result")
    data = json.loads(path.read_bytes())
    if data.pop("format") != FORMAT:
        raise ValueError("another format")
    result: Result = _typed(data, Result)
    return result


def _typed(data: Any, kind: Any) -> Any:
    """Turn JSON's objects into the dataclasses that a type names. Keys that a later tazza has added are passed over."""
    if data is None:
        return None
    if is_dataclass(kind):
        kinds = {each.name: each.type for each in fields(kind)}
        return kind(**{key: _typed(value, kinds[key]) for key, value in data.items() if key in kinds})  # type: ignore[operator]
    inner = next(filter(is_dataclass, get_args(kind)), None)
    if inner and get_origin(kind) is list:
        return [_typed(each, inner) for each in data]
    return _typed(data, inner) if inner else data


def reports(folder: Path) -> list[Report]:
    """The results among a run's artifacts, the worst first. Each has a folder, unless there is only one.

    Shards are left out, since the pass of one says nothing of the others.
    """
    found = []
    for path in sorted([*folder.glob("result.json"), *folder.glob("*/result.json")])[:MOST_JOBS]:
        artifact = re.sub(r"[^\w .,=+()-]", "?", path.parent.name)[:100]
        try:
            if not (result := read(path)).shard:
                found.append(Report(artifact, result.verdict, markdown.render(result)))
        except Exception as error:  # whatever is wrong with the file, an older verdict must not stay up
            print(f"A result cannot be read ({type(error).__name__}).")
            found.append(Report(artifact, NO_VERDICT, NO_REPORT))
    return sorted(found, key=lambda each: VERDICTS.index(each.verdict))


def joined(found: list[Report]) -> str:
    """One job's report; or a table of a matrix's jobs, and as many of their reports as fit."""
    if len(found) <= 1:
        return found[0].text if found else NO_REPORT
    passed = sum(each.verdict == "pass" for each in found)
    rows = "".join(f"| `{each.artifact}` | {each.verdict} |\n" for each in found)
    heading = f"## {markdown.ICONS.get(found[0].verdict, '💥')} {passed} of {len(found)} jobs pass"
    whole, left = f"{heading}\n\n| Job | Verdict |\n|:--|:--|\n{rows}", 0
    for each in found:
        opening = "<details open>" if each is found[0] and each.verdict != "pass" else "<details>"
        fold = (
            f"\n{opening}<summary><code>{each.artifact}</code>: {each.verdict}</summary>\n\n{each.text}\n</details>\n"
        )
        if len((whole + fold).encode()) <= MOST_BYTES:
            whole += fold
        else:
            left += 1
    return whole + (f"\n*Left out for length: {left} report(s). The jobs' summaries have them.*\n" if left else "")


def main(env: Mapping[str, str]) -> None:
    repository = RepositoryApi.of_workflow(env)
    run = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())["workflow_run"]
    numbers = pull_requests(repository, run)
    if len(numbers) != 1:  # two that share a branch have different bases, and the event does not say which was used
        print(f"No comment: {len(numbers)} open pull requests end at this run's commit.")
        return
    marker, found = f"<!-- tazza gate: {env['INPUT_ARTIFACT']} -->\n", reports(Path(env["TAZZA_REPORTS"]))
    warning = UNREPORTED * (run["conclusion"] != "success" and {each.verdict for each in found} == {"pass"})
    footer = f"Commit {run['head_sha']}. [The run]({run['html_url']}) ended in `{run['conclusion']}`."
    content = {"body": f"{marker}{warning}{joined(found)}\n{footer}\n"}
    comments = f"issues/{numbers[0]}/comments"
    if comment := repository.find_own(comments, marker):
        repository.call("PATCH", f"issues/comments/{comment['id']}", content)
    else:
        repository.call("POST", comments, content)


if __name__ == "__main__":
    with exiting_if_refused("pull-requests: write"):
        main(os.environ)
