"""The steps that attention and its gradient share.

Scores are held as `[keys, PANEL]`, with the queries along the lanes, so a softmax needs no sum across lanes. A chunk of
queries stays in the second-level cache while blocks of keys pass. A panel is the queries of one product, and a band is
the fewest for which keys are skipped.
"""

import math

from tazza.backends.cpu.compiler.attention_primitives import copy_rows, transpose_rows
from tazza.backends.cpu.compiler.attention_tile import (
    LENGTH,
    NEXT_ROW,
    PANEL,
    ROWS_LEFT,
    STREAM_WORDS,
    STREAMS,
    STRIDE,
    small_product,
)
from tazza.backends.cpu.compiler.jit import inline
from tazza.backends.cpu.compiler.primitives import (
    Floats,
    Ints,
    address_of,
    floats_at,
    if_less,
    load,
    splat,
    store,
)
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.kernels.attention_plan import BATCH, BOUNDS, HEADS, PLAIN, QUERIES, STOP, place
from tazza.backends.cpu.runtime.launch import PART, PARTS, ceil_div

BAND = 16  # queries
BLOCK_KEYS = 128  # at most, so that a panel's scores stay in the first-level cache
CHUNK_FLOATS = 128 * 1024  # for the queries of a chunk: half of a second-level cache
PANEL_COST = 32  # of packing a panel and writing its result, in keys
STREAM_FLOATS = 2 * STREAMS * STREAM_WORDS
MASK_FLOATS = (2 * BLOCK_KEYS + 1) * BAND  # what `hide` needs

# The words that describe a band. Its panel's scores are computed for the keys up to its REACH, which never falls within
# a panel. Those before UNTOUCHED need no masking. With BIASED, the others need the mask, and not only the stops.
# A panel's first band also has its METHOD, which starts at 0.
REACH, UNTOUCHED, BIASED, METHOD = range(BAND_WORDS := 4)
BAND_FLOATS = 1  # for each query, to hold its band's words

LOWEST = -3.4028234663852886e38  # float32's


@inline
def padded(count: int) -> int:
    return (count + LANES - 1) & -LANES


def chunk_size(queries: int, floats: int) -> int:
    """Count the queries of a chunk, if each takes so many `floats`."""
    panels, most = math.ceil(queries / PANEL), max(CHUNK_FLOATS // (PANEL * max(floats, BAND)), 1)
    return math.ceil(panels / math.ceil(panels / most)) * PANEL


@inline
def panel_range(task: Ints, table: Ints, bounds: Ints) -> tuple[int, int]:
    """Return this task's range among the panels of all heads. The ranges have about equally many scores."""
    queries, total, start, stop = table[QUERIES], 0, 0, 0
    for is_cutting in range(2):
        before = 0
        for item in range(table[BATCH]):
            for head in range(table[HEADS]):
                for first in range(0, queries, PANEL):
                    count = min(queries - first, PANEL)
                    cost = (bounds[place(table, BOUNDS, item, head, first + count - 1) + STOP] + PANEL_COST) * count
                    middle = (before + cost // 2) * task[PARTS]
                    start += is_cutting and middle < task[PART] * total
                    stop += is_cutting and middle < (task[PART] + 1) * total
                    before += cost
        total = before
    return start, stop


@inline
def describe_bands(bands: Ints, bounds: Ints, queries: int) -> int:
    """Fill in the words of a chunk's bands, and count the keys that the chunk needs."""
    reach = needed = 0
    for first in range(0, queries, BAND):
        reach, untouched, biased = reach if first % PANEL else 0, bounds[2 * first + PLAIN], 0
        for query in range(first, min(first + BAND, queries)):
            plain, stop = bounds[2 * query + PLAIN], bounds[2 * query + STOP]
            reach, untouched, biased = max(reach, stop), min(untouched, plain), biased | (stop - plain)
        band = bands + first // BAND * BAND_WORDS
        band[REACH], band[UNTOUCHED], band[BIASED], band[METHOD] = reach, untouched, biased, 0
        needed = max(needed, reach)
    return needed


@inline
def block_size(keys: int, most: int) -> int:
    """The size that cuts `keys` into the fewest equal blocks of whole bands."""
    return max(ceil_div(keys, BAND * max(ceil_div(keys, most), 1)), 1) * BAND


@inline
def keys_reached(bands: Ints, query: int, first: int, count: int) -> int:
    """Count the keys that a query's band needs in the block of `count` keys from `first` on."""
    reach: int = bands[query // BAND * BAND_WORDS + REACH]
    return min(max(reach - first, 0), count)


@inline
def plan_prefetch(streams: Ints, number: int, first: Floats, stride: int, rows: int, length: int) -> None:
    """Have the next tiles prefetch some rows, in place of those that one of the streams has left."""
    stream = streams + number * STREAM_WORDS
    stream[NEXT_ROW], stream[ROWS_LEFT], stream[STRIDE], stream[LENGTH] = address_of(first), rows, stride, length


@inline
def transposed_place(query: int, pitch: int) -> int:
    """Find a query's column in a chunk that is held as `[panels, pitch, PANEL]`."""
    return (query & -PANEL) * pitch + (query & (PANEL - 1))


@inline
def multiply_keys(
    streams: Ints, scores: Floats, block: Floats, pitch: int, panel: Floats, dim: int,
    bands: Ints, queries: int, first: int, count: int,
) -> None:  # fmt: skip
    """Compute `scores = block @ panel`, for each band as far as it reaches."""
    done = 0
    for query in range(0, queries, BAND):
        reach = keys_reached(bands, query, first, count)
        if reach > done:
            small_product(
                streams, reach - done, padded(queries) - query, dim, block + done * pitch, pitch, 1,
                panel + query, PANEL, scores + (done * PANEL + query), PANEL, 0, floats_at(0),
            )  # fmt: skip
            done = reach


@inline
def add_to_queries(
    streams: Ints, sums: Floats, factors: Floats, weights: Floats, block: Floats, pitch: int,
    bands: Ints, queries: int, first: int, count: int,
) -> None:  # fmt: skip
    """Compute `sums = factors * sums + weights.T @ block`, with one product for the bands that reach equally far."""
    done = 0
    for query in range(0, queries, BAND):
        reach, stop = keys_reached(bands, query, first, count), min(query + BAND, queries)
        if stop == queries or keys_reached(bands, stop, first, count) > reach:
            if reach:
                own = factors + (done if address_of(factors) else 0)
                small_product(
                    streams, stop - done, pitch, reach, weights + done, 1, PANEL, block, pitch,
                    sums + done * pitch, pitch, 1, own,
                )  # fmt: skip
            done = stop


@inline
def hide(
    scores: Floats, band: Ints, bounds: Ints, mask: Floats, stride: int,
    queries: int, first: int, reach: int, memory: Floats,
) -> None:  # fmt: skip
    """Add the mask to a band's scores for the keys from `first` on, and put minus infinity past each query's stop."""
    start = max(band[UNTOUCHED] - first, 0)
    if start >= reach:
        return
    stops, rows, biases = memory, memory + BAND, memory + (BLOCK_KEYS + 1) * BAND
    for query in range(queries):
        stops[query] = bounds[2 * query + STOP] - first
    if band[BIASED]:
        copy_rows(rows, BLOCK_KEYS, mask + (first + start), stride, queries, reach - start, 1.0, 0)
        transpose_rows(biases, BAND, rows, BLOCK_KEYS, queries, reach - start)
    for lane in range(0, queries, LANES):
        limits, keys = load(stops + lane), splat(start)
        for key in range(start, reach):
            x = load(scores + (key * PANEL + lane))
            if band[BIASED]:
                x += load(biases + ((key - start) * BAND + lane))
            store(scores + (key * PANEL + lane), if_less(keys, limits, x, -math.inf))
            keys += 1.0
