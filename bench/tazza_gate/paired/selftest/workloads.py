"""The mixed workloads that the self-test gates. Each repeats a unit of work, so 105 units are 5% more real work.

This file is copied into a repository of its own, where `test_workloads.py` times it and `units.py` sets the counts.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

RANDOM = np.random.default_rng(0)
SMALL, LARGE = RANDOM.random((32, 32)), RANDOM.random((160, 160), np.float32)
TABLE, ROWS = RANDOM.random((50_000, 32), np.float32), RANDOM.integers(50_000, size=(256, 200))
ANGLES, KEYS, ARRAY = RANDOM.random(500), RANDOM.random(2000), RANDOM.random(12_000)
RARE_PERIOD, UNITS_DONE = 5000, itertools.count(1)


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


@functools.cache
def _index() -> dict[str, int]:
    """What only the first call pays for. It takes as long as some tens of later calls."""
    return {str(number): number for number in range(200_000)}


def _dear_first_call(number: int) -> object:
    index = _index()
    return [index[str(key)] for key in range(number, number + 100)]


def _rare_cost(_: int) -> object:
    """Once in about 50 calls, it does as much work again as all of those."""
    repeats = RARE_PERIOD if next(UNITS_DONE) % RARE_PERIOD == 0 else 1
    return sum(range(1000 * repeats))


UNITS: dict[str, Callable[[int], Any]] = {
    "objects": _objects,
    "python_loop": _python_loop,
    "small_matmul": lambda _: SMALL @ SMALL,
    "threaded_matmul": lambda _: LARGE @ LARGE,
    "gather": lambda number: TABLE[ROWS[number % len(ROWS)]],
    "sin_cos": lambda _: (np.sin(ANGLES), np.cos(ANGLES)),
    "sort": lambda _: np.sort(KEYS),
    "temporaries": lambda _: (ARRAY * 2 + 1) * (ARRAY - 3),
    "dear_first_call": _dear_first_call,
    "rare_cost": _rare_cost,
}


def run(name: str, units: int) -> None:
    unit = UNITS[name]
    for number in range(units):
        unit(number)
