"""Finds where time moved among the parts that a benchmark names, as "module.path: operator" or by an operator alone.

A change to a whole model moves each of its hundreds of parts a little. They are then joined until a few account for it.
"""

import functools
import re
import statistics
from collections import defaultdict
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
    slower, quicker = (
        {name: own for both in profiles for name, own in both[side].items()} for side in (sign > 0, sign < 0)
    )
    # An operator that has taken others' place in a layer is set against their time.
    new = {_module(name): name for name in sorted(slower.keys() - quicker, key=slower.__getitem__) if _module(name)}
    successors = {name: new.get(_module(name), name) for name in quicker.keys() - slower}

    def joined(seconds: Seconds, place: Callable[[str], str]) -> Seconds:
        found: dict[str, float] = defaultdict(float)
        for name, own in seconds.items():
            module, _, operator = successors.get(name, name).rpartition(": ")
            found[f"{place(module)}: {operator}" if module else name] += own
        return found

    found = [
        blame.moved([Both(*(joined(side, place) for side in both)) for both in profiles], sign, by_mean)
        for place in (str, functools.partial(NUMBER.sub, "*"), lambda _: ALL)
    ]
    telling = (each for each in found if _size(each) >= ENOUGH * whole and len(each) < blame.MOST_PARTS)
    return [replace(move, module=_module(move.name)) for move in next(telling, max(found, key=_size))]


def _module(name: str) -> str:
    return name.rpartition(": ")[0]


def _size(moves: Sequence[Move]) -> float:
    return sum(map(blame.size, moves))
