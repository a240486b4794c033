"""`tazza compare`: judges two saved runs."""

import argparse
from pathlib import Path

from tazza_bench.cli import reporting
from tazza_bench.cli.parsing import Commands, share

THRESHOLD = 0.05


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "compare",
        help="judge two saved pytest-benchmark or asv runs",
        description="Judge two saved runs, and exit 1 on a regression. `tazza gate` gives stronger evidence.",
    )
    parser.add_argument("old", type=Path, metavar="OLD", help="pytest-benchmark's JSON, or one of asv's result files")
    parser.add_argument("new", type=Path, metavar="NEW", help="a later run, saved by the same tool")
    parser.add_argument(
        "--threshold", type=share, default=THRESHOLD, metavar="N%", help="a smaller slowdown never fails (5%%)"
    )
    parser.add_argument("--any-cpu", action="store_true", help="judge the runs even if their CPU models differ")
    reporting.add_flags(parser)
    parser.set_defaults(command=compare)


def compare(options: argparse.Namespace) -> int:
    from tazza_gate.saved import compare
    from tazza_gate.saved.run_file import read_run

    reporting.protect_inputs(options, (options.old, options.new), "the saved runs")
    reporting.prepare_files(options, "unpaired")
    result = compare.compare(read_run(options.old), read_run(options.new), options.threshold, options.any_cpu)
    result.reproduce = ["tazza", "compare", str(options.old), str(options.new)]
    if options.threshold != THRESHOLD:
        result.reproduce += ["--threshold", f"{options.threshold * 100:g}%"]
    if options.any_cpu:
        result.reproduce.append("--any-cpu")
    return reporting.deliver(result, options)
