"""Splits one gate among several machines, and notes what `tazza merge` needs to know that they ran the same gate."""

import dataclasses
import hashlib
import heapq
import json
import os
from collections.abc import Iterable, Iterator, Sequence

from tazza_gate.paired.matching import Matched
from tazza_gate.result import Benchmark, Shard
from tazza_gate.settings import GateSettings
from tazza_gate.system.git import Repository

# These say only how long to wait, so a shard that ran out of time can be run again with more.
MAY_DIFFER = ("budget", "timeout")


def part_of(whole: Matched, shard: Shard) -> Matched:
    """A shard's benchmarks, in the suite's order. Only their names decide, so every machine splits alike.

    Neighbours by name go to different shards, which spreads the parameters of a slow benchmark.
    """
    sizes = [(0, number) for number in range(1, shard.count + 1)]
    names: set[str] = set()
    for group in _groups(whole):
        size, number = sizes[0]
        heapq.heapreplace(sizes, (size + len(group), number))
        if number == shard.number:
            names.update(group)

    def own(benchmarks: list[Benchmark]) -> list[Benchmark]:
        return [each for each in benchmarks if each.name in names]

    return dataclasses.replace(
        whole, in_head=own(whole.in_head), in_skipped_files=own(whole.in_skipped_files), removed=own(whole.removed)
    )


def _groups(whole: Matched) -> list[list[str]]:
    """The names that stay together: a renamed benchmark's two, and every other alone. The dearest come first."""
    gone = {each.name for each in whole.dropped()}
    renamed = {each.name: each.renamed_from for each in whole.in_head if each.renamed_from in gone}
    groups = [[new, str(old)] for new, old in sorted(renamed.items())]
    for names in ({each.name for each in whole.in_head}.difference(renamed), gone.difference(renamed.values())):
        groups += ([name] for name in sorted(names))
    return groups


def describe(shard: Shard, whole: Matched, chosen: GateSettings, is_full: bool, selection: Sequence[str]) -> None:
    """Note in a shard which gate it is a part of."""
    settings = {name: value for name, value in dataclasses.asdict(chosen).items() if name not in MAY_DIFFER}
    settings["--all"] = is_full
    shard.settings = {name: json.dumps(value) for name, value in settings.items()}
    shard.selection, shard.suite_size, shard.suite_digest = list(selection), len(whole.all), digest_of_names(whole.all)


def digest_of_names(benchmarks: Iterable[Benchmark]) -> str:
    return _digest(sorted(each.name for each in benchmarks))


def digest_of_edits(repository: Repository) -> str:
    """A digest of what makes the work tree differ from its commit. Reports and logs that lie in it do not count."""
    return _digest(list(_edits(repository)))


def _edits(repository: Repository) -> Iterator[str]:
    for name in sorted(set(repository.edited_files())):
        yield name
        if (path := repository.root / name).is_symlink():
            yield os.readlink(path)
        elif path.is_file():
            with path.open("rb") as file:
                yield hashlib.file_digest(file, "sha256").hexdigest()
        elif (path / ".git").exists():
            yield Repository(path).find("HEAD") or ""
            yield from _edits(Repository(path))


def _digest(texts: list[str]) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()
