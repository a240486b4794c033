"""Where a step's time goes: measured, then shown as tables, saved as JSON or written as a trace."""

from tazza_bench.core.scenario import RunLength, Workload
from tazza_bench.profiling import functions, operators
from tazza_bench.profiling.profile import Profile


def measure(workload: Workload, length: RunLength, on_gpu: bool = False) -> Profile:
    """Profile a workload by operator or, if it runs none, by Python function."""
    return operators.measure(workload, length, on_gpu) if workload.programs else functions.measure(workload, length)
