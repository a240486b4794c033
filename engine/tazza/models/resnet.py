"""ResNet-50 as Caffe2 builds it: stride on the 3 x 3 convolutions, and a bias on every convolution."""

from tazza import ops
from tazza.ir import Value
from tazza.nn import Model

STAGES = ((3, 64), (4, 128), (6, 256), (3, 512))  # bottlenecks and their inner width


def resnet50(model: Model, images: Value, classes: int = 1000) -> Value:
    """The logits for a batch of NCHW images."""
    x = ops.relu(_normalised_conv(model, "stem", images, 64, 7, stride=2))
    x = ops.max_pool(x, ops.Window.square(3, stride=2, pad=1))
    for stage, (blocks, width) in enumerate(STAGES, 1):
        for block in range(blocks):
            x = _bottleneck(model, f"stage{stage}/block{block}", x, width, stride=2 if stage > 1 and not block else 1)
    return model.dense("classifier", ops.average_pool(x), classes)


def _bottleneck(model: Model, name: str, x: Value, width: int, stride: int) -> Value:
    y = ops.relu(_normalised_conv(model, f"{name}/reduce", x, width, 1))
    y = ops.relu(_normalised_conv(model, f"{name}/spatial", y, width, 3, stride))
    y = _normalised_conv(model, f"{name}/expand", y, 4 * width, 1)
    if x.shape != y.shape:
        x = _normalised_conv(model, f"{name}/shortcut", x, 4 * width, 1, stride)
    return ops.relu(ops.add(y, x))


def _normalised_conv(model: Model, name: str, x: Value, outputs: int, kernel: int, stride: int = 1) -> Value:
    return model.batch_norm(f"{name}/norm", model.conv(name, x, outputs, kernel, stride, pad=kernel // 2))
