"""Joins the lists of a project's suites into one, and knows which suite's processes run each benchmark."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tazza_gate.checkout.asv_config import AsvSuite
from tazza_gate.checkout.formats import Suites
from tazza_gate.checkout.side import Side
from tazza_gate.paired.selection import Selection
from tazza_gate.probe.messages import AsvAddress, AsvKind, AsvSetup, Ending, Listing

VALUE_KINDS = ("track", "mem", "peakmem")


class Batch(NamedTuple):
    """What one pair of processes is started for."""

    asv: AsvSetup | None  # None is pytest's suite
    names: Sequence[str] = ()


class _Place(NamedTuple):
    suite: AsvSuite
    file: str
    address: AsvAddress


@dataclass
class Routes:
    suites: Suites = field(default_factory=Suites)
    selection: Selection = field(default_factory=Selection)
    places: dict[str, list[_Place]] = field(default_factory=dict)  # of each asv benchmark: head's, then base's

    @classmethod
    def of(cls, suites: Suites, arguments: Sequence[str], sides: Sequence[Side]) -> "Routes":
        """`arguments` are pytest's on the command line. If they name only asv's files, pytest is not started."""
        if not suites.asv:
            return cls(suites)
        selection = Selection.parse(arguments, sides)
        only_asv = all(any(path.is_relative_to(suite.folder) for suite in suites.asv) for path in selection.paths)
        if selection.paths and only_asv and not any(map(selection.takes_file, suites.pytest_files)):
            suites = replace(suites, has_pytest=False)
        return cls(suites, selection)

    @property
    def asv_suites(self) -> list[AsvSuite]:
        return [suite for suite in self.suites.asv if self.selection.may_take_from(suite.folder)]

    def to_list(self) -> list[Batch]:
        """One batch for each suite."""
        return [*[Batch(None)] * self.suites.has_pytest, *(Batch(_setup(suite, {})) for suite in self.asv_suites)]

    def join(self, listings: Sequence[Listing | Ending], side: Side) -> Listing | Ending:
        """Make one listing of a side's answers to `to_list`, and note where its benchmarks are. Base comes first."""
        if not (is_head := side.name == "head"):
            self.places.clear()
        joined, asv_listings = (listings[0], listings[1:]) if self.suites.has_pytest else (Listing(), listings)
        if isinstance(joined, Ending):
            if is_head or not asv_listings:
                return joined
            joined = Listing()
        for suite, listing in zip(self.asv_suites, asv_listings, strict=True):
            if suite.folder not in (self.suites.head_asv if is_head else self.suites.base_asv):
                continue
            if is_head and (failure := self._failure(listing)):
                return failure
            if isinstance(listing, Listing):
                self._add(suite, listing, joined)
        return joined

    def batches(self, names: Sequence[str], head: Side) -> Iterator[Batch]:
        """Group benchmarks by their suites. The one of the first name comes first."""
        groups: dict[tuple[str, str] | None, dict[str, _Place | None]] = {}
        for name in names:
            place = self._place(name, head)
            is_alone = place and place.address.kind in VALUE_KINDS and not _forks(place.suite)
            groups.setdefault(place and (place.suite.folder, name if is_alone else ""), {})[name] = place
        for group in groups.values():
            first, addresses = next(iter(group.values())), {name: x.address for name, x in group.items() if x}
            yield Batch(first and _setup(first.suite, addresses), list(group))

    def value_kind(self, name: str) -> AsvKind | None:
        """The kind of a benchmark that gives a value. It is None for one that is timed."""
        kind = self.places[name][0].address.kind if name in self.places else None
        return kind if kind in VALUE_KINDS else None

    def _place(self, name: str, head: Side) -> _Place | None:
        """Where a benchmark is in the benchmark code that the sides have now. Head may have moved it."""
        places = self.places.get(name, [])
        return next((each for each in places if (head.tree / each.file).exists()), places[0]) if places else None

    def _failure(self, listing: Listing | Ending) -> Ending | None:
        if isinstance(listing, Ending):
            return listing
        for file, ending in listing.uncollected.items():
            if ending.outcome == "failed" and self.selection.takes_file(file):
                return replace(ending, message=f"{file}: {ending.message}")
        return None

    def _add(self, suite: AsvSuite, listing: Listing, joined: Listing) -> None:
        """A name that an earlier suite has taken gets its suite's folder in front."""
        joined.uncollected |= {file: x for file, x in listing.uncollected.items() if x.outcome == "skipped"}
        for own_name, listed in listing.benchmarks.items():
            name = f"{suite.folder}.{own_name}" if own_name in joined.benchmarks else own_name
            if listed.asv and self.selection.takes(name, listed.file):
                joined.benchmarks[name] = listed
                self.places.setdefault(name, []).insert(0, _Place(suite, listed.file, listed.asv))


def _setup(suite: AsvSuite, addresses: dict[str, AsvAddress]) -> AsvSetup:
    return AsvSetup(
        suite.config, suite.folder, list(suite.mirrors), suite.variables, suite.timeout, _forks(suite), addresses
    )


def _forks(suite: AsvSuite) -> bool:
    """asv, too, forks only on Linux."""
    return sys.platform == "linux" and not suite.spawns
