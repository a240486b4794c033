"""Where a step's time goes: measured, then shown as tables, saved as JSON or written as a trace."""

import dataclasses
import sys

from tazza_bench.core.scenario import RunLength, Workload
from tazza_bench.profiling import functions, nodes, operators, pytorch
from tazza_bench.profiling.profile import Profile
from tazza_gate.probe.calls import Call, Caller

PATIENCE = 600  # seconds, for the work that a first call has only started
NO_OPERATORS = (
    "PyTorch's operators are not shown: the step's own thread spends hardly any time in them, "
    "or the step runs a profiler itself, or it makes over a million calls."
)


def measure(workload: Workload, length: RunLength, on_gpu: bool = False) -> Profile:
    """Profile a workload by the engine's operators or its runtime's, or, if it runs none, as any other call."""
    if workload.runtime:
        return nodes.measure(workload.step, workload.runtime, length, on_gpu)
    if workload.programs:
        return operators.measure(workload, length, on_gpu)
    return of_calls(Caller(Call(workload.step), PATIENCE), length)


def of_calls(caller: Caller, length: RunLength) -> Profile:
    """Profile calls by PyTorch's operators or, if they run none, by Python function."""
    caller.time(1, 1)  # it may import torch, and start a GPU
    if profile := pytorch.measure(caller, length):
        return profile
    profile = functions.measure(caller, length)
    return dataclasses.replace(profile, notes=[*profile.notes, *[NO_OPERATORS] * ("torch" in sys.modules)])
