"""`tazza profile`: where the time of one workload's step goes."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from tazza_bench.cli.parsing import Commands, Parser, chosen_case, scenario_parsers
from tazza_bench.cli.run import prepare
from tazza_bench.cli.run_output import show_profile
from tazza_bench.core.record import FORMAT, record, where
from tazza_bench.core.scenario import Scenario
from tazza_bench.machine import description
from tazza_gate.system.console import show_plain
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import require_writable, write_json, write_text


def register(commands: Commands) -> None:
    parser = commands.add_parser("profile", help="show a workload's time, FLOPs and bytes per operator")
    for own in scenario_parsers(parser):
        add_flags(own)
        own.set_defaults(command=lambda options: run(options, chosen_case(options)))
    parser.epilog += " Or give the id of a pytest benchmark, such as benchmarks/test_model.py::test_train."


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write one step as a Chrome trace, for Perfetto")
    parser.add_argument("--all", action="store_true", help="show every row, not only the slowest")


def run(options: argparse.Namespace, scenario: Scenario) -> None:
    from tazza_bench.core import frameworks
    from tazza_bench.profiling import files, measure

    _check_files(options)
    start = prepare(options, scenario)
    target, workload = start.target, start.workload
    profile = measure(workload, scenario.run_length(workload), target.is_gpu)
    workload.check_result()
    if options.json:  # before the tables, whose reader may stop early
        workload = frameworks.counted(workload, profile.plain_seconds) if scenario.origin else workload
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


def run_test(test: str, flags: Sequence[str]) -> int:
    """Profile a benchmark of pytest-benchmark or CodSpeed, by its id."""
    from tazza_bench.profiling import files, tests

    parser = Parser(prog="tazza profile TEST", description="Profile the call that a pytest benchmark times.")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the result there")
    add_flags(parser)
    options = parser.parse_args(flags)
    _check_files(options)
    json, trace = (each and each.absolute() for each in (options.json, options.trace))  # a test may change the folder
    name, profile = tests.measure(test, with_slices=bool(trace))
    if json:
        result = {"format": FORMAT, "test": name, "median_seconds": profile.plain_seconds}
        write_json(json, result | {"machine": description.basics()} | files.summary(profile))
    if trace:
        write_text(trace, files.trace(profile, name, 1))
    show_plain([name])
    show_profile(profile, options.all)
    return 0


def _check_files(options: argparse.Namespace) -> None:
    for file in filter(None, (options.json, options.trace)):
        require_writable(file)
    if options.json and options.trace and options.json.resolve() == options.trace.resolve():
        raise BadInput("--json and --trace name one file; give each its own")
