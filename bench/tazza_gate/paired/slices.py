"""How one benchmark is timed in one pair of processes."""

import itertools
import math
import statistics
from dataclasses import dataclass

from tazza_gate.paired.pair import BASE, HEAD, Turns
from tazza_gate.paired.process import Message
from tazza_gate.paired.rule import Reading
from tazza_gate.system import affinity

ROUND_SECONDS = 2.5e-4  # quicker calls are timed in groups, so that the clock's own cost does not count
SLICE_SECONDS = 2e-3  # short, since a shared machine changes speed many times a second
SIDE_SECONDS = 0.035  # what a side's slices should add up to
USUAL_SLICES = 10  # at least, so that a slowdown of every few calls is seen
SLOW_SIDE_SECONDS = 2.0  # but slow calls get as few as two, to stay near this
LEAST_KEPT = 0.1
TICK = 1e-9


@dataclass(frozen=True)
class Plan:
    """A side runs `slices` slices of `rounds` rounds of `calls` calls. Both sides of a pair do the same."""

    calls: int
    rounds: int
    slices: int
    hold: bool = False  # keep the calling thread on one core
    declared_warm_ups: int | None = None  # set for exactly the calls that `benchmark.pedantic` was asked for

    @classmethod
    def sized(cls, seconds: float, single: bool, hold: bool) -> "Plan":
        """For calls that take `seconds` on the slower side. A `single` call has a setup of its own."""
        calls = 1 if single else math.ceil(ROUND_SECONDS / seconds)
        rounds = max(round(SLICE_SECONDS / seconds / calls), 1)
        slices = max(SIDE_SECONDS / (seconds * calls * rounds), min(USUAL_SLICES, SLOW_SIDE_SECONDS / seconds), 2)
        return cls(calls, rounds, 2 * int(slices / 2), hold)

    @property
    def is_frugal(self) -> bool:
        """No call can be spared."""
        return self.declared_warm_ups is not None or self.slices < USUAL_SLICES


def time_benchmark(turns: Turns, plan: Plan | None, as_declared: bool, effort: int) -> tuple[Plan, Reading]:
    """`effort` multiplies the slices. It gives the plan for the next pair, too."""
    declared, single = turns.ready[HEAD]["declared"], turns.ready[HEAD]["single"]
    one_shot = declared and declared["rounds"] == declared["iterations"] == 1 and not single
    if plan is None and declared and (as_declared or one_shot):  # a second call might do other work
        plan = Plan(declared["iterations"], 1, declared["rounds"], declared_warm_ups=declared["warmup_rounds"])
    if plan is None:
        plan = _fit(turns, single)
    else:
        warm_up(turns, plan)
    keep = plan.is_frugal and plan.calls == 1  # a kept result is freed outside the timing, so it is the exception
    couples = turns.alternate(
        plan.slices * (1 if plan.is_frugal else effort), "time", calls=plan.calls, rounds=plan.rounds, keep=keep
    )
    if not keep:
        turns.alternate(1, "time", calls=1, rounds=1, keep=True)  # for the test to check
    reading = _reading(couples, plan)
    if plan.declared_warm_ups is None:
        slower = max(min(couple[which]["elapsed"] for couple in couples) for which in (BASE, HEAD))
        plan = Plan.sized(slower / plan.calls / plan.rounds, single, plan.hold)
    return plan, reading


def warm_up(turns: Turns, plan: Plan) -> None:
    """The first calls are never held to a core: a thread pool that they start would size itself for one."""
    if plan.hold:
        turns.place(core=True, hold=False)
    slices = 1 if plan.declared_warm_ups is None else plan.declared_warm_ups
    turns.alternate(slices, "time", calls=plan.calls, rounds=plan.rounds, keep=False)
    if plan.hold:
        turns.place(core=True, hold=True)


def _fit(turns: Turns, single: bool) -> Plan:
    turns.place(core=True, hold=False)
    turns.alternate(1, "time", calls=1, rounds=1, keep=False)  # it may compile, or fill caches
    turns.place(core=True, hold=False)
    for count in (4**power for power in itertools.count()):
        couple = turns.alternate(1, "warm", calls=1 if single else count, rounds=count if single else 1)[0]
        if (elapsed := max(each["elapsed"] for each in couple)) >= SLICE_SECONDS:
            break
    hold = all(map(_may_be_held, couple))
    turns.place(core=hold, hold=hold)
    return Plan.sized(elapsed / count, single, hold)


def _may_be_held(warmed: Message) -> bool:
    """Holding must not take a core from work that runs in parallel, or a loss of parallelism would go unseen."""
    return bool(warmed["own"] > 0.5 and warmed["transient"] < 0.1 and warmed["helpers"] < len(affinity.cores()))


def _reading(couples: list[tuple[Message, Message]], plan: Plan) -> Reading:
    base, head = ([_per_call(couple[which], plan) for couple in couples] for which in (BASE, HEAD))
    base_mean, head_mean = (statistics.fmean(mean for _, mean in side) for side in (base, head))
    return Reading(
        typical=statistics.median(math.log(new / old) for (old, _), (new, _) in zip(base, head, strict=True)),
        mean=math.log(head_mean / base_mean),
        typical_seconds=statistics.median(best for best, _ in base),
        mean_seconds=base_mean,
    )


def _per_call(answer: Message, plan: Plan) -> tuple[float, float]:
    """A slice's best and mean seconds.

    A held thread loses time only to strangers, so that time is taken off; but a GPU works on while the thread is away.
    """
    kept = max(1 - answer["lost"] / answer["elapsed"], LEAST_KEPT) if plan.hold and not answer["gpu"] else 1
    mean = max(kept * statistics.fmean(answer["seconds"]), TICK)
    return max(min(mean, *answer["seconds"]), TICK) / plan.calls, mean / plan.calls
