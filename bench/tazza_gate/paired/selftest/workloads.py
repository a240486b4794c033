"""The eight mixed workloads that calibration gates. Each repeats a unit of work, so 105 units are 5% more real work.

This file is copied into a repository of its own, where `test_workloads.py` times it and `units.py` sets the counts.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

RANDOM = np.random.default_rng(0)
SMALL, LARGE = RANDOM.random((32, 32)), RANDOM.random((160, 160), np.float32)
TABLE, ROWS = RANDOM.random((50_000, 32), np.float32), RANDOM.integers(50_000, size=(256, 200))
ANGLES, KEYS, ARRAY = RANDOM.random(500), RANDOM.random(2000), RANDOM.random(12_000)


class Point:
    def __init__(self, number: int) -> None:
        self.name, self.links = str(number), {"next": [number]}


def _objects(_: int) -> object:
    return [Point(number) for number in range(100)]


def _python_loop(_: int) -> object:
    total = 0
    for number in range(2000):
        total += number * number % 7
    return total


UNITS: dict[str, Callable[[int], Any]] = {
    "objects": _objects,
    "python_loop": _python_loop,
    "small_matmul": lambda _: SMALL @ SMALL,
    "threaded_matmul": lambda _: LARGE @ LARGE,
    "gather": lambda number: TABLE[ROWS[number % len(ROWS)]],
    "sin_cos": lambda _: (np.sin(ANGLES), np.cos(ANGLES)),
    "sort": lambda _: np.sort(KEYS),
    "temporaries": lambda _: (ARRAY * 2 + 1) * (ARRAY - 3),
}


def run(name: str, units: int) -> None:
    unit = UNITS[name]
    for number in range(units):
        unit(number)
