"""Fitting blocks with known lifetimes into one arena."""

import bisect
import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from tazza.backends.memory import aligned


@dataclass(eq=False)
class Block:
    """Memory that is in use from time `first` to time `last`, both included."""

    nbytes: int
    first: int
    last: int
    offset: int = 0


def arrange(blocks: Sequence[Block]) -> int:
    """Give each block an offset, and return the arena's size. The blocks come in the order of their first use.

    One small block in the hole that a large one left can cost a whole large block more, so keeping the largest
    apart is tried too.
    """
    half = max((block.nbytes for block in blocks), default=0) / 2
    large, small = [b for b in blocks if b.nbytes > half], [b for b in blocks if b.nbytes <= half]
    if _sweep(large, 0) + _sweep(small, 0) < (together := _sweep(blocks, 0)):
        return _sweep(small, _sweep(large, 0))
    return together


def _sweep(blocks: Sequence[Block], base: int) -> int:
    """Best fit, through time, from `base` upwards. Gives the highest address used."""
    top = base
    holes: list[tuple[int, int]] = []  # by address
    in_use: list[tuple[int, int, int]] = []  # by last use
    for block in blocks:
        while in_use and in_use[0][0] < block.first:
            _release(holes, *heapq.heappop(in_use)[1:])
        nbytes = aligned(block.nbytes)
        if fits := [hole for hole in holes if hole[1] - hole[0] >= nbytes]:
            block.offset, stop = best = min(fits, key=lambda hole: hole[1] - hole[0])
            holes.remove(best)
            _release(holes, block.offset + nbytes, stop)
        else:
            block.offset = holes.pop()[0] if holes and holes[-1][1] == top else top
            top = block.offset + nbytes
        heapq.heappush(in_use, (block.last, block.offset, block.offset + nbytes))
    return top


def _release(holes: list[tuple[int, int]], start: int, stop: int) -> None:
    if start == stop:
        return
    at = bisect.bisect(holes, (start, stop))
    if at < len(holes) and holes[at][0] == stop:
        stop = holes.pop(at)[1]
    if at and holes[at - 1][1] == start:
        at -= 1
        start = holes.pop(at)[0]
    holes.insert(at, (start, stop))
