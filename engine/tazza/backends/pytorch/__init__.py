"""The engine's graph, autodiff and executors on PyTorch's kernels: ATen, oneDNN and cuDNN."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from tazza.backends import Dependencies, Options, Runner
from tazza.backends.pytorch import kernels  # noqa: F401 (registers them)
from tazza.backends.pytorch.calls import Call
from tazza.backends.pytorch.cuda import Gpu, OnStreams, describe_gpu
from tazza.backends.pytorch.device import Device, open_device
from tazza.backends.pytorch.lowering import lower
from tazza.backends.pytorch.memory import TorchMemory
from tazza.backends.pytorch.meta import complete_meta_kernels
from tazza.backends.pytorch.runners import OnThreads, Serial, after_allocations
from tazza.backends.pytorch.slots import Slot
from tazza.ir import Net, Node


class PytorchBackend:
    def __init__(self, device: Device, gpu: Gpu | None) -> None:
        self.device, self._gpu = device, gpu
        self._helpers = functools.cache(ThreadPoolExecutor)

    def lower(self, net: Net, *, fuse: bool, hoist: bool) -> Net:
        return lower(net, self.device, fuse=fuse, hoist=hoist)

    def supports(self, node: Node) -> bool:
        """Nothing falls back: `bind` refuses an operator without a kernel."""
        return True

    def bind(self, node: Node, inputs: Sequence[Slot], outputs: Sequence[Slot], threads: int) -> Call:
        return Call(node, inputs, outputs, self.device)

    def serial(self, actions: Sequence[Call], threads: int) -> Runner:
        if self._gpu:
            return OnStreams(actions, [()] * len(actions), self._gpu, 1)
        return Serial(actions, self.device, threads)

    def pool(self, actions: Sequence[Call], dependencies: Dependencies, workers: int) -> Runner:
        if self._gpu:
            return OnStreams(actions, after_allocations(actions, dependencies), self._gpu, workers)
        if workers == 1 or self.device.is_meta:
            return Serial(actions, self.device, 1)
        return OnThreads(
            actions, after_allocations(actions, dependencies), self.device, workers, self._helpers(workers)
        )


def describe(device: str) -> dict[str, object]:
    """The libraries and the hardware that a timing on this device depends on."""
    return {"torch": str(torch.__version__), **(describe_gpu(device) if device.startswith("cuda") else {})}


def create(options: Options) -> tuple[PytorchBackend, TorchMemory]:
    device = open_device(options)
    if device.is_meta:
        complete_meta_kernels()
    gpu = Gpu(device, options) if device.is_gpu else None
    return PytorchBackend(device, gpu), TorchMemory(device, gpu)
