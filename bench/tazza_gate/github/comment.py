"""Keep one comment on a pull request up to date with the gate's result. It runs on a `workflow_run` event.

The pull request's code may have written the artifact. So the event names the pull request, and the comment is rendered
here from the result's data, which cannot hold a link or a mention. It needs only the standard library.
"""

import itertools
import json
import os
import sys
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from tazza_gate.report import markdown
from tazza_gate.result import FORMAT, Result

AUTHOR = "github-actions[bot]"
PAGE_SIZE = 100
MAX_RESULT_BYTES = 50_000_000
NO_REPORT = "## 💥 No verdict\n\nThe gate left no readable result for this commit. The run's log says why.\n"


@dataclass(frozen=True)
class RepositoryApi:
    url: str
    token: str = field(repr=False)

    def call(self, method: str, path: str, content: object = None) -> Any:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        data = None if content is None else json.dumps(content).encode()
        request = urllib.request.Request(f"{self.url}/{path}", data, headers, method=method)
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)

    def listing(self, path: str, **query: str) -> Iterator[Any]:
        for page in itertools.count(1):
            items = self.call("GET", f"{path}?{urllib.parse.urlencode({**query, 'per_page': PAGE_SIZE, 'page': page})}")
            yield from items
            if len(items) < PAGE_SIZE:
                return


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
    if data.get("shard"):
        raise ValueError("only one shard, whose pass says nothing of the others")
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


def report(path: Path) -> str:
    try:
        return markdown.render(read(path))
    except Exception as error:  # whatever is wrong with the file, an older verdict must not stay up
        print(f"The result cannot be read ({type(error).__name__}), or it is that of a lone shard.")
        return NO_REPORT


def main(env: Mapping[str, str]) -> None:
    repository = RepositoryApi(f"{env['GITHUB_API_URL']}/repos/{env['GITHUB_REPOSITORY']}", env["GITHUB_TOKEN"])
    run = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())["workflow_run"]
    numbers = pull_requests(repository, run)
    if len(numbers) != 1:  # two that share a branch have different bases, and the event does not say which was used
        print(f"No comment: {len(numbers)} open pull requests end at this run's commit.")
        return
    marker = f"<!-- tazza gate: {env['INPUT_ARTIFACT']} -->\n"
    footer = f"Commit {run['head_sha']}. [The run]({run['html_url']}) ended in `{run['conclusion']}`."
    content = {"body": f"{marker}{report(Path(env['TAZZA_REPORTS'], 'result.json'))}\n{footer}\n"}
    comments = f"issues/{numbers[0]}/comments"
    for comment in repository.listing(comments):
        if (comment["user"] or {}).get("login") == AUTHOR and comment["body"].startswith(marker):
            repository.call("PATCH", f"issues/comments/{comment['id']}", content)
            return
    repository.call("POST", comments, content)


if __name__ == "__main__":
    try:
        main(os.environ)
    except urllib.error.HTTPError as error:
        hint = " Give the job `pull-requests: write`." if error.code in (403, 404) else ""
        sys.exit(f"GitHub answered {error.code} {error.reason}.{hint}")
