"""Adds what py-spy sees in compiled code to an explanation, and tells when that code's layout may be the cause."""

import builtins
import math
import os
import shutil
import sys
import sysconfig
from collections import Counter

from tazza_gate.paired import blame, stacks
from tazza_gate.paired.blame import Blame
from tazza_gate.paired.edits import Edits
from tazza_gate.paired.pairs import Both, Pair
from tazza_gate.paired.slices import Plan
from tazza_gate.paired.stacks import Stack, Stacks
from tazza_gate.probe.messages import Profile
from tazza_gate.result import Benchmark, Move

MOST_REBUILT, MOST_OTHERS = 12, 2  # benchmarks that are sampled, at 4 s each: if an extension changed, and if not
FEWEST_SAMPLES = 25  # of a side
MOST_RECORDINGS = 3  # on a busy machine, one gives few samples
ERRORS, ERRORS_IF_REACHED = 3, 1.5  # standard errors of the counts, by which a function must move to be named
LARGEST_BY_LAYOUT = 1.5  # a ratio of times, beyond which layout is not a likely cause
NOTABLE = 0.05  # of a side's samples. A function with so many that the other side never runs is no matter of layout
NO_REPEAT = "its calls cannot be repeated for py-spy to sample them"


def would_help(seconds: Both[Stacks], sign: int, edits: Edits) -> bool:
    """Whether compiled code differs, or most of the change lies in calls of some that is not Python's own."""
    moves = {x: max(sign * (seconds.head.get(x, 0) - seconds.base.get(x, 0)), 0) for side in seconds for x in side}
    in_extensions = sum(move for stack, move in moves.items() if stack and _is_of_extension(stack[-1]))
    return edits.is_rebuilt or edits.has_other_dependencies or in_extensions > sum(moves.values()) / 2


def _is_of_extension(name: str) -> bool:
    first = name.partition(".")[0]
    return " " not in name and "." in name and first not in sys.stdlib_module_names and not hasattr(builtins, first)


class Spy:
    """py-spy, for one gate."""

    def __init__(self) -> None:
        self.program = shutil.which(
            "py-spy", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        )
        self.failure = "" if self.program else "py-spy is not installed beside tazza"
        self.count = 0

    def sample(self, pair: Pair, plan: Plan, edits: Edits) -> Both[Stacks] | str:
        """The counts of samples on both sides, or why there are none."""
        most = MOST_REBUILT if edits.is_rebuilt else MOST_OTHERS
        if self.failure or self.count >= most:
            return self.failure or f"only the {most} largest changes in compiled code have them; select it alone"
        self.count += 1
        pair.place(on_core=False, hold=False)  # or py-spy would be held to the same core
        samples = Both(Counter[Stack](), Counter[Stack]())
        for _ in range(MOST_RECORDINGS):
            self.failure = "a process hung or died under py-spy"  # this stays if there is no reply
            replies = pair.ask(Profile(plan.calls, 1, "native", str(self.program)))
            for counts, reply, side in zip(samples, replies, edits.sides, strict=True):
                counts.update(edits.named([reply], side, 0).seconds)
            self.failure = replies.base.failure or replies.head.failure
            fewest = min(counts.total() for counts in samples)
            if self.failure or fewest >= 2 * FEWEST_SAMPLES:
                break
        return self.failure or ("py-spy took too few samples" if fewest < FEWEST_SAMPLES else Both[Stacks](*samples))


def fill_in(benchmark: Benchmark, samples: Both[Stacks], edits: Edits, traced: Both[Stacks]) -> None:
    """Draw the samples, and name the project's native functions that moved. `traced` are Python's stacks, if known."""
    times = benchmark.base_seconds or 0, benchmark.head_seconds or 0
    worth = [time / sum(side.values()) for time, side in zip(times, samples, strict=True)]  # of a sample, in seconds
    seconds = Both[Stacks](*({x: count * worth[at] for x, count in side.items()} for at, side in enumerate(samples)))
    benchmark.flames.append(stacks.flame("native frames", seconds))

    def is_sure(move: Move) -> bool:
        """A function's share of the samples is binomial."""
        shares = [
            min(amount / (time or math.inf), 1) for amount, time in zip((move.base, move.head), times, strict=True)
        ]
        variance = sum(share * (1 - share) * time * one for share, time, one in zip(shares, times, worth, strict=True))
        return blame.size(move) > (ERRORS_IF_REACHED if move.name in edits.reached else ERRORS) * math.sqrt(variance)

    blamed = Blame.of(seconds, Both({}, {}), edits.own, edits.edited)
    by_function = Both(*map(blamed.by_function, seconds))
    found = blame.moved([by_function], 1 if times[1] > times[0] else -1, by_mean=True)
    if (sure := list(filter(is_sure, found))) and sure[0].name in edits.compiled:
        benchmark.moved = list(map(blamed.detailed, sure))
    if found and found[0].name in edits.compiled and _is_untouched(benchmark, samples, traced, edits):
        benchmark.layout = found[0].name


def _is_untouched(benchmark: Benchmark, samples: Both[Stacks], traced: Both[Stacks], edits: Edits) -> bool:
    """Whether both sides run the same functions of a rebuilt extension, and nothing that the change may bear on."""

    def share(name: str, side: Stacks) -> float:
        return sum(count for stack, count in side.items() if name in stack) / sum(side.values())

    ran = {name for side in (*samples, *traced) for stack in side for name in stack}
    shares = [[share(name, side) for side in samples] for name in ran & edits.compiled]
    return (
        edits.is_rebuilt
        and abs(math.log(benchmark.ratio or math.inf)) <= math.log(LARGEST_BY_LAYOUT)
        and ran.isdisjoint(edits.edited | edits.reached)
        and not any(min(both) == 0 and max(both) > NOTABLE for both in shares)
        and edits.is_confined
    )
