"""The native side of both executors. A step is a table of jobs that threads work through without the interpreter.

A job is one launch. It is ready when its parents are done, and its parts go to whichever threads ask first, so a
thread that has lost its core holds up only the part that it has begun.
"""

from tazza.backends.cpu.jit import Kernel, inline
from tazza.backends.cpu.launch import FAILED, PART, PARTS, WORKER
from tazza.backends.cpu.primitives import Ints, address_of, ints_at
from tazza.backends.cpu.system import (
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

# The words of a job. The first line of them changes during a step; the rest is only read.
WAITING, UNCLAIMED, UNFINISHED, NEXT = range(4)
FUNCTION, PART_COUNT, PARENT_COUNT, CHILDREN, CHILD_COUNT, PRESUMED_FAILED, LOG = range(8, 15)
ARGUMENTS = 16
JOB_WORDS = ARGUMENTS + MAX_REALS + MAX_INTEGERS

# The words that a timed step logs for each part of a job, on a cache line of their own.
STARTED, ENDED, RAN_ON = range(3)
LOG_WORDS = 8

# The words of a team, on three cache lines: its queue of ready jobs, the jobs without children left, and flags.
LOCK, HEAD, TAIL = range(3)
REMAINING = 8
FAILED_JOB, TIMED, DISMISSED = range(16, 19)
TEAM_WORDS = 24

# The words of a tape.
JOBS, JOB_COUNT, TEAM, TASK, SHARED = range(5)

NOBODY = -1
SPINS_PER_YIELD = 512  # an idle thread soon offers its core to any that has work
IDLE_NANOSECONDS = 1_000_000  # how long a helper stays awake after a step, in case another follows


@inline
def relax(spins: int) -> int:
    if spins % SPINS_PER_YIELD == SPINS_PER_YIELD - 1:
        yield_core()
    else:
        pause()
    return spins + 1


@inline
def lock(team: Ints) -> None:
    spins = 0
    while atomic_load(team + LOCK) or atomic_swap(team + LOCK, 1):
        spins = relax(spins)


@inline
def take_part(job: Ints, worker: int) -> int:
    """Each worker prefers the part of its own number, whose data its cache probably holds from an earlier job."""
    part: int = worker % job[PART_COUNT]
    while not job[UNCLAIMED] >> part & 1:
        part = (part + 1) % job[PART_COUNT]
    job[UNCLAIMED] ^= 1 << part
    return part


@inline
def release(team: Ints, job: Ints, worker: int) -> int:
    """Make a job ready. `worker`, unless it is NOBODY, gets one of its parts; the others join the queue."""
    job[WAITING], job[UNFINISHED], job[NEXT] = job[PARENT_COUNT], job[PART_COUNT], 0
    job[UNCLAIMED] = (1 << job[PART_COUNT]) - 1
    part = 0 if worker == NOBODY else take_part(job, worker)
    if job[UNCLAIMED]:
        lock(team)
        atomic_store(ints_at(team[TAIL]) + NEXT if team[HEAD] else team + HEAD, address_of(job))
        team[TAIL] = address_of(job)
        atomic_store(team + LOCK, 0)
    return part


@inline
def claim(team: Ints, worker: int) -> tuple[int, int]:
    """The address of a ready job and one of its parts, or zeros."""
    if not atomic_load(team + HEAD):
        return 0, 0
    lock(team)
    address, part = team[HEAD], 0
    if address:
        job = ints_at(address)
        part = take_part(job, worker)
        if not job[UNCLAIMED]:
            atomic_store(team + HEAD, job[NEXT])
    atomic_store(team + LOCK, 0)
    return address, part


@inline
def execute(team: Ints, task: Ints, job: Ints, part: int) -> None:
    """After a failure the remaining jobs are passed over, so that the failed one's inputs stay as they were."""
    if atomic_load(team + FAILED_JOB):
        return
    task[PART], task[PARTS], task[FAILED] = part, job[PART_COUNT], job[PRESUMED_FAILED]
    if team[TIMED]:
        log = ints_at(job[LOG]) + part * LOG_WORDS
        log[RAN_ON] = task[WORKER]
        log[STARTED] = nanoseconds()
        call_kernel(job[FUNCTION], task, job + ARGUMENTS)
        log[ENDED] = nanoseconds()
    else:
        call_kernel(job[FUNCTION], task, job + ARGUMENTS)
    if task[FAILED]:
        atomic_store(team + FAILED_JOB, address_of(job))


@inline
def finish(team: Ints, job: Ints, worker: int) -> tuple[int, int]:
    """Count a part as done. If that makes a child ready, gives its address and the part to do next, or else zeros."""
    if job[PART_COUNT] > 1 and count_down(job + UNFINISHED):
        return 0, 0
    children, count, following, part = ints_at(job[CHILDREN]), job[CHILD_COUNT], 0, 0
    if not count:
        count_down(team + REMAINING)
    for k in range(count):
        child = ints_at(children[k])
        if child[PARENT_COUNT] == 1 or not count_down(child + WAITING):
            if following:
                release(team, child, NOBODY)
            else:
                following, part = address_of(child), release(team, child, worker)
    return following, part


@inline
def work_once(team: Ints, task: Ints) -> bool:
    """Do a ready part and whatever follows straight from it. False if there was none."""
    address, part = claim(team, task[WORKER])
    found = address != 0
    while address:
        execute(team, task, ints_at(address), part)
        address, part = finish(team, ints_at(address), task[WORKER])
    return found


@Kernel
def run_tape(tape: Ints) -> None:
    """Subnormal numbers count as zero: they are slow, and a step must cost the same however its state has decayed."""
    jobs, team, task, mode = ints_at(tape[JOBS]), ints_at(tape[TEAM]), ints_at(tape[TASK]), float_mode()
    set_float_mode(mode | SUBNORMALS_OFF)
    if tape[SHARED]:
        for number in range(tape[JOB_COUNT]):
            if not jobs[number * JOB_WORDS + PARENT_COUNT]:
                release(team, jobs + number * JOB_WORDS, NOBODY)
        spins = 0
        while atomic_load(team + REMAINING):
            spins = 0 if work_once(team, task) else relax(spins)
    else:
        for number in range(tape[JOB_COUNT]):
            execute(team, task, jobs + number * JOB_WORDS, 0)
    set_float_mode(mode)


@Kernel
def assist(team: Ints, task: Ints) -> None:
    """A helper's loop. It returns, so that the thread can sleep, once no step has run for a while."""
    mode = float_mode()
    set_float_mode(mode | SUBNORMALS_OFF)
    spins, last_busy = 0, nanoseconds()
    while not atomic_load(team + DISMISSED):
        spins = 0 if work_once(team, task) else relax(spins)
        if spins == 0 or (spins % SPINS_PER_YIELD == 0 and atomic_load(team + REMAINING)):
            last_busy = nanoseconds()
        elif spins % SPINS_PER_YIELD == 0 and nanoseconds() - last_busy > IDLE_NANOSECONDS:
            break
    set_float_mode(mode)
