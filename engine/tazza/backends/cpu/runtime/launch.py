"""How operators become kernel calls. A kernel's first argument is its task: which part of the work it has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import Floats, Ints, address_of, floats_at, int32s_at, ints_at
from tazza.ir import Array, Op

PART, PARTS, FAILED, WORKER = range(4)  # the words of a task; its thread's scratch memory follows them
TASK_WORDS = 16  # two whole cache lines, so that the scratch memory is aligned
SCRATCH_FLOATS = 1536 * 1024  # mostly untouched: only wide convolutions use more than the first megabyte

# Handing work to another thread costs about a microsecond, and moves its data to another cache.
CYCLES_PER_PART = 30_000
MAX_PARTS = 62  # the scheduler keeps a bit for each


@dataclass(frozen=True)
class Launch:
    """A kernel with its arguments, to be called once for each part. Arrays stand for their addresses, None for 0."""

    kernel: Kernel
    arguments: Sequence[Array | float | None]
    parts: int = 1


Binder = Callable[[Any, Sequence[Array], Sequence[Array], int], Launch | list[Launch]]
AnyBinder = TypeVar("AnyBinder", bound=Binder)

BINDERS: dict[type[Op], Binder] = {}


def binds(*kinds: type[Op]) -> Callable[[AnyBinder], AnyBinder]:
    """Register `binder(op, inputs, outputs, threads)`, which gives the launches that compute such an operator."""

    def register(binder: AnyBinder) -> AnyBinder:
        BINDERS.update(dict.fromkeys(kinds, binder))
        return binder

    return register


def parts_for(cycles: float, threads: int) -> int:
    """Count the threads that work of about this cost is worth. Binders estimate `cycles` only roughly."""
    return max(1, min(threads, MAX_PARTS, int(cycles // CYCLES_PER_PART)))


@inline
def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


@inline
def nth_range(part: int, parts: int, count: int, grain: int) -> tuple[int, int]:
    """Return one of `parts` nearly equal ranges of `count` items, cut at multiples of `grain`."""
    grains = ceil_div(count, grain)
    return min(grains * part // parts * grain, count), min(grains * (part + 1) // parts * grain, count)


@inline
def task_range(task: Ints, count: int, grain: int) -> tuple[int, int]:
    """Return this task's range of `count` items, cut at multiples of `grain`."""
    return nth_range(task[PART], task[PARTS], count, grain)


@inline
def scratch(task: Ints) -> Floats:
    """Return the `SCRATCH_FLOATS` of memory that belong to this task's thread."""
    return floats_at(address_of(task + TASK_WORDS))


@inline
def checked_index(task: Ints, indices: int, itemsize: int, position: int, low: int, stop: int) -> int:
    """Read an int32 or int64 index, counted from `stop` if negative. Out of range, it fails the task and gives -1."""
    index: int = ints_at(indices)[position] if itemsize == 8 else int32s_at(indices)[position]
    if index < low or index >= stop:
        task[FAILED] = 1
        return -1
    return index + stop if index < 0 else index
