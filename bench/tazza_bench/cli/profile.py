"""`tazza profile`: where the time of one workload's step goes."""

import argparse
from pathlib import Path

from tazza_bench.cli.parsing import Commands, chosen_case, scenario_parsers
from tazza_bench.cli.run import prepare
from tazza_bench.cli.run_output import show_profile
from tazza_bench.core.record import record, where
from tazza_bench.core.scenario import Scenario
from tazza_bench.machine import description
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import require_writable, write_json, write_text


def register(commands: Commands) -> None:
    parser = commands.add_parser("profile", help="show a workload's time, FLOPs and bytes per operator")
    for own in scenario_parsers(parser):
        add_flags(own)
        own.set_defaults(command=lambda options: run(options, chosen_case(options)))


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write one step as a Chrome trace, for Perfetto")
    parser.add_argument("--all", action="store_true", help="show every row, not only the slowest")


def run(options: argparse.Namespace, scenario: Scenario) -> None:
    from tazza_bench.profiling import files, measure

    if options.trace:
        require_writable(options.trace)
        if options.json and options.json.resolve() == options.trace.resolve():
            raise BadInput("--json and --trace name one file; give each its own")
    start = prepare(options, scenario)
    target, workload = start.target, start.workload
    profile = measure(workload, scenario.run_length(workload), target.is_gpu)
    workload.check_result()
    if options.json:  # before the tables, whose reader may stop early
        write_json(
            options.json,
            record(scenario, target, workload, profile.plain_seconds, description.describe(target))
            | files.summary(profile),
        )
    if options.trace:
        title = f"tazza {scenario.name}[{scenario.case_name}]" + f" on {where(target)}" * scenario.follows_target
        write_text(
            options.trace, files.trace(profile, title, workload.threads, "stream" if target.is_gpu else "worker")
        )
    show_profile(profile, options.all)
