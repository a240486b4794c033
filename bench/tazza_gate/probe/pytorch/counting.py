"""Counts what calls do with PyTorch: their operators and FLOPs, and the bytes of their tensors."""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
from time import monotonic
from typing import Any, Callable, ContextManager, Iterable, Iterator, Sequence

from .. import threads
from ..calls import Call
from ..messages import Counted
from . import held, tree_internals
from .flops import FORMULAS, MAY_MULTIPLY
from .tree_internals import Address, Allocation, Operator, Recording

FLOPS = "FLOPs"
MOST_SECONDS = 10.0  # of a call to count. The profiler keeps all its events, and a longer one's could fill the memory
MOST_EVENTS = 300_000  # of a call: operators, allocations and frees. Reading so many takes about 10 s
OWN_PROFILER = "the test runs PyTorch's profiler itself"
WRAPS = "aten::lift_fresh"  # is given each tensor that has just been made from a NumPy array
BUSY_SHARE = 0.02  # of a call's time. Another thread that works for longer may be running operators

MakeCall = Callable[[ContextManager[Any]], object]  # makes one call within that context, and its setup outside


class Ledger:
    """Follows the blocks of memory that the recorded calls allocate. The profiler does not see older ones."""

    def __init__(self) -> None:
        self.alive: dict[Address, Allocation] = {}
        self.ever: set[Address] = set()
        self.bytes = self.made_bytes = 0  # the second leaves out what setups made
        self.peak = self.made_peak = self.peak_time_ns = 0

    def enter(self, allocations: Iterable[Allocation]) -> None:
        for allocation in allocations:
            if freed := self.alive.pop(allocation.address, None):
                self._add(freed, -1)
            if allocation.size > 0:
                self.alive[allocation.address] = allocation
                self.ever.add(allocation.address)
                self._add(allocation, 1)
            if self.bytes > self.peak:
                self.peak, self.peak_time_ns = self.bytes, allocation.time_ns
            self.made_peak = max(self.made_peak, self.made_bytes)

    def _add(self, allocation: Allocation, sign: int) -> None:
        self.bytes += sign * allocation.size
        self.made_bytes += sign * allocation.size * allocation.is_in_call


class Tally:
    """Adds up the recordings of successive calls."""

    def __init__(self) -> None:
        self.ledger = Ledger()
        self.counts: list[dict[str, int]] = []  # of each call
        self.left: list[int] = []  # the bytes that calls have made and that are alive, after each
        self.used: dict[Address, int] | None = None  # the storages that all the calls gave to operators
        self.wrapped: set[Address] = set()  # the NumPy arrays that they made tensors of

    def add(self, seen: Recording, torch: Any) -> None:
        before, made_before = self.ledger.bytes, self.ledger.made_bytes
        self.ledger.enter(seen.allocations)
        if self.ledger.bytes > before or self.ledger.made_bytes > made_before:  # garbage is no leak, nor a setup's
            with Recording(torch) as collection:
                gc.collect()
            collection.read()
            self.ledger.enter(collection.allocations)
        self.counts.append(_counts(seen))
        self.left.append(self.ledger.made_bytes)
        used = dict(sorted(each for operator in seen.operators for each in operator.storages()))
        self.used = {address: size for address, size in used.items() if self.used is None or address in self.used}
        self.wrapped.update(address for each in seen.operators if each.name == WRAPS for address, _ in each.storages())

    def counted(self, torch: Any, holder: object) -> Counted:
        ledger, used = self.ledger, self.used or {}
        passing = _outside_arrays((self.wrapped & used.keys()) - ledger.ever, holder)  # at one address only by chance
        older = {address: size for address, size in used.items() if address not in passing}
        older.update(storages(torch, holder))
        return Counted(
            {name: count for name, count in self.counts[0].items() if all(x.get(name) == count for x in self.counts)},
            peak_bytes=ledger.peak + sum(size for address, size in older.items() if address not in ledger.ever),
            made_bytes=ledger.made_peak,
            kept_bytes=max(min((after - before for before, after in zip(self.left, self.left[1:])), default=0), 0),
            devices=sorted({device for device, _ in (*used, *older, *ledger.ever)}),
            threads=torch.get_num_threads(),
            version=str(torch.__version__),
        )


def loaded_torch() -> Any:
    """PyTorch, if the suite has imported it and not a stand-in for it."""
    return sys.modules.get("torch") if "torch.autograd.profiler" in sys.modules else None


def count(make_call: MakeCall, calls: int, holder: object) -> Counted:
    """Make some calls under the profiler; or just one, if that shows that nothing can be counted.

    `holder` leads to the tensors that they hold, such as a model's weights.
    """
    torch, tally = loaded_torch(), Tally()
    if not torch or tree_internals.is_profiling(torch):
        make_call(contextlib.nullcontext())
        return Counted(obstacle=OWN_PROFILER if torch else "")
    for number in range(calls):
        gc.collect(1)  # each call then meets its collections alike
        with Recording(torch) as seen, _other_threads() as busy:
            make_call(seen.call)
        if seen.was_replaced or busy:
            return Counted(obstacle=OWN_PROFILER if seen.was_replaced else "other threads do some of the work")
        try:
            if len(seen.events()) > MOST_EVENTS:
                return Counted(obstacle=f"a call makes over {MOST_EVENTS:,} events for the profiler")
            seen.read()
            tally.add(seen, torch)
        except (AttributeError, LookupError, TypeError, ValueError):
            return Counted(obstacle=f"tazza cannot read the profiler of torch {torch.__version__}")
        if not (number or seen.operators or seen.allocations):
            return Counted()
    return tally.counted(torch, holder)


def holder_of(call: Call) -> object:
    return call.function, call.args, call.kwargs


def main_device(devices: Iterable[str]) -> str:
    """The first accelerator among some devices, or else the CPU."""
    return min(devices, key=lambda device: (device == "cpu", device))


def storages(torch: Any, holder: object) -> Iterator[tuple[Address, int]]:
    """Where the tensors lie that something holds, and their bytes."""
    for tensor in held.instances(torch.Tensor, holder):
        if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:  # or it only wraps or imitates one
            with contextlib.suppress(Exception):  # a sparse or a lazy one has no storage, and a subclass may refuse
                if address := (storage := tensor.untyped_storage()).data_ptr():
                    yield (str(tensor.device), address), storage.nbytes()


def _outside_arrays(addresses: set[Address], holder: object) -> set[Address]:
    """Those of some addresses that lie in no NumPy array which something holds."""
    numpy = sys.modules.get("numpy")
    for array in held.instances(numpy.ndarray, holder) if addresses and numpy else ():
        start = array.__array_interface__["data"][0]
        addresses = {each for each in addresses if not start <= each[1] < start + array.nbytes}
    return addresses


def _counts(seen: Recording) -> dict[str, int]:
    """Compiled code runs kernels that are no operators, so it has no count of those or of their FLOPs."""
    counts = {"compiled regions": seen.compiled_regions}
    if not seen.is_compiled:
        counts["operators"] = len(seen.operators)
        counts["operators with autograd on"] = sum(each.has_autograd for each in seen.operators)
        if (flops := _flops(seen.operators)) is not None:
            counts[FLOPS] = flops
    counts["bytes allocated"] = sum(each.size for each in seen.allocations if each.size > 0 and each.is_in_call)
    return counts


def _flops(operators: Sequence[Operator]) -> int | None:
    """None if one of the operators may do products that cannot be counted."""
    total = 0
    for operator in operators:
        flops = _flops(operator.inner)
        if formula := FORMULAS.get(operator.name):
            if (arguments := operator.arguments()) is None:
                return None
            flops = max(formula(*arguments), flops or 0)  # under vmap, only the inner shapes have the batch
        elif flops is None or (not flops and MAY_MULTIPLY.search(operator.name)):
            return None
        total += flops
    return total


@contextlib.contextmanager
def _other_threads() -> Iterator[list[object]]:
    """Gives a list that ends up with the Python threads which started or worked meanwhile. The profiler misses them."""

    def note_start(*_: object) -> None:
        busy.append(threading.current_thread())
        sys.setprofile(None)

    busy: list[object] = []
    former, before, start = getattr(threading, "getprofile", lambda: None)(), threads.seconds_by_thread(), monotonic()
    threading.setprofile(note_start)
    try:
        yield busy
    finally:
        threading.setprofile(former)
    least, after = BUSY_SHARE * (monotonic() - start), threads.seconds_by_thread()
    others = {each.native_id or 0 for each in threading.enumerate()} - {threading.get_native_id()}
    busy += [each for each in others if after.get(each, 0) - before.get(each, 0) > least]
