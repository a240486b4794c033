"""The tile of a depthwise convolution: neighbouring pixels of one output row, with a vector along the channels.

Each pixel of the input is loaded once for all the outputs that see it, and each weight once for the whole tile.
"""

import contextlib
import functools
from collections.abc import Iterator

from llvmlite import ir

from tazza.backends.cpu.compiler.conv_tile import accumulate, clamp, hidden
from tazza.backends.cpu.compiler.jit import Routine
from tazza.backends.cpu.compiler.numba_internals import alloca_once_value, is_not_null
from tazza.backends.cpu.compiler.primitives import (
    F32,
    FLOAT_LANES,
    FLOATS,
    I64,
    INT,
    VOID,
    Builder,
    Emitted,
    load,
    load_first,
    primitive,
    store,
    store_first,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import loop

TILE_PIXELS = 8  # their sums keep two multipliers busy, and with 7 weights and an input they fill 16 registers
WIDTHS, STRIDES = (3, 5, 7), (1, 2)  # of the windows that have a tile

OPERANDS = INT, INT, INT, INT, INT, FLOATS, INT, INT, INT, INT, FLOATS, FLOATS, FLOATS, FLOATS, FLOATS, INT
SIGNATURE = ir.FunctionType(ir.VoidType(), [I64 if type == INT else F32.as_pointer() for type in OPERANDS])


@primitive(VOID, INT, *OPERANDS)
def depthwise_tile(builder: Builder, address: Emitted, *operands: Emitted) -> None:
    """Compute `y = clamp(conv(x, w) + bias + addend)` with the routine at `address`. The other operands are

        pixels, channels, rows, first, stop, x, top, down, ring, step, w, bias, addend, bounds, y, y_step

    Of the columns that the tile sees, only those from `first` to `stop` are in the image. Row `i` of the window starts
    at `x + (top + i * down) % ring`. Pixels of `x` and `addend`, and taps of `w`, lie `step` apart.
    `addend` and `bounds` may be null, and `addend` may be `y`.
    """
    builder.call(builder.inttoptr(address, SIGNATURE.as_pointer()), operands)


class _DepthwiseTile:
    def __init__(self, width: int, stride: int, builder: Builder, *operands: Emitted) -> None:
        self.width, self.stride, self.builder = width, stride, builder
        self.pixels, self.channels, self.rows, self.first, self.stop, self.x, self.top, self.down, *others = operands
        self.ring, self.step, self.w, self.bias, self.addend, self.bounds, self.y, self.y_step = others
        self.sums = [alloca_once_value(builder, FLOAT_LANES(None)) for _ in range(TILE_PIXELS)]
        self.columns = (TILE_PIXELS - 1) * stride + width

    def emit(self) -> None:
        """Emit three forms: for a whole tile within the image, for any tile, and for a last, partial vector."""
        builder = self.builder
        whole = builder.and_(self.channels, I64(-LANES))
        is_inner = builder.and_(
            builder.and_(self.is_below(self.first, I64(1)), self.is_below(I64(self.columns - 1), self.stop)),
            self.is_below(I64(TILE_PIXELS - 1), self.pixels),
        )
        with builder.if_else(is_inner) as branches:
            for is_checked, branch in zip((False, True), branches, strict=True):
                with branch, loop(builder, I64(0), whole, LANES) as channel:
                    self.vector(channel, None, is_checked)
        with builder.if_then(self.is_below(whole, self.channels)):
            self.vector(whole, builder.sub(self.channels, whole), True)
        builder.ret_void()

    def vector(self, channel: Emitted, lanes: Emitted | None, is_checked: bool) -> None:
        """Emit the tile for one vector of channels, or for so many `lanes` of one."""
        builder = self.builder
        x, w, bias, addend, y = (builder.gep(p, [channel]) for p in (self.x, self.w, self.bias, self.addend, self.y))

        def read(pointer: Emitted) -> Emitted:
            return load(builder, pointer) if lanes is None else load_first(builder, pointer, lanes)

        start = read(bias)
        for sum in self.sums:
            builder.store(start, sum)
        row, taps = alloca_once_value(builder, self.top), alloca_once_value(builder, w)
        with loop(builder, I64(0), self.rows, 1):
            *pointers, following = self.walk(builder.load(taps), self.step, self.width + 1)
            builder.store(following, taps)
            weights = list(map(read, pointers))
            for column, pixel in enumerate(self.walk(builder.gep(x, [builder.load(row)]), self.step, self.columns)):
                with self.within(column, self.first, self.stop, is_checked):
                    self.multiply(column, read(pixel), weights)
            below = builder.add(builder.load(row), self.down)
            builder.store(builder.select(self.is_below(below, self.ring), below, builder.sub(below, self.ring)), row)
        with builder.if_then(is_not_null(builder, self.addend), likely=False):
            for pixel, term in enumerate(self.walk(addend, self.step, TILE_PIXELS)):
                with self.within(pixel, I64(0), self.pixels, is_checked):
                    builder.store(builder.fadd(builder.load(self.sums[pixel]), read(term)), self.sums[pixel])
        clamp(builder, self.sums, self.bounds)
        for pixel, target in enumerate(self.walk(y, self.y_step, TILE_PIXELS)):
            with self.within(pixel, I64(0), self.pixels, is_checked):
                if lanes is None:
                    store(builder, target, builder.load(self.sums[pixel]))
                else:
                    store_first(builder, target, builder.load(self.sums[pixel]), lanes)

    def multiply(self, column: int, value: Emitted, weights: list[Emitted]) -> None:
        """Add one pixel of the input to each sum that sees it."""
        for pixel, sum in enumerate(self.sums):
            if 0 <= (tap := column - pixel * self.stride) < self.width:
                accumulate(self.builder, sum, value, weights[tap])

    def walk(self, pointer: Emitted, step: Emitted, count: int) -> Iterator[Emitted]:
        """Yield `count` pointers, `step` apart. LLVM must not see that, or it would keep each offset on the stack."""
        for _ in range(count):
            yield pointer
            pointer = hidden(self.builder, self.builder.gep(pointer, [step]))

    def is_below(self, a: Emitted, b: Emitted) -> Emitted:
        return self.builder.icmp_signed("<", a, b)

    def within(
        self, index: int, first: Emitted, stop: Emitted, is_checked: bool
    ) -> contextlib.AbstractContextManager[object]:
        """A block that runs if `index` is in the range. It tests one bit of a mask that LLVM makes once."""
        if not is_checked:
            return contextlib.nullcontext()
        builder = self.builder
        mask = builder.sub(builder.shl(I64(1), stop), builder.shl(I64(1), first))
        is_set = builder.icmp_signed("!=", builder.and_(mask, I64(1 << index)), I64(0))
        block: contextlib.AbstractContextManager[object] = builder.if_then(is_set, likely=True)
        return block


def _emit(width: int, stride: int, builder: Builder, *operands: Emitted) -> None:
    _DepthwiseTile(width, stride, builder, *operands).emit()


ROUTINES = {
    (width, stride): Routine(
        f"depthwise_tile_{width}_{stride}", SIGNATURE.args, functools.partial(_emit, width, stride)
    )
    for width in WIDTHS
    for stride in STRIDES
}
