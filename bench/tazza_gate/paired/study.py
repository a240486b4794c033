"""Profiles one changed benchmark. The profilers are tried in turn, until one accounts for the change."""

import functools
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from tazza_gate.metrics import shown_time
from tazza_gate.paired import blame, layers, native_frames, operators, stacks
from tazza_gate.paired.blame import LEAST_SHARE, Blame
from tazza_gate.paired.edits import Edits, Profiled
from tazza_gate.paired.pairs import Both, Pair
from tazza_gate.paired.schedule import OUT_OF_TIME
from tazza_gate.paired.slices import MOST_RECOMPILING_CALLS, Plan, long_run_calls, long_slices, warm_up
from tazza_gate.paired.stacks import Stacks
from tazza_gate.probe.messages import Parts, Profile, Profiler, ProfileTorch, Reply, TorchParts
from tazza_gate.result import Benchmark, Move

Method = Profiler | Literal["torch"]

# In the order in which they are tried, with the share of the change that each must account for to be the last.
ENOUGH: dict[Method, float] = {"operators": 0.25, "torch": LEAST_SHARE, "tracing": 0.5, "sampling": 0.5}
BEYOND_LUCK = 0.2  # of a function's own time. A larger move needs no second pair
PROFILED_SECONDS = 0.035  # of a side's slices in each pair
SAMPLED_SECONDS, SAMPLED_SLICES = 0.3, 20  # likewise. Samples must be many to show a small change
MOST_PROFILED_SLICES = 40  # bounds the cost of a suite that declares many rounds
DEAR_SLICES = 6  # of long calls under torch's profiler, whose events take ten times as long to read
FEWEST_PROFILES = 3  # so that one which was interrupted stands out
LONG_SECONDS = 0.5  # a change so large is no interruption
LEAST_SAMPLED_SECONDS = 0.01  # of calls that cannot be repeated. Fewer give too few samples
MOST_EVENTS = 1_500_000  # calls and returns that a side may trace in a pair, which takes a second or two
DENSE = 0.25  # of the calls' own time. If tracing adds more, they are sampled too
MISJUDGED = 4  # times what further calls should add to the time of tracing: so much they may add on a busy machine
CLEAR = 0.25  # of the change. Samples with more noise cannot overrule tracing
SEEN = 0.1  # of a function's traced move. If samples show less, they have missed it
UNEVEN = 0.05  # of the time that tracing adds: so much may differ between two processes
UNSEEN = "under the profiler, no function of the calling thread took longer by enough to account for it"


class Finding(NamedTuple):
    """What one profiler shows."""

    by: Method
    moved: list[Move]
    seconds: Both[Stacks]
    is_rough: bool = False  # tracing took much of the time itself, or samples were too few
    is_exact: bool = False  # its first row is a fact, such as a new graph break, whatever its times
    is_other_work: bool = False  # its first row has other calls or inputs on head, so it needs no second pair


class Study:
    def __init__(self, benchmark: Benchmark, plan: Plan, edits: Edits, compiles: bool) -> None:
        self.benchmark, self.plan, self.edits, self.compiles = benchmark, plan, edits, compiles
        self.calls_of = shown_time(benchmark.causes).profiled
        self.by_mean = self.calls_of == "long run"
        self.sign = -1 if benchmark.verdict == "faster" else 1 if benchmark.rises else 0  # or else only memory rose
        seconds = benchmark.base_seconds or 0, benchmark.head_seconds or 0
        self.change = abs(seconds[1] - seconds[0])
        self.is_repeatable = self.calls_of != "first call" and not plan.is_exact
        self.methods = list(ENOUGH)  # that are still worth a try
        if not self.sign:
            self.methods = ["torch"]
        elif self.calls_of == "first call":  # it is imports and compilation, not operators
            self.methods = ["sampling"] if compiles else ["operators", "tracing", "sampling"]
        calls = 1 if self.calls_of == "first call" else plan.calls * plan.slices
        if "tracing" in self.methods and not self.is_repeatable and calls * max(seconds) < LEAST_SAMPLED_SECONDS:
            self.methods.remove("sampling")
        self.profiles: dict[Method, list[Both[Profiled]]] = defaultdict(list)
        self.torch_profiles: list[Both[TorchParts]] = []
        self.findings: dict[Method, Finding] = {}
        self.calls: Both[Stacks] = Both({}, {})  # their counts, if they were traced
        self.doubted: set[str] = set()  # the functions that tracing alone may have moved
        self.native: Both[Stacks] | str | None = None  # samples, or why there are none though they would help
        self.why_none = OUT_OF_TIME

    @property
    def best(self) -> Finding | None:
        findings = self.findings.values()
        large = [each for each in findings if self._share(each) >= ENOUGH[each.by]]
        return min(large, key=lambda each: each.is_rough) if large else max(findings, key=self._share, default=None)

    @property
    def is_done(self) -> bool:
        """Whether a further pair would tell no more."""
        if not (best := self.best) or not self.sign:
            return not self.methods or bool(best)
        is_large = all(blame.size(each) > BEYOND_LUCK * min(each.base, each.head) for each in best.moved[:1])
        count = len(self.torch_profiles if best.by == "torch" else self.profiles[best.by])
        is_scant = count < FEWEST_PROFILES and not self.by_mean and self.change < LONG_SECONDS
        return self._is_enough(best) and (is_large or best.is_exact or best.is_other_work) and not is_scant

    def add(self, pair: Pair, spy: native_frames.Spy) -> None:
        """Profile in one more pair."""
        if self.calls_of != "first call":
            warm_up(pair, self.plan)
        for by in list(self.methods):
            has_called = self._by_torch(pair) if by == "torch" else self._by_function(pair, by)
            if by in self.findings and self._is_enough(self.findings[by]):
                break
            if has_called and not self.is_repeatable:  # its calls are used up, so the next method has the next pair
                self.methods = [each for each in self.methods if each != by] or self.methods
                break
        best = self.best
        is_python = best and best.by in ("tracing", "sampling")
        if best and is_python and self.native is None and native_frames.would_help(best.seconds, self.sign, self.edits):
            self.native = spy.sample(pair, self.plan, self.edits) if self.is_repeatable else native_frames.NO_REPEAT

    def fill_in(self) -> None:
        benchmark, best = self.benchmark, self.best
        if not self.sign:
            benchmark.moved = best.moved if best else []
        elif not best:
            leave_out(benchmark, self.why_none)
        else:
            benchmark.moved = best.moved if self._share(best) >= LEAST_SHARE else []
            benchmark.flames = [
                stacks.flame("operators" if best.by in ("operators", "torch") else "functions", best.seconds)
            ]
            if isinstance(self.native, str):
                benchmark.undrawn = f"Native frames are missing, because {self.native}"
            elif self.native:
                native_frames.fill_in(benchmark, self.native, self.edits, self.calls)
            benchmark.unexplained = UNSEEN if benchmark.rises and not benchmark.moved else ""

    def _share(self, finding: Finding) -> float:
        """How much of the measured change it accounts for."""
        return 1 if finding.is_exact else sum(map(blame.size, finding.moved)) / (self.change or math.inf)

    def _is_enough(self, finding: Finding) -> bool:
        return self._share(finding) >= ENOUGH[finding.by] and not finding.is_rough

    def _slices(self, pair: Pair, by: Method) -> tuple[int, int, int]:
        """The calls and the rounds of a slice, and how many slices hold the calls that the figures are about."""
        plan, seconds = self.plan, self.benchmark.base_seconds or 1
        if self.calls_of == "first call":
            return 1, 1 + MOST_RECOMPILING_CALLS * (self.compiles and not plan.is_exact), 1
        if self.by_mean and not plan.is_exact:
            calls = long_run_calls(pair.ready.asked, Both(seconds, seconds))
            order, count = long_slices(plan, max(calls, plan.calls * plan.rounds * plan.slices), seconds)
            return order.calls, order.rounds, count
        if by == "sampling" and not plan.is_exact:
            joined = max(math.ceil(SAMPLED_SECONDS / SAMPLED_SLICES / plan.slice_seconds), 1)
            return plan.calls, plan.rounds * joined, plan.slices_for(SAMPLED_SECONDS / joined)
        is_dear = by == "torch" and self.is_repeatable and plan.slice_seconds >= PROFILED_SECONDS
        most = DEAR_SLICES if is_dear else MOST_PROFILED_SLICES
        return plan.calls, plan.rounds, min(plan.slices_for(PROFILED_SECONDS), most)

    def _grouped(self, slices: Sequence[Both[Reply]]) -> list[Both[Sequence[Reply]]]:
        """Each side's replies, for each profile. A rare cost is in few slices, so they then make one profile."""
        groups = [slices] if self.by_mean else [[each] for each in slices]
        return [Both(*zip(*group, strict=True)) for group in groups]

    def _by_torch(self, pair: Pair) -> bool:
        """Profile by module and operator, if the calls run any. It returns whether it made calls."""
        calls, rounds, count = self._slices(pair, "torch")
        is_worthwhile = not self.is_repeatable or operators.is_worthwhile(pair)
        slices = pair.alternate(ProfileTorch(calls, rounds), count * is_worthwhile)
        replies = [reply for both in slices for reply in both]
        if not (all(reply.parts for reply in replies) and any(map(operators.runs_operators, replies))):
            self.methods.remove("torch")
            return any(reply.parts for reply in replies)
        namers = [functools.partial(stacks.file_name, side=side) for side in self.edits.sides]
        self.torch_profiles += [Both(*map(operators.seen, both, namers)) for both in self._grouped(slices)]
        moved = operators.moved(self.torch_profiles, self.sign, self.by_mean)
        seconds = stacks.typical(operators.stacks(self.torch_profiles), self.by_mean)
        is_exact = self.sign >= 0 and operators.runs_differently(self.torch_profiles, self.by_mean)
        is_other_work = operators.leads_with_other_work(self.torch_profiles, self.sign, self.by_mean)
        self.findings["torch"] = Finding("torch", moved, seconds, is_exact=is_exact, is_other_work=is_other_work)
        return True

    def _by_function(self, pair: Pair, by: Profiler) -> bool:
        """Profile by function, or by the parts that the benchmark names. It returns whether it made calls."""
        calls, rounds, count = self._slices(pair, by)
        slices = [first := pair.ask(Profile(calls, rounds, by))]
        failure = first.base.failure or first.head.failure
        if by == "tracing" and not failure:
            self.calls = Both(*(each.calls for each in self._named(*self._grouped(slices))))
            events = max(sum(part.events for part in reply.parts) for reply in first) * calls * rounds * count
            failure = "it makes too many calls to trace" * (events > MOST_EVENTS and self.is_repeatable)
        slices += pair.alternate(Profile(calls, rounds, by), 0 if failure else count - 1)
        if failure := failure or next((reply.failure for both in slices for reply in both if reply.failure), ""):
            self.methods.remove(by)
            self.why_none = self.why_none if by == "operators" else failure
            return by != "operators"
        for part in (*first.base.parts, *first.head.parts) if self.calls_of == "first call" else ():
            part.seconds *= rounds  # the calls that recompile count as one with the first
        self.profiles[by] += map(self._named, self._grouped(slices))
        self.findings[by] = self._find(by)
        return True

    def _named(self, replies: Both[Sequence[Parts]]) -> Both[Profiled]:
        """The same cost of tracing is taken off both sides, so that it cancels out."""
        event_seconds = statistics.fmean(reply.event_seconds for side in replies for reply in side)
        return Both(*map(self.edits.named, replies, self.edits.sides, itertools.repeat(event_seconds)))

    def _find(self, by: Profiler) -> Finding:
        profiles = self.profiles[by]
        slices = [Both(base.seconds, head.seconds) for base, head in profiles]
        seconds = stacks.typical(slices, self.by_mean)
        blamed = Blame.of(seconds, self.calls, self.edits.own, self.edits.edited)
        kept = itertools.compress(slices, stacks.undisturbed(slices, self.by_mean))
        by_function = [Both(*map(blamed.by_function, both)) for both in kept]
        if by == "operators":
            return Finding(by, layers.moved(by_function, self.sign, self.by_mean), _by_module(seconds))
        moves = blame.moves(by_function, self.sign, self.by_mean)
        if by == "tracing":
            return self._from_traces(moves, blamed)
        moved = self._with_traced(list(map(blamed.detailed, blame.largest(moves))))
        return Finding(by, moved, seconds, is_rough=blame.noise(by_function) > CLEAR * self.change)

    def _from_traces(self, moves: Sequence[Move], blamed: Blame) -> Finding:
        """Prefer the moves that the cost of tracing cannot have made, if those alone account for the change."""
        base, head = (blamed.by_function(each.overhead) for each in self.profiles["tracing"][0])
        totals = [sum(side.values()) for side in blamed.seconds]

        def is_sure(move: Move) -> bool:
            old, new = base.get(move.name, 0), head.get(move.name, 0)
            return blame.size(move) > MISJUDGED * max(self.sign * (new - old), 0) + UNEVEN * new

        self.doubted = {each.name for each in moves if not is_sure(each)}
        slowed = max(totals[0] / (self.benchmark.base_seconds or math.inf), 1)
        sure = blame.largest(filter(is_sure, moves))
        suffices = sum(map(blame.size, sure)) >= ENOUGH["tracing"] * slowed * self.change
        moved = list(map(blamed.detailed, sure if suffices else blame.largest(moves)))
        is_dense = max(sum(base.values()), sum(head.values())) > DENSE * min(totals)
        is_rough = is_dense or any(each.name in self.doubted for each in moved[:1])
        return Finding("tracing", moved, blamed.seconds, is_rough and "sampling" in self.methods)

    def _with_traced(self, sampled: list[Move]) -> list[Move]:
        """Samples give truer sizes, but give a function's last operation to a caller of it. Tracing puts that right."""
        if not (traced := self.findings.get("tracing")):
            return sampled
        sizes = {each.name: blame.size(each) for each in sampled}
        sure = [each for each in traced.moved if each.name not in self.doubted]
        missed = [each for each in sure if sizes.get(each.name, 0) < SEEN * blame.size(each)]
        callers = {name for side in traced.seconds for x in side for each in missed if each.name in x for name in x}
        misplaced = callers.intersection(sizes) - self.doubted - {each.name for each in sure}
        lost, found = sum(sizes[name] for name in misplaced), sum(map(blame.size, missed))
        if not misplaced or found < lost / 2:
            return sampled
        scale, replaced = min(lost / found, 1), misplaced | {each.name for each in missed}
        resized = [replace(each, base=each.base * scale, head=each.head * scale) for each in missed]
        return blame.largest([*resized, *(each for each in sampled if each.name not in replaced)])


def leave_out(benchmark: Benchmark, why: str) -> None:
    """Say why a change of time has no profile."""
    if benchmark.rises:
        benchmark.unexplained = f"it was not profiled, because {why}"
    elif benchmark.verdict == "faster":
        benchmark.undrawn = f"It was not profiled, because {why}"


def _by_module(seconds: Both[Stacks]) -> Both[Stacks]:
    """Make a stack of each part that a benchmark has named as "module.path: operator"."""

    def stack_of(name: str) -> stacks.Stack:
        module, _, operator = name.rpartition(": ")
        return *filter(None, module.split(".")), operator

    return Both(*({stack_of(name): own for (name,), own in side.items()} for side in seconds))
