"""Finds the functions or operators that account for a change.

A library's time counts as that of the project's function that called it, since only there can anyone act on it.
"""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tazza_gate.paired import rule
from tazza_gate.paired.pairs import Both
from tazza_gate.paired.stacks import Stack, Stacks
from tazza_gate.result import Move

MOST_PARTS = 5  # a reader gets through no more
LEAST_SHARE = 0.1  # of the whole move. A part with less explains nothing
OFFSET = 0.25  # of the time that new functions take. If so much has left their caller, code was only moved
MUCH = 0.5  # of the largest move under any of a library's functions
OTHER_COUNT = 0.05  # a share of calls, by which a loop that depends on chance or on the clock may differ anyway

Seconds = Mapping[str, float]  # by part
Call = tuple[str, str]  # who calls whom


def moved(profiles: Sequence[Both[Seconds]], sign: int, by_mean: bool) -> list[Move]:
    """The parts that account for a change in the direction of `sign`, from adjacent profiles of base and head."""
    return largest(moves(profiles, sign, by_mean))


def moves(profiles: Sequence[Both[Seconds]], sign: int, by_mean: bool) -> list[Move]:
    """Every part that moved in the direction of `sign` by more than its noise."""
    parts = []
    for name in dict.fromkeys(name for both in profiles for profile in both for name in profile):
        changes = [head.get(name, 0.0) - base.get(name, 0.0) for base, head in profiles]
        move = rule.Estimate.of(changes, 0 if by_mean else rule.TRIM)
        if sign * move.value > (move.margin(rule.MISSES) if len(changes) > 3 else 0):
            before = (statistics.fmean if by_mean else statistics.median)([base.get(name, 0.0) for base, _ in profiles])
            before, is_gone = max(before, 0.0), all(name not in head for _, head in profiles)
            parts.append(Move(name, before, 0.0 if is_gone else max(before + move.value, 0.0)))
    return parts


def noise(profiles: Sequence[Both[Seconds]]) -> float:
    """The largest standard error of any part's move, or 0 if the profiles are too few to tell."""
    names = {name for both in profiles for profile in both for name in profile} if len(profiles) > 3 else ()
    changes = ([head.get(name, 0.0) - base.get(name, 0.0) for base, head in profiles] for name in names)
    return max((rule.Estimate.of(each).error for each in changes), default=0)


def largest(found: Iterable[Move]) -> list[Move]:
    parts = sorted(found, key=size, reverse=True)
    whole = sum(map(size, parts))
    return [part for part in parts if size(part) >= LEAST_SHARE * whole][:MOST_PARTS] or parts[:1]


def size(move: Move) -> float:
    return abs(move.head - move.base)


@dataclass
class Blame:
    """Gives each stack's time to one function in it."""

    seconds: Both[Stacks]
    places: dict[Stack, int]  # of that function

    @classmethod
    def of(cls, seconds: Both[Stacks], calls: Both[Stacks], own: Collection[str], edited: Collection[str]) -> "Blame":
        """`calls` are tracing's counts, if any. `own` are the project's functions, and some are `edited`."""
        stacks = {stack for side in seconds for stack in side if stack}
        names = [{name for stack in side for name in stack} for side in seconds]
        one_sided = (names[0] ^ names[1]).intersection(edited)
        other_calls = _other_calls(calls) if all(calls) else _calls(seconds.base).keys() ^ _calls(seconds.head).keys()

        def place_in(stack: Stack) -> int | None:
            start = _last(stack, lambda at: stack[at] in edited)
            if start is not None and stack[start : start + 2] in other_calls:
                return start
            return _last(stack, lambda at: stack[at] in own)

        blame = cls(seconds, {stack: at for stack in stacks if (at := place_in(stack)) is not None})
        blame._place_in_libraries(stacks - blame.places.keys())
        blame._undo_refactoring(one_sided)
        return blame

    def _place_in_libraries(self, stacks: Collection[Stack]) -> None:
        """Where no function is the project's, take the deepest one under which much of the time moved."""
        under: dict[Stack, float] = defaultdict(float)
        for stack in stacks:
            move = self._move(stack)
            for end in range(len(stack) + 1):
                under[stack[:end]] += move
        least = MUCH * max(map(abs, under.values()), default=0)
        for stack in stacks:
            self.places[stack] = max(
                (at for at in range(len(stack)) if abs(under[stack[: at + 1]]) >= least), default=0
            )

    def _undo_refactoring(self, one_sided: Collection[str]) -> None:
        """Count a function that only one side has as its caller, if it only took over work: from that, or another."""
        homes = {}
        families: dict[Stack, dict[str, float]] = defaultdict(lambda: defaultdict(float))  # moves, by the caller
        for stack, place in self.places.items():
            if lasting := [at for at in range(place + 1) if stack[at] not in one_sided]:
                homes[stack] = home = lasting[-1]
                families[stack[: home + 1]][stack[place]] += self._move(stack)
        for stack, home in homes.items():
            changes = [0.0, *families[stack[: home + 1]].values()]
            if min(max(changes), -min(changes)) > OFFSET * max(map(abs, changes)):
                self.places[stack] = home

    def by_function(self, stacks: Stacks) -> Seconds:
        found: dict[str, float] = defaultdict(float)
        for stack, amount in stacks.items():
            if stack:
                found[stack[self.places.get(stack, -1)]] += amount
        return found

    def detailed(self, move: Move) -> Move:
        """A function's move with the callee in which most of it lies, and the deepest one under that."""
        under = {x[at + 1 :]: 0.0 for x, at in self.places.items() if x[at] == move.name}
        for stack, at in self.places.items():
            if stack[at] == move.name:
                under[stack[at + 1 :]] += self._move(stack) * (1 if move.head > move.base else -1)
        path: list[str] = []
        while True:
            callees: dict[str, float] = defaultdict(float)
            for stack in (each for each in under if each[len(path) :] and list(each[: len(path)]) == path):
                callees[stack[len(path)]] += under[stack]
            if max(callees.values(), default=0) <= max(sum(under.values()) / 2, 0):
                break
            path.append(max(callees, key=callees.__getitem__))
        named = ", down in ".join(dict.fromkeys(path[:1] + path[-1:]))
        return replace(move, detail=f"mostly in {named}") if path else move

    def _move(self, stack: Stack) -> float:
        return self.seconds.head.get(stack, 0) - self.seconds.base.get(stack, 0)


def _last(stack: Stack, fits: Callable[[int], bool]) -> int | None:
    return next(filter(fits, reversed(range(len(stack)))), None)


def _calls(stacks: Stacks) -> dict[Call, float]:
    """Every call in some stacks, with the amounts of those that end in it."""
    found = dict.fromkeys((call for stack in stacks for call in itertools.pairwise(stack)), 0.0)
    for stack, amount in stacks.items():
        if len(stack) > 1:
            found[stack[-2], stack[-1]] += amount
    return found


def _other_calls(counts: Both[Stacks]) -> set[Call]:
    """The calls that one side makes more often."""
    base, head = map(_calls, counts)
    pairs = {call: (base.get(call, 0), head.get(call, 0)) for call in base | head}
    return {call for call, both in pairs.items() if max(both) - min(both) > OTHER_COUNT * max(both)}
