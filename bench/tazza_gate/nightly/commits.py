"""Chooses the commits that a night measures."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from tazza_gate.checkout.change import unused
from tazza_gate.probe.formats import pytest_sources
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository

TAGS = "tags"
MOST_BACKFILLED = 10_000  # half of the runs that a history may have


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


def to_backfill(repository: Repository, wanted: str, on_branch: Collection[str]) -> tuple[list[str], list[str]]:
    """List the commits of the tags, or the first parents in a range such as `v1..v2`, and its start.

    The second list has those that do not lead to the branch's newest commit, and so have no place in its history.
    """
    if wanted == TAGS:
        listing = repository.git("rev-list", "--no-walk", "--tags", "--")
    else:
        start, dots, end = wanted.partition("..")
        if end.startswith("."):
            raise BadInput(f"--backfill takes `{TAGS}`, a commit, or a range with two dots; not {wanted!r:.80}")
        first, last = (repository.commit(each or "HEAD") for each in (start, end if dots else start))
        if repository.try_git("merge-base", "--is-ancestor", first, last) is None:
            raise BadInput(f"in --backfill {wanted!r:.80}, the start does not lead to the end; put the older one first")
        listing = f"{repository.git('rev-list', '--first-parent', last, f'^{first}', '--')} {first}"
    commits = listing.split()
    if len(commits) > MOST_BACKFILLED:
        raise BadInput(f"--backfill {wanted!r:.80} has over {MOST_BACKFILLED:,} commits; give a shorter range")
    return [each for each in commits if each in on_branch], [each for each in commits if each not in on_branch]


def in_measuring_order(commits: Sequence[str], carried_from: Mapping[str, str]) -> list[str]:
    """Reverse commits that are given oldest first, but keep each one after the commit whose values it may carry."""
    groups: list[list[str]] = []
    for commit in commits:
        if groups and carried_from.get(commit) == groups[-1][-1]:
            groups[-1].append(commit)
        else:
            groups.append([commit])
    return [commit for group in reversed(groups) for commit in group]


def may_run_alike(repository: Repository, folder: Path, previous: str, commit: str) -> bool:
    """Whether two commits differ only in files of the kinds that seldom run, so that it is worth finding out.

    `folder` is the project's.
    """
    files = repository.git("diff", "--name-only", "--no-renames", "-z", previous, commit, "--").split("\0")
    project = "".join(f"{part}/" for part in folder.resolve().relative_to(repository.root).parts)
    return all(
        unused.ASIDE.fullmatch(file.removeprefix(project)) and not _is_benchmark_code(repository.root / file)
        for file in filter(None, files)
    )


def _is_benchmark_code(file: Path) -> bool:
    return file.name == "conftest.py" or (file.suffix == ".py" and pytest_sources.has_benchmarks(file))


def last_shared(repository: Repository, commit: str, tip: str) -> str | None:
    """Find the commit itself, or where it left the branch if that was rewritten. A fresh clone may know neither."""
    found = repository.find(commit)
    return repository.try_git("merge-base", found, tip) if found else None
