"""Importing a module registers its kernels."""

from tazza.backends.pytorch.kernels import (  # noqa: F401
    collectives,
    counters,
    elementwise,
    indexing,
    lstm,
    movement,
    optimizers,
    pooling,
    products,
    reductions,
)
