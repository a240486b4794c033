"""A device and a precision: whether this machine has them, and the settings of torch that they need."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from tazza.backends import Options
from tazza.backends.pytorch import torch_internals
from tazza.errors import LimitError, Unavailable, UsageError
from tazza.ir import Array

Library = Literal["aten", "onednn", "cudnn"]

LIBRARIES: dict[str, Library] = {"cpu": "aten", "mkl": "aten", "ideep": "onednn", "cuda": "cudnn", "meta": "cudnn"}
# A setting that the user has not made follows the one for all of cuDNN and cuBLAS, which follows `torch.backends`.
FLOAT32_SETTINGS = {
    "host": (torch.backends.mkldnn.matmul, torch.backends.mkldnn.conv, torch.backends.mkldnn.rnn),
    "gpu": (torch.backends.cudnn, torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn),
}


@dataclass(frozen=True)
class Device:
    """`place` is torch's name for it. On `meta`, tensors have no data, and a step calls what it would on a GPU."""

    place: torch.device
    library: Library
    precision: str

    @property
    def is_meta(self) -> bool:
        return bool(self.place.type == "meta")

    @property
    def is_host(self) -> bool:
        return self.library != "cudnn"

    @property
    def is_gpu(self) -> bool:
        return not self.is_host and not self.is_meta

    def upload(self, array: Array) -> Tensor:
        """For the time of binding. Inside a step, a transfer would break the capture of a CUDA graph."""
        with enough_memory():
            return torch.from_numpy(array.copy()).to(self.place)

    def operand(self, x: Tensor) -> Tensor:
        """As a product or a convolution takes it."""
        return x.bfloat16() if self.precision == "bfloat16" and x.dtype == torch.float32 else x

    @contextmanager
    def settings(self) -> Iterator[None]:
        """Torch keeps these for the whole process, so they hold for a step and are then put back.

        A precision that follows another reads just as one that was set, and would stop following if it were put back.
        So the most general is set first, and then only those that have not followed.
        """
        mode = "tf32" if self.precision == "tf32" else "ieee"
        owners: tuple[Any, ...] = FLOAT32_SETTINGS["host" if self.is_host else "gpu"]
        is_exact = self.is_host and all(each.fp32_precision == "none" for each in owners)
        wanted: list[tuple[Any, str, object]]
        wanted = [] if is_exact else [(each, "fp32_precision", mode) for each in (torch.backends, *owners)]
        if self.is_host:
            wanted.append((torch.backends.mkldnn, "enabled", True))
        else:
            flags = {"enabled": True, "benchmark": True, "deterministic": False}
            wanted += [(torch.backends.cudnn, name, value) for name, value in flags.items()]
        with ExitStack() as changes:
            for owner, name, new in wanted:
                if (old := getattr(owner, name)) != new:
                    changes.callback(setattr, owner, name, old)
                    setattr(owner, name, new)
            yield


@contextmanager
def host_threads(count: int) -> Iterator[None]:
    """The calling thread's kernels get `count` threads. Subnormals count as zero, or decaying state would slow them."""
    before, flushed = torch.get_num_threads(), sys.float_info.min / 2 == 0
    try:
        if count != before:
            torch.set_num_threads(count)
        torch.set_flush_denormal(True)
        yield
    finally:
        torch.set_flush_denormal(flushed)
        if count != before:
            torch.set_num_threads(before)


@contextmanager
def enough_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        asked = re.search(r"Tried to allocate ([\d.]+ \w+)", str(error))
        more = f" when {asked[1]} more was needed" if asked else ""
        raise LimitError(f"the GPU ran out of memory{more}; choose smaller sizes, or free the GPU") from None
    except RuntimeError as error:
        if "DefaultCPUAllocator" in str(error):
            raise LimitError("the machine ran out of memory; choose smaller sizes") from None
        if re.search("out of memory|ALLOC(ATION)?_FAILED", str(error)):  # from the driver, cuBLAS or cuDNN
            raise LimitError("the GPU ran out of memory; choose smaller sizes, or free the GPU") from None
        raise


def open_device(options: Options) -> Device:
    name, precision = options.device.lower(), options.precision
    if name not in LIBRARIES and not re.fullmatch(r"cuda:[0-9]{1,4}", name):
        raise UsageError(f"unknown device {options.device!r}; choose from cpu, mkl, ideep, cuda, cuda:N")
    kind, _, index = name.partition(":")
    if kind == "cuda":
        return Device(_gpu(int(index) if index else None, precision), "cudnn", precision)
    if kind != "meta":
        _require_host(kind, options)
    return Device(torch.device("meta" if kind == "meta" else "cpu"), LIBRARIES[kind], precision)


def _require_host(kind: str, options: Options) -> None:
    if options.precision == "tf32":
        raise UsageError(f"only a GPU computes in tf32, and {kind!r} is none; use float32 or bfloat16")
    if options.nvtx:
        raise UsageError(f"NVTX ranges need a GPU, and {kind!r} is none; use 'cuda', or leave them out")
    if kind == "mkl" and not torch.backends.mkl.is_available():
        raise Unavailable(f"torch {torch.__version__} was built without MKL; use the device 'cpu'")
    if kind == "ideep" and not torch.backends.mkldnn.is_available():
        raise Unavailable(f"torch {torch.__version__} was built without oneDNN; use the device 'cpu'")
    if kind == "ideep" and options.precision == "bfloat16" and not torch_internals.is_mkldnn_bf16_supported():
        raise Unavailable("oneDNN has no bfloat16 kernels for this processor; use float32, or the device 'cpu'")


def _gpu(index: int | None, precision: str) -> torch.device:
    if not torch.version.cuda:
        raise Unavailable(f"torch {torch.__version__} was built without CUDA; install a CUDA build, or use the CPU")
    with warnings.catch_warnings(record=True, action="always") as complaints:  # such as of an old driver
        if not torch.cuda.is_available():
            cause = f" ({first_sentence(complaints[0].message)})" if complaints else ""
            raise Unavailable(f"torch finds no GPU{cause}; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the CPU")
    index, count = torch.cuda.current_device() if index is None else index, torch.cuda.device_count()
    if index >= count:
        raise Unavailable(f"there is no cuda:{index}; torch finds {count} GPU(s), numbered from 0")
    if not torch.backends.cudnn.is_available():
        raise Unavailable(f"torch {torch.__version__} was built without cuDNN; install an official CUDA build")
    if precision != "float32" and torch.cuda.get_device_capability(index) < (8, 0):
        raise Unavailable(f"{torch.cuda.get_device_name(index)} has no {precision} units; use float32")
    if precision == "tf32" and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        raise Unavailable("NVIDIA_TF32_OVERRIDE=0 turns tf32 off; unset it, or use float32")
    place = torch.device("cuda", index)
    try:
        with enough_memory():
            torch.ones(1, device=place).item()
    except RuntimeError as error:  # the build has no kernels for it, or another process has it exclusively
        fix = "install a build of torch that supports it, or free it"
        raise Unavailable(f"torch {torch.__version__} cannot run on {place} ({first_sentence(error)}); {fix}") from None
    return place


def first_sentence(complaint: object) -> str:
    return re.split(r"\n|\. ", str(complaint).strip())[0][:200]
