"""Prepares, times and checks one workload in this process."""

import statistics
import time
from collections.abc import Callable, Iterator

from tazza_bench.core import frameworks, timing
from tazza_bench.core.scenario import RunLength, Scenario, Workload
from tazza_bench.core.target import Target
from tazza_bench.machine import description, gpu_timing, quota
from tazza_bench.running.events import QUIET_SECONDS, Listener, Progress, RunResult, Start
from tazza_gate.system.errors import BadInput


def prepare(scenario: Scenario, target: Target, asked_threads: int | None, listener: Listener) -> Start:
    """Build the workload, and tell the listener of it. `asked_threads` is the value of --threads, if it was given."""
    import tazza

    try:
        if target.backend == "pytorch":  # torch is slow to import, and a missing device should get just its one line
            target.workspace()
        with listener.preparing():
            workload = scenario.workload(target)
    except tazza.TazzaError as error:
        raise BadInput(str(error)) from None
    machine = (
        description.summary(target)
        if scenario.follows_target
        else "{cpu}, {cores} cores".format(**description.describe())
    )
    start = Start(scenario, target, workload, list(notes(scenario, target, workload, asked_threads)), machine)
    listener.started(start)
    return start


def run(start: Start, listener: Listener) -> None:
    """Time a prepared workload, check its result, and give the listener the timings."""
    length = start.scenario.run_length(start.workload)
    watch, flush = gpu_timing.watch(start.scenario, start.target), gpu_timing.flusher(start.scenario, start.target)
    length = length._replace(calls=1) if flush else length  # a second call would find the cache warm
    samples, losses = _time(start.workload, length, listener, flush, watch)
    samples, clocks = watch.sift(samples) if watch else (samples, None)
    if start.scenario.wants_profile():
        _check_and_profile(start, length, listener)
    else:
        start.workload.verify()
    if start.scenario.origin:
        start = start._replace(workload=frameworks.counted(start.workload, statistics.median(samples)))
    listener.finished(RunResult(start, samples, losses, length.calls, clocks=clocks))


def notes(scenario: Scenario, target: Target, workload: Workload, asked_threads: int | None) -> Iterator[str]:
    """What a reader of the result should know, such as the flags that had no effect."""
    yield from scenario.notes()
    yield from scenario.target_notes(target)
    yield from target.notes()
    if target.is_gpu or workload.peak_bytes is None:
        return
    if asked_threads not in (None, workload.threads):
        yield f"--threads has no effect here: this workload uses {workload.threads}"
    if workload.threads > quota.usable_cores():
        yield f"{workload.threads} threads will take turns on {quota.usable_cores()} core(s)"


def _time(
    workload: Workload,
    length: RunLength,
    listener: Listener,
    flush: Callable[[], None] | None,
    watch: gpu_timing.Watch | None,
) -> tuple[list[float], list[float]]:
    """The seconds of each timed step, and the loss of every step if the workload shows it."""
    losses: list[float] = []

    def one_step(is_timed: bool) -> float:
        if flush:
            flush()
        (seconds,) = timing.sample(workload.step, 1, length.calls)
        if watch and is_timed:
            watch.after_sample()
        if workload.loss:
            losses.append(workload.loss())
        return seconds

    samples: list[float] = []
    with timing.isolated():
        for _ in range(length.warmup):
            one_step(is_timed=False)
        started = time.monotonic()
        reported, last_report = 0, started
        for done in range(1, length.timed + 1):
            samples.append(one_step(is_timed=True))
            if done % length.report_every == 0 or time.monotonic() - last_report > QUIET_SECONDS:
                spent = time.monotonic() - started
                listener.progressed(Progress.of(workload, length, done, samples[reported:], losses, spent))
                reported, last_report = done, time.monotonic()
    return samples, losses


def _check_and_profile(start: Start, length: RunLength, listener: Listener) -> None:
    """Profile further steps, as Caffe2 does. The profile shows a fallback before the run is refused for it."""
    from tazza_bench import profiling

    profile = profiling.measure(start.workload, length._replace(warmup=0), start.target.is_gpu)
    start.workload.check_result()
    listener.profiled(profile)
    start.workload.refuse_fallbacks()
