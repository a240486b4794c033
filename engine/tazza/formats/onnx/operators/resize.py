"""Resizing, one axis at a time: each new element is a weighted sum of a few old ones."""

import math
from collections.abc import Callable

import numpy as np

from tazza import ops
from tazza.errors import ModelError
from tazza.formats.onnx.call import Call, converts, resolve_axes
from tazza.formats.onnx.limits import Unsupported
from tazza.formats.onnx.operators.tools import along, take
from tazza.ir import Array, Value

MAX_TAPS = 256
COORDINATES = "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
ROUNDING: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@converts(
    "Resize",
    "Upsample",
    mode=("nearest", "linear", "cubic"),
    coordinate_transformation_mode=(*COORDINATES, "tf_half_pixel_for_nn"),
    nearest_mode=ROUNDING,
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
)
def _resize(call: Call, x: Value, *given: Value | None) -> Value:
    *_, factors, sizes = [*given, None, None][:3] if call("nearest_mode") else [None, *given, None]
    axes = resolve_axes(call("axes") or range(len(x.shape)), len(x.shape))
    old = np.array([x.shape[axis] for axis in axes], "f")  # in float32, sizes and places round as in other runtimes
    with np.errstate(all="ignore"):
        if new := call.numbers(sizes):
            scales = np.array(new, "f").reshape(old.shape) / old
            if (policy := call("keep_aspect_ratio_policy", "stretch")) != "stretch":
                scales[:] = scales.min() if policy == "not_larger" else scales.max()
                new = [int(size + 0.5) for size in scales * old]
        else:
            scales = np.array(call.numbers(factors, "scales"), "f").reshape(old.shape)
            new = [int(size) for size in scales * old]
    if min(new, default=1) < 1 or not np.isfinite(scales).all():
        raise ModelError(f"{x.type} cannot be resized to {new}")
    for axis, scale, size in sorted(zip(axes, scales, new, strict=True), reverse=True):
        if scale != 1:
            x = _resampled(call, x, axis, scale, _places(call, x.shape[axis], size, scale))
    return x


def _places(call: Call, old: int, new: int, scale: np.float32) -> Array:
    """Where each new element lies among the old ones."""
    k, mode = call.count_to(new).astype("f"), call("coordinate_transformation_mode", "asymmetric")
    if mode == "align_corners" and not math.isclose(scale * old, new, rel_tol=1e-6):
        raise Unsupported("with align_corners and a scale that gives no whole size, which runtimes read differently")
    centres = (k + 0.5) / scale - 0.5
    places: Array = {
        "half_pixel": centres,
        "half_pixel_symmetric": centres + old / 2 * (1 - new / (scale * old)),
        "pytorch_half_pixel": centres if new > 1 else k,
        "align_corners": k * (old - 1) / max(new - 1, 1),
        "asymmetric": k / scale,
        "tf_half_pixel_for_nn": (k + 0.5) / scale,
    }[mode]
    return places


def _resampled(call: Call, x: Value, axis: int, scale: np.float32, places: Array) -> Value:
    def picked(indices: Array) -> Value:
        return take(x, call.constant(indices.clip(0, x.shape[axis] - 1)), axis)

    if call("mode") == "nearest":
        return picked(ROUNDING[call("nearest_mode", "floor" if scale > 1 else "ceil")](places))
    if not x.type.is_float:
        raise Unsupported(f"of {x.dtype} in mode {call('mode')!r}")
    sharpness = min(float(scale), 1) if call("antialias") else 1
    reach = math.ceil((1 if call("mode") == "linear" else 2) / sharpness)
    if 2 * reach > MAX_TAPS:
        raise Unsupported(f"with antialiasing over more than {MAX_TAPS} elements")
    call.known.spend(64 * reach * len(places))
    indices = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
    d, a = np.abs(indices - places) * sharpness, call("cubic_coeff_a")
    if call("mode") == "linear":
        weights = np.maximum(1 - d, 0)
    else:
        weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4) * (d < 2))
    if call("exclude_outside"):
        weights *= (indices >= 0) & (indices < x.shape[axis])
    weights /= weights.sum(0)
    shares = [along(call.constant(row, x.dtype), axis, len(x.shape)) for row in weights]
    return ops.add_all([ops.mul(picked(row), share) for row, share in zip(indices, shares, strict=True)])
