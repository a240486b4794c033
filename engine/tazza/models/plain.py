"""The models without branches: convolutions, then three fully connected layers."""

from tazza.ir import Value
from tazza.models.blocks import CLASSES, HALVE, OVERLAP, OVERLAP_ROUNDED_UP, conv_relu, lrn, max_pool, relu
from tazza.nn import Model


def bvlc_alexnet(model: Model, x: Value) -> Value:
    x = conv_relu(model, "conv1", x, 96, 11, stride=4, pad=False)
    x = max_pool(model, "pool1", lrn(model, "norm1", x), OVERLAP)
    x = conv_relu(model, "conv2", x, 256, 5, groups=2)
    x = max_pool(model, "pool2", lrn(model, "norm2", x), OVERLAP)
    for number, outputs, groups in ((3, 384, 1), (4, 384, 2), (5, 256, 2)):
        x = conv_relu(model, f"conv{number}", x, outputs, 3, groups=groups)
    return _classifier(model, max_pool(model, "pool5", x, OVERLAP_ROUNDED_UP), 4096, 4096)


def zfnet512(model: Model, x: Value) -> Value:
    for number, outputs, kernel in ((1, 96, 7), (2, 256, 5)):
        x = conv_relu(model, f"conv{number}", x, outputs, kernel, stride=2, pad=False)
        x = max_pool(model, f"pool{number}", lrn(model, f"norm{number}", x, alpha=5e-4, bias=2.0), OVERLAP)
    for number in (3, 4, 5):
        x = conv_relu(model, f"conv{number}", x, 512, 3)
    return _classifier(model, max_pool(model, "pool5", x, HALVE), 4096, 1024)


def vgg19(model: Model, x: Value) -> Value:
    for stage, (depth, outputs) in enumerate(((2, 64), (2, 128), (4, 256), (4, 512), (4, 512)), 1):
        for number in range(1, depth + 1):
            x = conv_relu(model, f"conv{stage}_{number}", x, outputs, 3)
        x = max_pool(model, f"pool{stage}", x, HALVE)
    return _classifier(model, x, 4096, 4096)


def _classifier(model: Model, x: Value, *widths: int) -> Value:
    for name, width in zip(("fc6", "fc7"), widths, strict=True):
        x = relu(name, model.dense(name, x, width))
    return model.dense("fc8", x, CLASSES)
