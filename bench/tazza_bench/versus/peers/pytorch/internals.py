"""All that the peers use of torch's private names. Importing this fails if one of its operators is missing."""

import contextlib
from collections.abc import Iterator

import torch

from tazza_bench.core.libraries import TORCH

# torch.optim is built on these, and they have no public names.
foreach_add = TORCH.get(torch, "_foreach_add")
foreach_add_ = TORCH.get(torch, "_foreach_add_")
foreach_addcdiv_ = TORCH.get(torch, "_foreach_addcdiv_")
foreach_addcmul_ = TORCH.get(torch, "_foreach_addcmul_")
foreach_lerp_ = TORCH.get(torch, "_foreach_lerp_")
foreach_mul_ = TORCH.get(torch, "_foreach_mul_")
foreach_sqrt = TORCH.get(torch, "_foreach_sqrt")
foreach_sqrt_ = TORCH.get(torch, "_foreach_sqrt_")

TORCH.module("torch._dynamo")  # an optimizer would import it later, and its memory would count as the workload's


def load_compiler() -> None:
    """Import what torch.compile would import at its first call, where its memory would count as the workload's."""
    TORCH.module("torch._inductor.compile_fx")


@contextlib.contextmanager
def compiler_settings(freezes_weights: bool, most_graphs: int) -> Iterator[None]:
    """Set whether torch.compile takes weights for constants, and how often it may compile one function."""
    inductor, dynamo = TORCH.module("torch._inductor.config"), TORCH.module("torch._dynamo.config")
    TORCH.require(inductor, "patch", "freezing")
    TORCH.require(dynamo, "patch", "recompile_limit")
    with inductor.patch(freezing=freezes_weights), dynamo.patch(recompile_limit=most_graphs):
        yield
