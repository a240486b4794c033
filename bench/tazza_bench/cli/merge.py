"""`tazza merge`: one verdict from the shards of a gate."""

import argparse
from pathlib import Path

from tazza_bench.cli import reporting
from tazza_bench.cli.parsing import Commands


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "merge",
        help="join the shards of a gate into one verdict",
        description="Joins the results of `tazza gate --shard I/N`, and exits as the whole gate would. "
        "A shard that is missing, unfinished or of another gate makes it broken, which is exit code 3.",
    )
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help="each shard's --json file, in any order")
    reporting.add_flags(parser)
    parser.set_defaults(command=command)


def command(options: argparse.Namespace) -> int:
    from tazza_gate.paired.merging import merge
    from tazza_gate.saved.gate_result import read_result

    reporting.protect_inputs(options, options.files, "the shards' results")
    reporting.prepare_files(options, "paired")
    return reporting.deliver(merge([(str(path), read_result(path)) for path in options.files]), options)
