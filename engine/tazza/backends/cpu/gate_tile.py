"""The tile of an LSTM's step, which sums the products of its input and of its state."""

from collections.abc import Sequence

from numba.core import cgutils

from tazza.backends.cpu.host import LANES
from tazza.backends.cpu.primitives import F32, FLOATS, I64, INT, INTS, VOID, Builder, Emitted, prefetch, primitive
from tazza.backends.cpu.tile import TILE_COLUMNS, TILE_VECTORS, UNROLL, Tile, tile_routine

GROUP_COLUMNS = 4 * LANES  # the gates of one vector of units

PRODUCT = INT, FLOATS, FLOATS, FLOATS  # its depth, some contiguous rows, a panel, and where to prefetch
OPERANDS = *PRODUCT, *PRODUCT, FLOATS, INT, INTS, INT


@primitive(VOID, INT, *OPERANDS)
def gate_tile(builder: Builder, rows: Emitted, *operands: Emitted) -> None:
    """`c = x @ w_in + h @ w_rec`, in rows that are `GROUP_COLUMNS` apart. The operands are

        rows, features, x, w_in, ahead, hidden, h, w_rec, ahead, c, pace, lines, count

    At each depth it prefetches at `ahead`, which moves on by `pace`. In each of the first `count` turns of `UNROLL`
    depths of the second product, it also prefetches one of the addresses in `lines`.
    """
    _GATES.call(builder, [rows, I64(TILE_COLUMNS), *operands])


class _GateTile(Tile):
    least_vectors = TILE_VECTORS

    def __init__(self, builder: Builder, rows: int, vectors: int, operands: Sequence[Emitted]) -> None:
        self.from_below, self.recurrent = operands[:4], operands[4:8]
        (c, self.pace, self.lines, self.count), null = operands[8:], F32.as_pointer()(None)
        super().__init__(builder, rows, vectors, [*[None] * 5, I64(TILE_COLUMNS), null, null, c, I64(GROUP_COLUMNS)])

    def multiply(self) -> None:
        self.product(self.from_below, None)
        self.product(self.recurrent, self.builder.mul(self.count, I64(UNROLL)))

    def product(self, operands: Sequence[Emitted], listed: Emitted | None) -> None:
        depth, a, panel, first = operands
        builder, rows = self.builder, [self.at(a, row, depth) for row in range(self.rows)]
        first = builder.select(cgutils.is_true(builder, self.pace), first, a)  # a line that is at hand costs nothing
        b, ahead = (cgutils.alloca_once_value(builder, pointer) for pointer in (panel, first))

        def fetch_weights(_: Emitted) -> None:
            for _ in range(UNROLL):
                prefetch(builder, builder.load(ahead))
                builder.store(builder.gep(builder.load(ahead), [self.pace]), ahead)

        def fetch_both(start: Emitted) -> None:
            fetch_weights(start)
            line = builder.load(builder.gep(self.lines, [builder.udiv(start, I64(UNROLL))]))
            prefetch(builder, builder.inttoptr(line, F32.as_pointer()))

        whole = builder.and_(depth, I64(-UNROLL))
        if listed:
            self.along(rows, b, I64(0), listed, UNROLL, fetch_both)
        self.along(rows, b, listed or I64(0), whole, UNROLL, fetch_weights)
        self.along(rows, b, whole, depth, 1)


_GATES = tile_routine("gate_tile", _GateTile, INT, INT, *OPERANDS)
