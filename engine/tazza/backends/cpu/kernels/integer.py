"""Arithmetic on integers."""

from collections.abc import Sequence

from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import Ints
from tazza.backends.cpu.runtime.launch import Launch, binds, parts_for, task_range
from tazza.ir import Array
from tazza.ops.integer import Integer

NAMES = ("add", "sub", "mul", "div", "mod", "maximum", "minimum", "less", "equal")
ADD, SUB, MUL, DIV, MOD, MAXIMUM, MINIMUM, LESS, EQUAL = range(len(NAMES))


@inline
def divide(a: int, b: int) -> tuple[int, int]:
    """The quotient towards zero, and the remainder with the sign of `b`."""
    if b == 0 or b == -1:  # the processor traps on the first, and on the lowest number over the second
        return a * b, 0
    floor, rest = a // b, a % b
    return floor + (floor < 0 and rest != 0), rest


@Kernel
def integer(task: Ints, a: Ints, b: Ints, y: Ints, size: int, a_step: int, b_step: int, operation: int) -> None:
    start, stop = task_range(task, size, 8)
    for k in range(start, stop):
        p, q = a[k * a_step], b[k * b_step]
        if operation <= MUL:
            y[k] = p + q if operation == ADD else p - q if operation == SUB else p * q
        elif operation <= MOD:
            y[k] = divide(p, q)[operation - DIV]
        elif operation <= MINIMUM:
            y[k] = max(p, q) if operation == MAXIMUM else min(p, q)
        else:
            y[k] = p < q if operation == LESS else p == q


@binds(Integer)
def bind_integer(op: Integer, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (y,), steps = outputs, [x.size != 1 for x in inputs]
    return Launch(integer, [*inputs, y, y.size, *steps, NAMES.index(op.operation)], parts_for(2 * y.size, threads))
