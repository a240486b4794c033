"""Exit codes, and flags made from a scenario's fields."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from tazza_bench.core.options import add_target_flags
from tazza_bench.core.scenario import Flag, Scenario
from tazza_bench.scenarios import SCENARIOS
from tazza_gate.system.errors import BadInput
from tazza_gate.system.units import parse_share

REGRESSION, USAGE, BROKEN, INCONCLUSIVE = 1, 2, 3, 4

Value = TypeVar("Value")
Commands = Any  # what `add_subparsers` returns; argparse keeps its type private


class Parser(argparse.ArgumentParser):
    """An argument parser that takes no abbreviations, and whose errors are two lines long."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # an abbreviation would break when a flag is added

    def error(self, message: str) -> NoReturn:
        self.exit(USAGE, f"tazza: error: {message}\nSee '{self.prog} --help'.\n")


def exit_code(verdict: str, strict: bool = False) -> int:
    return {"pass": 0, "regression": REGRESSION, "broken": BROKEN, "inconclusive": INCONCLUSIVE * strict}[verdict]


def scenario_parsers(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    """Add a subcommand with its flags for each of tazza's scenarios, and yield their parsers."""
    parser.epilog = "SCENARIO may also be one of your project's own, which `tazza list` shows."
    scenarios = parser.add_subparsers(required=True, metavar="SCENARIO")
    for name, kind in SCENARIOS.items():
        own = scenarios.add_parser(name, help=kind.__doc__, description=kind.__doc__)
        add_scenario_flags(own, kind)
        own.set_defaults(kind=kind)
        yield own


def add_scenario_flags(parser: argparse.ArgumentParser, kind: type[Scenario], prefix: str = "") -> None:
    """Add a scenario's flags, those of the target, and --json. `prefix` goes before the names of its own values."""
    for flag in kind.flags():
        add_flag(parser, flag, prefix)
    add_target_flags(parser.add_argument, **SWITCH)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the result there")


def chosen_case(options: argparse.Namespace) -> Any:
    """The case that the parsed flags describe."""
    return options.kind(**{flag.name: getattr(options, flag.name) for flag in options.kind.flags()})


def add_flag(parser: argparse.ArgumentParser, flag: Flag, prefix: str = "") -> None:
    """Add one of a scenario's flags. A switch may also be given a value, as in `--profile False`."""
    kind = SWITCH if flag.type is bool else {"type": flag.type, "metavar": metavar(flag)}
    names = spellings(flag.name)
    parser.add_argument(*names, dest=prefix + flag.name, default=flag.default, help=described(flag), **kind)


def spellings(name: str) -> list[str]:
    """Both `--batch_size` and `--batch-size`."""
    return list(dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]))


def metavar(flag: Flag) -> str:
    return {int: "N", float: "X", str: "NAME"}.get(flag.type, "")


def described(flag: Flag) -> str:
    """A flag's help, with its choices and its default."""
    choices = f"; one of {', '.join(filter(None, flag.choices))}" if flag.choices else ""
    default = "" if flag.default is None or flag.default is False else f" ({flag.default})"
    return (flag.help + choices + default).lstrip()


def checked(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """A flag's type, from a function that raises BadInput."""

    def convert(text: str) -> Value:
        try:
            return parse(text)
        except BadInput as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


share = checked(parse_share)


def boolean(text: str) -> bool:
    try:
        return {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}[text.lower()]
    except KeyError:
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}") from None


SWITCH: dict[str, Any] = {"type": boolean, "nargs": "?", "const": True, "metavar": "BOOL"}
