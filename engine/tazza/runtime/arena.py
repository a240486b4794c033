"""Fitting blocks with known lifetimes into one arena."""

import bisect
import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from tazza.backends.memory import aligned

FEW_BLOCKS = 1000  # up to here, a way that takes quadratic time costs a few hundredths of a second


@dataclass(eq=False)
class Block:
    """Memory that is in use from time `first` to time `last`, both included."""

    nbytes: int
    first: int
    last: int
    offset: int = 0


def arrange(blocks: Sequence[Block]) -> int:
    """Give each block an offset, and return the arena's size. The blocks come in the order of their first use.

    One small block in the hole that a large one left can cost a whole large block more, so several ways are tried.
    """
    ways = [_sweep, _sweep_large_apart, *([_largest_first] if len(blocks) <= FEW_BLOCKS else [])]
    tried = [(way(blocks), [block.offset for block in blocks]) for way in ways]
    size, offsets = min(tried, key=lambda each: each[0])
    for block, offset in zip(blocks, offsets, strict=True):
        block.offset = offset
    return size


def _largest_first(blocks: Sequence[Block]) -> int:
    """Each block goes to the lowest address that is free for all of its life."""
    placed: list[tuple[int, int, int, int]] = []  # by address
    for block in sorted(blocks, key=lambda block: -block.nbytes):
        nbytes, block.offset = aligned(block.nbytes), 0
        for start, stop, first, last in placed:
            if start >= block.offset + nbytes:
                break
            if first <= block.last and block.first <= last and stop > block.offset:
                block.offset = stop
        bisect.insort(placed, (block.offset, block.offset + nbytes, block.first, block.last))
    return max((stop for _, stop, _, _ in placed), default=0)


def _sweep_large_apart(blocks: Sequence[Block]) -> int:
    half = max((block.nbytes for block in blocks), default=0) / 2
    return _sweep([b for b in blocks if b.nbytes <= half], _sweep([b for b in blocks if b.nbytes > half]))


def _sweep(blocks: Sequence[Block], base: int = 0) -> int:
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
