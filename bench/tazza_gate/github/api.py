"""GitHub's REST API, for one repository. It needs only the standard library."""

import contextlib
import itertools
import json
import sys
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

AUTHOR = "github-actions[bot]"
PAGE_SIZE = 100


@dataclass(frozen=True)
class RepositoryApi:
    url: str
    token: str = field(repr=False)

    @classmethod
    def of_workflow(cls, env: Mapping[str, str]) -> Self:
        return cls(f"{env['GITHUB_API_URL']}/repos/{env['GITHUB_REPOSITORY']}", env["GITHUB_TOKEN"])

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

    def find_own(self, path: str, marker: str, **query: str) -> Any:
        """The first issue or comment of a listing that a workflow wrote and that starts with `marker`, or None."""
        ours = (each for each in self.listing(path, **query) if (each["user"] or {}).get("login") == AUTHOR)
        return next((each for each in ours if (each["body"] or "").startswith(marker)), None)


@contextlib.contextmanager
def exiting_if_refused(permission: str) -> Iterator[None]:
    """End the program with one line if a call fails. `permission` is what the job needs."""
    try:
        yield
    except urllib.error.HTTPError as error:
        hints = dict.fromkeys((403, 404), f" Give the job `{permission}`.")
        hints[410] = " Turn on the repository's issues, or delete this step."
        sys.exit(f"GitHub answered {error.code} {error.reason}.{hints.get(error.code, '')}")
    except OSError as error:
        sys.exit(f"GitHub could not be reached: {error}")
