"""Prepares, times and reports one workload in this process."""

import argparse
import logging
import math
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from tazza_bench.core import timing
from tazza_bench.core.options import chosen_target
from tazza_bench.core.record import rate, record, where
from tazza_bench.core.scenario import RunLength, Scenario, Workload
from tazza_bench.core.target import Target
from tazza_bench.machine import description, quota
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import require_writable, write_json
from tazza_gate.system.units import scaled

QUIET_SECONDS = 5  # a slow run reports at least this often


def start(options: argparse.Namespace, scenario: Scenario) -> tuple[Target, Workload]:
    """Prepare the workload that the flags describe, and announce it."""
    target = chosen_target(options)
    if options.json:
        require_writable(options.json)
    workload = _prepare(scenario, target)
    for note in notes(scenario, target, workload, options.threads):
        print(f"tazza: note: {note}", file=sys.stderr)
    place = f"{where(target, None if workload.peak_bytes is None else workload.threads)}, {description.summary(target)}"
    place = place if scenario.follows_target else "{cpu}, {cores} cores".format(**description.describe())
    print(f"{scenario.name}[{scenario.case_name}] on {place}", flush=True)
    return target, workload


def run(options: argparse.Namespace, scenario: Scenario) -> None:
    target, workload = start(options, scenario)
    length = scenario.run_length(workload)
    samples, losses = _time(workload, length)
    if scenario.wants_profile():
        _check_and_profile(target, workload, length)
    else:
        workload.verify()
    report(scenario, target, workload, samples, losses, options.json, length.calls)


def report(
    scenario: Scenario,
    target: Target,
    workload: Workload,
    samples: list[float],
    losses: list[float],
    json: Path | None,
    calls: int = 1,
    **more: object,
) -> None:
    median, (value, unit) = statistics.median(samples), scenario.metric(workload, statistics.fmean(samples))
    result = record(scenario, target, workload, median, description.describe(target))
    batches = f" of {workload.batches} batches" if workload.batches > 1 else ""
    flops = f", {scaled(workload.flops / median, 'FLOP/s')}" if workload.flops else ""
    print(f"Median step{batches}: {scaled(median, 's')}, {rate(result['items_per_second'], workload.unit)}{flops}")
    if losses:
        result["losses"] = [loss if math.isfinite(loss) else None for loss in losses]
        print(f"Loss: {losses[0]:.4g} at the first step, and {losses[-1]:.4g} at the last, counting the warm-up")
    memory = "GPU memory" if target.is_gpu and workload.programs else "memory"
    peak = "" if workload.peak_bytes is None else f"Peak {memory}: {scaled(workload.peak_bytes, 'B')}. "
    print(peak + ("The result was checked." if workload.check else "The result was not checked: give Step a `check`."))
    steps = len(samples) * calls
    print(f"Over all {steps:,} step(s): {f'{value:,.0f}' if value >= 1000 else f'{value:.4g}'} {unit}", flush=True)
    if json:
        write_json(json, {**result, **more, "steps": steps, "metric": {"value": value, "unit": unit}})


def _prepare(scenario: Scenario, target: Target) -> Workload:
    import tazza

    log, handler = logging.getLogger("tazza"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("tazza: %(message)s"))
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    patience = threading.Timer(QUIET_SECONDS, log.info, ["still preparing the workload"])
    try:
        if target.backend == "pytorch":  # torch is slow to import, and a missing device should get just its one line
            target.workspace()
        patience.start()
        return scenario.workload(target)
    except tazza.TazzaError as error:
        raise BadInput(str(error)) from None
    finally:
        patience.cancel()
        log.removeHandler(handler)


def notes(scenario: Scenario, target: Target, workload: Workload, asked_threads: int | None) -> Iterator[str]:
    yield from scenario.notes()
    yield from scenario.target_notes(target)
    yield from target.notes()
    if target.is_gpu or workload.peak_bytes is None:
        return
    if asked_threads not in (None, workload.threads):
        yield f"--threads has no effect here: this workload uses {workload.threads}"
    if workload.threads > quota.usable_cores():
        yield f"{workload.threads} threads will take turns on {quota.usable_cores()} core(s)"


def _time(workload: Workload, length: RunLength) -> tuple[list[float], list[float]]:
    """The seconds of each timed step, and the loss of every step if the workload shows it."""
    losses: list[float] = []

    def one_step() -> float:
        (seconds,) = timing.sample(workload.step, 1, length.calls)
        if workload.loss:
            losses.append(workload.loss())
        return seconds

    samples: list[float] = []
    with timing.isolated():
        for _ in range(length.warmup):
            one_step()
        reported, last_report = 0, time.monotonic()
        for done in range(1, length.timed + 1):
            samples.append(one_step())
            if done % length.report_every == 0 or time.monotonic() - last_report > QUIET_SECONDS:
                show_progress(workload, length, done, samples[reported:], losses)
                reported, last_report = done, time.monotonic()
    return samples, losses


def show_progress(workload: Workload, length: RunLength, done: int, recent: list[float], losses: list[float]) -> None:
    throughput = rate(workload.items / statistics.fmean(recent), workload.unit)
    loss = f", loss {losses[-1]:.4g}" if losses else ""
    print(f"  step {done * length.calls:,} of {length.timed * length.calls:,}: {throughput}{loss}", flush=True)


def _check_and_profile(target: Target, workload: Workload, length: RunLength) -> None:
    """From further steps, as in Caffe2. The profile shows a fallback before the run is refused for it."""
    from tazza_bench.profiling import measure, terminal

    profile = measure(workload, length._replace(warmup=0), target.is_gpu)
    workload.check_result()
    terminal.show(profile)
    print()
    workload.refuse_fallbacks()
