"""Draws the sizes of random cases. Only `random()` is sure to give the same numbers in every version of Python."""

import math
from random import Random
from typing import Any


def size(random: Random, least: int, most: int) -> int:
    """A number drawn evenly on a logarithmic scale, so half of them are odd."""
    return round(math.exp(math.log(least) + random.random() * math.log(most / least)))


def sizes(random: Random, *ranges: tuple[int, int]) -> list[int]:
    return [size(random, least, most) for least, most in ranges]


def pick(random: Random, *choices: Any) -> Any:
    return choices[int(random.random() * len(choices))]
