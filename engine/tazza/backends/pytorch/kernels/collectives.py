"""The halves of a collective, on torch.distributed's default group.

Gloo works in threads of its own. NCCL works on a stream of its own, which the start forks from the current one and the
wait joins to it. Neither half then blocks the host, and a CUDA graph can capture both.
"""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tazza.backends.pytorch.calls import Call, Kernel, binds, kernel
from tazza.backends.pytorch.device import Device
from tazza.errors import RankError, UsageError
from tazza.ir import Node
from tazza.ops.collective import Start, Wait


class Traffic:
    """Like the default group, there is one in a process."""

    def __init__(self) -> None:
        self.begun = 0
        self.in_flight: dict[Node, Any] = {}  # torch's handle for each start

    def collective(self) -> AbstractContextManager[None]:
        self.begun += 1
        return reaching_others()


traffic = Traffic()


@contextmanager
def reaching_others() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = re.split(r"\n|\. ", re.sub(r"^\[.*?\] *", "", str(error).strip()))[0]  # without its source and advice
        raise RankError(f"lost contact with the other ranks ({cause})") from error


@binds(Start)
def bind_start(op: Start, node: Node, device: Device) -> Kernel:
    is_joined = dist.is_available() and dist.is_initialized()
    if not is_joined and op.ranks == 1:
        return lambda call, x, *earlier: call.starting_as(x)
    if not is_joined:
        raise UsageError(f"the net is one of {op.ranks} ranks; call torch.distributed.init_process_group first")
    if dist.get_world_size() != op.ranks:
        raise UsageError(f"the net is one of {op.ranks} ranks, but the process group has {dist.get_world_size()}")
    return _start


def _start(call: Call, x: Tensor, *earlier: Tensor) -> Tensor:
    y = call.empty() if call.op.collective == "AllGather" else call.starting_as(x)
    with traffic.collective():
        if call.op.collective == "AllGather":
            handle = dist.all_gather(list(y.chunk(call.op.ranks)), x, async_op=True)
        elif call.op.collective == "AllReduce":
            handle = dist.all_reduce(y, async_op=True)
        else:
            handle = dist.broadcast(y, src=0, async_op=True)
    traffic.in_flight[call.node] = handle
    return y


@kernel(Wait)
def wait(call: Call, started: Tensor, *earlier: Tensor) -> Tensor:
    if (handle := traffic.in_flight.pop(call.node.inputs[0].node, None)) is not None:
        with reaching_others():
            handle.wait()
    return call.starting_as(started)
