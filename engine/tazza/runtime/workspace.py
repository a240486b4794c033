"""The workspace: the only mutable thing in the engine. It owns parameters, memory and threads."""

import functools
import threading
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tazza.backends import Backend, Options, Runner, load_backend
from tazza.backends.memory import HostMemory, Memory, Storage
from tazza.errors import LimitError, UsageError, require_choice
from tazza.ir import Array, Constant, Net, Parameter
from tazza.passes.hoist import Derived, prelude, sole_forms
from tazza.runtime.order import Destination
from tazza.runtime.parameters import Parameters
from tazza.runtime.plan import Plan
from tazza.runtime.program import Prelude, Program
from tazza.runtime.steps import Step, dependencies, lay_out

MAX_THREADS = 256

# Caffe2's net types are other names for the two executors.
EXECUTORS = {
    **dict.fromkeys(["serial", "simple", "singlethread_async"], "serial"),
    **dict.fromkeys(["pool", "dag", "async_dag", "async_scheduling", "prof_dag"], "pool"),
}


class _ProgramMemory(NamedTuple):
    """The memory that lives as long as some program holds it."""

    private_bytes: int  # inputs, outputs and constants
    arena: Storage
    derived: Mapping[Derived, Storage]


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
        self._memory_limit = self._memory.available_bytes() if memory_limit is None else memory_limit
        self._parameters = Parameters(self._memory, seed, functools.partial(_compute, self._backend, self._memory))
        self._programs: weakref.WeakKeyDictionary[Program, _ProgramMemory] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    @property
    def peak_bytes(self) -> int:
        """The tensor memory of all the programs here together. It is least when the largest is compiled first."""
        program_memory, tensors = list(self._programs.values()), list(self._parameters.tensors().values())
        tensors += [tensor for each in program_memory for tensor in (each.arena, *each.derived.values())]
        return sum({id(tensor): tensor.nbytes for tensor in tensors}.values()) + sum(
            each.private_bytes for each in program_memory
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
        parameters = {node.op.name: node.op for node in net.nodes if isinstance(node.op, Parameter)}
        derived = [node.op for node in lowered.nodes if isinstance(node.op, Derived)]
        self._parameters.require_agreement(parameters.values())
        forms = self._forms(lowered)
        in_place = set(forms.values())
        before = prelude(op for op in derived if op not in in_place)
        plan, prelude_plan = Plan(lowered, threads if pooled else 1), Plan(before)

        constants = [node.output for node in (*lowered.nodes, *before.nodes) if isinstance(node.op, Constant)]
        private_bytes = sum(x.type.nbytes for x in [*net.inputs.values(), *net.outputs.values(), *constants])
        arena_bytes = max(plan.arena_bytes, prelude_plan.arena_bytes)
        updated = frozenset(name for name, x in net.parameters.items() if x in net.updates)
        program_memory = self._reserve(parameters, updated, forms, derived, private_bytes, arena_bytes)
        tensors = self._parameters.tensors() | {op.name: tensor for op, tensor in program_memory.derived.items()}

        memory = self._memory
        inputs = {name: memory.tensor(x.type) for name, x in net.inputs.items()}
        outputs = {name: memory.tensor(y.type) for name, y in net.outputs.items()}
        outside = _sources(lowered, memory, tensors) | {x: inputs[name] for name, x in lowered.inputs.items()}
        outside |= outputs.items()
        steps = list(lay_out(plan, memory, program_memory.arena, outside))
        prelude_steps = list(lay_out(prelude_plan, memory, program_memory.arena, _sources(before, memory, tensors)))
        nodes = {step.node for step in prelude_steps + steps}
        runner = _runner(self._backend, steps, threads, pooled)
        # With as many threads as the step's kernels have, since oneDNN's best layout for weights depends on that.
        prelude_runner = _runner(self._backend, prelude_steps, 1 if pooled else threads, pooled=False)
        with self._lock:
            measured = memory.warm_up(prelude_runner, runner, program_memory.arena)
        lasting = [*[op for name, op in parameters.items() if name not in forms], *derived]
        lasting_bytes = sum(op.type.nbytes for op in lasting) + private_bytes
        program = Program(
            runner,
            steps,
            memory=memory,
            inputs=inputs,
            outputs=outputs,
            prelude=Prelude(prelude_runner, frozenset(before.parameters)),
            writes=updated,
            lock=self._lock,
            threads=threads,
            peak_bytes=lasting_bytes + (arena_bytes if measured is None else measured),
            fallbacks=frozenset(node for node in nodes if not self._backend.supports(node)),
        )
        for other in self._programs:
            other._track_preludes_of(program)
            program._track_preludes_of(other)
        self._programs[program] = program_memory
        return program

    def resident(self, array: ArrayLike) -> Any:
        """A copy on the device, which `feed` and `write` take without touching the host."""
        return self._memory.resident(np.asarray(array))

    def read(self, name: str) -> Array:
        """A copy of a parameter."""
        with self._lock:
            return self._memory.load(self._parameters.value(name))

    def write(self, name: str, array: ArrayLike) -> None:
        with self._lock:
            self._parameters.write(name, array)
            for program in self._programs:
                program._mark_stale(name)

    def reset(self) -> None:
        """Give every parameter its first value again."""
        for op in self._parameters.changeable():
            self.write(op.name, self._parameters.first_value(op))

    def _forms(self, lowered: Net) -> dict[str, Derived]:
        """The parameters that are, or can now be, kept in just the form that this net reads."""
        forms, kept = sole_forms(lowered) if isinstance(self._memory, HostMemory) else {}, self._parameters.kept
        return {name: form for name, form in forms.items() if name not in kept or kept[name].form == form}

    def _reserve(
        self,
        parameters: Mapping[str, Parameter],
        updated: Collection[str],
        forms: Mapping[str, Derived],
        derived: Sequence[Derived],
        private_bytes: int,
        arena_bytes: int,
    ) -> _ProgramMemory:
        """Create the missing parameters, unpack those that have no `forms`, and find an arena, if everything fits."""
        own, program_memory = self._parameters, list(self._programs.values())
        new = [op for name, op in parameters.items() if name not in own.kept]
        packed = [name for name in parameters if name in own.kept and own.kept[name].form and name not in forms]
        held = own.tensors() | {op.name: tensor for each in program_memory for op, tensor in each.derived.items()}
        missing = [op for op in (*parameters.values(), *derived) if op.name not in held and op.name not in forms]
        arena = next((each.arena for each in program_memory if each.arena.nbytes >= arena_bytes), None)
        needed = self.peak_bytes + sum(op.type.nbytes for op in missing) + private_bytes + arena_bytes * (arena is None)
        if needed > self._memory_limit:
            sizes = f"{needed / 1e9:,.2f} GB of memory, but only {self._memory_limit / 1e9:,.2f} GB can be used"
            raise LimitError(f"the net needs {sizes}; choose smaller sizes")
        for op in new:
            self._create(op, forms.get(op.name), op.name in updated)
        held |= own.tensors()
        with self._lock:
            for op in parameters.values():
                if op.name in updated:
                    own.stop_sharing(op.name)
                else:
                    own.share(op)
            if packed:
                self._unpack(packed)
        tensors = {op: held[op.name] if op.name in held else self._memory.tensor(op.type) for op in derived}
        return _ProgramMemory(private_bytes, self._memory.arena(arena_bytes) if arena is None else arena, tensors)

    def _create(self, op: Parameter, form: Derived | None, is_updated: bool) -> None:
        first = self._parameters.first_value(op)
        with self._lock:  # packing needs the threads
            self._parameters.create(op, form, first, is_updated)

    def _unpack(self, names: Collection[str]) -> None:
        """Give these parameters plain tensors. The programs that read their forms derive those from now on."""
        own, memory = self._parameters, self._memory
        plain = {name: own.filled(own.kept[name].op, None, own.value(name)) for name in names}
        forms = {own.kept[name].form for name in names}
        tensors = own.tensors() | {name: kept.tensor for name, kept in plain.items()}
        for program, program_memory in list(self._programs.items()):
            if (net := prelude(op for op in program_memory.derived if op in forms)).updates:
                runner, arena_bytes = _prelude_runner(self._backend, memory, net, tensors)
                program._preludes.append(Prelude(runner, frozenset(net.parameters)))
                self._programs[program] = program_memory._replace(
                    private_bytes=program_memory.private_bytes + arena_bytes
                )
        for kept in plain.values():
            own.replace(kept)


def _sources(net: Net, memory: Memory, tensors: Mapping[str, Storage]) -> dict[Destination, Storage]:
    """The memory of a net's parameters and constants."""
    found: dict[Destination, Storage] = {x: tensors[name] for name, x in net.parameters.items()}
    constants = [node for node in net.nodes if isinstance(node.op, Constant)]
    return found | {node.output: memory.constant(node.op.reference()) for node in constants}


def _runner(backend: Backend, steps: Sequence[Step], threads: int, pooled: bool) -> Runner:
    actions = [backend.bind(step.node, step.inputs, step.outputs, 1 if pooled else threads) for step in steps]
    return backend.pool(actions, dependencies(steps), threads) if pooled else backend.serial(actions, threads)


def _prelude_runner(backend: Backend, memory: Memory, net: Net, tensors: Mapping[str, Storage]) -> tuple[Runner, int]:
    """A prelude's runner on an arena of its own, and that arena's bytes."""
    plan = Plan(net)
    steps = lay_out(plan, memory, memory.arena(plan.arena_bytes), _sources(net, memory, tensors))
    return _runner(backend, list(steps), 1, pooled=False), plan.arena_bytes


def _compute(backend: Backend, memory: Memory, op: Derived, tensors: Mapping[str, Storage]) -> None:
    _prelude_runner(backend, memory, prelude([op]), tensors)[0].run()


def _thread_count(what: str, count: int) -> int:
    if not 1 <= count <= MAX_THREADS:
        raise UsageError(f"{what} must be between 1 and {MAX_THREADS}, not {count}")
    return count
