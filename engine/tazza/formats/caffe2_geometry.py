"""The many ways in which Caffe2's arguments spell a window."""

from collections.abc import Mapping
from typing import Any

from tazza.errors import UsageError
from tazza.ops.window import Pair, Window

AS_GIVEN, VALID, SAME, CAFFE_POOLING = range(4)  # values of `legacy_pad`


def window(arguments: Mapping[str, Any], image: Pair) -> Window:
    kernel = _spelled(arguments, "kernel", "hw", 0)
    stride, dilation = _spelled(arguments, "stride", "hw", 1), _spelled(arguments, "dilation", "hw", 1)
    pads, legacy = _spelled(arguments, "pad", "tlbr", 0), arguments.get("legacy_pad", AS_GIVEN)
    if min(*kernel, *stride) < 1:
        raise UsageError(f"a window needs a positive kernel and stride, not {kernel} and {stride}")
    if legacy not in range(4) or (legacy in (VALID, SAME) and any(pads)):
        raise UsageError(f"legacy_pad {legacy} cannot go with pads {pads}; it must be 0 or 3 to take any")
    for axis, (size, k, s) in enumerate(zip(image, kernel, stride, strict=True)):
        if legacy == SAME:
            total = max((-(-size // s) - 1) * s + k - size, 0)
            pads[axis], pads[axis + 2] = total // 2, total - total // 2
        elif legacy == CAFFE_POOLING:  # the number of windows is rounded up, and the tail grows to hold the last
            head = pads[axis]
            last = -(-(size + 2 * head - k) // s)
            last -= head > 0 and last * s >= size + head
            pads[axis + 2] = max(last * s + k - size - head, 0)
    top, left, bottom, right = pads
    return Window(
        (kernel[0], kernel[1]), (stride[0], stride[1]), (top, left, bottom, right), (dilation[0], dilation[1])
    )


def _spelled(arguments: Mapping[str, Any], name: str, suffixes: str, default: int) -> list[int]:
    """From a list (`pads`), from one number for all (`pad`), or from one for each (`pad_t`)."""
    each = [arguments.get(f"{name}_{suffix}", arguments.get(name, default)) for suffix in suffixes]
    values = list(arguments.get(f"{name}s") or each)
    if len(values) != len(suffixes):
        raise UsageError(f"{name}s must hold {len(suffixes)} numbers, not {values}; only 2-D windows are supported")
    return values
