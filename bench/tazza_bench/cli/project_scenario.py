"""`tazza run` and `tazza profile` on a project's own scenario. Its code is imported only once it is asked for."""

from collections.abc import Sequence
from pathlib import Path

from tazza_bench.cli import profile, run
from tazza_bench.cli.parsing import SWITCH, Parser, add_scenario_flags
from tazza_bench.cli.run_output import show_note
from tazza_bench.core.options import add_cold_cache_flag
from tazza_bench.project import tracked
from tazza_bench.scenarios import SCENARIOS

PREFIX = "own:"  # keeps its parameters apart from the command's own options


def is_asked_for(arguments: Sequence[str]) -> bool:
    """Whether the arguments run or profile a scenario that is not one of tazza's."""
    match arguments:
        case ["run" | "profile", name, *_]:
            return name not in SCENARIOS and not name.startswith("-")
    return False


def main(arguments: Sequence[str]) -> int:
    from tazza_bench.project import discovery

    command, name, *flags = arguments
    if command == "profile" and (name.endswith(".py") or "::" in name):
        return profile.run_test(name, flags)
    root = tracked.project_root(Path.cwd())
    kind = discovery.named(name, root, show_note)
    parser = Parser(prog=f"tazza {command} {name}", description=kind.__doc__)
    add_scenario_flags(parser, kind, PREFIX)
    if command == "profile":
        profile.add_flags(parser)
    else:
        add_cold_cache_flag(parser.add_argument, **SWITCH)
    options = parser.parse_args(flags)
    vars(options).update({key: value.absolute() for key, value in vars(options).items() if isinstance(value, Path)})
    case = kind(tuple((flag.name, getattr(options, PREFIX + flag.name)) for flag in kind.flags()))
    with discovery.running(kind, root):
        (profile.run if command == "profile" else run.in_one_process)(options, case)
    return 0
