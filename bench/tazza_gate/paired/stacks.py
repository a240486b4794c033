"""Both sides' profiles as stacks of names that are the same on both, and the flame graph that those make."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from tazza_gate.checkout.side import INSTALLED, Side
from tazza_gate.paired.pairs import Both
from tazza_gate.result import Drawn, Flame, Frame

WHOLE = "the whole call"
HELD_UP = 1.5  # times a side's lower quartile. A profile that took longer has waited for a core
MOST_FRAMES = 120  # of a flame graph, which keeps a result and its page small
LEAST_WIDTH = 0.004  # of the whole call. A narrower frame could not be seen

Stack = tuple[str, ...]  # the outermost first
Stacks = Mapping[Stack, float]  # an amount in the last function of each, for each call of the benchmark


@functools.cache
def _short(file: str, tree: str, folders: tuple[str, ...]) -> str:
    file = file.removeprefix(tree)
    for folder in folders:
        file = file.rpartition(folder)[2]
    return PurePosixPath(file).name if file.startswith("/") and not file.endswith(".py") else file


def file_name(file: str, side: Side) -> str:
    """A file's name without any folder of the side or of its Python."""
    python = f"/python{side.python.version.rpartition('.')[0]}/"
    folders = (*INSTALLED, python, f"{side.site}/", f"{side.packages}/", f"{side.folder}/")
    return _short(file, f"{side.tree}/", folders)


def undisturbed(profiles: Sequence[Both[Stacks]], by_mean: bool) -> list[bool]:
    """Which adjacent profiles count. Unless the mean call is in question, those that were held up do not."""
    totals = [[max(sum(each.values()), 1e-12) for each in both] for both in profiles]
    usual = [sorted(side)[len(side) // 4] for side in zip(*totals, strict=True)]
    delays = [max(base / usual[0], head / usual[1]) for base, head in totals]
    limit = max(HELD_UP, sorted(delays)[len(delays) // 3])
    return [by_mean or delay <= limit for delay in delays]


def typical(profiles: Sequence[Both[Stacks]], by_mean: bool) -> Both[Stacks]:
    """The mean of the profiles that count."""
    kept = list(itertools.compress(profiles, undisturbed(profiles, by_mean)))
    means: list[dict[Stack, float]] = [defaultdict(float), defaultdict(float)]
    for both in kept:
        for found, profile in zip(means, both, strict=True):
            for stack, amount in profile.items():
                found[stack] += amount / len(kept)
    return Both(*map(dict, means))


class _Box(NamedTuple):
    seconds: list[float]  # of base and head
    inner: dict[str, "_Box"]


def flame(of: Drawn, seconds: Both[Stacks]) -> Flame:
    """A flame graph of the frames that are widest or changed most."""
    root, boxes = _Box([0, 0], {}), []
    for side, stacks in enumerate(seconds):
        for stack, own in stacks.items():
            box = root
            for name in stack:
                if name not in box.inner:
                    boxes.append((box, name, box.inner.setdefault(name, _Box([0, 0], {}))))
                box = box.inner[name]
            box.seconds[side] += max(own, 0)
    weights: dict[int, float] = defaultdict(float)  # never less than that of a box within, so those kept are connected
    for outer, _, box in reversed(boxes):
        base, head = box.seconds
        outer.seconds[:] = outer.seconds[0] + base, outer.seconds[1] + head
        weights[id(box)] = max(weights[id(box)], max(base, head) + 4 * abs(head - base))
        weights[id(outer)] = max(weights[id(outer)], weights[id(box)])
    wide = [box for _, _, box in boxes if max(box.seconds) > LEAST_WIDTH * max(root.seconds)]
    kept = set(map(id, sorted(wide, key=lambda box: -weights[id(box)])[: MOST_FRAMES - 1]))

    def listed(name: str, box: _Box, depth: int) -> Iterator[Frame]:
        base, head = (float(f"{each:.4g}") for each in box.seconds)
        yield Frame(name, base, head, depth)
        for inner_name, inner in sorted(box.inner.items(), key=lambda each: -sum(each[1].seconds)):
            if id(inner) in kept:
                yield from listed(inner_name, inner, depth + 1)

    return Flame(of, list(listed(WHOLE, root, 0)))
