"""The gate's end of one measured process."""

import contextlib
import os
import select
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tazza_gate import probe
from tazza_gate.checkout.side import Side
from tazza_gate.paired.children import ChildWatcher
from tazza_gate.paired.silence import Silence, dump_stacks
from tazza_gate.probe.messages import (
    AsvSetup,
    Ending,
    Listing,
    Message,
    Profile,
    ProfileTorch,
    Running,
    Setup,
    Start,
    Trace,
    Watch,
    decode,
    encode,
)
from tazza_gate.system import scratch

POLL_SECONDS = 0.25  # how often to look for its death: a child of its own may hold the socket open
SUSPEND_SECONDS = 2.0  # a process stops at once, unless it is in a system call that cannot be interrupted
EXIT_SECONDS = 10.0  # for the suite's own cleaning up
SLOWING_ORDERS = (Trace, Profile, ProfileTorch)
# Compiled code would hide its functions from a survey, which has no use for it either.
UNCOMPILED = {"TORCHDYNAMO_DISABLE": "1"}
LAUNCH = "import sys; sys.path[0] = sys.argv[1]; from tazza_probe.main import main; main(int(sys.argv[2]))"


class ProbeJob(NamedTuple):
    """What both processes of a pair are started with."""

    asv: AsvSetup | None  # None is pytest's suite
    arguments: Sequence[str]  # for the suite's tool
    wanted: Sequence[str] | None  # the benchmarks to run. None asks for the list of all
    timeout: float
    seed: int  # of Python's hashes
    seeds_inputs: bool  # and of the suite's random inputs
    models: Sequence[str]
    watch: Watch | None = None
    caches: str = "first"  # the name of the side's compile caches


class ProbeProcess:
    """A side's suite under the probe. If it hangs or dies, it answers with an `Ending`, as a failed test does."""

    def __init__(self, side: Side, job: ProbeJob) -> None:
        self.side, self.timeout, self.log = side, job.timeout, side.folder / "log"
        self.stacks, self.caches = side.folder / "stacks", side.compile_caches(job.caches)
        self.loss: Ending | None = None
        self.own_timeout: float | None = None  # the current benchmark's
        self.is_slowed = False  # by the last order
        self.is_suspended, self.is_setting_up, self.unread = False, False, b""
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(job.timeout)
        with theirs:
            launch = ["-X", "faulthandler", "-c", LAUNCH, str(_copy_probe(side)), str(theirs.fileno())]
            self.child = side.scratch.start(
                [side.python.program, *launch],
                self.log,
                side.variables(job.seed) | self.caches.variables() | (UNCOMPILED if job.watch else {}),
                cwd=side.cwd,
                pass_fds=[theirs.fileno()],
            )
        self.children = ChildWatcher(self.child.pid)
        setup = Setup(
            "asv" if job.asv else "pytest",
            arguments=[side.moved(each) for each in job.arguments],
            wanted=None if job.wanted is None else list(job.wanted),
            skip_missing_paths=job.wanted is not None or side.name == "base",
            root=str(side.tree),
            project=str(side.project),
            paths=[str(each) for each in side.paths],
            log=str(self.log),
            stacks=str(self.stacks),
            caches=self.caches.variables(),
            timeout=job.timeout,
            seed=job.seed if job.seeds_inputs else None,
            models=list(job.models),
            watch=job.watch,
            asv=job.asv,
        )
        self.send(setup)

    def send(self, order: Message) -> None:
        self.resume()
        self.is_setting_up, self.is_slowed = isinstance(order, Start), isinstance(order, SLOWING_ORDERS)
        self.own_timeout = None if self.is_setting_up else self.own_timeout
        with contextlib.suppress(OSError):  # `receive` will tell what became of it
            self.socket.sendall(encode(order))

    def receive(self) -> Message:
        """The next reply. Each module that it reports is checked to be this side's own."""
        timeout = max(self.own_timeout or self.timeout, self.timeout * self.is_slowed)
        silence = Silence(timeout, lambda: dump_stacks(self.child.pid, self.stacks))
        while not self.loss and b"\n" not in self.unread:
            if select.select([self.socket], [], [], POLL_SECONDS)[0]:
                self.unread += self._read()
            elif self.child.poll() is not None:
                self._lose()
            elif problem := silence.problem("its own `timeout`" if self.own_timeout else "see --timeout"):
                hint = "; both sides set up at once, so they cannot share a lock or a port" * self.is_setting_up
                self._lose(Ending("failed", problem + hint))
        if self.loss:
            return self.loss
        line, _, self.unread = self.unread.partition(b"\n")
        reply = decode(line)
        if isinstance(reply, Running):
            self.own_timeout = reply.timeout
            if reply.process != self.children.parent:
                self.children = ChildWatcher(reply.process)
            return self.receive()
        if isinstance(reply, Listing | Ending):
            self.side.verify(reply.modules)
        return self._lose(reply) if isinstance(reply, Ending) and reply.is_lost else reply

    def suspend(self) -> bool:
        """Stop it and all that it started, and wait until it has. Idle thread pools spin, and would slow the other."""
        if self.is_suspended or self.loss:
            return True
        try:
            os.killpg(self.child.pid, signal.SIGSTOP)
        except OSError:
            return False
        self.is_suspended, deadline = True, time.monotonic() + SUSPEND_SECONDS
        while time.monotonic() < deadline:
            pid, status = os.waitpid(self.child.pid, os.WUNTRACED | os.WNOHANG)
            if pid:
                if not os.WIFSTOPPED(status):
                    self.child.returncode = os.waitstatus_to_exitcode(status)
                    self._lose()
                return True
            time.sleep(5e-5)  # small beside a slice, since every turn waits here
        return False

    def resume(self) -> None:
        if self.is_suspended:
            self.is_suspended = False
            with contextlib.suppress(OSError):
                os.killpg(self.child.pid, signal.SIGCONT)

    def await_exit(self) -> None:
        """Let the suite's own cleaning up run."""
        self.resume()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(EXIT_SECONDS)

    def close(self) -> None:
        scratch.kill(self.child)
        self.socket.close()

    def _read(self) -> bytes:
        with contextlib.suppress(OSError):
            if data := self.socket.recv(1 << 20):
                return data
        self.await_exit()
        self._lose()
        return b""

    def _lose(self, ending: Ending | None = None) -> Ending:
        """End the process, and answer every later order with the reason."""
        scratch.kill(self.child)
        status = self.child.returncode
        how = f"it crashed: {signal.strsignal(-status)}" if status < 0 else f"it exited with code {status}"
        self.loss = replace(ending or Ending("failed", how), is_lost=True, details=scratch.tail(self.log))
        return self.loss


def _copy_probe(side: Side) -> Path:
    """A folder that holds only the probe, so that nothing else of tazza can be imported from it."""
    source, folder = Path(probe.__file__).parent, side.folder / "probe"
    for file in () if folder.exists() else source.rglob("*.py"):
        copy = folder / "tazza_probe" / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)  # without its mode, which may be read-only
    return folder
