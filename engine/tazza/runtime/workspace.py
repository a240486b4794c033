"""The workspace: the only mutable thing in the engine. It owns parameters, memory and threads."""

import threading
import weakref
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tazza.backends import Options, Runner, load_backend
from tazza.backends.memory import Storage
from tazza.errors import LimitError, ShapeError, UsageError, require_choice
from tazza.ir import Array, Constant, CopyOf, Given, Net, Parameter
from tazza.passes.hoist import Derived, prelude
from tazza.runtime.order import Destination
from tazza.runtime.plan import Plan
from tazza.runtime.program import Prelude, Program
from tazza.runtime.steps import Step, dependencies, lay_out

MAX_THREADS = 256

# Caffe2's net types are other names for the two executors.
EXECUTORS = {
    **dict.fromkeys(["serial", "simple", "singlethread_async"], "serial"),
    **dict.fromkeys(["pool", "dag", "async_dag", "async_scheduling", "prof_dag"], "pool"),
}


class _Holdings(NamedTuple):
    """The memory that lives as long as some program holds it."""

    private_bytes: int  # inputs, outputs and constants
    arena: Storage
    derived: Mapping[str, Storage]


class Workspace:
    """Programs compiled here share their parameters, by name, and their temporary memory. They run one at a time.

    A parameter's first value depends only on `seed` and its name. Compiling refuses a net that would take the
    workspace past `memory_limit` bytes, which by default is what the device has free.

    The pytorch backend alone has other devices and precisions. On a GPU, it replays each step as one CUDA graph unless
    `cuda_graph` is false, and with `nvtx` it names its work for NVIDIA's profilers.
    """

    def __init__(
        self,
        backend: str = "cpu",
        device: str = "cpu",
        threads: int | None = None,
        seed: int = 0,
        memory_limit: int | None = None,
        *,
        precision: str = "float32",
        cuda_graph: bool = True,
        nvtx: bool = False,
    ) -> None:
        if seed < 0:
            raise UsageError(f"the seed must not be negative, as {seed} is")
        self.threads = _thread_count("threads", 1 if threads is None else threads)
        self._backend, self._memory = load_backend(backend, Options(device, precision, cuda_graph, nvtx))
        self._seed = seed
        self._memory_limit = self._memory.available_bytes() if memory_limit is None else memory_limit
        self._parameters: dict[str, tuple[Parameter, Storage]] = {}
        self._programs: weakref.WeakKeyDictionary[Program, _Holdings] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    @property
    def peak_bytes(self) -> int:
        """The tensor memory of all the programs here together. It is least when the largest is compiled first."""
        holdings, tensors = list(self._programs.values()), [tensor for _, tensor in self._parameters.values()]
        tensors += [tensor for each in holdings for tensor in (each.arena, *each.derived.values())]
        return sum({id(tensor): tensor.nbytes for tensor in tensors}.values()) + sum(
            each.private_bytes for each in holdings
        )

    def compile(
        self, net: Net, executor: str = "serial", *, workers: int | None = None, fuse: bool = True, hoist: bool = True
    ) -> Program:
        """`serial` runs one operator at a time on all the threads; `pool` runs one on each of `workers` threads.

        On a GPU, the workers are streams.

        Without `fuse`, every operator runs on its own, and no convolution by Winograd's method. With `hoist`, work on
        parameters that this net never updates, such as packing weights, leaves the step and is repeated only when
        one of them has changed.
        """
        require_choice("executor", executor, EXECUTORS)
        pooled = EXECUTORS[executor] == "pool"
        threads = _thread_count("workers", workers) if pooled and workers is not None else self.threads
        lowered = self._backend.lower(net, fuse=fuse, hoist=hoist)
        before = prelude(lowered)
        plan, prelude_plan = Plan(lowered, threads if pooled else 1), Plan(before)

        parameters = _parameters_of([net, lowered, before])
        constants = [node.output for node in (*lowered.nodes, *before.nodes) if isinstance(node.op, Constant)]
        private_bytes = sum(x.type.nbytes for x in [*net.inputs.values(), *net.outputs.values(), *constants])
        arena_bytes = max(plan.arena_bytes, prelude_plan.arena_bytes)
        holdings = self._reserve(parameters, private_bytes, arena_bytes)
        tensors = {name: tensor for name, (_, tensor) in self._parameters.items()} | dict(holdings.derived)

        memory = self._memory
        inputs = {name: memory.tensor(x.type) for name, x in net.inputs.items()}
        outputs = {name: memory.tensor(y.type) for name, y in net.outputs.items()}
        outside: dict[Destination, Storage] = {x: inputs[name] for name, x in lowered.inputs.items()}
        outside |= {x: tensors[name] for each in (lowered, before) for name, x in each.parameters.items()}
        outside |= {x: memory.constant(x.node.op.reference()) for x in constants}
        outside |= outputs.items()
        steps, prelude_steps = (list(lay_out(each, memory, holdings.arena, outside)) for each in (plan, prelude_plan))
        nodes = {step.node for step in prelude_steps + steps}
        runner = self._runner(steps, threads, pooled)
        # With as many threads as the step's kernels have, since oneDNN's best layout for weights depends on that.
        prelude_runner = self._runner(prelude_steps, 1 if pooled else threads, pooled=False)
        with self._lock:
            measured = memory.rehearse(prelude_runner, runner, holdings.arena)
        lasting_bytes = sum(op.type.nbytes for op in parameters.values()) + private_bytes
        program = Program(
            runner,
            steps,
            memory=memory,
            inputs=inputs,
            outputs=outputs,
            prelude=Prelude(prelude_runner, frozenset(before.parameters)),
            writes=frozenset(name for name, x in net.parameters.items() if x in net.updates),
            lock=self._lock,
            threads=threads,
            peak_bytes=lasting_bytes + (arena_bytes if measured is None else measured),
            fallbacks=frozenset(node for node in nodes if not self._backend.supports(node)),
        )
        for other in self._programs:
            other._watch(program)
            program._watch(other)
        self._programs[program] = holdings
        return program

    def resident(self, array: ArrayLike) -> Any:
        """A copy on the device, which `feed` and `write` take without touching the host."""
        return self._memory.resident(np.asarray(array))

    def read(self, name: str) -> Array:
        """A copy of a parameter."""
        with self._lock:
            return self._memory.load(self._tensor(name))

    def write(self, name: str, array: ArrayLike) -> None:
        with self._lock:
            self._memory.store(name, array, self._tensor(name))
            for program in self._programs:
                program._notice(name)

    def reset(self) -> None:
        """Give every parameter its first value again."""
        for name, (op, _) in self._parameters.items():
            self.write(name, self._first_value(op))

    def _tensor(self, name: str) -> Storage:
        require_choice("parameter", name, self._parameters)
        return self._parameters[name][1]

    def _first_value(self, op: Parameter) -> Storage:
        if isinstance(op.init, CopyOf):
            return self._tensor(op.init.name)
        rng = np.random.default_rng([self._seed, zlib.crc32(op.name.encode())])
        value = np.asarray(op.init(op.type.shape, rng)) if op.init else np.zeros((), op.type.dtype)
        return value if value.shape else np.broadcast_to(value, op.type.shape)

    def _reserve(self, parameters: Mapping[str, Parameter], private_bytes: int, arena_bytes: int) -> _Holdings:
        """Create the missing parameters and find an arena, if everything fits."""
        for name, op in parameters.items():
            known = self._parameters[name][0] if name in self._parameters else op
            if known.type != op.type:
                raise ShapeError(f"{name!r} is {known.type} in this workspace but {op.type} in the net; rename one")
            if isinstance(known.init, Given) and known.init.contradicts(op.init):
                raise UsageError(f"another net in this workspace gave {name!r} other values; use a workspace for each")
        holdings = list(self._programs.values())
        derived = {name: tensor for each in holdings for name, tensor in each.derived.items() if name in parameters}
        new = [op for name, op in parameters.items() if name not in self._parameters and name not in derived]
        arena = next((each.arena for each in holdings if each.arena.nbytes >= arena_bytes), None)
        needed = self.peak_bytes + sum(op.type.nbytes for op in new) + private_bytes + arena_bytes * (arena is None)
        if needed > self._memory_limit:
            sizes = f"{needed / 1e9:,.2f} GB of memory, but only {self._memory_limit / 1e9:,.2f} GB can be used"
            raise LimitError(f"the net needs {sizes}; choose smaller sizes")
        for op in new:
            tensor = self._memory.tensor(op.type)
            if isinstance(op, Derived):
                derived[op.name] = tensor
            else:
                self._memory.store(op.name, self._first_value(op), tensor)
                self._parameters[op.name] = op, tensor
        return _Holdings(private_bytes, self._memory.arena(arena_bytes) if arena is None else arena, derived)

    def _runner(self, steps: Sequence[Step], threads: int, pooled: bool) -> Runner:
        backend = self._backend
        actions = [backend.bind(step.node, step.inputs, step.outputs, 1 if pooled else threads) for step in steps]
        return backend.pool(actions, dependencies(steps), threads) if pooled else backend.serial(actions, threads)


def _parameters_of(nets: Sequence[Net]) -> dict[str, Parameter]:
    return {node.op.name: node.op for net in nets for node in net.nodes if isinstance(node.op, Parameter)}


def _thread_count(what: str, count: int) -> int:
    if not 1 <= count <= MAX_THREADS:
        raise UsageError(f"{what} must be between 1 and {MAX_THREADS}, not {count}")
    return count
