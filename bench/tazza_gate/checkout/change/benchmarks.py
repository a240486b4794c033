"""Finds the benchmarks whose own code differs between the sides, so that they may do other work."""

import re
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from tazza_gate.checkout.change import definitions
from tazza_gate.checkout.side import Side
from tazza_gate.checkout.syntax import parse
from tazza_gate.probe.formats import pytest_sources
from tazza_gate.probe.messages import Listed

HOOK = re.compile(r"(?i)setup(_\w+)?")  # asv and pytest call these for the benchmarks beside them, which name none


def edited(benchmarks: Mapping[str, Listed], shared: Collection[str], base: Side, head: Side) -> set[str]:
    """Name those of head's benchmarks that an edit of the benchmark code reaches. `shared` are its differing files.

    It reaches one through its function, its setup, a fixture or a helper that those name, or data that its file names.
    A further benchmark in the same file reaches none of the others.
    """
    sources = [file for file in shared if file.endswith(".py")]
    holders = {listed.file for listed in benchmarks.values()}
    above = {str(folder / "conftest.py") for file in holders for folder in PurePosixPath(file).parents}
    old, new = ({file: parse(side.tree / file) for file in sources} for side in (base, head))
    others = {file: parse(head.tree / file) for file in (holders | above).difference(sources) if sources}
    changed, dependent = definitions.affected(old, new, others)
    functions = {(each.file, each.owner, name) for each in (*changed, *dependent) for name in each.functions}
    hooked = {(file, owner) for file, owner, name in functions if HOOK.fullmatch(name)}
    data = {PurePosixPath(file).name for file in shared if not file.endswith(".py")}
    readers = {file for file in holders if data and any(map(pytest_sources.read(head.tree / file).__contains__, data))}
    owners = {(listed.file, _place(name, listed)[0]) for name, listed in benchmarks.items()}
    inherited = {(file, name) for file, owner, name in functions if owner and (file, owner) not in owners}

    def is_edited(name: str, listed: Listed) -> bool:
        (owner, function), file = _place(name, listed), listed.file
        is_own = (file, owner, function) in functions or (file, function) in inherited
        is_scenario = (file, "", function.removeprefix("test_")) in functions and listed.description is not None
        return is_own or is_scenario or file in readers or not hooked.isdisjoint({(file, ""), (file, owner)})

    return {name for name, listed in benchmarks.items() if is_edited(name, listed)}


def _place(name: str, listed: Listed) -> tuple[str, str]:
    """The names of a benchmark's class, which is empty if it has none, and of its function."""
    if listed.asv:
        return (listed.asv.attribute, listed.asv.method) if listed.asv.method else ("", listed.asv.attribute)
    *owners, function = name.partition("::")[2].partition("[")[0].split("::")
    return "".join(owners[-1:]), function
