"""The threads of a workspace. The caller is worker 0; the helpers sleep between steps."""

import ctypes
import threading
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from tazza.backends.cpu import scheduler
from tazza.backends.cpu.launch import SCRATCH_FLOATS, TASK_WORDS, WORKER
from tazza.backends.memory import allocate
from tazza.ir import Array

SMALL_SCRATCH_BYTES = 64 * 1024  # a net that needs no more does not pay for a huge page


def words(count: int, lead: int = 0) -> Array:
    return allocate(8 * count, lead).view(np.int64)


class Team:
    def __init__(self, size: int) -> None:
        self.state = words(scheduler.TEAM_WORDS)
        self.tasks = [words(TASK_WORDS + SCRATCH_FLOATS // 2, SMALL_SCRATCH_BYTES) for _ in range(size)]
        self.bells = [threading.Lock() for _ in self.tasks[1:]]  # a released lock tells its helper to look for work
        for number, bell in enumerate(self.bells, 1):
            self.tasks[number][WORKER] = number
            bell.acquire()
            assist = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(scheduler.assist.address)
            arguments = assist, bell, self.state, self.tasks[number]
            threading.Thread(target=_help, args=arguments, name=f"tazza worker {number}", daemon=True).start()
        weakref.finalize(self, _dismiss, self.state, self.bells)


def ring(bells: Sequence[threading.Lock]) -> None:
    for bell in bells:
        if bell.locked():
            bell.release()


def _help(assist: Callable[[int, int], None], bell: threading.Lock, state: Array, task: Array) -> None:
    addresses = state.ctypes.data, task.ctypes.data
    while bell.acquire() and not state[scheduler.DISMISSED]:
        assist(*addresses)


def _dismiss(state: Array, bells: Sequence[threading.Lock]) -> None:
    state[scheduler.DISMISSED] = 1
    ring(bells)
