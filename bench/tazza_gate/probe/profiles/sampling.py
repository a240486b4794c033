"""Looks at the stack at random moments. That adds nothing to a call, but Python stops only at calls and in loops."""

from __future__ import annotations

import dis
import math
import random
import resource
import signal
import sys
import threading
from time import CLOCK_THREAD_CPUTIME_ID, clock_gettime, monotonic
from types import CodeType, FrameType

from ..calls import Caller
from ..messages import Parts, Profile
from ..pytorch.profiler_internals import hide_from_dynamo
from .tree import Node

MEAN_SECONDS = 2e-4  # between samples
RESUME = dis.opmap.get("RESUME")  # the instruction with which a function starts, from Python 3.11


class Sampler:
    """Samples while it is entered. The waits have no memory, so no rhythm of the calls can hide a part of them."""

    def __init__(self) -> None:
        self.root, self.random = Node(), random.Random()
        self.seconds = self.weight = 0.0  # of the calls, and of their samples

    def __enter__(self) -> None:
        self.outside: FrameType | None = sys._getframe(1)
        self._set_alarm()

    def __exit__(self, *_: object) -> None:
        self.outside = None
        signal.setitimer(signal.ITIMER_REAL, 0)
        self.seconds += self._elapsed()

    def sample(self, _: int, frame: FrameType | None) -> None:
        if not self.outside:
            return
        elapsed = self._elapsed()
        codes: list[CodeType] = []
        if frame and (frame.f_lasti < 0 or frame.f_code.co_code[frame.f_lasti] == RESUME):
            frame = frame.f_back  # nothing has run in it yet
        while frame and frame is not self.outside:
            if not codes or codes[-1] is not frame.f_code:  # a recursion stays one node
                codes.append(frame.f_code)
            frame = frame.f_back
        node = self.root
        for code in reversed(codes):
            node = node.add_code(code)
        weight = MEAN_SECONDS + max(elapsed - self.delay, 0)  # compiled code keeps the signal waiting until it returns
        node.seconds += weight
        self.weight += weight
        self.seconds += elapsed
        self._set_alarm()

    def _set_alarm(self) -> None:
        self.delay, self.start = 1e-6 - MEAN_SECONDS * math.log1p(-self.random.random()), _clocks()
        signal.setitimer(signal.ITIMER_REAL, self.delay)

    def _elapsed(self) -> float:
        """Since the alarm was set. Unless the thread has waited of its own accord, other programs' time is left out."""
        (waits, wall, busy), (waits_then, wall_then, busy_then) = _clocks(), self.start
        return wall - wall_then if waits > waits_then else busy - busy_then


def _clocks() -> tuple[float, float, float]:
    waits = resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_nvcsw
    return waits, monotonic(), clock_gettime(CLOCK_THREAD_CPUTIME_ID)


def profile(caller: Caller, order: Profile) -> Parts:
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGALRM) is None:
        return Parts([], "its thread cannot be sampled")
    hide_from_dynamo(*filter(callable, vars(Sampler).values()), _clocks, Node.__init__, Node.add, Node.add_code)
    sampler = Sampler()
    timer, handler = signal.setitimer(signal.ITIMER_REAL, 0), signal.signal(signal.SIGALRM, sampler.sample)
    signal.siginterrupt(signal.SIGALRM, False)  # compiled code may not try a system call again
    try:
        for _ in range(order.rounds):
            caller.round(order.calls, around=sampler)
    finally:
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *timer)
    return Parts(sampler.root.parts(sampler.seconds / (sampler.weight or 1) / (order.calls * order.rounds)))
