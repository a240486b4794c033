"""`tazza gate`: a paired comparison of two versions of the repository in the current folder."""

import argparse
import contextlib
import dataclasses
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tazza_bench.cli import reporting
from tazza_bench.cli.parsing import Commands, checked, share
from tazza_gate import settings
from tazza_gate.metrics import TYPICAL_CALL
from tazza_gate.result import Result
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_json
from tazza_gate.system.progress import Progress

SETTINGS = ("threshold", "memory_threshold", "budget", "timeout", "build", "bench")
SELF_TEST_FLAGS = ("runs", "slowed_runs", "slowdowns", "load")
MOST_RUNS = 10_000
MOST_SHARDS = 1000  # GitHub allows a matrix 256 jobs


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "gate",
        help="fail if this repository's benchmarks got slower",
        usage="tazza gate [BASE [HEAD]] [OPTIONS] [-- PYTEST ARGS]",
        description="Times two versions of this git repository's pytest and asv benchmarks in turns, and judges each "
        "benchmark. Exit codes: 0 pass, 1 regression, 2 wrong usage, 3 broken, "
        "4 undecided where it matters (with --strict, anywhere).",
    )
    add = parser.add_argument
    add("base", nargs="?", metavar="BASE", help="a commit (the merge base with the default branch)")
    add("head", nargs="?", metavar="HEAD", help="a commit (the work tree, with uncommitted changes)")
    add_measuring_flags(parser, "stop timing")
    for side in ("base", "head"):
        add(
            f"--{side}-python",
            f"--{side}_python",
            metavar="PATH",
            help=f"{side}'s interpreter; without BASE, both sides get the work tree",
        )
    add("--list", action="store_true", help="only list head's benchmarks, with an estimate of the time; no report")
    add("--all", action="store_true", help="give every benchmark a full trial, whatever changed")
    add("--shard", type=_shard, metavar="I/N", help="judge the Ith of N parts of the suite; `tazza merge` joins them")
    reporting.add_flags(parser)
    add = parser.add_argument_group("self-test").add_argument
    add("--calibrate", action="store_true", help="measure the gate's false alarms and catches on this machine")
    add("--runs", type=_count, metavar="N", help="gates on unchanged code (20)")
    add("--slowdowns", type=_percents, metavar="LIST", help="extra work to try, in whole percent (2%%,3%%,5%%,10%%)")
    add("--slowed-runs", "--slowed_runs", type=_count, metavar="N", help="gates for each slowdown (8)")
    add("--load", action="store_true", default=None, help="run a bursty load beside them")
    parser.set_defaults(command=command)


def add_measuring_flags(parser: argparse.ArgumentParser, budget: str) -> None:
    """`budget` says what happens when the budget is spent."""
    add = parser.add_argument
    device = "such as cuda; it is passed to pytest as --device, so the suite must have that option"
    add(
        "-b",
        "--bench",
        type=checked(settings.regex),
        action="append",
        metavar="REGEX",
        help="only the benchmarks whose names hold a match; it may be repeated",
    )
    add("--threshold", type=share, metavar="PERCENT", help="the slowdown to catch reliably (5%%)")
    add(
        "--memory-threshold",
        "--memory_threshold",
        type=share,
        metavar="PERCENT",
        help="peak memory may grow by this (5%%)",
    )
    add("--budget", type=seconds, metavar="SECONDS", help=f"{budget} after so long (600)")
    add("--timeout", type=seconds, metavar="SECONDS", help="a process that is silent for so long has hung (120)")
    add("--no-build", "--no_build", dest="build", action="store_false", default=None, help="run from the sources alone")
    add("--device", metavar="NAME", help=device)
    add("--python", metavar="PATH", help="the measured interpreter (the active environment, or .venv, or tazza's own)")


def chosen_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The gate's settings that a command's flags have given."""
    return {name: value for name in SETTINGS if (value := getattr(options, name, None)) is not None}


def command(options: argparse.Namespace) -> int:
    if not options.list:
        reporting.prepare_files(options, "paired")
    if options.calibrate:
        return _self_test(options)
    if given := [name for name in SELF_TEST_FLAGS if getattr(options, name) is not None]:
        raise BadInput(f"--{given[0].replace('_', '-')} needs --calibrate")

    from tazza_gate.paired.gate import Interrupted, gate
    from tazza_gate.paired.request import Request

    chosen = chosen_settings(options)
    pythons = options.base_python or options.python, options.head_python or options.python
    request = Request(Path.cwd(), options.base, options.head, *pythons, options.passed_on, chosen, options.device)
    request = dataclasses.replace(request, shard=options.shard, is_full=options.all, is_pass_or_fail=True)
    if options.list:
        from tazza_bench.cli import gate_list
        from tazza_gate.paired.overview import overview

        with running():
            gate_list.show(overview(request))
        return 0
    try:
        with running() as tell:
            result = gate(request, tell)
    except Interrupted as interrupt:
        _deliver(interrupt.result, options)
        raise
    return _deliver(result, options)


def _deliver(result: Result, options: argparse.Namespace) -> int:
    result.reproduce = _reproduction(options, result)
    return reporting.deliver(result, options)


def _self_test(options: argparse.Namespace) -> int:
    unused = ("base", "python", "base_python", "head_python", "passed_on", "shard", "all", "list")
    if any(getattr(options, name) for name in (*unused, "markdown", "junit", "html", "strict")) or any(
        getattr(options, name) is not None for name in SETTINGS[1:]
    ):
        raise BadInput(
            "--calibrate gates a suite of its own; it takes only its options, --threshold, --device and --json"
        )

    from tazza_gate.paired.selftest import KnownGate, SelfTest, summary

    given = {name: value for name in SELF_TEST_FLAGS if (value := getattr(options, name)) is not None}
    self_test = SelfTest(options.threshold or TYPICAL_CALL.default_threshold, device=options.device, **given)
    gates: list[KnownGate] = []
    try:
        with running() as tell:
            gates += self_test.run(tell)
    finally:  # it runs for long, so an interrupt does not lose the gates so far
        if gates:
            found = summary.summarize(gates, self_test.threshold, self_test.load)
            if options.json:
                write_json(options.json, found)
            print(*summary.lines(found), sep="\n")
    return 0


@contextlib.contextmanager
def running() -> Iterator[Progress]:
    """Shows progress, and takes a request to terminate as an interrupt."""
    before = {each: signal.getsignal(each) for each in (signal.SIGTERM, signal.SIGHUP)}
    with contextlib.ExitStack() as stack:
        for number, handler in before.items():
            if handler is signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, handler)
        yield stack.enter_context(contextlib.closing(Progress(sys.stderr)))


def _reproduction(options: argparse.Namespace, result: Result) -> list[str]:
    """The same gate, with commits in place of refs, which move. Only a work tree with edits has no commit to name."""
    commits = [side.commit for side in (result.base, result.head) if not side.has_edits]
    words = ["tazza", "gate", *(str(each)[:12] for each in commits)]
    pythons = {"python": result.head.interpreter}
    if options.base_python or options.head_python:
        pythons = {"base_python": result.base.interpreter, "head_python": result.head.interpreter}
    flags = {name: getattr(options, name) for name in ("threshold", "memory_threshold", "budget", "timeout", "device")}
    for name, value in (flags | pythons).items():
        if value is not None:
            text = f"{value * 100:g}%" if "threshold" in name else value if isinstance(value, str) else f"{value:g}"
            words += [f"--{name.replace('_', '-')}", text]
    words += [f"--bench={regex}" for regex in options.bench or ()]
    words += ["--all"] * options.all
    return words + ["--no-build"] * (options.build is False) + (["--", *options.passed_on] if options.passed_on else [])


@checked
def seconds(text: str) -> float:
    try:
        return settings.seconds(float(text.removesuffix("s")))
    except ValueError:
        return settings.seconds(text)


@checked
def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 9 and int(text) <= MOST_RUNS):
        raise BadInput(f"expected a whole number from 0 to {MOST_RUNS:,}, not {text!r:.40}")
    return int(text)


@checked
def _shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"([0-9]{1,9}) */ *([0-9]{1,9})", text.strip())
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]) <= MOST_SHARDS:
        raise BadInput(f"expected I/N such as 1/4, with I from 1 to N and N up to {MOST_SHARDS:,}, not {text!r:.40}")
    return int(parts[1]), int(parts[2])


@checked
def _percents(text: str) -> list[int]:
    percents = [round(100 * share(each), 6) for each in text.split(",")]
    if not all(each.is_integer() for each in percents):
        raise BadInput(f"expected whole percentages such as 3%,5%, not {text!r:.40}")
    return sorted(set(map(int, percents)))
