"""The default backend: float32 kernels that Numba compiles for this processor's vector instructions.

`lowering` rewrites a net, `kernels` binds each of its operators to launches, `runtime` runs those on threads, and
`compiler` makes their machine code. Editing any file here recompiles every kernel.
"""

import functools
from collections.abc import Sequence

from tazza.backends import Dependencies
from tazza.backends.cpu import kernels  # noqa: F401 (registers the binders)
from tazza.backends.cpu.lowering.pipeline import lower
from tazza.backends.cpu.runtime.jobs import Action, JobTable
from tazza.backends.cpu.runtime.launch import BINDERS, Binder, Launch
from tazza.backends.cpu.runtime.threads import Workers
from tazza.backends.reference import bind_reference
from tazza.ir import Array, Net, Node


class CpuBackend:
    def __init__(self) -> None:
        self._workers = functools.cache(Workers)

    def lower(self, net: Net, *, fuse: bool, hoist: bool) -> Net:
        return lower(net, fuse=fuse, hoist=hoist)

    def supports(self, node: Node) -> bool:
        return _binder(node) is not None

    def bind(self, node: Node, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Action:
        binder = _binder(node)
        launches = binder(node.op, inputs, outputs, threads) if binder else []
        return Action([launches] if isinstance(launches, Launch) else launches, bind_reference(node, inputs, outputs))

    def serial(self, actions: Sequence[Action], threads: int) -> JobTable:
        return JobTable(actions, None, self._workers(threads))

    def pool(self, actions: Sequence[Action], dependencies: Dependencies, workers: int) -> JobTable:
        return JobTable(actions, dependencies, self._workers(workers))


def create() -> CpuBackend:
    return CpuBackend()


def _binder(node: Node) -> Binder | None:
    """Find the binder of a node's operator or of a base class. None means that NumPy runs it."""
    if any(x.dtype == "float64" for x in (*node.inputs, *node.outputs)):
        return None
    return next((BINDERS[kind] for kind in type(node.op).__mro__ if kind in BINDERS), None)
