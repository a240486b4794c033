"""Constants, shapes, and operators that rearrange whole tensors."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tazza.errors import ModelError
from tazza.formats.onnx.call import Call, converts, resolve_axes
from tazza.formats.onnx.limits import check_size
from tazza.formats.onnx.operators.tools import permuted
from tazza.ir import Value, constant, tensor_type
from tazza.ops import shape as shaping
from tazza.ops.shape import BroadcastTo, broadcast_shape, broadcast_to, reshape


@converts("Constant", sparse_value=lambda _: False, value_string=(), value_strings=())
def _constant(call: Call) -> Value:
    ((name, value),) = call.attributes.items()
    array = call.tensors.read(value) if name == "value" else np.array(value, "f" if "float" in name else "int64")
    return call.known.stored(call.name, array)


@converts("ConstantOfShape")
def _constant_of_shape(call: Call, shape: Value) -> Value:
    fill = np.zeros((), "f") if call("value") is None else call.tensors.read(call("value")).reshape(())
    return broadcast_to(constant(fill, fill.dtype), tensor_type(call.numbers(shape)).shape)


@converts("Range")
def _range(call: Call, *bounds: Value) -> Value:
    start, stop, step = map(call.number, bounds)
    count = math.ceil((stop - start) / step) if bounds[0].type.is_float else -((start - stop) // step)
    return call.constant(start + call.count_to(count) * step, bounds[0].dtype)


@converts("Shape")
def _shape(call: Call, x: Value) -> Value:
    return call.constant(x.shape[call("start", 0) : call("end")])


@converts("Size")
def _size(call: Call, x: Value) -> Value:
    return call.constant(x.type.size)


@converts("Identity")
def _identity(call: Call, x: Value) -> Value:
    return x


@converts("Reshape")
def _reshape(call: Call, x: Value, shape: Value) -> Value:
    sizes = call.numbers(shape)
    check_size("its result", [1] * len(sizes), 1)
    return reshape(x, [x.shape[k] if size == 0 and not call("allowzero") else size for k, size in enumerate(sizes)])


@converts("Flatten")
def _flatten(call: Call, x: Value) -> Value:
    return shaping.flatten(x, call("axis"))


@converts("Squeeze")
def _squeeze(call: Call, x: Value, axes: Value | None = None) -> Value:
    chosen = resolve_axes(call.numbers(axes, "axes"), len(x.shape))
    if not axes and not chosen:
        chosen = [axis for axis, size in enumerate(x.shape) if size == 1]
    if any(x.shape[axis] != 1 for axis in chosen):
        raise ModelError(f"the axes {chosen} of {x.type} do not all have size 1")
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in chosen])


@converts("Unsqueeze")
def _unsqueeze(call: Call, x: Value, axes: Value | None = None) -> Value:
    given, sizes = call.numbers(axes, "axes"), list(x.shape)
    for axis in sorted(resolve_axes(given, len(sizes) + len(given))):
        sizes.insert(axis, 1)
    return reshape(x, sizes)


@converts("Transpose")
def _transpose(call: Call, x: Value) -> Value:
    return permuted(x, call("perm", range(len(x.shape))[::-1]))


@converts("Concat")
def _concat(call: Call, *xs: Value) -> Value:
    return shaping.concat(xs, call("axis"))


@converts("Split")
def _split(call: Call, x: Value, sizes: Value | None = None) -> Sequence[Value]:
    axis, count = call.axis(x), call.output_count
    each = -(-x.shape[axis] // count)
    parts = call.numbers(sizes, "split") or [max(min(each, x.shape[axis] - k * each), 0) for k in range(count)]
    if len(parts) != count or call("num_outputs", count) != count:
        raise ModelError(f"its {count} outputs are not the number of parts that it asks for")
    return shaping.split(x, parts, axis)


@converts("Expand")
def _expand(call: Call, x: Value, shape: Value) -> Value:
    return broadcast_to(x, broadcast_shape(BroadcastTo(()), x.shape, tensor_type(call.numbers(shape)).shape))


@converts("Tile")
def _tile(call: Call, x: Value, repeats: Value) -> Value:
    for axis, (size, count) in enumerate(zip(x.shape, tensor_type(call.numbers(repeats)).shape, strict=True)):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        copies = broadcast_to(reshape(x, (*before, 1, size, *after)), (*before, count, size, *after))
        x = reshape(copies, (*before, count * size, *after))
    return x


@converts("DepthToSpace", mode=("DCR", "CRD"))
def _depth_to_space(call: Call, x: Value) -> Value:
    (n, depth, height, width), block = x.shape, call("blocksize")
    channels = depth // block**2
    if call("mode", "DCR") == "DCR":
        y = permuted(reshape(x, (n, block, block, channels, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        y = permuted(reshape(x, (n, channels, block, block, height, width)), (0, 1, 4, 2, 5, 3))
    return reshape(y, (n, channels, height * block, width * block))


@converts("SpaceToDepth", mode=("DCR", "CRD"))
def _space_to_depth(call: Call, x: Value) -> Value:
    (n, channels, *image), block = x.shape, call("blocksize")
    blocks = reshape(x, (n, channels, *itertools.chain(*[(size // block, block) for size in image])))
    y = permuted(blocks, (0, 3, 5, 1, 2, 4) if call("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4))
    return reshape(y, (n, channels * block**2, *y.shape[4:]))
