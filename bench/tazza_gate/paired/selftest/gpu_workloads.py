"""The workloads that the self-test gates on a GPU. They only queue their work, so the gate has to wait for it.

This file takes the place of `workloads.py` in the self-test's repository, whose `conftest.py` sets the device.
"""

import functools
from collections.abc import Callable
from typing import Any

DEVICE = "cuda"


@functools.cache
def _random(*shape: int) -> Any:
    import torch

    return torch.randn(shape, device=DEVICE, generator=torch.Generator(DEVICE).manual_seed(0))


def _convolution() -> object:
    import torch

    torch.backends.cudnn.benchmark = True  # so each process chooses its algorithm by timing
    return torch.conv2d(_random(16, 64, 56, 56), _random(64, 64, 3, 3))


UNITS: dict[str, Callable[[], object]] = {
    "products": lambda: _random(1024, 1024) @ _random(1024, 1024),
    "convolution": _convolution,
    "bandwidth": lambda: _random(1 << 24) * 2,  # 64 MB in and as much out, which is more than a cache holds
    "launches": lambda: _random(8) * 2,  # which only the host limits
}


def run(name: str, units: int) -> None:
    unit = UNITS[name]
    for _ in range(units):
        unit()
