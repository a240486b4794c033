"""Functions that add operators to a graph. The operator classes in the submodules are internal."""

from tazza.ops import syntax as syntax  # gives values Python's operators
from tazza.ops.activation import gelu, silu, swiglu
from tazza.ops.attention import attention, update_cache
from tazza.ops.convolution import conv
from tazza.ops.elementary import exp, log, power
from tazza.ops.elementwise import add, add_all, div, inverse_sqrt, mul, relu, sigmoid, sqrt, sub, tanh
from tazza.ops.embedding import gather, sinusoid
from tazza.ops.layer_norm import layer_norm, rms_norm
from tazza.ops.linalg import dense, matmul
from tazza.ops.loss import accuracy, label_cross_entropy, softmax_with_loss, squared_l2_distance
from tazza.ops.norm import lrn
from tazza.ops.pool import average_pool, max_pool
from tazza.ops.probability import softmax
from tazza.ops.reduction import max, mean, min, total
from tazza.ops.rotary import rotary
from tazza.ops.shape import (
    barrier,
    cast,
    channel_shuffle,
    concat,
    flatten,
    reshape,
    split,
    stack,
    stop_gradient,
    transpose,
)
from tazza.ops.window import Window

__all__ = [
    "Window", "accuracy", "add", "add_all", "attention", "average_pool", "barrier", "cast", "channel_shuffle", "concat",
    "conv", "dense", "div", "exp", "flatten", "gather", "gelu", "inverse_sqrt", "label_cross_entropy", "layer_norm",
    "log", "lrn", "matmul", "max", "max_pool", "mean", "min", "mul", "power", "relu", "reshape", "rms_norm", "rotary",
    "sigmoid", "silu", "sinusoid", "softmax", "softmax_with_loss", "split", "sqrt", "squared_l2_distance", "stack",
    "stop_gradient", "sub", "swiglu", "tanh", "total", "transpose", "update_cache",
]  # fmt: skip
