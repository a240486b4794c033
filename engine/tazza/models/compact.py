"""The two models made for small devices: SqueezeNet 1.1, and ShuffleNet with four groups."""

from tazza import ops
from tazza.ir import Value, layer
from tazza.models.blocks import (
    CLASSES,
    OVERLAP,
    OVERLAP_PADDED,
    average_pool,
    channels,
    conv_norm,
    conv_norm_relu,
    conv_relu,
    join,
    max_pool,
    pooled_classifier,
    relu,
    sum_relu,
)
from tazza.nn import Model
from tazza.ops.norm import channel_axis

GROUPS = 4


def squeezenet(model: Model, x: Value) -> Value:
    x = conv_relu(model, "conv1", x, 64, 3, stride=2, pad=False)
    for number, width in enumerate((16, 16, 32, 32, 48, 48, 64, 64), 2):
        if number in (2, 4, 6):
            x = max_pool(model, f"pool{number - 1}", x, OVERLAP)
        x = conv_relu(model, f"fire{number}/squeeze1x1", x, width, 1)
        expanded = [conv_relu(model, f"fire{number}/expand{k}x{k}", x, 4 * width, k) for k in (1, 3)]
        x = join(model, f"fire{number}/concat", expanded)
    with layer("pool10"):
        return ops.flatten(ops.average_pool(conv_relu(model, "conv10", x, CLASSES, 1), order=model.order))


def shufflenet(model: Model, x: Value) -> Value:
    x = max_pool(model, "stem/pool", conv_norm_relu(model, "stem", x, 24, 3, stride=2, bias=True), OVERLAP_PADDED)
    for stage, (units, width) in enumerate(((4, 136), (8, 272), (4, 544)), 1):
        name = f"stage{stage}/unit0"
        y = _shuffled_branch(model, name, x, width - channels(model, x), stride=2)
        shortcut = average_pool(model, f"{name}/shortcut", x, OVERLAP_PADDED)
        x = relu(f"{name}/concat", join(model, f"{name}/concat", [y, shortcut]))
        for unit in range(1, units):
            name = f"stage{stage}/unit{unit}"
            x = sum_relu(f"{name}/sum", _shuffled_branch(model, name, x, width, stride=1), x)
    return pooled_classifier(model, x)


def _shuffled_branch(model: Model, name: str, x: Value, width: int, stride: int) -> Value:
    x = conv_norm_relu(model, f"{name}/first", x, width, 1, groups=GROUPS)
    with layer(f"{name}/shuffle"):
        x = ops.channel_shuffle(x, GROUPS, channel_axis(x, model.order))
    x = conv_norm(model, f"{name}/depthwise", x, width, 3, stride, groups=width)
    return conv_norm(model, f"{name}/last", x, width, 1, groups=GROUPS)
