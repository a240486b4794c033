"""Attention alone, with `scaled_dot_product_attention`."""

import torch
from torch.nn import functional

from tazza_bench.versus.peers.pytorch.common import Tensor, arrays, form, tensor
from tazza_bench.versus.peers.pytorch.gpu import on_device
from tazza_bench.versus.peers.task import Forms, Prepared, Task


def forms(task: Task) -> Forms:
    return on_device(task, {"SDPA": form(task, alone), "SDPA, heads first": form(task, alone, heads_first=True)})


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    """Attention on `[batch, heads, tokens, dim]`.

    On a GPU, grouped keys are repeated, since its fused kernel for float32 does not take them.
    """
    if (shared := q.shape[1] // k.shape[1]) > 1 and q.is_cuda:
        k, v = k.repeat_interleave(shared, 1), v.repeat_interleave(shared, 1)
    return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


def alone(task: Task, heads_first: bool = False) -> Prepared:
    """With `heads_first`, each head's tokens lie together in memory. That is arranged beforehand, and is not timed."""
    case, last = task.scenario, {}
    given = {name: tensor(array).transpose(1, 2) for name, array in task.batches[0].items()}
    given = {name: x.contiguous() if heads_first else x for name, x in given.items()}
    q, k, v = (given[name].requires_grad_(case.trains) for name in "qkv")

    def step() -> None:
        last["y"] = attention(q, k, v, case.causal)
        if case.trains:
            last["dq"], last["dk"], last["dv"] = torch.autograd.grad(last["y"], (q, k, v), given["dy"])

    return Prepared(step, lambda: arrays({name: x.transpose(1, 2) for name, x in last.items()}))
