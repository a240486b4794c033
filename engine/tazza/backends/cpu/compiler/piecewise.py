"""The normal distribution function from sixteen short polynomials, for AVX-512.

One instruction there picks each lane's coefficient out of a register. That spares the exponential and the division,
whose long chain of dependent instructions is what GELU otherwise waits for.
"""

import math

import numpy as np

from tazza.backends.cpu.compiler.primitives import FLOAT_LANES, INT_LANES, VECTOR, Builder, Emitted, call, primitive

PIECES = 16  # the lanes of a register
PIECES_PER_UNIT = 2.5  # the last piece then starts at 5.8, where the tail is 3e-9
DEGREE = 5  # for an error under 1e-8


def _coefficients() -> list[list[float]]:
    """Interpolate the tail at Chebyshev points. There is a row for each power, highest first. The last piece is 0."""
    offsets = np.polynomial.chebyshev.chebpts1(DEGREE + 1) / 2
    tails = [[math.erfc((k + r) / PIECES_PER_UNIT / 2**0.5) / 2 for k in range(PIECES - 1)] for r in offsets]
    return [[*row, 0.0] for row in np.linalg.solve(np.vander(offsets), tails).astype(np.float32).tolist()]


@primitive(VECTOR, VECTOR, VECTOR)
def normal_tail(builder: Builder, piece: Emitted, offset: Emitted) -> Emitted:
    """The chance of lying above `(piece + offset) / PIECES_PER_UNIT`. The piece's number is in its lowest bits."""
    index = builder.bitcast(piece, INT_LANES)
    total, *lower = [
        call(builder, "llvm.x86.avx512.permvar.sf.512", FLOAT_LANES, FLOAT_LANES(row), index) for row in _coefficients()
    ]
    for coefficient in lower:
        total = call(builder, f"llvm.fma.v{PIECES}f32", FLOAT_LANES, total, offset, coefficient)
    return total
