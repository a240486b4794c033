"""A step's launches, written out as the scheduler's table of jobs."""

import bisect
import ctypes
import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tazza.backends import Dependencies, Span
from tazza.backends.cpu.compiler.scheduler_primitives import MAX_INTEGERS, MAX_REALS
from tazza.backends.cpu.runtime import scheduler
from tazza.backends.cpu.runtime.launch import FAILED, Launch
from tazza.backends.cpu.runtime.threads import Workers, allocate_words, wake
from tazza.backends.reference import blas_threads
from tazza.ir import Array


class Action(NamedTuple):
    """An operator's launches, which run in order. Without any, its NumPy reference runs instead.

    If a kernel finds an index out of range, the reference runs too, and raises the error that names it.
    """

    launches: Sequence[Launch]
    reference: Callable[[], None]


class JobTable:
    """The jobs of a step, and the means to run them. Without `dependencies`, each action waits for the one before."""

    def __init__(self, actions: Sequence[Action], dependencies: Dependencies | None, workers: Workers) -> None:
        self._actions, self._workers = actions, workers  # its threads stop once nothing refers to it
        self._blas_threads = len(workers.tasks) if dependencies is None else 1
        self._errors: list[BaseException] = []
        self._callbacks: list[Any] = []
        self._bounds = np.cumsum([0, *[len(action.launches) or 1 for action in actions]]).tolist()
        self._jobs = allocate_words(self._bounds[-1] * scheduler.JOB_WORDS).reshape(-1, scheduler.JOB_WORDS)
        parents: list[Sequence[int]] = []
        for number, action in enumerate(actions):
            earlier = range(number)[-1:] if dependencies is None else dependencies[number]
            first, stop = self._bounds[number : number + 2]
            parents += [[self._bounds[other + 1] - 1 for other in earlier], *[[job] for job in range(first, stop - 1)]]
            for job, launch in zip(self._jobs[first:stop], action.launches, strict=False):
                encode(launch, job)
            if not action.launches:
                self._encode_callback(action.reference, self._jobs[first])
        self._link(parents)

        is_parallel = bool(workers.wake_locks) and (
            dependencies is not None or (self._jobs[:, scheduler.PART_COUNT] > 1).any()
        )
        self._wake_locks = workers.wake_locks if is_parallel else []
        self._leaves = int(np.count_nonzero(self._jobs[:, scheduler.CHILD_COUNT] == 0))
        self._header = np.array(  # in the order of the scheduler's header
            [
                self._jobs.ctypes.data,
                len(self._jobs),
                workers.state.ctypes.data,
                workers.tasks[0].ctypes.data,
                is_parallel,
            ]
        )
        run_jobs = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(scheduler.run_jobs.address)
        self._run = functools.partial(run_jobs, ctypes.c_void_p(self._header.ctypes.data))
        self._state = workers.state.data

    def run(self) -> None:
        self._state[scheduler.FAILED_JOB] = 0
        try:
            if self._wake_locks:
                # First: a helper that woke to find no step would soon sleep again, and miss all of this one.
                self._state[scheduler.REMAINING] = self._leaves
                wake(self._wake_locks)
            if self._callbacks:
                with blas_threads(self._blas_threads):
                    self._run()
            else:
                self._run()
        finally:
            self._state[scheduler.REMAINING] = 0
        if self._state[scheduler.FAILED_JOB]:
            self._raise()

    def run_timed(self) -> list[list[Span]]:
        log, bounds = self._log
        self._state[scheduler.TIMED] = 1
        try:
            self.run()
        finally:
            self._state[scheduler.TIMED] = 0
        columns = log[:, scheduler.STARTED] / 1e9, log[:, scheduler.ENDED] / 1e9, log[:, scheduler.RAN_ON]
        spans = list(map(Span, *[column.tolist() for column in columns]))
        return [spans[first:stop] for first, stop in itertools.pairwise(bounds)]

    @functools.cached_property
    def _log(self) -> tuple[Array, list[int]]:
        """A row for each part of each job, and the row at which each action starts."""
        starts = np.cumsum([0, *self._jobs[:, scheduler.PART_COUNT]])
        log = allocate_words(int(starts[-1]) * scheduler.LOG_WORDS).reshape(-1, scheduler.LOG_WORDS)
        log[...] = 0  # or the first timed step would wait for the pages
        self._jobs[:, scheduler.LOG] = log.ctypes.data + starts[:-1] * log.strides[0]
        return log, starts[self._bounds].tolist()

    def _raise(self) -> None:
        """Raise the error of the job that failed."""
        if self._errors:
            error = self._errors[0]
            self._errors.clear()
            raise error
        job = (self._state[scheduler.FAILED_JOB] - self._jobs.ctypes.data) // self._jobs.strides[0]
        action = self._actions[bisect.bisect(self._bounds, job) - 1]
        if not action.launches:
            raise KeyboardInterrupt
        action.reference()
        raise AssertionError("a kernel refused inputs that its reference accepts")

    def _link(self, parents: Sequence[Sequence[int]]) -> None:
        """Write each job's list of children and its number of parents."""
        jobs, base = self._jobs, self._jobs.ctypes.data
        edges = np.array(
            sorted((parent, job) for job, earlier in enumerate(parents) for parent in earlier), np.int64
        ).reshape(-1, 2)
        counts = np.bincount(edges[:, 0], minlength=len(jobs))
        self._children = base + edges[:, 1] * jobs.strides[0]
        jobs[:, scheduler.CHILDREN] = self._children.ctypes.data + 8 * (np.cumsum(counts) - counts)
        jobs[:, scheduler.CHILD_COUNT] = counts
        jobs[:, scheduler.PARENT_COUNT] = jobs[:, scheduler.WAITING] = list(map(len, parents))

    def _encode_callback(self, reference: Callable[[], None], job: Any) -> None:
        """Write a job that calls back into Python to run a NumPy reference.

        The job counts as failed until the callback says otherwise, because a pending Ctrl-C is raised before the
        callback's first line.
        """
        errors = self._errors

        def callback(task: Any) -> None:
            try:
                with np.errstate(all="ignore"):
                    reference()
                task[FAILED] = 0
            except BaseException as error:  # it cannot cross the native frames, so `run` raises it
                errors.append(error)

        self._callbacks.append(ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64))(callback))
        job[scheduler.FUNCTION] = ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value
        job[scheduler.PART_COUNT] = job[scheduler.PRESUMED_FAILED] = 1


def encode(launch: Launch, job: Any) -> None:
    """Write a launch's kernel, number of parts and arguments into its job."""
    reals, integers = [], []
    for annotation, argument in zip(launch.kernel.annotations[1:], launch.arguments, strict=True):
        if annotation is float:
            reals.append(struct.unpack("q", struct.pack("d", argument))[0])
        else:
            integers.append(argument.ctypes.data if isinstance(argument, np.ndarray) else argument or 0)
    assert len(reals) <= MAX_REALS, f"{launch.kernel.name} takes too many reals"
    assert len(integers) <= MAX_INTEGERS, f"{launch.kernel.name} takes too many integers and pointers"
    job[scheduler.FUNCTION], job[scheduler.PART_COUNT] = launch.kernel.address, launch.parts
    job[scheduler.ARGUMENTS :][: len(reals)] = reals
    job[scheduler.ARGUMENTS + MAX_REALS :][: len(integers)] = integers
