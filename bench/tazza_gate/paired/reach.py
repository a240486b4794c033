"""Finds out how near a change comes to each benchmark: from the sources, and by a survey that runs each one once."""

import dataclasses
import functools
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from tazza_gate.checkout.change import definitions, unused
from tazza_gate.checkout.change.definitions import Affected, Definition
from tazza_gate.checkout.change.running import RunningCode
from tazza_gate.checkout.dependencies import declared
from tazza_gate.checkout.syntax import parse
from tazza_gate.paired.pairs import Both, PairFactory
from tazza_gate.paired.schedule import FEW
from tazza_gate.paired.trial import Reach
from tazza_gate.probe.messages import Ending, Watch

CHECK_SECONDS = 1.0, 0.01  # in all and for each benchmark, to check by running them that a document is not read


class Change:
    """What differs between the sides."""

    def __init__(self, factory: PairFactory, holders: Collection[str], tell: Callable[[str], None]) -> None:
        """Make it once both suites are listed, while the sides still know what they loaded for that."""
        self.factory, self.tell = factory, tell
        self.base, self.head = base, head = factory.sides
        self.first = {str(folder / "conftest.py") for holder in holders for folder in PurePosixPath(holder).parents}
        self.first |= {*holders, *(file for file in base.loaded | head.loaded if not unused.is_aside(file, head))}
        self.differs_outside = (
            base.python != head.python
            or base.missing_submodules != head.missing_submodules
            or set(declared.read(base).requirements) != set(declared.read(head).requirements)
        )

    @functools.cached_property
    def running(self) -> RunningCode:
        return RunningCode(self.head, self.first)

    @functools.cached_property
    def used(self) -> set[str]:
        """The changed files, apart from those that the sources show to be unused."""
        return set(self.head.differing) - (unused.find(self.head.differing, self.head, self.running) - self.first)

    def out_of_reach(self, names: Sequence[str]) -> set[str]:
        """The benchmarks for which nothing that runs has changed. There are none if any changed file is used."""
        changed = {file for file in self.head.differing if not file.endswith(".pyc")}
        if self.differs_outside or changed & self.first or self.used or unused.builds_differ(self.base, self.head):
            return set()
        found, seconds = set(names), CHECK_SECONDS[0] + CHECK_SECONDS[1] * len(names)
        for name, endings in self._survey(names, Watch({}, {}, sorted(changed)), seconds):
            if any(each.sighting != "nothing" for each in endings) or changed & (self.base.loaded | self.head.loaded):
                self.used = changed  # the sources were misread
                return set()
            if any(each.outcome != "passed" or each.has_children for each in endings):  # a child's reads are not seen
                found.remove(name)
        return found

    def reach(self, names: Sequence[str], shared: Collection[str], survey_seconds: float) -> dict[str, Reach]:
        """How near the change comes to each benchmark. `shared` are the files that both sides run one version of."""
        found = dict.fromkeys(names, Reach.POSSIBLE)
        if len(names) <= FEW:
            return found
        files = self.used - set(shared)
        affected, is_understood = self._affected(files)
        data = [file for file in files if not file.endswith(".py")]
        watch = Watch(_by_file(affected.changed), _by_file(affected.dependent), data)
        if is_understood and not affected.changed:
            return dict.fromkeys(names, Reach.UNLIKELY)
        if not (is_understood or watch.changed or data):
            return found
        for name, endings in self._survey(names, watch, survey_seconds):
            sightings = {each.sighting for each in endings}
            is_seen_whole = all(each.outcome == "passed" and not each.has_children for each in endings)
            if "changed" in sightings:
                found[name] = Reach.SEEN
            elif is_understood and is_seen_whole and sightings == {"nothing"}:
                found[name] = Reach.UNLIKELY
        return found

    def _affected(self, files: Collection[str]) -> tuple[Affected, bool]:
        """What some changed files affect, and whether that is all: it is if they are plain modules."""
        running, sources = self.running, [file for file in files if file.endswith(".py")]
        old, new = ({file: parse(side.tree / file) for file in sources} for side in (self.base, self.head))
        others = {file: parse(self.head.tree / file) for file in running.files.difference(files) if sources}
        affected = definitions.affected(old, new, others)
        modules = [x for x in sources if x in running.files or running.is_package(PurePosixPath(x).parent)]
        is_plain = len(modules) == len(files) and running.is_complete and not self.differs_outside
        return affected, is_plain and not affected.has_unknown_effect and not unused.has_compiled(modules, self.head)

    def _survey(self, names: Sequence[str], watch: Watch, seconds: float) -> Iterator[tuple[str, Both[Ending]]]:
        """Run each benchmark once on both sides, until the time is up. It counts from the end of the first."""
        factory, deadline = dataclasses.replace(self.factory, watch=watch, checked=set(names)), None
        for number, visit in enumerate(factory.visit(names, lambda *_: None), 1):
            self.tell(f"surveying what the change reaches: {number:,} of {len(names):,}")
            yield visit.name, visit.endings
            if time.monotonic() > (deadline := deadline or time.monotonic() + seconds):
                return


def _by_file(found: Iterable[Definition]) -> dict[str, list[str]]:
    functions: dict[str, set[str]] = defaultdict(set)
    for definition in found:
        functions[PurePosixPath(definition.file).name] |= definition.functions
    return {file: sorted(names) for file, names in functions.items() if names}
