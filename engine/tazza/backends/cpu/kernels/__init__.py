"""Kernels, each beside the binder that launches it. Importing a module registers its binders."""

from tazza.backends.cpu.kernels import (
    accumulate,
    batched,
    elementwise,
    embedding,
    gemm,
    integer,
    loss,
    lstm,
    movement,
    reduce,
    scalar,
)

__all__ = [
    "accumulate",
    "batched",
    "elementwise",
    "embedding",
    "gemm",
    "integer",
    "loss",
    "lstm",
    "movement",
    "reduce",
    "scalar",
]
