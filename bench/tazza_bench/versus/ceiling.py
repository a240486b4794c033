"""The least time that this machine needs for a workload's multiply-adds, and for its memory traffic.

The loops are written in LLVM's own language, for the processor's widest vectors, whatever the engine is compiled for.
"""

import contextlib
import ctypes
import functools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from tazza.backends.memory import allocate
from tazza_bench.versus.peers.task import Forms, Prepared
from tazza_bench.versus.result import Demand

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

FEATURES = llvm.get_host_cpu_features()
LANES = 16 if FEATURES.get("avx512f") else 8 if FEATURES.get("avx") else 4
# Independent sums hide the latency of every unit, and leave registers for the operands.
CHAINS = 24 if LANES == 16 or FEATURES.get("neon") else 12
VECTOR, BLOCK_VECTORS = f"<{LANES} x float>", 8
BLOCK_BYTES = 4 * LANES * BLOCK_VECTORS
STREAMS = (1, 4, 8)  # more keep more lines in flight from memory, but can crowd one set of a cache
FILLS = ("stores", "memset")
FAR_FLOPS_PER_BYTE = 25  # for each thread. With more, memory is far from the limit, and one number of streams will do
NEGLIGIBLE = 0.01  # where the written bytes are a smaller share of those read, the way to write them does not matter
CALL_TURNS, CALL_BYTES = 200_000, 15_000_000  # about a millisecond: short enough to fall between interruptions
THREADED = 8  # times as much on each of several threads, so that starting them does not count


class Ceiling(NamedTuple):
    """The loops that measure one limit of the machine."""

    forms: Forms
    scale: float  # a workload's least time, over the time of a step here


def multiply_add(demand: Demand) -> Ceiling:
    """The loop that does independent multiply-adds in registers."""

    def prepare() -> Callable[[], object]:
        block, function = chains(), loop("chains")
        return lambda: function(block.ctypes.data, CALL_TURNS * _work_factor(demand), 0, 0)

    done = 2 * LANES * CHAINS * CALL_TURNS * _work_factor(demand) * demand.threads
    return Ceiling(
        {f"{32 * LANES}-bit vectors": functools.partial(_on_all_threads, prepare, demand)}, demand.flops / done
    )


def memory(demand: Demand) -> Ceiling:
    """The loops that read and write as many bytes as the step must, so that they meet the same caches."""
    read, written = (_blocks(count, demand) for count in (demand.read_bytes, demand.written_bytes))
    repeats = math.ceil(CALL_BYTES * _work_factor(demand) / (BLOCK_BYTES * (read + written)))

    def prepare(fill: str, streams: int) -> Callable[[], object]:
        block, function = allocate(BLOCK_BYTES * (read + written)), loop(fill, streams)
        block[:] = 1  # untouched pages would all be one page of zeros
        return lambda: function(block.ctypes.data, read, written, repeats)

    is_far_off = demand.flops > FAR_FLOPS_PER_BYTE * demand.threads * (demand.read_bytes + demand.written_bytes)
    streams = STREAMS[1:2] if is_far_off else STREAMS
    fills = FILLS if written > NEGLIGIBLE * read else FILLS[:1]
    ways = {f"{n} stream(s), {fill}": functools.partial(prepare, fill, n) for n in streams for fill in fills}
    forms = {name: functools.partial(_on_all_threads, way, demand) for name, way in ways.items()}
    return Ceiling({**forms}, 1 / repeats)


def copy(demand: Demand) -> Ceiling:
    """The C library's copy of as many bytes as the step writes. It is no limit, but a familiar comparison."""
    count = BLOCK_BYTES * _blocks(demand.written_bytes, demand)
    repeats = math.ceil(CALL_BYTES * _work_factor(demand) / count / 2)

    def prepare() -> Callable[[], object]:
        block, function = allocate(2 * count), loop("memcpy")
        block[:] = 1
        return lambda: function(block.ctypes.data, count // BLOCK_BYTES, count // BLOCK_BYTES, repeats)

    return Ceiling({"memcpy": functools.partial(_on_all_threads, prepare, demand)}, 1 / repeats)


CEILINGS = {"multiply-add": multiply_add, "memory": memory, "copy": copy}


def on_gpu(name: str, demand: Demand, device: str) -> Ceiling:
    """A GPU's counterpart of one of the ceilings, from PyTorch's kernels."""
    from tazza_bench.versus.peers.pytorch import gpu

    if name == "multiply-add":
        return Ceiling(*gpu.product(device, demand.flops))
    copied = demand.written_bytes if name == "copy" else (demand.read_bytes + demand.written_bytes) // 2
    return Ceiling(*gpu.copies(device, copied))


def chains() -> Any:
    """The data of the multiply-add loop: a vector for each chain, then two factors of 1, so that each step adds 1."""
    block = allocate(4 * LANES * (CHAINS + 2)).view("float32").reshape(-1, LANES)
    block[CHAINS:] = 1
    return block


def _work_factor(demand: Demand) -> int:
    return 1 if demand.threads == 1 else THREADED


def _blocks(count: int, demand: Demand) -> int:
    return max(round(count / demand.threads / BLOCK_BYTES), 1)


@contextlib.contextmanager
def _on_all_threads(prepare: Callable[[], Callable[[], object]], demand: Demand) -> Iterator[Prepared]:
    own, *others = (prepare() for _ in range(demand.threads))
    with ThreadPoolExecutor(max(len(others), 1)) as pool:

        def step() -> None:
            started = [pool.submit(each) for each in others]
            own()
            for each in started:
                each.result()

        yield Prepared(step, dict)


def _counted_loop(name: str, before: str, count: str, body: list[str], carried: list[str] | None = None) -> list[str]:
    """A loop in LLVM's language. It runs at least once, with the counter `%{name}.n`, and ends in `{name}.end`."""
    head = [f"br label %{name}", f"{name}:", f"%{name}.n = phi i64 [0, %{before}], [%{name}.m, %{name}.next]"]
    tail = [f"br label %{name}.next", f"{name}.next:", f"%{name}.m = add i64 %{name}.n, 1"]
    tail += [f"%{name}.go = icmp ult i64 %{name}.m, {count}", f"br i1 %{name}.go, label %{name}, label %{name}.end"]
    return [*head, *(carried or []), *body, *tail, f"{name}.end:"]


def _chains() -> list[str]:
    places = [f"%p{k} = getelementptr {VECTOR}, ptr %block, i64 {k}" for k in range(CHAINS + 2)]
    loads = [f"%v{k} = load {VECTOR}, ptr %p{k}" for k in range(CHAINS + 2)]
    carried = [f"%s{k} = phi {VECTOR} [%v{k}, %entry], [%t{k}, %turn.next]" for k in range(CHAINS)]
    factors = f"{VECTOR} %v{CHAINS}, {VECTOR} %v{CHAINS + 1}"
    body = [f"%t{k} = call {VECTOR} @llvm.fmuladd.v{LANES}f32({factors}, {VECTOR} %s{k})" for k in range(CHAINS)]
    stores = [f"store {VECTOR} %t{k}, ptr %p{k}" for k in range(CHAINS)]
    return [*places, *loads, *_counted_loop("turn", "entry", "%first", body, carried), *stores]


def _memory_loop(fill: str, streams: int) -> list[str]:
    """A loop that reads `first` blocks and then writes `second`.

    Each iteration takes a block, shared among the streams.
    """

    def sweep(name: str, before: str, base: str, count: str, access: str) -> list[str]:
        body, each = [], BLOCK_VECTORS // streams
        for k in range(BLOCK_VECTORS):
            at, (stream, vector) = f"%{name}.{k}", divmod(k, each)
            body += [f"{at}s = mul i64 {count}, {stream}", f"{at}i = add i64 {at}s, %{name}.n"]
            body += [f"{at}p = getelementptr [{each} x {VECTOR}], ptr {base}, i64 {at}i, i64 {vector}"]
            body += [f"{access} {at}p"]
        return _counted_loop(name, before, count, body)

    body = [f"%rest = getelementptr [{BLOCK_BYTES} x i8], ptr %block, i64 %first"]
    body += [f"%bytes = mul i64 %second, {BLOCK_BYTES}"]
    if fill != "memcpy":
        body += sweep("read", "repeat", "%block", "%first", f"load volatile {VECTOR}, ptr")
    body += {
        "stores": sweep("write", "read.end", "%rest", "%second", f"store volatile {VECTOR} splat (float 1.0), ptr"),
        "memset": ["call void @llvm.memset.p0.i64(ptr %rest, i8 1, i64 %bytes, i1 true)"],
        "memcpy": ["call void @llvm.memcpy.p0.p0.i64(ptr %rest, ptr %block, i64 %bytes, i1 true)"],
    }[fill]
    return _counted_loop("repeat", "entry", "%repeats", body)


def source(name: str, streams: int = 1) -> str:
    """The LLVM module of a loop: `chains`, or a way to write memory."""
    return "\n".join(
        [
            f"declare {VECTOR} @llvm.fmuladd.v{LANES}f32({VECTOR}, {VECTOR}, {VECTOR})",
            "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)",
            "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)",
            "define void @run(ptr %block, i64 %first, i64 %second, i64 %repeats) {\nentry:",
            *(_chains() if name == "chains" else _memory_loop(name, streams)),
            "ret void\n}",
        ]
    )


def target_machine() -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), FEATURES.flatten(), opt=3, jit=True)


@functools.cache
def loop(name: str, streams: int = 1) -> Callable[..., None]:
    """Compile a loop, and give it as a function of an address and three counts."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source(name, streams)), target_machine())
    engine.finalize_object()
    address = engine.get_function_address("run")
    engine.detach()  # the code must outlive it
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 3)(address)
