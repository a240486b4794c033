"""Shape rules that torch lacks, so that a step on the `meta` device can call exactly what it calls on a GPU."""

import functools
import warnings
from typing import Any

import torch
from torch import Tensor

from tazza.backends.pytorch import torch_internals


def _flat_weights(weights: list[Tensor], *_: object) -> Tensor:
    return weights[0].new_empty(sum(w.numel() for w in weights))


def _rnn_gradients(x: Tensor, weights: list[Tensor], count: int, flat: Tensor, h: Tensor, c: Tensor, *_: object) -> Any:
    return torch.empty_like(x), torch.empty_like(h), torch.empty_like(c), list(map(torch.empty_like, weights))


def _in_place(*_: object, **__: object) -> None:
    return None


RULES = {
    "_cudnn_rnn_backward": _rnn_gradients,
    "_fused_sgd_": _in_place,
    "_fused_sgd_.tensor_lr": _in_place,
    "_fused_adam_.tensor_lr": _in_place,
    "_fused_adamw_.tensor_lr": _in_place,
}


@functools.cache
def complete_meta_kernels() -> torch.library.Library:
    """The rules last as long as the library, which the cache keeps."""
    library = torch.library.Library("aten", "IMPL")
    for name, rule in RULES.items():
        torch_internals.require_operator(name)
        if not torch_internals.has_dispatch_kernel(f"aten::{name}", "Meta"):
            library.impl(name, rule, "Meta")
    with warnings.catch_warnings(action="ignore"):  # a CUDA build has this rule, but it needs a GPU
        library.impl("_cudnn_rnn_flatten_weight", _flat_weights, "Meta", allow_override=True)
    return library
