"""`tazza run`: one workload, with the flags, the defaults and the metric of Caffe2's script."""

import argparse
import logging
import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tazza_bench import machine, timing
from tazza_bench.cli.parsing import Commands, add_flag
from tazza_bench.record import rate, record
from tazza_bench.scenario import RunLength, Scenario, Target, Workload
from tazza_bench.scenarios import SCENARIOS
from tazza_gate.errors import BadInput
from tazza_gate.output import require_writable, write_json
from tazza_gate.units import scaled

ONEDNN_DEVICES = ("MKL", "IDEEP")  # Caffe2's names for the CPU with other kernels
QUIET_SECONDS = 5  # a slow run reports at least this often
PROFILED_STEPS = 10


def register(commands: Commands) -> None:
    parser = commands.add_parser("run", help="time one workload, with the flags of Caffe2's script")
    scenarios = parser.add_subparsers(required=True, metavar="SCENARIO")
    for name, kind in SCENARIOS.items():
        own = scenarios.add_parser(name, help=kind.__doc__, description=kind.__doc__)
        for flag in kind.flags():
            add_flag(own, flag)
        own.add_argument("--backend", default=Target.backend, help="cpu or reference (cpu)")
        own.add_argument("--device", default=Target.device, help="where the backend runs (cpu)")
        own.add_argument("--threads", type=int, metavar="N", help="threads of the serial executor (1)")
        own.add_argument("--json", type=Path, metavar="FILE", help="also write the result there")
        own.set_defaults(command=run, kind=kind)


def run(options: argparse.Namespace) -> None:
    scenario: Scenario = options.kind(**{flag.name: getattr(options, flag.name) for flag in options.kind.flags()})
    if options.device.upper() in ONEDNN_DEVICES:
        print(f"tazza: note: --device {options.device} has no effect: it runs on the cpu", file=sys.stderr)
        options.device = Target.device
    target = Target(options.backend, options.device, Target.threads if options.threads is None else options.threads)
    if options.json:
        require_writable(options.json)
    workload = _prepare(scenario, target)
    for note in _notes(scenario, workload, options.threads):
        print(f"tazza: note: {note}", file=sys.stderr)
    print(
        f"{scenario.name}[{scenario.case_name}] on {target.backend}, {workload.threads} thread(s), {machine.summary()}"
    )
    samples = _time(workload, scenario.run_length(workload))
    if scenario.wants_profile():
        _print_profile(workload)
    workload.verify()

    median, (value, unit) = statistics.median(samples), scenario.metric(workload, statistics.fmean(samples))
    result = record(scenario, target, workload, median)
    batches = f" of {workload.batches} batches" if workload.batches > 1 else ""
    flops = f", {scaled(workload.flops / median, 'FLOP/s')}" if workload.flops else ""
    print(f"Median step{batches}: {scaled(median, 's')}, {rate(result['items_per_second'], workload.unit)}{flops}")
    print(f"Peak memory: {scaled(workload.peak_bytes, 'B')}. The result was checked.")
    print(
        f"Over all {len(samples):,} step(s): {f'{value:,.0f}' if value >= 1000 else f'{value:.4g}'} {unit}", flush=True
    )
    if options.json:
        write_json(options.json, {**result, "steps": len(samples), "metric": {"value": value, "unit": unit}})


def _prepare(scenario: Scenario, target: Target) -> Workload:
    import tazza

    log, handler = logging.getLogger("tazza"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("tazza: %(message)s"))
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    patience = threading.Timer(QUIET_SECONDS, log.info, ["still preparing the workload"])
    patience.start()
    try:
        return scenario.workload(target)
    except tazza.TazzaError as error:
        raise BadInput(str(error)) from None
    finally:
        patience.cancel()
        log.removeHandler(handler)


def _notes(scenario: Scenario, workload: Workload, asked_threads: int | None) -> Iterator[str]:
    yield from scenario.notes()
    if asked_threads not in (None, workload.threads):
        yield f"--threads has no effect here: this workload uses {workload.threads}"
    if workload.threads > machine.usable_cores():
        yield f"{workload.threads} threads will take turns on {machine.usable_cores()} core(s)"


def _time(workload: Workload, length: RunLength) -> list[float]:
    samples: list[float] = []
    with timing.isolated():
        timing.sample(workload.step, length.warmup, 1)
        reported, last_report = 0, time.monotonic()
        for done in range(1, length.timed + 1):
            samples += timing.sample(workload.step, 1, 1)
            if done % length.report_every == 0 or time.monotonic() - last_report > QUIET_SECONDS:
                recent = rate(workload.items / statistics.fmean(samples[reported:]), workload.unit)
                print(f"  step {done:,} of {length.timed:,}: {recent}", flush=True)
                reported, last_report = done, time.monotonic()
    return samples


def _print_profile(workload: Workload) -> None:
    seconds: dict[str, float] = {}
    counts: Counter[str] = Counter()
    for program in workload.programs:
        counts.update(program.operators)
        for events in program.profile(PROFILED_STEPS):
            for event in events:
                spent = (event.end_seconds - event.start_seconds) / PROFILED_STEPS
                seconds[event.operator] = seconds.get(event.operator, 0) + spent
    print(f"Time per step by kind of operator, from {PROFILED_STEPS} more steps:")
    for name, spent in sorted(seconds.items(), key=lambda item: -item[1]):
        print(f"  {scaled(spent, 's'):>9} {spent / sum(seconds.values()):6.1%}  {counts[name]:4} x {name}")
