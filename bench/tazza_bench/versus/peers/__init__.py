"""Other libraries, which run the scenarios on the engine's weights and inputs. Importing this loads none of them."""

import importlib
import importlib.metadata
import os
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tazza_gate.system.errors import BadInput

if TYPE_CHECKING:
    from tazza_bench.core.scenario import Scenario, Workload
    from tazza_bench.core.target import Target
    from tazza_bench.core.timing import Budget
    from tazza_bench.versus.peers.task import Forms, Task

SCENARIOS = ("lstm", "fc", "embedding", "inference", "resnet_train")
COMPILERS = ("g++", "clang++")


class Unsuited(Exception):
    """A peer has nothing like this case."""


@dataclass(frozen=True)
class Peer:
    name: str
    title: str
    packages: tuple[str, ...]  # the first is the library itself
    module: str  # its `forms(task)` gives the honest ways to do a task
    refusal: Callable[["Scenario"], str | None] = lambda scenario: None
    compiles: bool = False

    @property
    def version(self) -> str | None:
        return _version(self.packages[0])

    @property
    def release(self) -> str:
        """The version without a build's label, such as `+cpu`."""
        return str(self.version).partition("+")[0]

    def absence(self) -> str | None:
        """What this machine lacks."""
        if missing := [package for package in self.packages if not _version(package)]:
            return f"{missing[0]} is not installed; run: pip install {' '.join(missing)}"
        if self.compiles and not any(map(shutil.which, [os.environ["CXX"]] if "CXX" in os.environ else COMPILERS)):
            return "there is no C++ compiler; install g++, or name one in CXX"
        return None

    def obstacle(self, scenario: "Scenario") -> str | None:
        """Why it has nothing like this case."""
        reason = unmatched(scenario) or self.refusal(scenario)
        return reason and f"{self.title} does not run this case: {reason}"

    def forms(self, task: "Task") -> "Forms":
        forms: Forms = importlib.import_module(self.module).forms(task)
        return forms


def trains(scenario: "Scenario") -> bool:
    if scenario.name == "lstm":
        return not vars(scenario)["forward_only"]
    return bool(getattr(scenario, "trains", False))


def unmatched(scenario: "Scenario") -> str | None:
    """Why no peer has anything like this case."""
    if scenario.origin:
        return "a project's own scenario has no counterpart there"
    if scenario.name not in (*SCENARIOS, "convolution"):
        return f"{scenario.name} times the engine's own machinery"
    return "peers run a single replica" if getattr(scenario, "replica_count", 1) > 1 else None


def require_comparable(target: "Target") -> None:
    if target.is_gpu or target.precision != "float32":
        raise BadInput("peers run on the CPU in float32; leave out the GPU and --precision")


def named(name: str) -> Peer:
    if name not in PEERS:
        raise BadInput(f"unknown peer {name!r:.40}; choose from {', '.join(PEERS)}")
    return PEERS[name]


def tracked(given: str | None, target: "Target") -> Peer | None:
    """The peer that pytest or asv times in the engine's place: `NAME` or `NAME==VERSION`, or else TAZZA_PEER."""
    name, _, version = (given or os.environ.get("TAZZA_PEER", "")).strip().partition("==")
    if not name + version:
        return None
    peer = named(name)
    require_comparable(target)
    if absence := peer.absence():
        raise BadInput(f"{peer.title} cannot be timed: {absence}")
    if version and version not in (peer.version, peer.release):
        raise BadInput(f"{peer.title} is at {peer.version} here, not {version!r:.40}; install that, or name this one")
    return peer


def workload(
    peer: Peer | None, scenario: "Scenario", target: "Target", budget: "Budget"
) -> AbstractContextManager["Workload"]:
    """The case on a tracked peer, or on the engine if there is none."""
    if not peer:
        return nullcontext(scenario.workload(target))
    from tazza_bench.versus.peers import tracking

    return tracking.workload(peer, scenario, target, budget)


def _version(package: str) -> str | None:
    """By the distribution that holds the module, which may be a variant such as onnxruntime-gpu."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        variants = importlib.metadata.packages_distributions().get(package)
        return importlib.metadata.version(variants[0]) if variants else None


def _only_inference(scenario: "Scenario") -> str | None:
    return "it does not train" if trains(scenario) else None


def _only_natural(scenario: "Scenario") -> str | None:
    if scenario.name == "lstm":
        return "it has no automatic gradients" if trains(scenario) else None
    return None if scenario.name in ("fc", "embedding") else "it has no layers for whole models"


PEERS = {
    peer.name: peer
    for peer in (
        Peer("pytorch", "PyTorch", ("torch",), f"{__name__}.pytorch.eager"),
        Peer("torch-compile", "torch.compile", ("torch",), f"{__name__}.pytorch.compiled", compiles=True),
        Peer("onnxruntime", "ONNX Runtime", ("onnxruntime", "onnx"), f"{__name__}.onnx_runtime", _only_inference),
        Peer("numpy", "NumPy", ("numpy",), f"{__name__}.plain", _only_natural),
    )
}
