"""Parameters for tests that run on a GPU and, for a sample of their cases, on the CPU."""

import pytest

from tazza_bench.scenarios import SCENARIOS


def on_gpu_and_cpu(name, cases, on_cpu):
    """Gives `device` and `name`: all of `cases` on the GPU, and on the CPU those whose keys are in `on_cpu`."""
    sample = [pytest.param("cpu", cases[key], id=f"cpu-{key}") for key in on_cpu]
    every = [pytest.param("cuda", case, marks=pytest.mark.gpu, id=f"cuda-{key}") for key, case in cases.items()]
    return pytest.mark.parametrize(("device", name), [*sample, *every], indirect=["device"])


def suite(size):
    """The cases that run a net, by name."""
    kinds = [kind for name, kind in SCENARIOS.items() if name != "net_construct"]
    return {f"{case.name}-{case.case_name}": case for kind in kinds for case in kind.cases(size)}
