"""The threads of a workspace. The caller is worker 0; the helpers sleep between steps."""

import ctypes
import threading
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from tazza.backends.cpu.runtime import scheduler
from tazza.backends.cpu.runtime.launch import SCRATCH_FLOATS, TASK_WORDS, WORKER
from tazza.backends.memory import allocate
from tazza.ir import Array

SMALL_SCRATCH_BYTES = 64 * 1024  # a net that needs no more does not pay for a huge page


def allocate_words(count: int, lead: int = 0) -> Array:
    """Allocate `count` zeros of 64 bits. The first `lead` bytes stay off huge pages."""
    return allocate(8 * count, lead).view(np.int64)


class Workers:
    """The helper threads, the words that all workers share (`state`), and each worker's task and scratch memory."""

    def __init__(self, size: int) -> None:
        self.state = allocate_words(scheduler.STATE_WORDS)
        self.tasks = [allocate_words(TASK_WORDS + SCRATCH_FLOATS // 2, SMALL_SCRATCH_BYTES) for _ in range(size)]
        # Each helper sleeps on its lock, and looks for work when that is released.
        self.wake_locks = [threading.Lock() for _ in self.tasks[1:]]
        for number, wake_lock in enumerate(self.wake_locks, 1):
            self.tasks[number][WORKER] = number
            wake_lock.acquire()
            run_helper = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(scheduler.run_helper.address)
            arguments = run_helper, wake_lock, self.state, self.tasks[number]
            threading.Thread(target=_sleep_and_work, args=arguments, name=f"tazza worker {number}", daemon=True).start()
        weakref.finalize(self, _stop, self.state, self.wake_locks)


def wake(wake_locks: Sequence[threading.Lock]) -> None:
    """Wake the helpers that sleep on these locks."""
    for wake_lock in wake_locks:
        if wake_lock.locked():
            wake_lock.release()


def _sleep_and_work(
    run_helper: Callable[[int, int], None], wake_lock: threading.Lock, state: Array, task: Array
) -> None:
    """Run a helper thread. It holds no reference to its `Workers`, so that they can be collected."""
    addresses = state.ctypes.data, task.ctypes.data
    while wake_lock.acquire() and not state[scheduler.STOPPING]:
        run_helper(*addresses)


def _stop(state: Array, wake_locks: Sequence[threading.Lock]) -> None:
    state[scheduler.STOPPING] = 1
    wake(wake_locks)
