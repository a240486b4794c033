"""The many ways in which Caffe2's arguments spell a window."""

from collections.abc import Mapping
from typing import Any

from tazza.errors import UsageError
from tazza.ir import Value
from tazza.ops.shape import split
from tazza.ops.window import ImageOp, Order, Window

AS_GIVEN, VALID, SAME, CAFFE_POOLING = range(4)  # values of `legacy_pad`


def windowed(x: Value, arguments: Mapping[str, Any], order: Order) -> tuple[Value, Window]:
    """The images and the window over them. Where "same" padding comes out negative, the images are cropped."""
    image = ImageOp(order=order).sizes(x.type)[2:]
    kernel = _spelled(arguments, "kernel", "hw", 0)
    stride, dilation = _spelled(arguments, "stride", "hw", 1), _spelled(arguments, "dilation", "hw", 1)
    pads, legacy = _spelled(arguments, "pad", "tlbr", 0), arguments.get("legacy_pad", AS_GIVEN)
    if min(*kernel, *stride) < 1:
        raise UsageError(f"a window needs a positive kernel and stride, not {kernel} and {stride}")
    if legacy not in range(4) or (legacy in (VALID, SAME) and any(pads)):
        raise UsageError(f"legacy_pad {legacy} cannot go with pads {pads}; it must be 0 or 3 to take any")
    for axis, (size, k, s) in enumerate(zip(image, kernel, stride, strict=True)):
        if legacy == SAME:
            total = (-(-size // s) - 1) * s + k - size
            if total >= 0:
                pads[axis], pads[axis + 2] = total // 2, total - total // 2
            elif skipped := -total // 2:
                _, x = split(x, [skipped, size - skipped], order.index("HW"[axis]))
        elif legacy == CAFFE_POOLING:  # the number of windows is rounded up, and the tail grows to hold the last
            head = pads[axis]
            last = -(-(size + 2 * head - k) // s)
            last -= head > 0 and last * s >= size + head
            pads[axis + 2] = max(last * s + k - size - head, 0)
    (kh, kw), (sh, sw), (dh, dw), (top, left, bottom, right) = kernel, stride, dilation, pads
    return x, Window((kh, kw), (sh, sw), (top, left, bottom, right), (dh, dw))


def pooled(x: Value, arguments: Mapping[str, Any], order: Order) -> tuple[Value, Window | None]:
    """Like `windowed`, but global pooling has no window."""
    if not arguments.get("global_pooling"):
        return windowed(x, arguments, order)
    if any(_spelled(arguments, "pad", "tlbr", 0)) or _spelled(arguments, "stride", "hw", 1) != [1, 1]:
        raise UsageError("global_pooling takes no pads or strides; leave them out")
    return x, None


def _spelled(arguments: Mapping[str, Any], name: str, suffixes: str, default: int) -> list[int]:
    """From a list (`pads`), from one number for all (`pad`), or from one for each (`pad_t`)."""
    each = [arguments.get(f"{name}_{suffix}", arguments.get(name, default)) for suffix in suffixes]
    values = list(arguments.get(f"{name}s") or each)
    if len(values) != len(suffixes):
        raise UsageError(f"{name}s must hold {len(suffixes)} numbers, not {values}; only 2-D windows are supported")
    return values
