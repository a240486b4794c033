"""The peers: how to find each one's code, and whether it can run a case here. Importing this loads none of them."""

import importlib
import importlib.metadata
import os
import pkgutil
import shutil
from dataclasses import dataclass

from tazza_bench.core.scenario import Scenario
from tazza_bench.core.target import Target
from tazza_gate.system.errors import BadInput

COMPILERS = ("g++", "clang++")


class Unsuited(Exception):
    """A peer has nothing like this case."""


@dataclass(frozen=True)
class Peer:
    """A library that can do a scenario's work."""

    name: str
    title: str
    packages: tuple[str, ...]  # to install; the first is the library itself
    code: str  # the package of tazza with a module for each kind of work, which a scenario's `peers` names
    trains: bool = True
    uses_gpus: bool = False
    compiles: bool = False  # with the machine's C++ compiler
    runtime: str | None = None  # for a peer that reads ONNX, the module whose `Model` does that

    @property
    def reads_onnx(self) -> bool:
        return self.runtime is not None

    @property
    def version(self) -> str | None:
        return _version(self.packages[0])

    @property
    def release(self) -> str:
        """The version without a build's label, such as `+cpu`."""
        return str(self.version).partition("+")[0]

    def modules(self) -> list[str]:
        """The names of the modules with its code."""
        found = pkgutil.iter_modules(importlib.import_module(self.code).__path__)
        return [*filter(None, [self.runtime]), *[f"{self.code}.{each.name}" for each in found if not each.ispkg]]

    def module(self, scenario: Scenario) -> str | None:
        """The name of the module that does a scenario's work, if one does."""
        return scenario.peers.get(self._listed_as)

    @property
    def _listed_as(self) -> str:
        """Its name in a scenario. All the peers that read ONNX get the same models."""
        return "onnxruntime" if self.reads_onnx else self.name

    def absence(self) -> str | None:
        """What this machine lacks."""
        if missing := [package for package in self.packages if not _version(package)]:
            return f"{missing[0]} is not installed; run: pip install {' '.join(missing)}"
        if self.compiles and not any(map(shutil.which, [os.environ["CXX"]] if "CXX" in os.environ else COMPILERS)):
            return "there is no C++ compiler; install g++, or name one in CXX"
        return None

    def obstacle(self, scenario: Scenario) -> str | None:
        """Why it cannot run this case, or None if it can."""
        reason = unmatched(scenario) or self._own_obstacle(scenario)
        return reason and f"{self.title} does not run this case: {reason}"

    def _own_obstacle(self, scenario: Scenario) -> str | None:
        if scenario.trains and not self.trains:
            return "it does not train"
        unwritten = None if self.module(scenario) else f"{scenario.name} is not written for it"
        return scenario.peer_obstacles().get(self._listed_as, unwritten)


PEERS = {
    peer.name: peer
    for peer in (
        Peer("pytorch", "PyTorch", ("torch",), f"{__package__}.pytorch", uses_gpus=True),
        Peer(
            "torch-compile",
            "torch.compile",
            ("torch",),
            f"{__package__}.pytorch.compiled",
            uses_gpus=True,
            compiles=True,
        ),
        Peer(
            "onnxruntime",
            "ONNX Runtime",
            ("onnxruntime", "onnx"),
            f"{__package__}.onnx_models",
            trains=False,
            runtime=f"{__package__}.onnx_runtime",
        ),
        Peer(
            "openvino",
            "OpenVINO",
            ("openvino", "onnx"),
            f"{__package__}.onnx_models",
            trains=False,
            runtime=f"{__package__}.open_vino",
        ),
        Peer("numpy", "NumPy", ("numpy",), f"{__package__}.numpy"),
    )
}


def unmatched(scenario: Scenario) -> str | None:
    """Why no peer at all can run this case, or None if some can."""
    if scenario.origin:
        return "a project's own scenario has no counterpart there"
    if scenario.own_runtime:
        return f"peers are compared with the engine, and this case runs on {scenario.own_runtime}"
    if not scenario.peers:
        return f"{scenario.name} has no counterpart there"
    return "peers run a single replica" if scenario.replica_count > 1 else None


def require_comparable(target: Target) -> None:
    """Refuse a target on which the peers do not run."""
    if target.precision != "float32":
        raise BadInput("peers run in float32; leave out --precision")


def named(name: str) -> Peer:
    if name not in PEERS:
        raise BadInput(f"unknown peer {name!r:.40}; choose from {', '.join(PEERS)}")
    return PEERS[name]


def tracked(given: str | None, target: Target) -> Peer | None:
    """The peer that pytest or asv times in the engine's place: `NAME` or `NAME==VERSION`, or else TAZZA_PEER."""
    name, _, version = (given or os.environ.get("TAZZA_PEER", "")).strip().partition("==")
    if not name + version:
        return None
    peer = named(name)
    require_comparable(target)
    if target.is_gpu:
        raise BadInput("peers run on the CPU in the engine's place; leave out the GPU, or use `tazza versus`")
    if absence := peer.absence():
        raise BadInput(f"{peer.title} cannot be timed: {absence}")
    if version and version not in (peer.version, peer.release):
        raise BadInput(f"{peer.title} is at {peer.version} here, not {version!r:.40}; install that, or name this one")
    return peer


def _version(package: str) -> str | None:
    """A module's version, from the distribution that holds it, which may be a variant such as onnxruntime-gpu."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        variants = importlib.metadata.packages_distributions().get(package)
        return importlib.metadata.version(variants[0]) if variants else None
