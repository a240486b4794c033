"""`tazza run` and `tazza profile` on a project's own scenario. Its code is imported only once it is asked for."""

import contextlib
import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tazza_bench.cli import profile
from tazza_bench.cli.parsing import Parser, add_scenario_flags
from tazza_bench.core.checks import WrongResult
from tazza_bench.project import tracked
from tazza_bench.running import one_process
from tazza_bench.scenarios import SCENARIOS
from tazza_gate.system.errors import BadInput, Broken

if TYPE_CHECKING:
    from tazza_bench.project.declared import Declared

PREFIX = "own:"  # keeps its parameters apart from the command's own options


def is_asked_for(arguments: Sequence[str]) -> bool:
    match arguments:
        case ["run" | "profile", name, *_]:
            return name not in SCENARIOS and not name.startswith("-")
    return False


def named(name: str) -> "type[Declared]":
    from tazza_bench.project import discovery

    found = discovery.load(root := tracked.project_root(Path.cwd()))
    if name in found.kinds:
        return found.kinds[name]
    found.require_whole()
    names = [*SCENARIOS, *found.kinds]
    close = difflib.get_close_matches(name, names, 1)
    hint = f"did you mean {close[0]}? Otherwise" if close else f"your own go in {root / 'benchmarks'}/test_*.py. Or"
    raise BadInput(f"there is no scenario {name!r:.40}; {hint} choose from {', '.join(names)}")


def main(arguments: Sequence[str]) -> int:
    import tazza
    from tazza_bench.project import discovery

    command, name, *flags = arguments
    kind, root = named(name), tracked.project_root(Path.cwd())
    parser = Parser(prog=f"tazza {command} {name}", description=kind.__doc__)
    add_scenario_flags(parser, kind, PREFIX)
    if command == "profile":
        profile.add_flags(parser)
    options = parser.parse_args(flags)
    vars(options).update({key: value.absolute() for key, value in vars(options).items() if isinstance(value, Path)})
    case = kind(tuple((flag.name, getattr(options, PREFIX + flag.name)) for flag in kind.flags()))
    try:
        with contextlib.chdir(root):
            (profile if command == "profile" else one_process).run(options, case)
    except (BadInput, WrongResult, tazza.LimitError, MemoryError, BrokenPipeError, KeyboardInterrupt):
        raise
    except BaseException as error:
        if discovery.is_skip(error):
            raise Broken(f"{name} was skipped, so nothing was measured: {error}") from None
        advice = f"For the traceback: pytest {kind.origin} -k {name}"
        raise Broken(f"{name} failed: {discovery.described(error, root)}\n{advice}") from None
    return 0
