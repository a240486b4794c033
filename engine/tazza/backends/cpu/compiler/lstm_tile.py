"""The tile of an LSTM's step, which sums the products of its input and of its state."""

from collections.abc import Sequence

from tazza.backends.cpu.compiler.numba_internals import alloca_once_value, is_true
from tazza.backends.cpu.compiler.primitives import (
    F32,
    FLOATS,
    I64,
    INT,
    INTS,
    VOID,
    Builder,
    Emitted,
    prefetch,
    primitive,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import TILE_COLUMNS, TILE_VECTORS, UNROLL, Tile, tile_routine

GROUP_COLUMNS = 4 * LANES  # the gates of one vector of units

PRODUCT = INT, FLOATS, FLOATS, FLOATS  # its depth, some contiguous rows, a panel, and where to prefetch
OPERANDS = *PRODUCT, *PRODUCT, FLOATS, INT, INTS, INT


@primitive(VOID, INT, *OPERANDS)
def lstm_tile(builder: Builder, rows: Emitted, *operands: Emitted) -> None:
    """Compute `c = x @ w_in + h @ w_rec`, in rows that are `GROUP_COLUMNS` apart. The operands are

        rows, features, x, w_in, ahead, hidden, h, w_rec, ahead, c, pace, lines, count

    At each depth it prefetches at `ahead`, which moves on by `pace`. In each of the first `count` turns of `UNROLL`
    depths of the second product, it also prefetches one of the addresses in `lines`.
    """
    _ROUTINE.call(builder, [rows, I64(TILE_COLUMNS), *operands])


class _LSTMTile(Tile):
    least_vectors = TILE_VECTORS

    def __init__(self, builder: Builder, rows: int, vectors: int, operands: Sequence[Emitted]) -> None:
        self.of_input, self.of_state = operands[:4], operands[4:8]
        (c, self.pace, self.lines, self.count), null = operands[8:], F32.as_pointer()(None)
        super().__init__(builder, rows, vectors, [*[None] * 5, I64(TILE_COLUMNS), null, null, c, I64(GROUP_COLUMNS)])

    def multiply(self) -> None:
        self.product(self.of_input, None)
        self.product(self.of_state, self.builder.mul(self.count, I64(UNROLL)))

    def product(self, operands: Sequence[Emitted], listed: Emitted | None) -> None:
        """Add one product to the sums. Its first `listed` depths also prefetch the addresses in `lines`."""
        depth, a, panel, first = operands
        builder, rows = self.builder, [self.at(a, row, depth) for row in range(self.rows)]
        first = builder.select(is_true(builder, self.pace), first, a)  # a line that is at hand costs nothing
        b, ahead = (alloca_once_value(builder, pointer) for pointer in (panel, first))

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


_ROUTINE = tile_routine("lstm_tile", _LSTMTile, INT, INT, *OPERANDS)
