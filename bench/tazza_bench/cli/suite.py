"""`tazza suite`: `pytest --benchmark-only` on the installed scenarios and the project's own scenarios and models."""

from collections.abc import Sequence
from pathlib import Path

from tazza_bench.cli.parsing import BROKEN, REGRESSION, USAGE, Commands
from tazza_bench.cli.run_output import show_note
from tazza_bench.project import tracked

EXIT_CODES = {"pass": 0, "regression": REGRESSION, "usage": USAGE, "broken": BROKEN}


def register(commands: Commands) -> None:
    commands.add_parser("suite", help="time every scenario; further arguments go to pytest")


def run_suite(arguments: Sequence[str]) -> int:
    from tazza_bench.project import discovery
    from tazza_bench.pytest_support import suite

    own = discovery.load(tracked.project_root(Path.cwd()), show_note)
    return EXIT_CODES[suite.run(arguments, own)]
