"""The default backend: float32 kernels compiled by Numba for the host's vector instructions."""

import functools
from collections.abc import Sequence

from tazza.backends import Dependencies
from tazza.backends.cpu import kernels  # noqa: F401 (registers the binders)
from tazza.backends.cpu.launch import BINDERS, Binder, Launch
from tazza.backends.cpu.lowering import lower
from tazza.backends.cpu.tape import Action, Tape
from tazza.backends.cpu.team import Team
from tazza.backends.reference import bind_reference
from tazza.ir import Array, Net, Node


class CpuBackend:
    def __init__(self) -> None:
        self._team = functools.cache(Team)

    def lower(self, net: Net, *, fuse: bool, hoist: bool) -> Net:
        return lower(net, fuse=fuse, hoist=hoist)

    def supports(self, node: Node) -> bool:
        return _binder(node) is not None

    def bind(self, node: Node, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Action:
        binder = _binder(node)
        launches = binder(node.op, inputs, outputs, threads) if binder else []
        return Action([launches] if isinstance(launches, Launch) else launches, bind_reference(node, inputs, outputs))

    def serial(self, actions: Sequence[Action], threads: int) -> Tape:
        return Tape(actions, None, self._team(threads))

    def pool(self, actions: Sequence[Action], dependencies: Dependencies, workers: int) -> Tape:
        return Tape(actions, dependencies, self._team(workers))


def create() -> CpuBackend:
    return CpuBackend()


def _binder(node: Node) -> Binder | None:
    if any(x.dtype == "float64" for x in (*node.inputs, *node.outputs)):
        return None
    return next((BINDERS[kind] for kind in type(node.op).__mro__ if kind in BINDERS), None)
