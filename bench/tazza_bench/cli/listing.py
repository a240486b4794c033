"""`tazza list`."""

import argparse
from pathlib import Path

from tazza_bench.cli.parsing import Commands, described, metavar
from tazza_bench.cli.project_scenario import named
from tazza_bench.core.options import SWITCHES, VALUES
from tazza_bench.core.scenario import SIZES
from tazza_bench.project import tracked
from tazza_bench.running import run_ranks
from tazza_bench.scenarios import SCENARIOS
from tazza_bench.scenarios.replicas import Replicated


def register(commands: Commands) -> None:
    parser = commands.add_parser("list", help="show the scenarios, their flags and their cases")
    parser.add_argument("scenario", nargs="?", help="only this one")
    parser.add_argument("--size", choices=SIZES, default="pr", help="whose cases to show (pr)")
    parser.set_defaults(command=show)


def show(options: argparse.Namespace) -> None:
    from tazza_bench.project import discovery

    found = discovery.Found() if options.scenario else discovery.load(tracked.project_root(Path.cwd()))
    kinds = {**SCENARIOS, **found.kinds}
    if options.scenario:
        kinds = {options.scenario: SCENARIOS.get(options.scenario) or named(options.scenario)}
    for name, kind in kinds.items():
        print(f"{name}: {kind.__doc__}".rstrip())
        if kind.origin:
            print(f"  from {kind.origin}, at revision {kind.revision}")
        if any(kind.flags()):
            print("  flags, with their defaults:")
        for flag in kind.flags():
            _show_flag(f"--{flag.name} {metavar(flag)}", described(flag))
        if issubclass(kind, Replicated):
            print("  and in `tazza run` only:")
            for flag_name, (value, text) in run_ranks.FLAGS.items():
                _show_flag(f"--{flag_name} {value}", text)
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
        _show_flag(f"{name} {value}", text)
    for name, text in SWITCHES.items():
        _show_flag(name, text)
    found.require_whole()


def _show_flag(usage: str, text: str) -> None:
    print(f"    {usage:<35}{text}")
