"""DenseNet-121: within a stage, each layer reads what all the earlier ones made."""

from tazza import ops
from tazza.ir import Value, layer
from tazza.models.blocks import (
    CLASSES,
    HALVE,
    OVERLAP_PADDED,
    average_pool,
    channels,
    conv_norm_relu,
    join,
    max_pool,
    relu,
)
from tazza.nn import Model

GROWTH = 32  # channels that a layer adds


def densenet121(model: Model, x: Value) -> Value:
    x = max_pool(model, "pool1", conv_norm_relu(model, "conv1", x, 2 * GROWTH, 7, stride=2), OVERLAP_PADDED)
    for stage, depth in enumerate((6, 12, 24, 16), 2):
        for number in range(1, depth + 1):
            name = f"conv{stage}_{number}"
            y = _norm_relu_conv(model, f"{name}/x1", x, 4 * GROWTH, 1)
            x = join(model, f"concat{stage}_{number}", [x, _norm_relu_conv(model, f"{name}/x2", y, GROWTH, 3)])
        if stage < 5:
            x = _norm_relu_conv(model, f"conv{stage}_blk", x, channels(model, x) // 2, 1)
            x = average_pool(model, f"pool{stage}", x, HALVE)
    x = average_pool(model, "pool5", _norm_relu(model, "conv5_blk/norm", x))
    with layer("fc6"):
        return ops.flatten(model.conv("fc6", x, CLASSES, 1))


def _norm_relu(model: Model, name: str, x: Value) -> Value:
    return relu(name, model.batch_norm(name, x))


def _norm_relu_conv(model: Model, name: str, x: Value, outputs: int, kernel: int) -> Value:
    return model.conv(name, _norm_relu(model, f"{name}/norm", x), outputs, kernel, pad=kernel // 2, bias=False)
