"""ResNet-50 as Caffe2 builds it, with the stride on the 3 x 3 convolutions."""

from tazza.ir import Value
from tazza.models.blocks import (
    CLASSES,
    OVERLAP_PADDED,
    conv_norm,
    conv_norm_relu,
    max_pool,
    pooled_classifier,
    sum_relu,
)
from tazza.nn import Model

STAGES = ((3, 64), (4, 128), (6, 256), (3, 512))  # bottlenecks and their inner width


def resnet50(model: Model, images: Value, classes: int = CLASSES, *, conv_bias: bool = True) -> Value:
    """The logits for a batch of images. Caffe2's training graph has a bias on every convolution; its zoo has none."""
    x = conv_norm_relu(model, "stem", images, 64, 7, stride=2, bias=conv_bias)
    x = max_pool(model, "stem/pool", x, OVERLAP_PADDED)
    for stage, (blocks, width) in enumerate(STAGES, 1):
        for block in range(blocks):
            stride = 2 if stage > 1 and not block else 1
            x = _bottleneck(model, f"stage{stage}/block{block}", x, width, stride, conv_bias)
    return pooled_classifier(model, x, classes)


def _bottleneck(model: Model, name: str, x: Value, width: int, stride: int, bias: bool) -> Value:
    y = conv_norm_relu(model, f"{name}/reduce", x, width, 1, bias=bias)
    y = conv_norm_relu(model, f"{name}/spatial", y, width, 3, stride, bias=bias)
    y = conv_norm(model, f"{name}/expand", y, 4 * width, 1, bias=bias)
    if x.shape != y.shape:
        x = conv_norm(model, f"{name}/shortcut", x, 4 * width, 1, stride, bias=bias)
    return sum_relu(f"{name}/sum", y, x)
