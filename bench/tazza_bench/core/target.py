"""Where and how a scenario runs: the backend, the device, the threads and the precision."""

import dataclasses
import gc
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from tazza_gate.system.errors import BadInput

if TYPE_CHECKING:
    import tazza

BACKENDS = ("cpu", "reference", "pytorch")
# The most that one rounding changes a product's operand or result by.
ROUNDOFF = {"float32": 0.0, "tf32": 2**-10, "bfloat16": 2**-8}
DEVICE = re.compile("cpu|mkl|ideep|cuda(:(0|[1-9][0-9]{0,2}))?", re.IGNORECASE | re.ASCII)
SETTINGS = ("backend", "device", "threads", "precision")  # of a target
VARIABLES = (*SETTINGS, "peer")  # each has one in the environment
SEED = 2603  # any number would do, but another one changes every case's data


@dataclass(frozen=True)
class Target:
    """Where a workload runs. Unless it is given, the backend is the one that the device calls for."""

    backend: str = ""
    device: str = "cpu"
    threads: int = 1
    precision: str = "float32"
    cuda_graph: bool = True
    nvtx: bool = False
    cold_cache: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", self.device.lower())
        object.__setattr__(self, "backend", self.backend or ("cpu" if self.device == "cpu" else "pytorch"))
        for what, given, choices in (("backend", self.backend, BACKENDS), ("precision", self.precision, ROUNDOFF)):
            if given not in choices:
                raise BadInput(f"unknown {what} {given!r:.40}; choose from {', '.join(choices)}")
        if self.backend != "pytorch" and self.device != "cpu":
            raise BadInput(f"the {self.backend} backend cannot run on {self.device!r}; use --backend pytorch")
        if self.backend != "pytorch" and self.precision != "float32":
            raise BadInput(f"the {self.backend} backend has only float32; for {self.precision}, use --backend pytorch")

    @classmethod
    def from_environment(cls, *, gpu: bool = False, **flags: Any) -> Self:
        """The target that TAZZA_BACKEND, TAZZA_DEVICE, TAZZA_THREADS and TAZZA_PRECISION describe.

        A flag that is not None comes before its variable.
        """
        given = {name: value for name, value in flags.items() if value is not None}
        variables = {name: os.environ.get(f"TAZZA_{name.upper()}", "").strip() for name in SETTINGS}
        if gpu and not variables["device"].lower().startswith("cuda"):
            given.setdefault("device", "cuda")
        used = {name: value for name, value in variables.items() if value and name not in given}
        try:
            if not re.fullmatch("[0-9]{1,9}", used.get("threads", "1")):
                raise BadInput("threads must be a whole number")
            chosen = {**used, "threads": int(used.get("threads", cls.threads)), **given}
            if not DEVICE.fullmatch(device := chosen.get("device", cls.device)):
                raise BadInput(f"unknown device {device!r:.40}; choose from cpu, MKL, IDEEP, cuda, cuda:N")
            target = cls(**chosen)
            if gpu and not target.is_gpu:
                raise BadInput(f"--gpu contradicts --device {device}; leave one of them out")
        except BadInput as error:
            settings = ", ".join(f"TAZZA_{name.upper()}={value:.40}" for name, value in used.items())
            raise BadInput(f"{error} (the environment sets {settings})" if used else str(error)) from None
        return target

    @property
    def is_gpu(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def is_cold(self) -> bool:
        """Whether the GPU's cache is emptied before each timed step."""
        return self.is_gpu and self.cold_cache

    def notes(self) -> Iterator[str]:
        """The flags that have no effect on this device."""
        flags = {"--use_nvtx": self.nvtx, "--no_cuda_graph": not self.cuda_graph, "--cold_cache": self.cold_cache}
        for name, is_given in flags.items():
            if is_given and not self.is_gpu:
                yield f"{name} has no effect without a GPU"
        if self.is_gpu and self.threads != 1:
            yield "--threads has no effect on a GPU"

    def missing_gpu(self) -> str | None:
        """Why this target's GPU cannot be used here, if it has one that cannot."""
        import tazza

        if not self.is_gpu:
            return None
        try:
            dataclasses.replace(self, precision="float32").workspace()
        except tazza.Unavailable as error:
            return str(error)
        return None

    def rounding(self, products: int) -> float:
        """The relative error that the precision may add to a result that has passed through so many products.

        Each rounds two operands and a result, and those errors add in squares. A GPU may cut tf32's operands off
        unrounded, and those errors all point one way.
        """
        return ROUNDOFF[self.precision] * (math.sqrt(3 * products) + products * (self.precision == "tf32"))

    def resident(self, workspace: "tazza.Workspace", array: Any) -> Any:
        """What a step feeds in place of `array`, so that no transfer is timed. The other backends run on the host."""
        return workspace.resident(array) if self.backend == "pytorch" else array

    def workspace(self, kept_back_bytes: int = 0) -> "tazza.Workspace":
        """A new workspace of the engine on this target.

        `kept_back_bytes` is the memory that the scenario's data and its check will take besides the net.
        """
        import tazza
        from tazza.backends.memory import available_bytes

        free = available_bytes()
        kept_back_bytes *= 2 if self.backend == "reference" else 1  # NumPy's temporaries are about as large
        if kept_back_bytes > free:
            sizes = f"{kept_back_bytes / 1e9:,.1f} GB of memory, but only {free / 1e9:,.1f} GB is free"
            raise BadInput(f"the data and the check of the result need {sizes}; choose smaller sizes")
        options: dict[str, Any] = {"precision": self.precision, "cuda_graph": self.cuda_graph}
        if not self.is_gpu:
            return tazza.Workspace(self.backend, self.device, self.threads, SEED, free - kept_back_bytes, **options)
        gc.collect()  # the GPU's memory does not prompt the collector, so earlier cases may still hold it
        return tazza.Workspace(self.backend, self.device, 1, SEED, nvtx=self.nvtx, **options)
