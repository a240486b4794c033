"""Where the time of a benchmark's calls goes."""

from __future__ import annotations

from ..calls import Caller
from ..messages import Part, Parts, Profile
from . import native, sampling, tracing


def profile(caller: Caller, order: Profile) -> Parts:
    profilers = {"operators": _own_parts, "tracing": tracing.profile, "sampling": sampling.profile}
    return profilers.get(order.by, native.profile)(caller, order)


def _own_parts(caller: Caller, order: Profile) -> Parts:
    """By the parts that the benchmark names."""
    if not caller.call.parts:
        return Parts([], "it names no parts")
    total_calls = order.calls * order.rounds
    steps = [caller.call.parts() for _ in range(total_calls)]
    return Parts([Part("", str(name), float(spent) / total_calls) for step in steps for name, spent in step.items()])
