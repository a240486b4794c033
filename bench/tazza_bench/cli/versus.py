"""`tazza versus`: the engine beside its peers and the machine's ceilings."""

import argparse
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from tazza_bench.cli.parsing import SWITCH, Commands, add_flag, checked, chosen_case
from tazza_bench.core.options import add_target_flags, chosen_target
from tazza_bench.core.scenario import Scenario
from tazza_bench.machine import description
from tazza_bench.scenarios import SCENARIOS, model_files
from tazza_bench.versus import sets
from tazza_bench.versus.peers import registry
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.files import require_writable, write_json, write_text
from tazza_gate.system.progress import Progress

FILES = {
    "json": "the whole result",
    "markdown": "the table",
    "bars": "a bar chart of the speeds, as SVG",
    "roofline": "a roofline, as SVG",
}


def register(commands: Commands) -> None:
    about = "time the engine beside PyTorch, ONNX Runtime, OpenVINO, NumPy and the machine's ceilings"
    parser = commands.add_parser("versus", help=about, description=f"{about[0].upper()}{about[1:]}.")
    parser.add_argument("--set", choices=sets.names(), help="the workloads, without a scenario (table)")
    parser.add_argument(
        "-k", metavar="TEXT", action="append", help="only those whose title holds this; may be repeated"
    )
    parser.add_argument(
        "--files", type=Path, nargs="+", metavar="FILE", help="these .onnx files, each with the .npz of its name if any"
    )
    _add_shared_flags(parser.add_argument)
    parser.set_defaults(command=versus, kind=None)
    scenarios = parser.add_subparsers(metavar="SCENARIO")
    for kind in (kind for kind in SCENARIOS.values() if kind.peers):
        own = scenarios.add_parser(kind.name, help=kind.__doc__, description=kind.__doc__)
        for flag in kind.flags():
            add_flag(own, flag)
        _add_shared_flags(_without_default(own))
        own.set_defaults(kind=kind)


def _add_shared_flags(add: Callable[..., object]) -> None:
    listed = checked(lambda names: list(dict.fromkeys(registry.named(name.strip()) for name in names.split(","))))
    add("--peer", type=listed, metavar="NAME[,NAME]", help=f"only these of {', '.join(registry.PEERS)}")
    add_target_flags(add, **SWITCH)
    for kind, content in FILES.items():
        add(f"--{kind}", type=Path, metavar="FILE", help=f"write {content}")


def _without_default(parser: argparse.ArgumentParser) -> Callable[..., object]:
    """The parser's `add_argument`, but without defaults, which would replace what came before the scenario's name."""
    return lambda *names, **options: parser.add_argument(*names, **{**options, "default": argparse.SUPPRESS})


def versus(options: argparse.Namespace) -> None:
    from tazza_bench.versus import charts, measuring, report, result
    from tazza_gate.system.console import show_plain

    target, workloads, chosen = (
        chosen_target(options),
        _workloads(options),
        options.peer or list(registry.PEERS.values()),
    )
    registry.require_comparable(target)
    if absence := target.missing_gpu():
        raise BadInput(absence)
    for path in filter(None, (getattr(options, kind) for kind in FILES)):
        require_writable(path)
    comparisons = measuring.compare_all(
        workloads, chosen, target, Progress(sys.stderr), lambda each: show_plain([*report.details(each.to_json()), ""])
    )
    command, versions = shlex.join(["tazza", *options.arguments]), {peer.name: peer.version for peer in chosen}
    found = result.document(comparisons, command, description.describe(target), versions)
    renderers: dict[str, Callable[[result.Document], str]] = {
        "markdown": report.markdown,
        "bars": charts.bars,
        "roofline": charts.roofline,
    }
    if options.json:
        write_json(options.json, found)
    for kind, render in renderers.items():
        if path := getattr(options, kind):
            write_text(path, render(found))
    show_plain(report.overview(found))
    if not found["summary"]:
        raise Broken("no peer could be measured, so nothing was compared")


def _workloads(options: argparse.Namespace) -> dict[str, Scenario]:
    if options.files:
        if options.kind or options.set or options.k:
            raise BadInput("--files names all the workloads; leave out --set, -k and the scenario")
        return model_files.cases(options.files)
    if options.kind:
        if options.set or options.k:
            raise BadInput("--set and -k choose among the built-in workloads; leave them out, or the scenario")
        scenario: Scenario = chosen_case(options)
        if reason := registry.unmatched(scenario):
            raise BadInput(f"{reason}; leave out {'--runtime' if scenario.own_runtime else '--num_gpus'}")
        return {f"{scenario.name}[{scenario.case_name}]": scenario}
    return sets.matching(options.set or sets.DEFAULT, options.k or [""])
