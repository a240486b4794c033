"""`tazza list`."""

import argparse
from pathlib import Path

from tazza_bench import tracked
from tazza_bench.cli.parsing import Commands, described, metavar
from tazza_bench.options import SWITCHES, VALUES
from tazza_bench.scenario import SIZES
from tazza_bench.scenarios import SCENARIOS
from tazza_gate.errors import BadInput


def register(commands: Commands) -> None:
    parser = commands.add_parser("list", help="show the scenarios, their flags and their cases")
    parser.add_argument("scenario", nargs="?", help="only this one")
    parser.add_argument("--size", choices=SIZES, default="pr", help="whose cases to show (pr)")
    parser.set_defaults(command=show)


def show(options: argparse.Namespace) -> None:
    if options.scenario and options.scenario not in SCENARIOS:
        raise BadInput(f"there is no scenario {options.scenario!r}; choose from {', '.join(SCENARIOS)}")
    for name in [options.scenario] if options.scenario else SCENARIOS:
        kind = SCENARIOS[name]
        print(f"{name}: {kind.__doc__}\n  flags, with their defaults:")
        for flag in kind.flags():
            print(f"    {f'--{flag.name} {metavar(flag)}':<35}{described(flag)}")
        counts = ", ".join(f"{len(kind.cases(size))} {size}" for size in SIZES)
        print(
            f"  {options.size} cases (of {counts}):",
            *[f"    {case.case_name}" for case in kind.cases(options.size)],
            sep="\n",
        )
        if name == "inference" and (own := tracked.cases(project := tracked.project_file(Path.cwd()), options.size)):
            print(f"  {options.size} cases of {project}:", *[f"    {case.case_name}" for case in own], sep="\n")
        print()
    print("Every scenario also takes these, and so does pytest:")
    for name, (_, value, text) in VALUES.items():
        print(f"    {f'{name} {value}':<35}{text}")
    for name, text in SWITCHES.items():
        print(f"    {name:<35}{text}")
