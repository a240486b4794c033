"""Tells from steady values where in a range of commits a slowdown lies, so that it need not be bisected."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tazza_gate.metrics import TYPICAL_CALL
from tazza_gate.paired import bisect


class Point(NamedTuple):
    """A commit's steady value, with its 95% interval."""

    commit: str
    value: float
    low: float
    high: float


class Rise(NamedTuple):
    """The move from one steady value to a later one. Its size and margin are logarithms."""

    before: Point
    after: Point

    @property
    def commits(self) -> tuple[str, str]:
        return self.before.commit, self.after.commit

    @property
    def size(self) -> float:
        return math.log(self.after.value / self.before.value)

    @property
    def margin(self) -> float:
        """Half the width of its interval. A carried value has the very error of the one that it repeats."""
        is_carried = self.before[1:] == self.after[1:]
        return 0 if is_carried else math.hypot(*(math.log(point.high / point.value) for point in self))


def suspects(rises: Sequence[Rise], threshold: float) -> list[Rise] | None:
    """Pick the rises that the gate might fail. None means that most are too vague to tell, so bisecting costs less."""
    limit = math.log1p(threshold)
    large = [rise for rise in rises if rise.size > TYPICAL_CALL.fails_above * limit]
    vague = [rise for rise in rises if rise not in large and rise.size + rise.margin > limit]
    return [*large, *vague] if rises and len(vague) <= len(rises) / 2 else None


def is_spread(rises: Sequence[Rise], explained: Collection[Rise], threshold: float) -> bool:
    """Whether the rises beside the `explained` ones surely add up to a slowdown, of which none of them holds most."""
    whole = Rise(rises[0].before, rises[-1].after)
    rest = whole.size - sum(rise.size for rise in explained)
    margin = math.hypot(whole.margin, *(rise.margin for rise in explained))
    largest = max((rise.size for rise in rises if rise not in explained), default=math.inf)
    return rest > max(margin, TYPICAL_CALL.fails_above * math.log1p(threshold)) and largest < bisect.MOST * rest


def only_step(rises: Sequence[Rise], ratio: float) -> Rise | None:
    """Find the one rise that surely holds most of a slowdown, if there is such a rise."""
    steps = [rise for rise in rises if rise.size > max(rise.margin, bisect.MOST * math.log(ratio))]
    return steps[0] if len(steps) == 1 else None
