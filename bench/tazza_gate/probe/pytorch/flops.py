"""The FLOPs of PyTorch's matrix products, convolutions and attention, from the arguments that its profiler records.

A tensor is given as its shape. A multiplication and its addition count as two, and masked work counts in full.
"""

from __future__ import annotations

import re
from math import prod
from typing import Any, Callable, Sequence

Shape = Sequence[int]

# An operator that may multiply matrices: one of another library, or one whose name says so.
MAY_MULTIPLY = re.compile(
    r"^(?!aten::|prim::|c10d::)|mm(?![a-z])|matmul|(?<![a-z])(conv(olution|\dd)?|(tri|bi|q)?linear|rnn|lstm|gru)(?![a-z])"
    r"(?!\dd)|attention|transformer|_cdist_"
)


def _product(left: Shape, right: Shape, *_: Any) -> int:
    """Of matrices or of batches of them."""
    return 2 * prod(left) * right[-1]


def _vector_product(left: Shape, *_: Any) -> int:
    return 2 * prod(left)


def _convolution(x: Shape, weight: Shape, _: Any, *settings: Any) -> int:
    """Each weight is used once for each place of the output; or of the input, if it is transposed."""
    *geometry, is_transposed = settings[:4]
    stride, padding, dilation = (each * (len(x) - 2) if len(each) == 1 else each for each in geometry)
    axes = zip(x[2:], weight[2:], stride, padding, dilation)
    output = [(size + 2 * pad - gap * (kernel - 1) - 1) // step + 1 for size, kernel, step, pad, gap in axes]
    return 2 * x[0] * prod(weight) * prod(x[2:] if is_transposed else output)


def _convolution_backward(_: Shape, x: Shape, weight: Shape, *rest: Any) -> int:
    wants_input, wants_weight, _bias = rest[7]
    return _convolution(x, weight, *rest) * int(wants_input + wants_weight)


def _attention(query: Shape, key: Shape, value: Shape, *_: Any) -> int:
    return 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _attention_backward(_: Shape, query: Shape, key: Shape, value: Shape, *rest: Any) -> int:
    """Four gradients, and the scores again."""
    return 2 * prod(query[:-1]) * key[-2] * (3 * query[-1] + 2 * value[-1])


def _recurrent_layer(x: Shape, input_weight: Shape, state_weight: Shape, *_: Any) -> int:
    return 2 * prod(x[:-1]) * (prod(input_weight) + prod(state_weight))


def _after_first(formula: Callable[..., int]) -> Callable[..., int]:
    return lambda _, *arguments: formula(*arguments)


_ATTENTION = [f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn")]
_ATTENTION += ["_scaled_dot_product_flash_attention_for_cpu"]
_BY_NAME: dict[str, Callable[..., int]] = {
    **dict.fromkeys(["mm", "bmm", "_int_mm", "_scaled_mm"], _product),
    **dict.fromkeys(["addmm", "addmm_", "_addmm_activation"], _after_first(_product)),
    **dict.fromkeys(["baddbmm", "baddbmm_", "addbmm", "addbmm_"], _after_first(_product)),
    **dict.fromkeys(["mv", "dot", "vdot"], _vector_product),
    **dict.fromkeys(["addmv", "addmv_"], _after_first(_vector_product)),
    **dict.fromkeys(["convolution", "_convolution"], _convolution),
    "convolution_backward": _convolution_backward,
    **dict.fromkeys(_ATTENTION, _attention),
    **dict.fromkeys([f"{name}_backward" for name in _ATTENTION], _attention_backward),
    "mkldnn_rnn_layer": _recurrent_layer,
    "mkldnn_rnn_layer_backward": lambda *arguments: 2 * _recurrent_layer(*arguments),
}
FORMULAS = {f"aten::{name}": formula for name, formula in _BY_NAME.items()}
