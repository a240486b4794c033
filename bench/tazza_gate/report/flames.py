"""The geometry and the colours of a differential flame graph. Places are percentages of its width."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tazza_gate.result import Frame
from tazza_gate.system import figures, text

MOST_FRAMES, MOST_ROWS = 200, 20  # whatever a saved result holds
LONGEST_NAME, LONGEST_SECONDS = 200, 1e9
SHADES = (0.1, 0.3, 0.6)  # of the largest change in a graph, from which a frame is ever darker
ALIKE = 0.9  # a frame that has so much of its caller's time on both sides tells little more than that does


class Box(NamedTuple):
    name: str
    label: str  # within the frame, where room is scarce
    figures: str
    row: int
    shade: int  # positive is slower
    base: tuple[float, float]  # its left edge and its width
    head: tuple[float, float]


class _Span:
    """A frame's place on one side, and how much of that its callees have taken."""

    def __init__(self, left: float, width: float) -> None:
        self.left, self.width, self.taken = left, width, 0.0

    def take(self, width: float) -> "_Span":
        span = _Span(self.left + self.taken, max(min(width, self.width - self.taken), 0))
        self.taken += span.width
        return span


def boxes(frames: Sequence[Frame]) -> list[Box]:
    """Both sides have one scale, on which the slower fills the width."""
    frames = _shortened(
        [each for each in frames[:MOST_FRAMES] if all(0 <= x < LONGEST_SECONDS for x in (each.base, each.head))]
    )
    whole = max(frames[0].base, frames[0].head) if frames else 0
    if not whole:
        return []
    largest, found = max(abs(each.head - each.base) for each in frames), []
    around = [(-math.inf, _Span(0, 100), _Span(0, 100))]
    for frame in frames:
        while around[-1][0] >= frame.depth:
            around.pop()
        base, head = around[-1][1].take(100 * frame.base / whole), around[-1][2].take(100 * frame.head / whole)
        around.append((frame.depth, base, head))
        places = [(round(each.left, 2), round(each.width, 2)) for each in (base, head)]
        name = text.clipped(text.line(frame.name), LONGEST_NAME)
        label, times = name.removeprefix("aten::"), figures.measured(frame.base, frame.head, "s")
        found.append(Box(name, label, times, len(around) - 2, _shade(frame, largest), *places))
    return [box for box in found if box.row < MOST_ROWS]


def _shade(frame: Frame, largest: float) -> int:
    """By its share of the largest change. A frame whose time has doubled or halved is never left grey."""
    size = abs(frame.head - frame.base)
    shade = max(sum(size > share * largest for share in SHADES), size > min(frame.base, frame.head))
    return int(shade) if frame.head > frame.base else -shade


def _shortened(frames: list[Frame]) -> list[Frame]:
    """In a graph that is too deep, join each run of frames that only pass their time on, keeping its last name."""
    if all(each.depth < MOST_ROWS for each in frames):
        return frames
    found: list[Frame] = []
    joined = 0
    for before, frame in zip([None, *frames], frames, strict=False):
        is_callee = before and before.depth and frame.depth > before.depth
        if is_callee and frame.base >= ALIKE * found[-1].base and frame.head >= ALIKE * found[-1].head:
            joined, first = joined + 1, found.pop()
            name = f"{frame.name}, under {joined} more"
            found.append(Frame(name, first.base, first.head, first.depth))
        else:
            found.append(frame)
            joined = 0
    return found
