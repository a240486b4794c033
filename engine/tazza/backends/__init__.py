"""Backends turn nodes into actions on memory, and run them."""

import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from tazza.backends.memory import HostMemory, Memory, Storage
from tazza.errors import Unavailable, UsageError, require_choice
from tazza.ir import Net, Node

BACKENDS = ("cpu", "reference", "pytorch")
PRECISIONS = ("float32", "tf32", "bfloat16")

# For each action, the earlier ones that it must wait for.
Dependencies = Sequence[Sequence[int]]


class Span(NamedTuple):
    """When a worker ran an action, or a part of it."""

    start_seconds: float
    end_seconds: float
    worker: int


class Options(NamedTuple):
    """What a workspace asks of its backend."""

    device: str
    precision: str
    cuda_graph: bool
    nvtx: bool


class Runner(Protocol):
    def run(self) -> None: ...

    def run_timed(self) -> list[list[Span]]:
        """Run, and give the spans of each action."""


class Backend(Protocol):
    def lower(self, net: Net, *, fuse: bool, hoist: bool) -> Net:
        """The net in the operators that this backend runs best."""

    def supports(self, node: Node) -> bool:
        """False if the node would fall back to its NumPy reference."""

    def bind(self, node: Node, inputs: Sequence[Storage], outputs: Sequence[Storage], threads: int) -> Any:
        """An action that computes the node from and into these tensors, on at most `threads` threads."""

    def serial(self, actions: Sequence[Any], threads: int) -> Runner:
        """Runs one action after another."""

    def pool(self, actions: Sequence[Any], dependencies: Dependencies, workers: int) -> Runner:
        """Runs each action on one worker, as soon as those that it waits for are done."""


def load_backend(name: str, options: Options) -> tuple[Backend, Memory]:
    require_choice("backend", name, BACKENDS)
    require_choice("precision", options.precision, PRECISIONS)
    if name == "pytorch":
        return _load_pytorch(options)
    if options.device.lower() != "cpu":
        raise UsageError(f"the {name} backend cannot run on {options.device!r}; use 'cpu', or the pytorch backend")
    if options.precision != "float32":
        raise UsageError(f"the {name} backend cannot compute in {options.precision}; use the pytorch backend")
    if options.nvtx:
        raise UsageError("NVTX ranges need a GPU; use the pytorch backend on 'cuda', or leave them out")
    return importlib.import_module(f"{__name__}.{name}").create(), HostMemory()


def _load_pytorch(options: Options) -> tuple[Backend, Memory]:
    fix = "install it with: pip install 'torch>=2.11'"
    try:
        version = importlib.import_module("torch").__version__
    except (ImportError, OSError) as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        problem = "is not installed" if missing else f"cannot be imported ({' '.join(str(error).split())[:200]})"
        raise Unavailable(f"the pytorch backend needs torch, which {problem}; {fix}") from None
    if tuple(map(int, version.split(".")[:2])) < (2, 11):
        raise Unavailable(f"the pytorch backend needs torch 2.11 or newer, not {version}; {fix}")
    loaded: tuple[Backend, Memory] = importlib.import_module(f"{__name__}.pytorch").create(options)
    return loaded
