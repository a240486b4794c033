"""What all of PyTorch's forms share."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from tazza_bench.versus.peers import tuning
from tazza_bench.versus.peers.task import Array, Form, Prepared, Task

Tensor = Any
Function = Callable[..., Any]

ONEDNN_TENSORS = "oneDNN tensors"


def form(task: Task, build: Callable[..., Prepared], onednn: bool = True, **options: Any) -> Form:
    """The form that `build` prepares with these options.

    torch's modes are entered once, so that no step pays for them.
    """

    @contextlib.contextmanager
    def opened() -> Iterator[Prepared]:
        before = torch.get_num_threads(), torch.backends.mkldnn.enabled
        # Compilers and TorchScript want ordinary tensors. Eager code is quickest without their bookkeeping.
        is_captured = options.get("capture") is not None
        mode = torch.enable_grad if task.scenario.trains else torch.no_grad if is_captured else torch.inference_mode
        try:
            with tuning.subnormals_as_zero(), mode():
                torch.set_num_threads(task.threads)
                torch.backends.mkldnn.enabled = onednn
                with torch.device(task.device):  # only while it is built, since every call of torch would pay for it
                    prepared = build(task, **options)
                yield prepared
        finally:
            torch.set_num_threads(before[0])
            torch.backends.mkldnn.enabled = before[1]

    return opened


def scripted(module: Any, *inputs: Any) -> Function:
    """Trace a module with TorchScript, and freeze it for inference."""
    with warnings.catch_warnings(action="ignore"):
        frozen: Function = torch.jit.optimize_for_inference(torch.jit.trace(module.eval(), inputs, check_trace=False))
    return frozen


def tensor(array: Array, dtype: Any = None) -> Tensor:
    """A copy in torch's own aligned memory, on the device of the form that is being built."""
    return torch.from_numpy(np.array(array, dtype, order="C")).to(torch.get_default_device(), copy=True)


def arrays(tensors: dict[str, Tensor]) -> dict[str, Array]:
    return {name: each.detach().cpu().numpy() for name, each in tensors.items()}
