"""Sorts benchmarks under headings by their names, as asv and pytest spell them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

UNSORTED = "Benchmarks"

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
    """A label leaves out what its heading makes plain, unless two benchmarks would then look alike."""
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
    """asv's environments have long names, which are left out where a machine has only one."""
    machines = {name: name.partition("/")[0] or name for name in names}
    uses = Counter(machines.values())
    return {name: machine if uses[machine] == 1 else name for name, machine in machines.items()}


def _parts(name: str) -> tuple[str, str, str]:
    for spelling in SPELLINGS:
        if match := spelling.fullmatch(name):
            return match["heading"], match["function"], re.sub(r"'([^']+)'", r"\1", match["case"])
    return UNSORTED, name, ""
