"""The measured processes. A server loads one library, and forks a fresh process for each form that is timed."""

import contextlib
import ctypes
import gc
import importlib
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import tazza
from tazza_bench.core import timing
from tazza_bench.core.checks import WrongResult
from tazza_bench.core.scenario import Scenario, Workload
from tazza_bench.core.target import Target
from tazza_bench.versus import ceiling, task_file, traffic
from tazza_bench.versus.peers import tuning
from tazza_bench.versus.peers.registry import PEERS
from tazza_bench.versus.peers.task import Forms, Prepared, Task, of_engine
from tazza_bench.versus.resident import status_bytes
from tazza_bench.versus.result import ENGINE, Demand, Opened
from tazza_gate.system.errors import BadInput


class SideProcess:
    """The state of one measured process. Its public methods are the requests that it answers."""

    def __init__(self, side: str) -> None:
        self.side, self.stack, self.before = side, contextlib.ExitStack(), status_bytes("RssAnon")
        self.task: Task | None = None
        self.scale = 1.0

    def describe(self, scenario: Scenario, target: Target, peers: list[str], file: Path) -> tuple[Demand, bool]:
        """Write the task for these peers to `file`.

        Give the step's demand, and whether Winograd's method suits one of its convolutions.
        """
        workload = _workload(scenario, target)
        assert workload.peer_inputs
        reads_onnx, device = [PEERS[name].reads_onnx for name in peers], target.device if target.is_gpu else "cpu"
        task_file.save(Task.of(scenario, workload, any(reads_onnx), device, needs_weights=not all(reads_onnx)), file)
        net = workload.peer_inputs.net
        windows = [vars(node.op)["window"] for node in net.nodes if node.op.label == "Conv"]
        suits_winograd = any((window.kernel, window.stride) == ((3, 3), (1, 1)) for window in windows)
        return traffic.demand(workload), suits_winograd

    def forms(self, file: Path, target: Target, demand: Demand) -> list[str]:
        return list(self._forms(file, target, demand))

    def open(self, form: str, file: Path, target: Target, demand: Demand, with_memory: bool) -> Opened:
        """Prepare a form, and check its first step against the engine's."""
        self.prepared = self.stack.enter_context(self._forms(file, target, demand)[form]())
        self.title = f"{PEERS[self.side].title} ({form})" if self.side in PEERS else "another process of the engine"
        if self.task:
            self.task.require_agreement(self.title, self.prepared)
        return Opened(time.thread_time(), self._peak_bytes() if with_memory and self.task else None)

    def _peak_bytes(self) -> int | None:
        """How far one step takes the resident memory above that of the idle library. Mapped files do not count.

        On a GPU, it is the memory there.
        """
        if self.task and self.task.is_on_gpu:
            from tazza_bench.versus.peers.pytorch import gpu

            return gpu.peak_bytes(self.task.device, self.prepared.step)
        _release_memory()
        try:
            Path("/proc/self/clear_refs").write_text("5")
        except OSError:
            return None
        self.prepared.step()
        return max(status_bytes("VmHWM") - status_bytes("RssFile") - status_bytes("RssShmem") - self.before, 0)

    def warm_up(self, seconds: float) -> float:
        """Run steps for some seconds, and give the time of the quickest."""
        tuning.keep_freed_memory()
        self.stack.enter_context(timing.isolated())
        samples, end = list[float](), time.perf_counter() + seconds
        while not samples or time.perf_counter() < end:
            samples += timing.sample(self.prepared.step, 1, 1)
        return min(samples)

    def time(self, rounds: int, calls: int, core: int, others: list[int]) -> float:
        """The seconds per step in the quickest of `rounds` groups of `calls` steps."""
        _pin_threads(core, others)
        return min(timing.sample(self.prepared.step, rounds, calls)) * self.scale

    def finish(self) -> None:
        """Check that the timed steps did not diverge."""
        if self.task:
            self.task.require_finite(self.title, self.prepared)

    def _forms(self, file: Path, target: Target, demand: Demand) -> Forms:
        if self.side in ceiling.CEILINGS:
            on_gpu = ceiling.on_gpu(self.side, demand, target.device) if target.is_gpu else None
            forms, self.scale = on_gpu or ceiling.CEILINGS[self.side](demand)
            return forms
        task = self.task = task_file.load(file)

        def engine() -> contextlib.AbstractContextManager[Prepared]:
            return contextlib.nullcontext(of_engine(_workload(task.scenario, target)))

        return {target.backend: engine} if self.side == ENGINE else task.forms(PEERS[self.side])


def _workload(scenario: Scenario, target: Target) -> Workload:
    try:
        return scenario.workload(target)
    except tazza.TazzaError as error:
        raise BadInput(str(error)) from None


def _pin_threads(core: int, others: list[int]) -> None:
    """Give the calling thread a core to itself.

    Threads that have just been resumed would often share one for a while.
    """
    with contextlib.suppress(OSError, AttributeError):  # not Linux
        for thread in map(int, os.listdir("/proc/self/task")):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, others if others and thread != os.getpid() else [core])


def _release_memory() -> None:
    gc.collect()
    if tuning.IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def _answer_requests(connection: Connection) -> None:
    os.setpgid(0, 0)
    tuning.allow_huge_pages(True)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    connection.send(os.getpid())
    process = SideProcess(connection.recv())
    while True:
        name, arguments = connection.recv()
        method: Callable[..., Any] = getattr(process, name)
        try:
            connection.send(method(*arguments))
        except (WrongResult, BadInput) as error:
            connection.send(error)
        except Exception as error:  # a library's own kinds of error may not survive the trip
            connection.send(RuntimeError(f"{type(error).__name__}: {error}"))


def _serve(control: socket.socket, modules: list[str]) -> None:
    tuning.allow_huge_pages(False)  # their unused parts would count as the idle library's, and hide a workload's memory
    for module in modules:
        with contextlib.suppress(Exception):  # the process that needs it will tell why
            importlib.import_module(module)
    _release_memory()
    gc.freeze()  # or each process's collector would copy the library's pages, and they would be slow to visit
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if not os.fork():
            try:
                control.close()
                _answer_requests(Connection(descriptors[0]))
            finally:
                os._exit(0)
        os.close(descriptors[0])


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
