"""Which results belong to a branch. A store also holds those of topic branches, and of commits rebased away."""

from collections.abc import Collection

from tazza_gate.system.git import Repository


def commits_leading_to(repository: Repository, tip: str, measured: Collection[str]) -> set[str] | None:
    """The most measured commits that lead to `tip`, each an ancestor of the next. None if git does not know `tip`.

    First parents alone would not do: a merge made by `git pull` has the branch's past as its second one.
    """
    listing = repository.try_git("rev-list", "--topo-order", "--reverse", "--parents", "--end-of-options", tip, "--")
    if listing is None:
        return None
    counts: dict[str, int] = {}
    best: dict[str, str | None] = {}
    commit: str | None = None
    for commit, *parents in map(str.split, listing.splitlines()):
        best[commit] = max(parents, key=lambda each: counts.get(each, 0), default=None)
        counts[commit] = counts.get(best[commit] or "", 0) + (commit in measured)
    found = set()
    while commit:
        found.add(commit)
        commit = best.get(commit)
    return found.intersection(measured)
