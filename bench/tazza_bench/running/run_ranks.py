"""`tazza run` with a process for each replica, under torchrun or under our own launcher."""

import argparse
import dataclasses
import functools
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tazza_bench.cli.parsing import spellings
from tazza_bench.core.record import rate, where
from tazza_bench.core.scenario import RunLength, Workload
from tazza_bench.core.target import SEED, Target
from tazza_bench.machine import description
from tazza_bench.running import one_process
from tazza_bench.running.ranks.job import BUCKET_MB, LONG_STAGE, TIMEOUT_SECONDS, Job, Position
from tazza_bench.running.ranks.launcher import launch
from tazza_bench.scenarios.replicas import Replicated
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import require_writable
from tazza_gate.system.units import scaled

if TYPE_CHECKING:
    from tazza_bench.running.ranks.rank import Rank
    from tazza_bench.running.ranks.scaling import Timings

# Each flag's value and help.
FLAGS = {
    "replicas": ("N", "the same as --num_gpus"),
    "bucket_mb": ("X", f"ranks send their gradients in buckets of this many megabytes ({BUCKET_MB})"),
    "timeout": (
        "SECONDS",
        f"ranks give up on a longer step; starting and checking get {LONG_STAGE} times as long ({TIMEOUT_SECONDS})",
    ),
}
# For those that only ranks obey: the setting in `Job`, and its range.
SETTINGS = {"timeout": ("timeout_seconds", 1, 86_400), "bucket_mb": ("bucket_mb", 0, 1_000_000)}


def add_flags(parser: argparse.ArgumentParser) -> None:
    for name, (metavar, help) in FLAGS.items():
        kind: dict[str, Any] = {"type": float} if name in SETTINGS else {"type": int, "dest": "num_gpus"}
        parser.add_argument(*spellings(name), default=argparse.SUPPRESS, metavar=metavar, help=help, **kind)


def run(options: argparse.Namespace, scenario: Any, target: Target, place: Position | None) -> None:
    if place:
        if scenario.num_gpus not in (1, place.ranks):
            raise BadInput(f"--num_gpus is {scenario.num_gpus}, but torchrun starts {place.ranks} ranks; leave it out")
        scenario = dataclasses.replace(scenario, num_gpus=place.ranks)
    if target.device.startswith("cuda:"):
        raise BadInput("each rank takes the GPU of its number; use --device cuda, and choose with CUDA_VISIBLE_DEVICES")
    if scenario.wants_profile():
        raise BadInput("ranks cannot be profiled; profile one replica, in one process")
    if options.json and not (place and place.rank):
        require_writable(options.json)
    job = Job(functools.partial(work, scenario, options.threads, options.json), target, **dict(_settings(options)))
    if place:
        from tazza_bench.running.ranks.process import run_rank

        run_rank(job, place)
    launch(job, scenario.num_gpus)


def _settings(options: argparse.Namespace) -> Iterator[tuple[str, float]]:
    for name, (setting, least, most) in SETTINGS.items():
        if name in options:
            if not least <= (value := getattr(options, name)) <= most:
                raise BadInput(f"--{name} must be between {least:,} and {most:,}, not {value:g}")
            yield setting, value


def work(scenario: Replicated, asked_threads: int | None, json: Path | None, rank: "Rank") -> None:
    """What each rank does. Only rank 0 speaks."""
    import numpy as np

    from tazza_bench.running.ranks import scaling

    rank.begin("preparing the workload", long=True)
    target, leads = rank.target, rank.number == 0
    if len(set(rank.gather([(scenario, rank.job.target, rank.job.bucket_mb)]))) > 1:
        raise BadInput("the ranks were given different flags; use the same command on every machine")
    machines = rank.gather([description.summary(target)])
    with rank.on_own_cores():
        workload = scenario.prepare_replicas(target, np.random.default_rng([SEED, rank.number]), rank)
        single = dataclasses.replace(scenario, num_gpus=1).workload(target) if leads else None  # type: ignore[call-arg]
        layout, length = _layout(rank, workload, machines), scenario.run_length(workload)
        if leads:
            _announce(scenario, asked_threads, rank, workload, layout)
        progress = _Progress(workload, length) if leads else lambda _: None
        timings = scaling.measure(rank, workload, single, length, progress)
    for each in (workload, single):
        rank.begin("checking the result", long=True)
        if each:
            each.verify()
        rank.meet()
    if single:
        rank.begin("writing the result", long=True)
        figures = layout | timings.figures(single.items)
        _show_scaling(figures, workload.unit)
        one_process.report(scenario, rank.job.target, workload, timings.samples, timings.losses, json, ranks=figures)


def _layout(rank: "Rank", workload: Workload, machines: list[str]) -> dict[str, Any]:
    has_cores = rank.has_cores_for(1 if rank.target.is_gpu else workload.threads)
    return {
        "count": rank.count,
        "machines": rank.machines,
        "library": rank.library,
        "bucket_mb": rank.job.bucket_mb,
        "buckets": sum(program.operators.get("StartAllReduce", 0) for program in workload.programs),
        "share_cores": not all(rank.gather([has_cores])),
        "alike_machines": len(set(machines)) == 1,
    }


def _announce(
    scenario: Replicated, asked_threads: int | None, rank: "Rank", workload: Workload, layout: dict[str, Any]
) -> None:
    notes = list(one_process.notes(scenario, rank.target, workload, asked_threads))
    if not layout["alike_machines"]:
        notes.append("the machines differ, and the efficiency is against rank 0's")
    for note in notes:
        print(f"tazza: note: {note}", file=sys.stderr)
    ranks = f"{rank.count} rank(s) over {rank.library}, on {rank.machines} machine(s)"
    print(f"{scenario.name}[{scenario.case_name}] on {ranks}")
    print(f"Each rank: {where(rank.job.target, workload.threads)}, {description.summary(rank.target)}", flush=True)


def _show_scaling(figures: dict[str, Any], unit: str) -> None:
    seconds, per_second = figures["single_median_seconds"], figures["single_items_per_second"]
    print(f"Median step of rank 0 alone: {scaled(seconds, 's')}, {rate(per_second, unit)}")
    spread = f"from only {figures['turns']} turn(s)"
    if quartiles := figures["efficiency_quartiles"]:
        spread = f"half of the {figures['turns']} turns gave {quartiles[0]:.0%} to {quartiles[1]:.0%}"
    print(f"Scaling efficiency{' on shared cores' * figures['share_cores']}: {figures['efficiency']:.0%} ({spread})")
    if figures["share_cores"]:
        print("  The ranks' threads outnumber the physical cores, so this does not show how training scales.")


class _Progress:
    def __init__(self, workload: Workload, length: RunLength) -> None:
        self.workload, self.length = workload, length
        self.done, self.recent, self.reported_at = 0, list[float](), time.monotonic()

    def __call__(self, timings: "Timings") -> None:
        self.done += len(timings.together[-1])
        self.recent += timings.together[-1]
        is_quiet = time.monotonic() - self.reported_at > one_process.QUIET_SECONDS
        if len(self.recent) >= self.length.report_every or is_quiet:
            one_process.show_progress(self.workload, self.length, self.done, self.recent, timings.losses)
            self.recent, self.reported_at = [], time.monotonic()
