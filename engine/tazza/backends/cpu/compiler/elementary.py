"""Elementary functions of vectors. The C library's take one number at a time.

The polynomials are least-squares fits at Chebyshev points, good to the last place or two of a float32.
"""

import math

from tazza.backends.cpu.compiler.jit import inline
from tazza.backends.cpu.compiler.piecewise import PIECES, PIECES_PER_UNIT, normal_tail
from tazza.backends.cpu.compiler.primitives import (
    Vector,
    absolute,
    if_less,
    maximum,
    minimum,
    negate_if_odd,
    shift_to_exponent,
)
from tazza.backends.cpu.compiler.processor import LANES

ROUNDER = 1.5 * 2**23  # adding it rounds a float to a whole number, which then sits in the lowest bits
LOG2_E = 1 / math.log(2)
LN2_HIGH = 355 / 512  # few bits, so that its product with an exponent is exact
LN2_LOW = math.log(2) - LN2_HIGH


@inline
def split_exp(x: Vector) -> tuple[Vector, Vector]:
    """Find `scale` and `rest` such that `exp(x) = scale * (1 + rest)`, for `x` within 88 of zero."""
    biased = x * LOG2_E + (ROUNDER + 127)
    n = biased - (ROUNDER + 127)
    r = x - n * LN2_HIGH - n * LN2_LOW
    series = 0.499999967 + r * (0.166665415 + r * (0.0416676001 + r * (0.00836674013 + r * 0.00138580997)))
    return shift_to_exponent(biased), r + r * r * series


@inline
def exp(x: Vector) -> Vector:
    """`e ** x`, except that it is 0 below -87.7 and stops growing at 88."""
    scale, rest = split_exp(minimum(maximum(x, -88.0), 88.0))
    return scale + scale * rest


@inline
def exponential(x: Vector) -> Vector:
    """`exp` over the whole range of floats, up to infinity."""
    root = exp(x * 0.5)
    return root * root


@inline
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp(0.0 - x))


@inline
def tanh(x: Vector) -> Vector:
    """The hyperbolic tangent, computed from `exp(2x) - 1`, which keeps its precision near zero."""
    scale, rest = split_exp(minimum(maximum(x + x, -40.0), 40.0))
    grown = scale * rest + (scale - 1.0)
    return grown / (grown + 2.0)


@inline
def split_power_of_two(x: Vector, bound: float) -> tuple[Vector, Vector, Vector]:
    """Find `scale`, `r` and `slope` such that `2 ** x = scale * (1 + r * slope)`, with `x` held within `bound` of 0."""
    x = minimum(maximum(x, -bound), bound)
    biased = x + (ROUNDER + 127)
    r = x - (biased - (ROUNDER + 127))
    slope = 0.693147144 + r * (0.240223513 + r * (0.0555050021 + r * (0.00966624542 + r * 0.00133335382)))
    return shift_to_exponent(biased), r, slope


# These two leave the division to the caller, who can then share it. A product of two denominators stays finite.
@inline
def sigmoid_denominator(x: Vector) -> Vector:
    scale, r, slope = split_power_of_two(x * -LOG2_E, 60.0)
    return scale * (r * slope + 1.0) + 1.0


@inline
def tanh_fraction(x: Vector) -> tuple[Vector, Vector]:
    scale, r, slope = split_power_of_two(x * (2 * LOG2_E), 60.0)
    grown = scale * r * slope + (scale - 1.0)
    return grown, grown + 2.0


@inline
def erf(x: Vector) -> Vector:
    """The error function, as the tanh of an odd polynomial, which needs no separate case for small or large `x`."""
    x = minimum(maximum(x, -4.0), 4.0)
    s = x * x
    high = -0.000619780947 + s * (8.76369877e-05 + s * (-5.66861215e-06 + s * 1.41872782e-07))
    return tanh(x * (1.12837927 + s * (0.10276906 + s * (-0.000191838131 + s * high))))


@inline
def normal_cdf_by_power(x: Vector) -> Vector:
    """The normal distribution function, as `1 / (1 + 2 ** p(x))` for an odd polynomial `p`, fitted for GELU's error.

    Past its range, `p` goes on as a line, until the result is subnormal and counts as 0.
    """
    s = minimum(x * x, 32.0)
    high = 0.000159498569 + s * (-1.14640021e-05 + s * (3.85624659e-07 + s * -5.22074869e-09))
    scale, r, slope = split_power_of_two(x * (-2.302208 + s * (-0.104837507 + s * (9.50869002e-05 + s * high))), 127.0)
    return 1.0 / (scale * (r * slope + 1.0) + 1.0)


@inline
def normal_cdf_by_pieces(x: Vector) -> Vector:
    place = minimum(absolute(x) * PIECES_PER_UNIT, PIECES - 1.0)
    biased = place + ROUNDER
    tail = normal_tail(biased, place - (biased - ROUNDER))
    return if_less(x, 0.0, tail, 1.0 - tail)


normal_cdf = normal_cdf_by_pieces if LANES == PIECES else normal_cdf_by_power


@inline
def sine_of_turns(turns: Vector, amplitude: Vector) -> Vector:
    """`amplitude * sin(2 pi turns)`. In a loop, the products of `amplitude` and the coefficients are taken once."""
    biased = turns * 2.0 + ROUNDER
    r = negate_if_odd(turns + (biased - ROUNDER) * -0.5, biased)  # each half turn taken off changes the sign
    s = r * r
    high = s * (s * (amplitude * 39.5358137) + amplitude * -76.5496568) + amplitude * 81.6009982
    return r * (s * (s * high + amplitude * -41.3416549) + amplitude * 6.28318516)
