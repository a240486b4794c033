"""A chain of convolutions, a band of rows at a time. Each part calls the operators' own kernels on its bands.

What a depthwise convolution reads is a ring of rows, so the rows that two bands share are computed only once.
"""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from tazza.backends.cpu.compiler.jit import Kernel
from tazza.backends.cpu.compiler.primitives import Ints
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.scheduler_primitives import call_kernel
from tazza.backends.cpu.compiler.tile import LINE_FLOATS
from tazza.backends.cpu.kernels.convolution import launch_direct
from tazza.backends.cpu.kernels.depthwise import FETCHED_FLOATS, launch_tiles
from tazza.backends.cpu.kernels.elementwise import bind_elementwise
from tazza.backends.cpu.kernels.images import bind_conv
from tazza.backends.cpu.kernels.strips import launch_strips
from tazza.backends.cpu.lowering.bands import BAND_FLOATS, Banded, Link
from tazza.backends.cpu.lowering.filters import PackedConv
from tazza.backends.cpu.runtime.jobs import encode
from tazza.backends.cpu.runtime.launch import PART, PARTS, Launch, binds, parts_for
from tazza.backends.cpu.runtime.scheduler import ARGUMENTS, FUNCTION, JOB_WORDS
from tazza.ir import Array, TensorType
from tazza.ops.elementwise import Elementwise

MOST_REPETITION = 1.35  # beyond this, many threads would lose more by bands than they gain


@Kernel
def run_in_turn(task: Ints, jobs: Ints, starts: Ints) -> None:
    """Run this part's jobs, each as a whole."""
    part = task[PART]
    task[PART], task[PARTS] = 0, 1
    for number in range(starts[part], starts[part + 1]):
        job = jobs + number * JOB_WORDS
        call_kernel(job[FUNCTION], task, job + ARGUMENTS)


@dataclass(frozen=True)
class _InTurn(Launch):
    launches: Sequence[Launch] = ()  # which keep alive the tables that the jobs point to


@dataclass
class _Ring:
    """The latest rows of an image, up to `stop`. Row `origin` lies first, and the rows go round from there."""

    memory: Array
    origin: int = 0
    stop: int = 0

    def missing(self, rows: range) -> range:
        """Those of these rows that are yet to be computed. If that is all of them, they start at the front."""
        if rows.start >= self.stop:
            self.origin = rows.start
        return range(max(rows.start, self.stop), rows.stop)

    def place(self, row: int) -> int:
        return (row - self.origin) % len(self.memory)

    def view(self, rows: range) -> Array:
        """These rows as a batch of one image, cut off where they would go round."""
        return self.memory[None, self.place(rows.start) :][:, : len(rows)]


class _Image:
    """Lists the launches that compute rows of one image, from the top down."""

    def __init__(self, links: Sequence[Link], inputs: Sequence[Array], y: Array, image: int, held: list[Array]) -> None:
        self.links, self.inputs, self.y, self.image = links, inputs, y, image
        self.rings = [_Ring(memory) for memory in held]
        self.is_cold = True  # until the first band has brought the filters into the cache
        # The link that prefetches for the chain. The widest tile has the most time between its products.
        wide = [k for k, link in enumerate(links) if link.has_strips(inputs)]
        self.fetcher = max(wide, key=lambda k: links[k].shape[3], default=None)

    def band(self, rows: range) -> Iterator[Launch]:
        """Compute these rows of the chain's result."""
        yield from self.launches(len(self.links) - 1, _Ring(self.y[self.image, rows.start :]), rows)
        self.is_cold = False

    def launches(self, number: int, ring: _Ring, wanted: range) -> Iterator[Launch]:
        """Compute what is missing of these rows of a link's result, after what that needs of the earlier links'."""
        rows = ring.missing(wanted)
        if rows and number:
            yield from self.launches(number - 1, self.rings[number - 1], self.seen(number, rows))
        while rows:
            y = ring.view(rows)
            piece, rows = rows[: y.shape[1]], rows[y.shape[1] :]
            ring.stop = piece.stop
            yield self.convolution(number, piece, y)
            for stage in self.links[number].stages[1:]:
                operands = [y if x is None else self.part(x, piece) for x in stage.operands(self.inputs, None)]
                yield bind_elementwise(cast(Elementwise, stage.op), operands, [y], 1)

    def convolution(self, number: int, rows: range, y: Array) -> Launch:
        link, seen = self.links[number], self.seen(number, rows)
        x, w, bias, *addend = link.stages[0].operands(self.inputs, None)
        op = _with_top(link.conv, max(seen.start - link.reads(rows).start, 0))
        terms = [w, bias, *[self.part(term, rows) for term in addend]]
        if number and op.method == "depthwise":
            ring = self.rings[number - 1]
            places = range(ring.place(seen.start), ring.place(seen.start) + len(seen))
            return launch_tiles(op, [ring.memory[None], *terms], y, 1, fetches=False, rows=places)
        # Any later link is pointwise. Its bands share no rows, so those do not go round.
        x = self.rings[number - 1].view(seen) if number else x[self.image, None, seen.start : seen.stop]
        if op.method == "depthwise":
            fetches = self.fetcher is None and self.inputs[0].size > FETCHED_FLOATS
            return launch_tiles(op, [x, *terms], y, 1, fetches)
        if link.has_strips(self.inputs):
            ahead = [self.following(array, number, rows) for array in (self.inputs[0], self.y)]
            return launch_strips(op, [x, *terms], y, 1, ahead, self.is_cold)
        return launch_direct(op, [x, *terms], y, 1)

    def seen(self, number: int, rows: range) -> range:
        """The rows of a link's input that these rows of its result see."""
        height = self.links[number - 1].shape[1] if number else self.inputs[0].shape[1]
        read = self.links[number].reads(rows)
        return range(*[min(max(row, 0), height) for row in (read.start, read.stop)])

    def part(self, x: Array, rows: range) -> Array:
        """The part of a further operand that meets these rows. It may be repeated along any axis."""
        x = x.reshape((1,) * (4 - x.ndim) + x.shape)
        x = x[self.image if len(x) > 1 else 0, None]
        return x[:, rows.start : rows.stop] if x.shape[1] > 1 else x

    def following(self, array: Array, number: int, rows: range) -> Array:
        """What a link prefetches of an array while it computes these rows: the like share that comes after them."""
        scale, lines = (
            array.shape[1] / self.links[number].shape[1],
            array.reshape(len(array) * array.shape[1], *array.shape[2:]),
        )
        start = self.image * array.shape[1] + round(rows.stop * scale)
        return lines[start:][: math.ceil(len(rows) * scale) if number == self.fetcher else 0]


def _with_top(op: PackedConv, top: int) -> PackedConv:
    """A convolution with another pad above the image. The kernels take the pad below from the size of the result."""
    conv = op.fused.conv
    if top == conv.window.pads[0]:
        return op
    window = replace(conv.window, pads=(top, *conv.window.pads[1:]))
    return replace(op, fused=replace(op.fused, conv=replace(conv, window=window)))


def _launches_of_part(op: Banded, inputs: Sequence[Array], y: Array, lines: range, spare: Array) -> Iterator[Launch]:
    """Compute these `lines` of the result, which count rows through the whole batch."""
    links, height, room, held = op.links, y.shape[1], min(BAND_FLOATS, len(spare)), []

    def floats(band: int) -> int:
        return op.held_floats(band) or links[0].floats(band)  # a lone link works in its result

    most = max(bisect.bisect(range(1, height + 1), room if links[1:] else BAND_FLOATS, key=floats), 1)
    for link, count in zip(links, op.held_rows(most), strict=False):
        held.append(spare[: count * math.prod(link.shape[2:])].reshape(count, *link.shape[2:]))
        spare = spare[link.floats(count) :]
    for n in range(lines.start // height, -(-lines.stop // height)):
        rows = range(max(lines.start - n * height, 0), min(lines.stop - n * height, height))
        image = _Image(links, inputs, y, n, held)
        for band in _split(rows, -(-len(rows) // most)):
            yield from image.band(band)


def _split(rows: range, count: int) -> list[range]:
    return [rows[len(rows) * k // count : len(rows) * (k + 1) // count] for k in range(count)]


def _repetition(op: Banded, parts: int) -> float:
    """How often, at most, so many parts compute a link's result between them. Each needs rows of its neighbours."""
    batch, height, *_ = op.links[-1].shape
    held = op.held_rows(min(-(-batch * height // parts), height))
    return max((parts * rows / (batch * link.shape[1]) for link, rows in zip(op.links, held, strict=False)), default=1)


def _without_bands(op: Banded, inputs: Sequence[Array], y: Array, spare: Array, threads: int) -> Iterator[Launch]:
    """Run the stages one after another, each on all the threads."""
    links, previous = op.links, None
    for link in links:
        result = y if link is links[-1] else spare[: math.prod(link.shape)].reshape(link.shape)
        spare = spare[link.floats(link.shape[0] * link.shape[1]) :]
        for stage in link.stages:
            bind = bind_conv if stage.op is link.conv else bind_elementwise
            yield bind(cast(Any, stage.op), stage.operands(inputs, previous), [result], threads)
            previous = result


@binds(Banded)
def bind_bands(op: Banded, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch | list[Launch]:
    (y, spare), flops = outputs, op.flops(*[TensorType(x.shape, x.dtype) for x in inputs])
    lines, least = range(len(y) * y.shape[1]), op.held_floats(1)
    parts = min(parts_for(flops / LANES / 4, threads), max(len(lines), 1), len(spare) // least if least else threads)
    if lines and op.whole_floats() <= len(spare) and _repetition(op, parts) > MOST_REPETITION:
        return list(_without_bands(op, inputs, y, spare, threads))
    share = len(spare) // parts // LINE_FLOATS * LINE_FLOATS
    work = [
        list(_launches_of_part(op, inputs, y, own, spare[part * share :][:share]))
        for part, own in enumerate(_split(lines, parts))
    ]
    launches = list(itertools.chain(*work))
    jobs = np.zeros((len(launches), JOB_WORDS), np.int64)
    for launch, job in zip(launches, jobs, strict=True):
        encode(launch, job)
    return _InTurn(run_in_turn, [jobs, np.cumsum([0, *map(len, work)])], parts, launches)
