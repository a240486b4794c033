"""Sorts benchmarks under headings by their names, as asv and pytest spell them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from tazza_gate.saved.naming import OF_MEMORY

UNSORTED = "Benchmarks"
STORE_FOLDERS = ("results", ".asv", ".benchmarks")

# A benchmark with parameters goes under its class or function, and one without them under its module.
SPELLINGS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"[^\[]*::(?P<function>(?P<heading>\w+))\[(?P<case>.+)\]",
        r"(?P<heading>[^:]+)::(?P<function>.+)(?P<case>)",
        r"(?:\w+\.)*(?P<heading>\w+)\.(?P<function>\w+)\((?P<case>.+)\)",
        r"(?P<heading>[^\W\d]\w*)\.(?P<function>[^\W\d][\w.]*)(?P<case>)",
    )
]


class Place(NamedTuple):
    heading: str
    label: str


def places(names: Iterable[str]) -> dict[str, Place]:
    """Give each benchmark a heading and a label. The label leaves out what the heading says, unless two then match."""
    parts = {name: _parts(name) for name in names}
    functions = defaultdict(set)
    for heading, function, _ in parts.values():
        functions[heading].add(function)
    found = {
        name: Place(heading, case if case and len(functions[heading]) == 1 else f"{function} {case}".rstrip())
        for name, (heading, function, case) in parts.items()
    }
    uses = Counter(found.values())
    return {name: place if uses[place] == 1 else place._replace(label=name) for name, place in found.items()}


def runners(names: Collection[str]) -> dict[str, str]:
    """Give each runner a label. asv's long names of environments are left out where a machine has only one."""
    machines = {name: name.partition("/")[0] or name for name in names}
    uses = Counter(machines.values())
    return {name: machine if uses[machine] == 1 else name for name, machine in machines.items()}


def title(path: Path) -> str:
    """Name a page after the results' file or project, whose folder says more than its store's."""
    return next((part for part in reversed(path.resolve().parts) if part not in STORE_FOLDERS), "")


def _parts(name: str) -> tuple[str, str, str]:
    for spelling in SPELLINGS:
        if match := spelling.fullmatch(name.removesuffix(OF_MEMORY)):
            return match["heading"], match["function"], re.sub(r"'([^']+)'", r"\1", match["case"])
    return UNSORTED, name, ""
