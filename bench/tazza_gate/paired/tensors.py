"""Compares what the two sides' calls do with PyTorch: their exact counts, and the peaks of their tensors."""

from collections.abc import Mapping

from tazza_gate.metrics import IN_TENSORS, KEPT_TENSORS, LEAST_TENSOR_RISES, MADE_TENSORS
from tazza_gate.paired.pairs import Both, Pair, PairFactory
from tazza_gate.paired.sampling import Sampler
from tazza_gate.paired.slices import Plan, warm_up
from tazza_gate.probe.messages import Counted, Trace
from tazza_gate.probe.pytorch.counting import MOST_SECONDS
from tazza_gate.result import Difference

KINDS = frozenset(LEAST_TENSOR_RISES)
USUAL_CALLS, USUAL_SECONDS = 5, 1.0  # slow calls get fewer
LEAST_CALLS = 3  # that must agree on a count, or it might vary by chance


def has_torch(sampler: Sampler, name: str) -> bool:
    return all(ending.has_torch for ending in sampler.latest[name])


def counted_calls(plan: Plan, seconds: float, made: int) -> int | None:
    """How many calls of `seconds` to count, after `made` others. A test that needs its own number gets no more."""
    if seconds >= MOST_SECONDS:
        return None
    wanted = max(min(USUAL_CALLS, int(USUAL_SECONDS / seconds)), LEAST_CALLS)
    return min(wanted, plan.calls * plan.rounds * plan.slices - made) if plan.is_exact else wanted


def count(factory: PairFactory, sampler: Sampler, seconds: Mapping[str, float]) -> dict[str, Both[Counted]]:
    """Count those of some timed benchmarks that use PyTorch, in one further pair. `seconds` are of a call."""

    def work(name: str, pair: Pair) -> Both[Counted]:
        if name in factory.compiled:
            warm_up(pair, sampler.plans[name])
        order = Trace(1, False, counted_calls(sampler.plans[name], seconds[name], 1))
        return Both(*(peaks.counted for peaks in pair.ask(order)))

    names = [name for name in seconds if has_torch(sampler, name) and seconds[name] < MOST_SECONDS]
    return {name: found for name, found, _ in factory.visit(names, work) if found}


def peaks(both: Both[Counted]) -> list[Difference]:
    """None unless both sides use PyTorch: a port to it only moves memory into tensors."""
    base, head = both
    if not (base.devices and head.devices):
        return []
    found = [Difference(IN_TENSORS, base.peak_bytes, head.peak_bytes)]
    found.append(Difference(MADE_TENSORS, base.made_bytes, head.made_bytes))
    return found + [Difference(KEPT_TENSORS, base.kept_bytes, head.kept_bytes)] * bool(
        base.kept_bytes or head.kept_bytes
    )


def has_only_moved(peak: Difference, both: Both[Counted]) -> bool:
    """Whether calls make more tensors only because they hold fewer, as when a buffer has become a temporary."""
    return peak.name == MADE_TENSORS and both.head.peak_bytes - both.base.peak_bytes <= LEAST_TENSOR_RISES[peak.name]


def differing_counts(both: Both[Counted]) -> list[Difference]:
    base, head = (each.counts for each in both)
    return [Difference(name, base[name], head[name]) for name in head if name in base and base[name] != head[name]]
