"""Primitives for the scheduler: atomics, waiting, the clock, the floating-point mode and indirect calls."""

import time

from llvmlite import ir

from tazza.backends.cpu.compiler.numba_internals import alloca_once, alloca_once_value
from tazza.backends.cpu.compiler.primitives import I8, I32, I64, INT, INTS, VOID, Builder, Emitted, call, primitive
from tazza.backends.cpu.compiler.processor import IS_ARM, IS_X86

MAX_REALS, MAX_INTEGERS = 4, 20  # arguments of a kernel, besides its task
SUBNORMALS_OFF = 0x8040 if IS_X86 else 1 << 24  # FTZ and DAZ in MXCSR; FZ in FPCR


@primitive(INT, INTS)
def atomic_load(builder: Builder, pointer: Emitted) -> Emitted:
    return builder.load_atomic(pointer, "acquire", 8)


@primitive(VOID, INTS, INT)
def atomic_store(builder: Builder, pointer: Emitted, value: Emitted) -> None:
    builder.store_atomic(value, pointer, "release", 8)


@primitive(INT, INTS, INT)
def atomic_swap(builder: Builder, pointer: Emitted, value: Emitted) -> Emitted:
    return builder.atomic_rmw("xchg", pointer, value, "acq_rel")


@primitive(INT, INTS)
def count_down(builder: Builder, pointer: Emitted) -> Emitted:
    """Subtract one, and give what is left."""
    return builder.sub(builder.atomic_rmw("sub", pointer, I64(1), "acq_rel"), I64(1))


@primitive(VOID)
def pause(builder: Builder) -> None:
    """Tell the processor that this thread is spinning."""
    if IS_X86:
        call(builder, "llvm.x86.sse2.pause", ir.VoidType())
    elif IS_ARM:
        call(builder, "llvm.aarch64.hint", ir.VoidType(), I32(1))


@primitive(VOID)
def yield_core(builder: Builder) -> None:
    call(builder, "sched_yield", I32)


@primitive(INT)
def nanoseconds(builder: Builder) -> Emitted:
    timespec = alloca_once(builder, I64, size=2)
    call(builder, "clock_gettime", I32, I32(time.CLOCK_MONOTONIC), timespec)
    return builder.add(builder.mul(builder.load(timespec), I64(10**9)), builder.load(builder.gep(timespec, [I64(1)])))


@primitive(INT)
def float_mode(builder: Builder) -> Emitted:
    """Read the register that controls rounding and subnormal numbers."""
    if not IS_X86:
        return call(builder, "llvm.aarch64.get.fpcr", I64) if IS_ARM else I64(0)
    slot = alloca_once(builder, I32)
    call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), builder.bitcast(slot, I8.as_pointer()))
    return builder.zext(builder.load(slot), I64)


@primitive(VOID, INT)
def set_float_mode(builder: Builder, mode: Emitted) -> None:
    if IS_X86:
        slot = alloca_once_value(builder, builder.trunc(mode, I32))
        call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), builder.bitcast(slot, I8.as_pointer()))
    elif IS_ARM:
        call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), mode)


@primitive(VOID, INT, INTS, INTS)
def call_kernel(builder: Builder, address: Emitted, task: Emitted, arguments: Emitted) -> None:
    """Call the kernel at `address` with the longest argument list. `arguments` has the reals, then the integers.

    The calling conventions of x86-64 and Arm assign reals and integers their places independently, pass pointers as
    integers, and let a function ignore what it does not take.
    """
    words = [builder.load(builder.gep(arguments, [I64(k)])) for k in range(MAX_REALS + MAX_INTEGERS)]
    values = [task, *words[MAX_REALS:], *[builder.bitcast(word, ir.DoubleType()) for word in words[:MAX_REALS]]]
    type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    builder.call(builder.inttoptr(address, type.as_pointer()), values)
