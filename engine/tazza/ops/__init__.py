"""Functions that add operators to a graph. The operator classes in the submodules are internal."""

from tazza.ops.attention import attention, update_cache
from tazza.ops.convolution import conv
from tazza.ops.elementwise import add, add_all, div, mul, relu, sigmoid, sqrt, sub, tanh
from tazza.ops.embedding import gather, sinusoid
from tazza.ops.linalg import dense, matmul
from tazza.ops.loss import accuracy, label_cross_entropy, mean, softmax_with_loss, squared_l2_distance, total
from tazza.ops.norm import lrn
from tazza.ops.pool import average_pool, max_pool
from tazza.ops.probability import softmax
from tazza.ops.shape import cast, channel_shuffle, concat, flatten, reshape, split, stack, stop_gradient, transpose
from tazza.ops.window import Window

__all__ = [
    "Window", "accuracy", "add", "add_all", "attention", "average_pool", "cast", "channel_shuffle", "concat", "conv",
    "dense", "div", "flatten", "gather", "label_cross_entropy", "lrn", "matmul", "max_pool", "mean", "mul", "relu",
    "reshape", "sigmoid", "sinusoid", "softmax", "softmax_with_loss", "split", "sqrt", "squared_l2_distance", "stack",
    "stop_gradient", "sub", "tanh", "total", "transpose", "update_cache",
]  # fmt: skip
