"""Caffe2's model zoo, with seeded weights in place of trained ones."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from tazza import ops
from tazza.errors import UsageError, require_choice
from tazza.ir import Array, Initializer, Net, Role, Shape, Value, input, layer, parameter
from tazza.models.compact import shufflenet, squeezenet
from tazza.models.densenet import densenet121
from tazza.models.inception import inception_v1, inception_v2
from tazza.models.plain import bvlc_alexnet, vgg19, zfnet512
from tazza.models.resnet import resnet50
from tazza.nn import Model, init
from tazza.ops.window import Order

# Each model's description, and the variance of its weights times their fan-in. A gain of 2 makes up for a ReLU.
# Maxima, sums and layers without a ReLU would then let the activations grow with the depth.
ZOO: dict[str, tuple[Callable[[Model, Value], Value], float]] = {
    "bvlc_alexnet": (bvlc_alexnet, 1.6),
    "zfnet512": (zfnet512, 2.0),
    "vgg19": (vgg19, 1.8),
    "inception_v1": (inception_v1, 1.7),
    "inception_v2": (inception_v2, 1.7),
    "resnet50": (partial(resnet50, conv_bias=False), 0.9),
    "densenet121": (densenet121, 1.7),
    "squeezenet": (squeezenet, 1.7),
    "shufflenet": (shufflenet, 0.7),
}


def zoo(name: str, batch_size: int = 1, order: Order = "NCHW") -> Net:
    """An inference net from 224 x 224 images in `data` to `logits` and `prob`, each `[batch_size, 1000]`.

    The weights come from the workspace's seed. For standard-normal images they keep every activation of order 1.
    """
    require_choice("zoo model", name, ZOO)
    if batch_size < 1:
        raise UsageError(f"the batch size must be at least 1, not {batch_size}")
    describe, gain = ZOO[name]
    shape = (batch_size, 3, 224, 224) if order == "NCHW" else (batch_size, 224, 224, 3)
    logits = describe(_Seeded(order, gain), input("data", shape))
    with layer("prob"):
        return Net({"logits": logits, "prob": ops.softmax(logits)})


class _Seeded(Model):
    """No bias or statistic is 0 or 1, so that a kernel which dropped one would change the result."""

    def __init__(self, order: Order, gain: float) -> None:
        super().__init__(training=False, order=order)
        near_zero, near_one = init.uniform(-0.1, 0.1), init.uniform(0.7, 1.3)
        self._first: dict[str, Initializer] = {
            "w": partial(_weights, gain),
            **dict.fromkeys(("b", "bias", "mean"), near_zero),
            **dict.fromkeys(("scale", "variance"), near_one),
        }

    def _parameter(self, name: str, shape: Shape, first: Initializer | None, role: Role, dtype: DTypeLike) -> Value:
        return parameter(name, shape, self._first[name.rpartition("/")[2]], role, dtype)


def _weights(gain: float, shape: Shape, rng: np.random.Generator) -> Array:
    """Uniform. Cutting each 64-bit draw into four weights is several times quicker than drawing floats."""
    size, bound = math.prod(shape), math.sqrt(3 * gain / math.prod(shape[1:]))
    draws: Array = rng.bit_generator.random_raw(-(-size // 4)).view(np.int16)
    return draws[:size].reshape(shape) * np.float32(bound / 2**15)
