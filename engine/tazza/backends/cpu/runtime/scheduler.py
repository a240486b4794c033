"""The native side of both executors. A step is a table of jobs that threads work through without the interpreter.

A job is one launch. It is ready when its parents are done, and its parts go to whichever threads ask first, so a
thread that has lost its core holds up only the part that it has begun.
"""

from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import Ints, address_of, ints_at
from tazza.backends.cpu.compiler.scheduler_primitives import (
    MAX_INTEGERS,
    MAX_REALS,
    SUBNORMALS_OFF,
    atomic_load,
    atomic_store,
    atomic_swap,
    call_kernel,
    count_down,
    float_mode,
    nanoseconds,
    pause,
    set_float_mode,
    yield_core,
)
from tazza.backends.cpu.runtime.launch import FAILED, PART, PARTS, WORKER

# The words of a job. The first cache line of them changes during a step; the rest is only read.
WAITING, UNCLAIMED, UNFINISHED, NEXT = range(4)
FUNCTION, PART_COUNT, PARENT_COUNT, CHILDREN, CHILD_COUNT, PRESUMED_FAILED, LOG = range(8, 15)
ARGUMENTS = 16
JOB_WORDS = ARGUMENTS + MAX_REALS + MAX_INTEGERS

# The words that a timed step logs for each part of a job, on a cache line of their own.
STARTED, ENDED, RAN_ON = range(3)
LOG_WORDS = 8

# The words that the threads share, on three cache lines: the queue of ready jobs, the childless jobs left, and flags.
LOCK, HEAD, TAIL = range(3)
REMAINING = 8
FAILED_JOB, TIMED, STOPPING = range(16, 19)
STATE_WORDS = 24

# The words of a table's header.
JOBS, JOB_COUNT, STATE, TASK, IS_PARALLEL = range(5)

NO_WORKER = -1
SPINS_PER_YIELD = 512  # an idle thread soon offers its core to any that has work
IDLE_NANOSECONDS = 1_000_000  # how long a helper stays awake after a step, in case another follows


@inline
def back_off(spins: int) -> int:
    """Wait a moment, now and then yielding the core, and return the new count of spins."""
    if spins % SPINS_PER_YIELD == SPINS_PER_YIELD - 1:
        yield_core()
    else:
        pause()
    return spins + 1


@inline
def lock(state: Ints) -> None:
    """Take the spin lock of the queue."""
    spins = 0
    while atomic_load(state + LOCK) or atomic_swap(state + LOCK, 1):
        spins = back_off(spins)


@inline
def take_part(job: Ints, worker: int) -> int:
    """Claim a part of a job. A worker prefers the part of its own number, whose data its cache probably holds."""
    part: int = worker % job[PART_COUNT]
    while not job[UNCLAIMED] >> part & 1:
        part = (part + 1) % job[PART_COUNT]
    job[UNCLAIMED] ^= 1 << part
    return part


@inline
def make_ready(state: Ints, job: Ints, worker: int) -> int:
    """Make a job ready. `worker`, unless it is NO_WORKER, gets one of its parts; the others join the queue."""
    job[WAITING], job[UNFINISHED], job[NEXT] = job[PARENT_COUNT], job[PART_COUNT], 0
    job[UNCLAIMED] = (1 << job[PART_COUNT]) - 1
    part = 0 if worker == NO_WORKER else take_part(job, worker)
    if job[UNCLAIMED]:
        lock(state)
        atomic_store(ints_at(state[TAIL]) + NEXT if state[HEAD] else state + HEAD, address_of(job))
        state[TAIL] = address_of(job)
        atomic_store(state + LOCK, 0)
    return part


@inline
def claim(state: Ints, worker: int) -> tuple[int, int]:
    """Take a part from the queue. Return its job's address and its number, or zeros if the queue is empty."""
    if not atomic_load(state + HEAD):
        return 0, 0
    lock(state)
    address, part = state[HEAD], 0
    if address:
        job = ints_at(address)
        part = take_part(job, worker)
        if not job[UNCLAIMED]:
            atomic_store(state + HEAD, job[NEXT])
    atomic_store(state + LOCK, 0)
    return address, part


@inline
def execute(state: Ints, task: Ints, job: Ints, part: int) -> None:
    """Run one part of a job. After a failure it does nothing, so that the failed job's inputs stay as they were."""
    if atomic_load(state + FAILED_JOB):
        return
    task[PART], task[PARTS], task[FAILED] = part, job[PART_COUNT], job[PRESUMED_FAILED]
    if state[TIMED]:
        log = ints_at(job[LOG]) + part * LOG_WORDS
        log[RAN_ON] = task[WORKER]
        log[STARTED] = nanoseconds()
        call_kernel(job[FUNCTION], task, job + ARGUMENTS)
        log[ENDED] = nanoseconds()
    else:
        call_kernel(job[FUNCTION], task, job + ARGUMENTS)
    if task[FAILED]:
        atomic_store(state + FAILED_JOB, address_of(job))


@inline
def finish(state: Ints, job: Ints, worker: int) -> tuple[int, int]:
    """Count a part as done. If that makes a child ready, gives its address and the part to do next, or else zeros."""
    if job[PART_COUNT] > 1 and count_down(job + UNFINISHED):
        return 0, 0
    children, count, following, part = ints_at(job[CHILDREN]), job[CHILD_COUNT], 0, 0
    if not count:
        count_down(state + REMAINING)
    for k in range(count):
        child = ints_at(children[k])
        if child[PARENT_COUNT] == 1 or not count_down(child + WAITING):
            if following:
                make_ready(state, child, NO_WORKER)
            else:
                following, part = address_of(child), make_ready(state, child, worker)
    return following, part


@inline
def work_once(state: Ints, task: Ints) -> bool:
    """Do a ready part and whatever follows straight from it. False if there was none."""
    address, part = claim(state, task[WORKER])
    found = address != 0
    while address:
        execute(state, task, ints_at(address), part)
        address, part = finish(state, ints_at(address), task[WORKER])
    return found


@Kernel
def run_jobs(header: Ints) -> None:
    """Run a step on the calling thread, together with any helpers.

    Subnormal numbers count as zero: they are slow, and a step must cost the same however its state has decayed.
    """
    jobs, state, task, mode = ints_at(header[JOBS]), ints_at(header[STATE]), ints_at(header[TASK]), float_mode()
    set_float_mode(mode | SUBNORMALS_OFF)
    if header[IS_PARALLEL]:
        for number in range(header[JOB_COUNT]):
            if not jobs[number * JOB_WORDS + PARENT_COUNT]:
                make_ready(state, jobs + number * JOB_WORDS, NO_WORKER)
        spins = 0
        while atomic_load(state + REMAINING):
            spins = 0 if work_once(state, task) else back_off(spins)
    else:
        for number in range(header[JOB_COUNT]):
            execute(state, task, jobs + number * JOB_WORDS, 0)
    set_float_mode(mode)


@Kernel
def run_helper(state: Ints, task: Ints) -> None:
    """Work on ready jobs. Return, so that the thread can sleep, once no step has run for a while."""
    mode = float_mode()
    set_float_mode(mode | SUBNORMALS_OFF)
    spins, last_busy = 0, nanoseconds()
    while not atomic_load(state + STOPPING):
        spins = 0 if work_once(state, task) else back_off(spins)
        if spins == 0 or (spins % SPINS_PER_YIELD == 0 and atomic_load(state + REMAINING)):
            last_busy = nanoseconds()
        elif spins % SPINS_PER_YIELD == 0 and nanoseconds() - last_busy > IDLE_NANOSECONDS:
            break
    set_float_mode(mode)
