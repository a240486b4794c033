"""Finds out how near a change comes to each benchmark: from the sources, and by a survey that runs each one once."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from tazza_gate.checkout.change import definitions, unused
from tazza_gate.checkout.change.definitions import Definition
from tazza_gate.checkout.change.running import RunningCode
from tazza_gate.checkout.syntax import parse
from tazza_gate.paired.pairs import Both, PairFactory
from tazza_gate.paired.schedule import FEW, Budget
from tazza_gate.paired.trial import Reach
from tazza_gate.probe.messages import Ending, Watch

CHECK_SECONDS = 1.0, 0.01  # in all and for each benchmark, to check by running them that a document is not read
SURVEY_SHARE = 0.5  # of the budget, at most. The survey measures nothing


class Change:
    """What differs between the sides."""

    def __init__(self, factory: PairFactory, holders: Collection[str], tell: Callable[[str], None]) -> None:
        """Make it once both suites are listed, while the sides still know what they loaded for that."""
        self.factory, self.tell = factory, tell
        base, head = factory.sides
        first = {str(folder / "conftest.py") for holder in holders for folder in PurePosixPath(holder).parents}
        first |= {*holders, *(file for file in base.loaded | head.loaded if not unused.is_aside(file))}
        self.running = RunningCode(head, first)
        self.unused = unused.find(head.differing, head, self.running) - first
        self.differs_outside = base.python != head.python or base.missing_submodules != head.missing_submodules

    def out_of_reach(self, names: Sequence[str]) -> set[str]:
        """The benchmarks for which nothing that runs has changed. There are none if any changed file is used."""
        base, head = self.factory.sides
        if self.differs_outside or not self.unused.issuperset(head.differing) or unused.builds_differ(base, head):
            return set()
        found, seconds = set(names), CHECK_SECONDS[0] + CHECK_SECONDS[1] * len(names)
        watch = Watch({}, {}, [file for file in self.unused if not file.endswith(".pyc")])
        for name, endings in self._survey(names, watch, seconds):
            if any(each.sighting != "nothing" for each in endings) or self.unused & (base.loaded | head.loaded):
                self.unused = set()
                return set()
            if any(each.outcome != "passed" or each.has_children for each in endings):  # a child's reads are not seen
                found.remove(name)
        return found

    def reach(self, names: Sequence[str], shared: Collection[str], budget: Budget) -> dict[str, Reach]:
        """How near the change comes to each benchmark. `shared` are the files that both sides run one version of."""
        found = dict.fromkeys(names, Reach.POSSIBLE)
        if len(names) <= FEW:
            return found
        base, head = self.factory.sides
        files = set(head.differing) - self.unused - set(shared)
        old, new = ({x: parse(side.tree / x) for x in files if x.endswith(".py")} for side in (base, head))
        others = {file: parse(head.tree / file) for file in self.running.files - files}
        affected = definitions.affected(old, new, others)
        is_understood = not (self.differs_outside or affected.has_unknown_effect) and all(
            bool(new[file].body) if file in self.running.files else unused.is_aside(file) for file in files
        )
        data = [file for file in head.differing if not file.endswith((".py", ".pyc")) and file not in shared]
        watch = Watch(_by_file(affected.changed), _by_file(affected.dependent), data)
        for name, endings in self._survey(names, watch, SURVEY_SHARE * budget.seconds):
            sightings = {each.sighting for each in endings}
            is_seen_whole = all(each.outcome == "passed" and not each.has_children for each in endings)
            if "changed" in sightings:
                found[name] = Reach.SEEN
            elif is_understood and is_seen_whole and sightings == {"nothing"}:
                found[name] = Reach.UNLIKELY
        return found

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
