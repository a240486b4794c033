"""Live pairs for a trial: each gives a reading, or withdraws the benchmark."""

from collections.abc import Callable, Iterator, Sequence

from tazza_gate.paired.pair import HEAD, Rig, Turns
from tazza_gate.paired.process import Message
from tazza_gate.paired.rule import LOOKS, Reading
from tazza_gate.paired.slices import Plan, time_benchmark
from tazza_gate.paired.trial import Case
from tazza_gate.result import Change

NO_RESIDENT = "this system does not tell peak resident memory, so only Python's and NumPy's allocations were gated"


class Rounds:
    def __init__(self, rig: Rig, tell: Callable[[str], None]) -> None:
        self.rig, self.tell = rig, tell
        self.plans: dict[str, Plan] = {}
        self.endings: dict[str, list[Message]] = {}  # of the withdrawn
        self.pedantic: set[str] = set()
        self.as_declared: set[str] = set()

    def __call__(self, cases: Sequence[Case]) -> Iterator[tuple[Case, Reading | None]]:
        named = {case.benchmark.name: case for case in cases}
        pair = max(len(case.readings) for case in cases) + 1
        effort = 1 if pair <= LOOKS[0] else 2  # with fewer benchmarks left, starting the pair is most of its cost

        def work(name: str, turns: Turns) -> tuple[Plan, Reading]:
            self.tell(f"pair {pair}: {list(named).index(name) + 1} of {len(named)} undecided")
            if turns.ready[HEAD]["declared"]:
                self.pedantic.add(name)
            return time_benchmark(turns, self.plans.get(name), name in self.as_declared, effort)

        for name, found, endings in self.rig.visit(list(named), work):
            case = named[name]
            if found and all(each["outcome"] == "passed" for each in endings):
                self.plans[name], reading = found
                yield case, self._complete(case, reading, *endings)
                continue
            if self._may_need_declared_calls(name, endings):
                self.as_declared.add(name)
            else:
                case.withdrawn, self.endings[name] = True, endings
            yield case, None

    def _complete(self, case: Case, reading: Reading, base: Message, head: Message) -> Reading:
        counts = [
            Change(name, base["counts"][name], count)
            for name, count in head["counts"].items()
            if name in base["counts"]
        ]
        case.benchmark.counts = [each for each in counts if each.base != each.head]
        if base["resident"] and head["resident"]:
            return reading._replace(resident_bytes=(base["resident"], head["resident"]))
        self.rig.shortcomings.add(NO_RESIDENT)
        return reading

    def _may_need_declared_calls(self, name: str, endings: list[Message]) -> bool:
        """A pedantic test may count its calls, or have input for only so many."""
        untried = name in self.pedantic and name not in self.as_declared and name not in self.plans
        return (
            untried
            and any(each["outcome"] == "failed" for each in endings)
            and not any(each.get("lost") for each in endings)
        )
