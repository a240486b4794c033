"""Kernels, each beside the binder that launches it. Importing a module registers its binders."""

from tazza.backends.cpu.kernels import elementwise, embedding, gemm, loss, lstm, movement, reduce, scalar

__all__ = ["elementwise", "embedding", "gemm", "loss", "lstm", "movement", "reduce", "scalar"]
