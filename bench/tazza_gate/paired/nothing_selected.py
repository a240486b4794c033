"""Explains a gate that has no benchmark to measure: what it looked for, what it saw, and what to try."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from tazza_gate.checkout.side import Side
from tazza_gate.probe.formats.pytest_paths import is_test_file
from tazza_gate.probe.formats.pytest_sources import TAKES_FIXTURE, has_benchmarks, read
from tazza_gate.probe.messages import Listing, Searched
from tazza_gate.system.text import first_few

LOOKED_FOR = (
    "Looked for: tests that take the `benchmark` or `codspeed_benchmark` fixture or have such a marker, "
    "and an asv suite named by an asv.conf.json"
)
MOST_SKIPS = 3  # whose reasons are shown


def explain(
    head: Side, listing: Listing, command: Sequence[str], arguments: Sequence[str], asv_folders: Sequence[str] = ()
) -> str:
    """The error's text. `command` starts this gate again, and `arguments` are those that pytest had."""
    lines = ["no benchmark was selected on head", LOOKED_FOR, f"Python: {head.python.program} ({head.python.version})"]
    if listing.benchmarks:
        names = first_few(list(listing.benchmarks))
        lines.append(f"Seen: {_count(len(listing.benchmarks), 'benchmark')}, none with a selected name: {names}")
        return "\n".join([*lines, f"Try: {shlex.join([*command, '--list'])}"])
    searched = listing.searched or Searched()
    missed = _missed_files(head, searched, listing) if listing.searched else []
    lines += _seen(head, listing, searched, missed)
    if asv_folders:
        lines.append(f"Seen: asv's suite in {first_few(asv_folders)}, with no benchmark that is selected and can run")
    otherwise = shlex.join([*command, "--list"]) if asv_folders else "tazza init, which writes a first benchmark"
    return "\n".join([*lines, f"Try: {_advice(head, listing, searched, missed, command, arguments) or otherwise}"])


def bystander_warnings(listing: Listing) -> Iterator[str]:
    """Name the marked tests that were taken for plain ones, since under CodSpeed they would be benchmarks."""
    if listing.searched and (names := listing.searched.bystanders):
        reason = "they take no `benchmark` fixture, and their class's or module's marker is for tests that do"
        yield f"{first_few(names)} were not timed: {reason}. To time them whole, add `-- --codspeed`"


def _seen(head: Side, listing: Listing, searched: Searched, missed: Sequence[Path]) -> Iterator[str]:
    if listing.searched:
        where = ", ".join(searched.paths)
        yield f"Seen: {_count(searched.tests, 'test')} in {_count(len(set(searched.files)), 'file')} under {where}"
    if searched.deselected_tests:
        filters = " and ".join(map(shlex.join, searched.filters.items())) or "--deselect or a plugin"
        among = _count(searched.deselected_benchmarks, "benchmark")
        yield f"Deselected by {filters}: {_count(searched.deselected_tests, 'test')}, with {among} among them"
    skips = list(listing.uncollected.items())
    yield from (f"Skipped: {file}, since {ending.message}" for file, ending in skips[:MOST_SKIPS])
    if len(skips) > MOST_SKIPS:
        yield f"Skipped: {_count(len(skips) - MOST_SKIPS, 'further file')}"
    reasons: dict[str, list[str]] = {}
    for file in missed:
        if file.relative_to(head.tree).as_posix() in searched.files:
            reason = "no function's name matches `python_functions`"
        elif is_test_file(file, searched.file_patterns):
            reason = "they are ignored, or lie outside those paths"
        else:
            reason = f"`python_files` is {' '.join(searched.file_patterns)}"
        reasons.setdefault(reason, []).append(os.path.relpath(file, head.cwd))
    yield from (f"Look like benchmarks, but {reason}: {first_few(files)}" for reason, files in reasons.items())


def _advice(
    head: Side,
    listing: Listing,
    searched: Searched,
    missed: Sequence[Path],
    command: Sequence[str],
    arguments: Sequence[str],
) -> str | None:
    """The command that would select what pytest has left out, if there is any."""
    if searched.deselected_benchmarks:
        paths = [each for each in arguments if each in searched.paths]
        from_settings = [flag for flag in searched.filters if not any(each.startswith(flag) for each in arguments)]
        again = [*paths, *(word for flag in from_settings for word in (flag, ""))] or searched.paths
        return shlex.join([*command, "--", *again])
    if missed:
        paths = [os.path.relpath(_path_to_give(file, head, searched), head.cwd) for file in missed]
        prefixes = sorted({"".join(name.partition("_")[:2]) for file in missed for name in _unusual_names(file)})
        options = ["-o", f"python_functions={' '.join(['test', *prefixes])}"] if prefixes else []
        return shlex.join([*command, "--", *dict.fromkeys(paths), *options])
    if any(has_benchmarks(head.tree / file) for file in listing.uncollected):
        return f"{shlex.join([*command, '--python'])} ENVIRONMENT, with one in which those files are not skipped"
    return None


def _path_to_give(file: Path, head: Side, searched: Searched) -> Path:
    """A file's folder, if pytest would find it from there and has not been there; or else the file."""
    is_searched = any(file.is_relative_to(head.cwd / each) for each in searched.paths)
    return file.parent if is_test_file(file, searched.file_patterns) and not is_searched else file


def _missed_files(head: Side, searched: Searched, listing: Listing) -> list[Path]:
    """The files that look as if they held benchmarks, and of which pytest has seen none."""
    collected = set(searched.files)
    sources = [each for each in head.files if each.endswith(".py") and not each.endswith("conftest.py")]
    return [
        head.tree / file
        for file in sorted(sources)
        if file not in listing.uncollected
        and has_benchmarks(head.tree / file)
        and (file not in collected or _unusual_names(head.tree / file))
    ]


def _unusual_names(file: Path) -> list[str]:
    """The names of a file's functions that take a benchmark fixture, if none is named as a test."""
    names: list[str] = TAKES_FIXTURE.findall(read(file))
    return [] if any(name.startswith("test") for name in names) else names


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
