"""Orders runs as git orders their commits, tells which belong to a branch, and gives them their tags."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from tazza_gate.history import Run
from tazza_gate.history.entries import RunEntries
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository
from tazza_gate.system.text import first_few, line

SHORTEST_HASH = 7  # characters, to which git abbreviates by default
HASH = re.compile(f"[0-9a-f]{{{SHORTEST_HASH},}}")


def by_ancestry(
    by_runner: Mapping[str, list[RunEntries]], store: Path, repository: Path | None
) -> dict[str, list[RunEntries]]:
    """Put parents before their children. A commit that git does not know keeps its place.

    asv's dates are the authors', which a rebase leaves out of order.
    """
    ranks = _ranks(store, repository, {each.run.commit for runs in by_runner.values() for each in runs})
    ordered = {}
    for name, runs in by_runner.items():
        known = iter(sorted((each for each in runs if each.run.commit in ranks), key=lambda r: ranks[r.run.commit]))
        ordered[name] = [next(known) if each.run.commit in ranks else each for each in runs]
    return ordered


def on_branch(
    runner: str, runs: list[RunEntries], repository: Repository, tip: str, warnings: list[str]
) -> list[RunEntries]:
    """Keep the runs that lead to `tip`. A store also holds those of topic branches, and of commits rebased away.

    Only the latest of the others get a warning, since someone may be looking for them.
    """
    commits = [each.run.commit for each in runs]
    if (kept := _commits_leading_to(repository, tip, set(commits))) is None:
        return runs
    if latest := [*itertools.takewhile(lambda commit: commit not in kept, reversed(commits))]:
        shown = first_few([commit[:10] for commit in latest])
        warnings.append(f"{runner}: {len(latest):,} result(s) do not lead to {tip[:10]}, and were left out: {shown}")
    return [each for each in runs if each.run.commit in kept]


def add_tags(runs: Iterable[Run], inside: Path) -> None:
    """Give the runs their commits' tags, if the file or folder is inside a repository. Hashes may be abbreviated."""
    if not (runs := [run for run in runs if HASH.fullmatch(run.commit)]):
        return
    try:
        listing = Repository(inside if os.path.isdir(inside) else inside.parent).git("show-ref", "--tags", "-d")
    except BadInput:  # no repository, or no tags
        return
    # An annotated tag is listed twice, the second time with its commit and `^{}`.
    refs = (each.split(" refs/tags/", 1) for each in listing.split("\n"))
    by_prefix = defaultdict(list)
    for tag, commit in {name.removesuffix("^{}"): commit for commit, name in refs}.items():
        by_prefix[commit[:SHORTEST_HASH]].append((commit, line(tag)))
    for run in runs:
        alike = by_prefix.get(run.commit[:SHORTEST_HASH], [])
        run.tags[:] = [tag for commit, tag in alike if commit.startswith(run.commit)]


def _ranks(store: Path, repository: Path | None, commits: Collection[str]) -> dict[str, int]:
    """Number the commits that git knows, parents first. Only a repository that the user named must know any."""
    if not (repository or any(map(HASH.fullmatch, commits))):
        return {}
    if repository and not os.path.isdir(repository):
        raise BadInput(f"{repository} is not a folder; give --repo a clone of the measured project")
    try:
        known = Repository(repository or store).git("rev-list", "--all", "--date-order", "--reverse").split()
    except BadInput:
        if repository:
            raise
        return {}
    ranks = {commit: rank for rank, commit in enumerate(known) if commit in commits}
    if repository and not ranks:
        raise BadInput(f"{repository} has none of the measured commits; give --repo a clone of the measured project")
    return ranks


def _commits_leading_to(repository: Repository, tip: str, measured: Collection[str]) -> set[str] | None:
    """Return the longest chain of measured commits up to `tip`, each an ancestor of the next. None if `tip` is unknown.

    First parents alone would not do: a merge made by `git pull` has the branch's past as its second one.
    """
    listing = repository.try_git("rev-list", "--topo-order", "--reverse", "--parents", "--end-of-options", tip, "--")
    if listing is None:
        return None
    measured_so_far: dict[str, int] = {}
    best_parent: dict[str, str | None] = {}
    commit: str | None = None
    for commit, *parents in map(str.split, listing.splitlines()):
        best_parent[commit] = max(parents, key=lambda parent: measured_so_far.get(parent, 0), default=None)
        measured_so_far[commit] = measured_so_far.get(best_parent[commit] or "", 0) + (commit in measured)
    chain = set()
    while commit:
        chain.add(commit)
        commit = best_parent.get(commit)
    return chain.intersection(measured)
