"""Scores by the adder method, whose identity `compiler/adder_tile.py` has.

It adds queries to keys, so a score's error follows the longer of the two, and not their product. They are therefore
scaled to one typical length, and the method takes only those that stay short. No sum is then larger than an ordinary
score can be.
"""

import math

from tazza.backends.cpu.compiler.attention_primitives import zeros_at_start
from tazza.backends.cpu.compiler.attention_tile import TURN
from tazza.backends.cpu.compiler.jit import inline
from tazza.backends.cpu.compiler.primitives import Floats, if_less, lane_sum, load, load_first, splat, store
from tazza.backends.cpu.compiler.processor import LANES

LEAST_QUERIES, LEAST_DIM = 320, 32  # in a chunk. With fewer, packing and measuring the keys eats up the gain
LONGEST = 64.0  # a squared length, in the scores' units
SAMPLE = 16  # rows from which a typical length is guessed


@inline
def typical_square(x: Floats, stride: int, rows: int, dim: int) -> float:
    total = splat(0.0)
    for row in range(min(rows, SAMPLE)):
        for j in range(0, dim, LANES):
            part = load_first(x + (row * stride + j), dim - j)
            total += part * part
    mean: float = lane_sum(total) / min(rows, SAMPLE)
    return mean


@inline
def balancing_factor(q_square: float, k_square: float) -> float:
    """What to multiply the keys by and divide the queries by, or 0 if too many of them would be too long."""
    return math.sqrt(math.sqrt(q_square / k_square)) if 1e-20 < q_square * k_square < (LONGEST / 2) ** 2 else 0.0


@inline
def measure_columns(surpluses: Floats, columns: Floats, pitch: int, count: int, dim: int) -> bool:
    """Store each column's surplus, negated, and tell whether all of them are short enough."""
    are_short = True
    for j in range(0, count, LANES):
        surplus = squares = splat(0.0)
        for p in range(0, dim - TURN + 1, TURN):
            at = columns + (p * pitch + j)
            a, b, c = load(at), load(at + pitch), load(at + 2 * pitch)
            surplus, squares = surplus - a * b, squares + (a * a + b * b + c * c)
        for p in range(dim - dim % TURN, dim):
            squares += load(columns + (p * pitch + j)) * load(columns + (p * pitch + j))
        store(surpluses + j, surplus)
        are_short &= zeros_at_start(if_less(squares, LONGEST, 0.0, 1.0)) >= min(count - j, LANES)
    return are_short
