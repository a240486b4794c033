"""The named layers that the image models share. Each follows its model's order."""

from collections.abc import Sequence

from tazza import ops
from tazza.ir import Value, layer
from tazza.nn import Model
from tazza.ops.norm import channel_axis

CLASSES = 1000
HALVE = ops.Window.square(2, stride=2)
OVERLAP = ops.Window.square(3, stride=2)
OVERLAP_PADDED = ops.Window.square(3, stride=2, pad=1)
OVERLAP_ROUNDED_UP = ops.Window((3, 3), (2, 2), (0, 0, 1, 1))  # Caffe's pooling of an image of even size
AROUND = ops.Window.square(3, pad=1)


def channels(model: Model, x: Value) -> int:
    return x.shape[channel_axis(x, model.order)]


def relu(name: str, x: Value) -> Value:
    with layer(name):
        return ops.relu(x)


def conv_relu(
    model: Model, name: str, x: Value, outputs: int, kernel: int, stride: int = 1, pad: bool = True, groups: int = 1
) -> Value:
    return relu(name, model.conv(name, x, outputs, kernel, stride, kernel // 2 * pad, groups=groups))


def conv_norm(
    model: Model, name: str, x: Value, outputs: int, kernel: int, stride: int = 1, groups: int = 1, bias: bool = False
) -> Value:
    y = model.conv(name, x, outputs, kernel, stride, kernel // 2, groups=groups, bias=bias)
    return model.batch_norm(f"{name}/norm", y)


def conv_norm_relu(
    model: Model, name: str, x: Value, outputs: int, kernel: int, stride: int = 1, groups: int = 1, bias: bool = False
) -> Value:
    return relu(name, conv_norm(model, name, x, outputs, kernel, stride, groups, bias))


def max_pool(model: Model, name: str, x: Value, window: ops.Window) -> Value:
    with layer(name):
        return ops.max_pool(x, window, model.order)


def average_pool(model: Model, name: str, x: Value, window: ops.Window | None = None) -> Value:
    with layer(name):
        return ops.average_pool(x, window, model.order)


def lrn(model: Model, name: str, x: Value, alpha: float = 1e-4, bias: float = 1.0) -> Value:
    with layer(name):
        return ops.lrn(x, 5, alpha, 0.75, bias, model.order)


def join(model: Model, name: str, branches: Sequence[Value]) -> Value:
    with layer(name):
        return ops.concat(branches, channel_axis(branches[0], model.order))


def sum_relu(name: str, branch: Value, shortcut: Value) -> Value:
    with layer(name):
        return ops.relu(ops.add(branch, shortcut))


def pooled_classifier(model: Model, x: Value, classes: int = CLASSES) -> Value:
    return model.dense("classifier", average_pool(model, "pool", x), classes)
