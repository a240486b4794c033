"""Compares a result with what it should be."""

import math
from typing import Any

from tazza_gate.system.errors import BadInput

TOLERANCE = 1e-4  # about a thousand roundings in float32, which a long sum or a deep net can gather
FLIPPED_SHARE = 1e-3  # of the classes or flags in an output, which rounding decides in a near tie
MOST_FLIPPED_SHARE = 0.25  # in any precision; guessing gets half of all flags right
LOOSEST = 0.75  # the cap on any tolerance, however deep the net: a result that is left at zero is off by 1
VANISHED = 1e-20  # a deep net's gradients can underflow in float32


class WrongResult(Exception):
    """The engine computed something else than the scenario describes, so its timing means nothing."""


def require_close(what: str, found: Any, expected: Any, tolerance: float = TOLERANCE, slack: float = 0.0) -> None:
    """Raise WrongResult unless the error's norm is within `tolerance` of the expected value's norm, plus `slack`."""
    import numpy as np

    expected = np.asarray(expected, float)
    error, scale = float(np.linalg.norm(found - expected)), float(np.linalg.norm(expected))
    if not error <= min(tolerance, LOOSEST) * scale + slack + VANISHED < math.inf:
        raise WrongResult(f"{what} is off by {error:.3g}, in a value of size {scale:.3g}")


def require_update(what: str, before: Any, found: Any, expected: Any, tolerance: float, slack: float = 0.0) -> None:
    """Like `require_close`, for the change of a float32 parameter that was `before`.

    Storing a weight rounds its change to the weight's last place, which is allowed for. Weights that were zero lose
    nothing that way, so they are also compared by themselves.
    """
    import numpy as np

    require_close(what, found, expected, tolerance, slack + 2**-22 * float(np.linalg.norm(before)))
    zeros = np.flatnonzero(before == 0)
    if zeros.size in (0, before.size):
        return
    found_there, expected_there = found.ravel()[zeros], expected.ravel()[zeros]
    # A few elements can be small by chance, but their errors are those of the whole tensor.
    usual = float(np.linalg.norm(expected)) * (zeros.size / before.size) ** 0.5
    slack += min(tolerance, LOOSEST) * max(usual - float(np.linalg.norm(expected_there)), 0)
    require_close(what, found_there, expected_there, tolerance, slack)


def require_alike(what: str, found: Any, expected: Any, tolerance: float, rounding: float = 0.0) -> None:
    """Like `require_close`, for a model's output, which may hold classes, flags, infinities or NaN.

    `rounding` is the further error that a lower precision is allowed.
    """
    import numpy as np

    finite = np.isfinite(expected)
    if expected.size and not finite.any():
        raise BadInput(f"{what} has no finite value to check; give inputs that suit it with --inputs FILE.npz")
    if expected.dtype.kind != "f":
        share = min(FLIPPED_SHARE + rounding, MOST_FLIPPED_SHARE)
        if (flipped := np.count_nonzero(found != expected)) > share * expected.size:
            raise WrongResult(f"{what} differs in {flipped:,} of {expected.size:,} places")
    elif not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        raise WrongResult(f"{what} differs where it should be infinite or NaN")
    else:
        require_close(what, found[finite], expected[finite], tolerance + rounding)
