"""The command's end of the measured processes. Only one runs during a timing: idle thread pools spin."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from tazza_bench.core.target import Target
from tazza_bench.versus.peers import tuning
from tazza_bench.versus.peers.registry import PEERS
from tazza_gate.paired.process import SUSPEND_SECONDS
from tazza_gate.system import scratch, text

TIMEOUT_SECONDS = 1800  # torch.compile can take minutes over a whole model
MAX_REASON = 300  # characters, so that a library's long error fits in a report
POLL_SECONDS = 5e-5  # a process stops at once, and this wait follows every slice
FORKABLE = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}  # or an import that looks for a GPU keeps every fork from using it
OWN_GROUP: dict[str, Any] = {"start_new_session": False, "process_group": 0}  # this session may have its own priority
ENGINE_MODULES = ("tazza.backends.cpu", "tazza.models", "tazza.nn", "tazza_bench.scenarios.inference_check")


class Failed(Exception):
    """A process raised an error, crashed or hung."""


class Process:
    """One measured process. It is suspended except while it answers a request."""

    def __init__(self, control: socket.socket, side: str, log: Any) -> None:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(OSError):  # `_receive` will tell what became of the server
            socket.send_fds(control, [b"+"], [theirs.fileno()])
        self.connection, self.log = Connection(ours.detach()), log
        self.pid: int = self._receive()
        self.connection.send(side)

    def ask(self, request: str, *arguments: object) -> Any:
        """Call a method of the process's `SideProcess`. It is then suspended, with all that it started."""
        self.begin(request, *arguments)
        return self.answer()

    def begin(self, request: str, *arguments: object) -> None:
        """The first half of `ask`. Nothing may be timed until `answer` has returned."""
        self._signal(signal.SIGCONT)
        with contextlib.suppress(OSError):
            self.connection.send((request, arguments))

    def answer(self) -> Any:
        try:
            return self._receive()
        finally:
            self._signal(signal.SIGSTOP)
            self._await(psutil.STATUS_STOPPED)

    def close(self) -> None:
        if not self.connection.closed:
            self._signal(signal.SIGKILL)
            self.connection.close()
            self._await(psutil.STATUS_DEAD)  # freeing its memory takes time, which must not fall into a timing

    def _receive(self) -> Any:
        try:
            if not self.connection.poll(TIMEOUT_SECONDS):
                raise Failed(f"it gave no answer within {TIMEOUT_SECONDS} s")
            answer = self.connection.recv()
        except (EOFError, OSError):
            said = "".join(f": {line}" for line in text.lines(scratch.tail(self.log))[-1:])
            raise Failed(f"its process crashed, or ran out of memory{said:.{MAX_REASON}}") from None
        if type(answer) is RuntimeError:
            raise Failed(text.line(" ".join(str(answer).split())[:MAX_REASON]))
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.pid, number)

    def _await(self, status: str) -> None:
        deadline = time.monotonic() + SUSPEND_SECONDS
        with contextlib.suppress(psutil.Error):
            while psutil.Process(self.pid).status() != status and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)


class Servers:
    """The processes that fork the measured ones: one for each library, started when it is first needed.

    The engine's also serves the ceilings.
    """

    def __init__(self, place: scratch.Scratch, backend: str) -> None:
        self.place = place
        self.engine_modules = [*ENGINE_MODULES, f"tazza.backends.{backend}"]  # or torch would count as a step's memory
        self.started: dict[str, tuple[subprocess.Popen[bytes], socket.socket]] = {}

    def process(self, side: str) -> Process:
        control, log = self.start(side)
        return Process(control, side, log)

    def resident_bytes(self, sides: Sequence[str], file: Path, target: Target) -> dict[str, int | None]:
        """Each side's peak resident memory in a new process that runs the task once, or None if that tells none."""
        program = [sys.executable, "-P", "-m", f"{__package__}.resident"]
        arguments = [str(file), target.backend, target.device, str(target.threads)]
        log = file.with_name("resident.log")
        running = [self.place.start([*program, side, *arguments], log, **OWN_GROUP) for side in sides]
        for process in running:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(TIMEOUT_SECONDS)
            scratch.kill(process)
        return {
            side: None if process.returncode else int(file.with_suffix(f".{side}").read_text()) or None
            for side, process in zip(sides, running, strict=True)
        }

    def start(self, side: str) -> tuple[socket.socket, Path]:
        """Start a side's server unless it runs, without waiting for its imports. Give its socket and its log."""
        name = side if side in PEERS else "engine"
        log = self.place.folder / f"{name}.log"
        if name not in self.started:
            ours, theirs = socket.socketpair()
            modules = PEERS[side].modules() if side in PEERS else self.engine_modules
            with theirs:
                command = [sys.executable, "-P", "-m", f"{__package__}.server", str(theirs.fileno()), *modules]
                variables = FORKABLE | (tuning.huge_pages() if side in PEERS else {})
                server = self.place.start(command, log, variables, pass_fds=[theirs.fileno()], **OWN_GROUP)
                self.started[name] = server, ours
        return self.started[name][1], log


@contextlib.contextmanager
def servers(backend: str = "cpu") -> Iterator[Servers]:
    """Servers that are all ended on leaving."""
    with scratch.scratch() as place:
        running = Servers(place, backend)
        try:
            yield running
        finally:
            for server, control in running.started.values():
                control.close()
                scratch.kill(server)
