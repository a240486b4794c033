"""Starts the ranks on this machine, and ends them all as soon as one fails."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from tazza_bench.running.ranks.job import Job
from tazza_bench.running.ranks.settings import Position
from tazza_gate.system.errors import BadInput, Broken

POLL_SECONDS = 0.1  # soon enough to notice a failure, and too seldom to disturb the timing
PROCESS_BYTES = 250_000_000  # Python with torch imported
RANK = ("-P", "-m", "tazza_bench.running.ranks")
LOOPBACK = "127.0.0.1"

Process = subprocess.Popen[bytes]


def launch(job: Job, count: int) -> None:
    """Run a job on `count` new processes, and raise the error of the first that fails.

    The ranks find each other through a file, and listen only on loopback.
    """
    _require_memory(count)
    environment = {**os.environ, **on_loopback(), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    processes: list[Process] = []
    with _signals_as_errors(), tempfile.TemporaryDirectory(prefix="tazza-ranks-") as folder:
        try:
            for rank in range(count):
                processes.append(
                    _start(job, Position(rank, count, rank, count, os.getpid(), Path(folder)), environment)
                )
            _supervise(processes, Path(folder), job.settings.timeout_seconds)
        finally:
            for process in processes:
                process.kill()
            for process in processes:
                process.wait()


def on_loopback() -> dict[str, str]:
    """The variables that keep Gloo and NCCL from listening on an interface that faces the network."""
    import psutil

    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == LOOPBACK for each in addresses):
            return {"GLOO_SOCKET_IFNAME": name, "NCCL_SOCKET_IFNAME": name, "MASTER_ADDR": LOOPBACK}
    raise BadInput(f"the ranks talk over loopback, and no interface has the address {LOOPBACK}; bring one up")


def _start(job: Job, position: Position, environment: dict[str, str]) -> Process:
    """Start a rank in its own process group.

    Ctrl-C then misses it, and the kernel ends it if it is stopped and orphaned.
    """
    with tempfile.TemporaryFile() as pickled:
        pickle.dump((job, position), pickled)
        pickled.seek(0)
        # Descriptors stay open, since --json may name one.
        return Process([sys.executable, *RANK], env=environment, stdin=pickled, process_group=0, close_fds=False)


@contextlib.contextmanager
def _signals_as_errors() -> Iterator[None]:
    def stop(number: int, _: object) -> NoReturn:
        raise Broken(f"the launcher was ended by {_signal(number)}, and has ended its ranks")

    with contextlib.ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield


def _supervise(processes: Sequence[Process], folder: Path, timeout_seconds: float) -> None:
    """Wait for the ranks to end.

    They monitor each other's pace, but cannot once all are stopped or some have ended, so those cases are timed here.
    """
    import psutil

    handles, all_ran_at = [psutil.Process(process.pid) for process in processes], time.monotonic()
    while True:
        codes = [process.poll() for process in processes]
        if failures := [(code, rank) for rank, code in enumerate(codes) if code]:
            code, rank = min(failures)  # a signal comes first, as the likely cause of the others
            raise _failure(rank, code, folder / f"failure{rank}")
        if not (living := [rank for rank, code in enumerate(codes) if code is None]):
            return
        stopped = [rank for rank in living if handles[rank].status() == psutil.STATUS_STOPPED]
        if not stopped and 0 not in codes:
            all_ran_at = time.monotonic()
        elif time.monotonic() - all_ran_at > timeout_seconds:
            fault = f"{stopped[0]} has been stopped" if stopped else f"{living[0]} has outlived the others"
            raise Broken(f"rank {fault} for more than {timeout_seconds:g} s (see --timeout)")
        time.sleep(POLL_SECONDS)


def _failure(rank: int, code: int, report: Path) -> BaseException:
    if code < 0:
        hint = "; if nobody sent that, memory ran out, so choose smaller sizes" * (-code == signal.SIGKILL)
        return Broken(f"rank {rank} was ended by {_signal(-code)}{hint}")
    if report.exists():
        error: BaseException = pickle.loads(report.read_bytes())
        return error
    return Broken(f"rank {rank} exited with code {code}")


def _signal(number: int) -> str:
    return f"signal {number} ({signal.strsignal(number)})"


def _require_memory(count: int) -> None:
    from tazza.backends.memory import available_bytes

    if count * PROCESS_BYTES > (free := available_bytes()):
        sizes = f"{count * PROCESS_BYTES / 1e9:,.1f} GB of memory just to start, but only {free / 1e9:,.1f} GB is free"
        raise BadInput(f"{count} ranks need {sizes}; lower --num_gpus")
