"""Has py-spy sample this process from outside, which shows the functions of compiled code too."""

from __future__ import annotations

import contextlib
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from time import monotonic, thread_time
from typing import Iterable, Sequence

from ..calls import Caller
from ..messages import Parts, Profile
from .tree import PROBE, Node

RATE = 100  # samples a second. The process stands still for some milliseconds during each
SECONDS, MOST_SECONDS = 1.2, 5.0  # of undisturbed calls, and on the clock
EXIT_SECONDS = 20.0  # it may still be reading the symbols of a large library
PR_SET_PTRACER = 0x59616D61  # of <linux/prctl.h>
FRAME = re.compile(r"(.*?) \(([/<].*|[^()]*)\)")
ROUND = re.compile(r"\(<round (\d+)>\)")
COPY = re.compile(r"(\.(isra|constprop|part|cold|lto_priv|llvm)(\.\d+)?)+$|::h[0-9a-f]{16}$")  # a compiler's marks
UNNAMED = "code without a symbol"


def profile(caller: Caller, order: Profile) -> Parts:
    """Repeat a round for about a second. The parts' `seconds` are counts of samples, since py-spy slows the calls."""
    _allow_children_to_attach()
    with tempfile.NamedTemporaryFile("r", encoding="utf-8", errors="replace") as output:
        options = ["--native", "--idle", "--nolineno", "--full-filenames", "--format=raw", f"--rate={RATE}"]
        command = [order.program, "record", *options, f"--pid={os.getpid()}", f"--output={output.name}"]
        try:
            spy = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        except OSError as error:
            return Parts([], f"py-spy did not start: {error.strerror}")
        with spy, contextlib.ExitStack() as stack:
            stack.callback(spy.kill)
            if refusal := _await_start(spy.stdout or ()):
                return Parts([], f"py-spy could not attach: {refusal:.200}")
            seconds = _make_rounds(caller, order.calls)
            spy.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                spy.communicate(timeout=EXIT_SECONDS)
        return Parts([], "py-spy failed while it sampled") if spy.returncode else Parts(read(output, seconds).parts(1))


def _await_start(output: Iterable[str]) -> str:
    """Read until py-spy has attached. If it ends instead, this returns its reason."""
    first = ""
    for line in output:
        if "Sampling process" in line:
            return ""
        first = first or line.strip()
    return first or "it gave no reason"


def _make_rounds(caller: Caller, calls: int) -> list[float]:
    """Make each round under a frame that bears its number. It returns the seconds that each would take undisturbed."""
    quickest, end = math.inf, monotonic() + MOST_SECONDS
    busy: list[float] = []
    while not busy or (len(busy) * quickest < SECONDS and monotonic() < end):
        code, start = compile("caller.round(calls)", f"<round {len(busy)}>", "eval"), thread_time()
        quickest = min(quickest, eval(code, {"caller": caller, "calls": calls}))
        busy.append(thread_time() - start)
    return [max(each, quickest) for each in busy]


def read(lines: Iterable[str], seconds: Sequence[float]) -> Node:
    """The samples of the timed calls among py-spy's stacks, each of which is `name (file);name (file) count`.

    A process that waits for a core is sampled again and again in one place. So a round's samples count for no more than
    its `seconds` would have got.
    """
    root, rounds = Node(), defaultdict(list)
    for line in lines:
        stack, _, count = line.strip().rpartition(" ")
        number, node = ROUND.search(stack), None
        for name, file in (found.groups() for found in map(FRAME.fullmatch, stack.split(";")) if found and number):
            name = UNNAMED if name.startswith("0x") else COPY.sub("", name)
            if node and (node.file, node.name) != (file, name):  # a recursion stays one node
                node = node.add((file, name), file, name)
            elif not node and file.startswith(PROBE) and name.endswith("_time_calls"):
                node = root
        if node and number:
            rounds[int(number[1])].append((node, int(count)))
    for index, samples in rounds.items():
        weight = min(max(seconds[index] * RATE, 1) / sum(times for _, times in samples), 1)
        for sampled, times in samples:
            sampled.seconds += weight * times
    return root


def _allow_children_to_attach() -> None:
    """Most distributions let a process be traced only by its ancestors, or by the descendants of one that it names."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError):
            import ctypes

            ctypes.CDLL(None).prctl(PR_SET_PTRACER, *map(ctypes.c_ulong, (os.getpid(), 0, 0, 0)))
