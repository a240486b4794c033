"""The tables that `conv_tile` reads from scratch memory: its prefetch streams, and the places of its rows."""

from tazza.backends.cpu.compiler.conv_tile import END, LAST_END, LINE_BYTES, NEXT, STEP, STRIDE, WIDTH
from tazza.backends.cpu.compiler.jit import inline
from tazza.backends.cpu.compiler.primitives import Floats, Ints, address_of, ints_at, zero_bytes
from tazza.backends.cpu.compiler.tile import LINE_FLOATS, STRETCH
from tazza.backends.cpu.runtime.launch import ceil_div, scratch

STREAM_WORDS = 24  # three streams of six words, rounded up to whole cache lines
MOST_PLACES = 1000  # two words for each row of a block, and with the streams a whole number of cache lines
TABLE_FLOATS = 2 * (STREAM_WORDS + MOST_PLACES)


@inline
def tables_of(task: Ints) -> tuple[Ints, Ints, Floats]:
    """Clear a task's streams, and return them, its places, and the scratch memory after them."""
    streams = ints_at(address_of(scratch(task)))
    zero_bytes(streams, 8 * STREAM_WORDS)
    return streams, streams + STREAM_WORDS, scratch(task) + TABLE_FLOATS


@inline
def plan_prefetch(stream: Ints, first: Floats, floats: int, depths: int) -> None:
    """Have the next tiles, which are `depths` deep in all, prefetch so many `floats` between them."""
    stream[NEXT] = address_of(first)
    stream[END] = stream[LAST_END] = address_of(first + floats)
    stream[STEP] = ceil_div(floats, LINE_FLOATS * max(depths // STRETCH, 1)) * LINE_BYTES


@inline
def plan_row_prefetch(stream: Ints, first: Floats, width: int, rows: int, stride: int, depths: int) -> None:
    """Have the next tiles, which are `depths` deep in all, prefetch `rows` rows of `width` floats."""
    if rows <= 0 or width == stride:
        plan_prefetch(stream, first, rows * width, depths)
    else:
        plan_prefetch(stream, first, width, depths // rows)
        stream[LAST_END], stream[WIDTH], stream[STRIDE] = stream[END] + 4 * (rows - 1) * stride, 4 * width, 4 * stride
