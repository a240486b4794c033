"""Finds where time moved among the parts that a benchmark names, as "module.path: operator" or by an operator alone.

A change to a whole model moves each of its hundreds of parts a little. They are then joined until a few account for it.
"""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from tazza_gate.paired import blame
from tazza_gate.paired.blame import Seconds
from tazza_gate.paired.pairs import Both
from tazza_gate.result import Move

ENOUGH = 0.5  # of the whole move
NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")  # of a layer's copy, as in blocks.3.attention
ALL = "all layers"


def moved(profiles: Sequence[Both[Seconds]], sign: int, by_mean: bool) -> list[Move]:
    """Name single parts, or else all the copies of a layer, or else the operators in all layers."""
    whole = sign * statistics.median(sum(head.values()) - sum(base.values()) for base, head in profiles)
    moves: Counter[str] = Counter()
    for base, head in profiles:
        moves.update({name: sign * (head.get(name, 0) - base.get(name, 0)) for name in (*base, *head)})
    # A layer goes by the operator that moved most in it, which may only have replaced another.
    leading = {_copies(name): name.rpartition(": ")[2] for name in sorted(moves, key=moves.__getitem__)}
    renamers: list[Callable[[str], str]] = [
        lambda name: name,
        lambda name: f"{_copies(name)}: {leading[_copies(name)]}",
        lambda name: f"{ALL}: {name.rpartition(': ')[2]}",
    ]
    found = [
        blame.moved([Both(*(_joined(side, rename) for side in both)) for both in profiles], sign, by_mean)
        for rename in renamers
    ]
    best = next((each for each in found if _size(each) >= ENOUGH * whole), max(found, key=_size))
    return [replace(move, module=move.name.rpartition(": ")[0]) for move in best]


def _copies(name: str) -> str:
    return NUMBER.sub("*", name.rpartition(": ")[0])


def _joined(seconds: Seconds, rename: Callable[[str], str]) -> Seconds:
    joined: dict[str, float] = defaultdict(float)
    for name, own in seconds.items():
        joined[rename(name) if ": " in name else name] += own
    return joined


def _size(moves: Sequence[Move]) -> float:
    return sum(map(blame.size, moves))
