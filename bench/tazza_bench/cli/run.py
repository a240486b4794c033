"""`tazza run`: one workload, with the flags, the defaults and the metric of Caffe2's script."""

import argparse
import functools
from typing import NamedTuple

from tazza_bench.cli import failures
from tazza_bench.cli.parsing import SWITCH, Commands, chosen_case, scenario_parsers, spellings
from tazza_bench.cli.run_output import Printer, show_note
from tazza_bench.core.options import add_cold_cache_flag, chosen_target
from tazza_bench.core.scenario import Scenario
from tazza_bench.core.target import Target
from tazza_bench.running import one_process
from tazza_bench.running.events import Start
from tazza_bench.running.ranks import training
from tazza_bench.running.ranks.job import Job
from tazza_bench.running.ranks.settings import BUCKET_MB, LONG_STAGE, TIMEOUT_SECONDS, Position, RankSettings
from tazza_bench.scenarios.replicas import Replicated
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import require_writable

MOST_TIMEOUT_SECONDS, MOST_BUCKET_MB = 86_400, 1_000_000  # a day and a terabyte: anything more is a slip


class RankFlag(NamedTuple):
    """A flag that only a run in several processes obeys."""

    name: str
    dest: str
    type: type
    metavar: str
    help: str


RANK_FLAGS = [
    RankFlag("replicas", "num_gpus", int, "N", "the same as --num_gpus"),
    RankFlag(
        "bucket_mb",
        "bucket_mb",
        float,
        "X",
        f"ranks send their gradients in buckets of this many megabytes ({BUCKET_MB})",
    ),
    RankFlag(
        "timeout",
        "timeout",
        float,
        "SECONDS",
        f"ranks give up on a longer step; starting and checking get {LONG_STAGE} times as long ({TIMEOUT_SECONDS})",
    ),
]


def register(commands: Commands) -> None:
    parser = commands.add_parser("run", help="time one workload, with the flags of Caffe2's script")
    for own in scenario_parsers(parser):
        own.set_defaults(command=run)
        add_cold_cache_flag(own.add_argument, **SWITCH)
        for name, dest, kind, metavar, help in RANK_FLAGS if issubclass(own.get_default("kind"), Replicated) else ():
            own.add_argument(
                *spellings(name), dest=dest, type=kind, metavar=metavar, help=help, default=argparse.SUPPRESS
            )


def run(options: argparse.Namespace) -> None:
    scenario, target, position = chosen_case(options), chosen_target(options), Position.under_torchrun()
    if spread := training.spread_over_ranks(scenario, target, position):
        if target.is_cold:
            raise BadInput("ranks are timed with a warm cache; leave out --cold-cache, or run one replica")
        if options.json and not (position and position.rank):
            require_writable(options.json)
        work = functools.partial(training.work, spread, options.threads, Printer(options.json))
        training.start(Job(work, _rank_settings(options, target), failures.report), spread.num_gpus, position)
        return
    for name in ("timeout", "bucket_mb"):
        if name in options:
            show_note(f"--{name} has no effect in one process")
    in_one_process(options, scenario)


def in_one_process(options: argparse.Namespace, scenario: Scenario) -> None:
    one_process.run(prepare(options, scenario), Printer(options.json))


def prepare(options: argparse.Namespace, scenario: Scenario) -> Start:
    """Prepare the workload that the flags describe, and announce it."""
    target = chosen_target(options)
    if options.json:
        require_writable(options.json)
    return one_process.prepare(scenario, target, options.threads, Printer(options.json))


def _rank_settings(options: argparse.Namespace, target: Target) -> RankSettings:
    def value(name: str, default: float, least: float, most: float) -> float:
        if not least <= (given := float(vars(options)[name]) if name in options else default) <= most:
            raise BadInput(f"--{name} must be between {least:,} and {most:,}, not {given:g}")
        return given

    timeout_seconds = value("timeout", TIMEOUT_SECONDS, 1, MOST_TIMEOUT_SECONDS)
    return RankSettings(target, timeout_seconds, value("bucket_mb", BUCKET_MB, 0, MOST_BUCKET_MB))
