"""`tazza list`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from tazza_bench.cli.parsing import Commands, described, metavar
from tazza_bench.cli.run import RANK_FLAGS
from tazza_bench.cli.run_output import show_note
from tazza_bench.core.options import COLD_CACHE, SWITCHES, VALUES
from tazza_bench.core.scenario import SIZES, Scenario, Size
from tazza_bench.project import tracked
from tazza_bench.scenarios import SCENARIOS
from tazza_bench.scenarios.replicas import Replicated


def register(commands: Commands) -> None:
    parser = commands.add_parser("list", help="show the scenarios, their flags and their cases")
    parser.add_argument("scenario", nargs="?", help="only this one")
    parser.add_argument("--size", choices=SIZES, default="pr", help="whose cases to show (pr)")
    parser.set_defaults(command=show)


def show(options: argparse.Namespace) -> None:
    from tazza_bench.project import discovery

    root, name = tracked.project_root(Path.cwd()), options.scenario
    found = discovery.Found() if name else discovery.load(root, show_note)
    kinds = (
        [SCENARIOS.get(name) or discovery.named(name, root, show_note)]
        if name
        else [*SCENARIOS.values(), *found.kinds.values()]
    )
    for kind in kinds:
        _show_scenario(kind, options.size)
    print("Every scenario also takes these, and so does pytest:")
    for flag_name, flag in VALUES.items():
        _show_flag(f"{flag_name} {flag.metavar}", flag.help)
    for flag_name, text in {**SWITCHES, "--cold-cache": COLD_CACHE}.items():
        _show_flag(flag_name, text)
    found.require_whole()


def _show_scenario(kind: type[Scenario], size: Size) -> None:
    print(f"{kind.name}: {kind.__doc__}".rstrip())
    if kind.origin:
        print(f"  from {kind.origin}, at revision {kind.revision}")
    if any(kind.flags()):
        print("  flags, with their defaults:")
    for flag in kind.flags():
        _show_flag(f"--{flag.name} {metavar(flag)}", described(flag))
    if issubclass(kind, Replicated):
        print("  and in `tazza run` only:")
        for rank_flag in RANK_FLAGS:
            _show_flag(f"--{rank_flag.name} {rank_flag.metavar}", rank_flag.help)
    counts = ", ".join(f"{len(kind.cases(each))} {each}" for each in SIZES)
    _show_cases(f"{size} cases (of {counts})", kind.cases(size))
    if kind.takes_project_models and (models := tracked.cases(project := tracked.project_file(Path.cwd()), size)):
        _show_cases(f"{size} cases of {project}", models)
    print()


def _show_cases(heading: str, cases: Sequence[Scenario]) -> None:
    print(f"  {heading}:", *[f"    {case.case_name}" for case in cases], sep="\n")


def _show_flag(usage: str, text: str) -> None:
    print(f"    {usage:<35}{text}")
