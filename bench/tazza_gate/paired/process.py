"""The gate's end of one measured process."""

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tazza_gate.checkout.side import Side
from tazza_gate.system import scratch

Message = dict[str, Any]

POLL_SECONDS = 0.25  # a child of the process may hold the socket open after its death
SUSPEND_SECONDS = 2.0
EXIT_SECONDS = 10.0


class Process:
    """A process that hangs or dies answers `finished`, as a failed test does, with `lost` set."""

    def __init__(
        self, side: Side, arguments: Sequence[str], files: Sequence[str] | None, seed: int, timeout: float
    ) -> None:
        self.side, self.timeout, self.log = side, timeout, side.folder / "log"
        self.lost: Message | None = None
        self.suspended, self.unread = False, b""
        probe = side.folder / "tazza_probe.py"  # beside nothing that could shadow a module
        shutil.copyfile(Path(__file__).with_name("probe.py"), probe)  # without its mode, which may be read-only
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(timeout)
        with theirs:
            command = [str(side.python.program), "-X", "faulthandler", str(probe), str(theirs.fileno())]
            self.child = side.scratch.start(
                command, self.log, side.variables(seed), cwd=side.cwd, pass_fds=[theirs.fileno()]
            )
        self.is_setting_up = False
        self.send(
            {
                "root": str(side.tree),
                "work_tree": str(side.work_tree),
                "paths": list(map(str, side.paths)),
                "own": side.own_modules,
                "arguments": list(map(side.moved, arguments)),
                "files": files,
                "lenient": bool(files) or side.name == "base",
            }
        )

    def send(self, message: object) -> None:
        self.resume()
        self.is_setting_up = message == {"do": "start"}
        with contextlib.suppress(OSError):  # `receive` will tell what became of it
            self.socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> Message:
        deadline = time.monotonic() + self.timeout
        while not self.lost and b"\n" not in self.unread:
            if select.select([self.socket], [], [], POLL_SECONDS)[0]:
                self.unread += self._read()
            elif self.child.poll() is not None:
                self._lose()
            elif time.monotonic() > deadline:
                hint = "; both sides set up at once, so they cannot share a lock or a port" * self.is_setting_up
                self._lose(f"it hung: no answer within {self.timeout:g} s (see --timeout){hint}")
        line, _, self.unread = self.unread.partition(b"\n")
        message: Message = self.lost or json.loads(line)
        if message["event"] == "ended":
            message = self._lose(f"pytest stopped with exit code {message['code']}", code=message["code"])
        self.side.verify(message.get("modules", {}))
        return message

    def suspend(self) -> bool:
        """Stop it and all that it started, and wait until it has. Idle thread pools spin, and would slow the other."""
        if self.suspended or self.lost:
            return True
        try:
            os.killpg(self.child.pid, signal.SIGSTOP)
        except OSError:
            return False
        self.suspended, deadline = True, time.monotonic() + SUSPEND_SECONDS
        while time.monotonic() < deadline:
            pid, status = os.waitpid(self.child.pid, os.WUNTRACED | os.WNOHANG)
            if pid:
                if not os.WIFSTOPPED(status):
                    self.child.returncode = os.waitstatus_to_exitcode(status)
                    self._lose()
                return True
            time.sleep(5e-5)
        return False

    def resume(self) -> None:
        if self.suspended:
            self.suspended = False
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

    def _lose(self, message: str = "", code: int | None = None) -> Message:
        scratch.kill(self.child)
        status = self.child.returncode
        message = message or (
            f"it crashed: {signal.strsignal(-status)}" if status < 0 else f"it exited with code {status}"
        )
        details = scratch.tail(self.log)
        self.lost = {
            "event": "finished",
            "outcome": "failed",
            "lost": True,
            "message": message,
            "details": details,
            "code": code,
        }
        return self.lost
