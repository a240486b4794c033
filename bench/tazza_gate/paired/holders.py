"""Names the modules and the operators that hold the memory which head has added."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tazza_gate.metrics import KEPT_TENSORS
from tazza_gate.paired import sites
from tazza_gate.paired.pairs import Both
from tazza_gate.probe.messages import Holders
from tazza_gate.result import Difference

MOST_ROWS, MOST_NAMED = 5, 3  # the second is of modules in a row's name
LEAST_SHARE = 0.1  # of the first row's rise. A row with less explains nothing
UNUSED = "tensors that the call holds and gives to no operator"


class Key(NamedTuple):
    place: str  # a module's path, or a function outside all
    work: str
    is_module: bool

    @property
    def layer(self) -> str:
        """The same for the copies of a layer, and for work that has only moved to another function."""
        return re.sub(r"\d+", "", self.place) if self.is_module else self.work


def added(both: Both[Holders], risen: Collection[str]) -> list[Difference]:
    """The rows that rose most, each joined over the copies of its layer. `risen` are the names of peaks.

    A layer's rows are ranked by its rise as a whole, since one operator may only have replaced another.
    """
    if not all(side.holders for side in both):  # a call made too many Python calls to follow
        return []
    with_roots = any(sites.needs_roots(each.site for each in side.holders) for side in both)
    base, head = (_sizes(side, KEPT_TENSORS in risen, with_roots) for side in both)
    layers: dict[str, list[Key]] = defaultdict(list)
    for key in {**head, **base}:
        layers[key.layer].append(key)

    def rise(keys: Sequence[Key]) -> int:
        return sum(head[key] - base[key] for key in keys)

    rows = []
    for layer in (each for each in layers.values() if rise(each) > 0):
        by_work: dict[str, list[Key]] = defaultdict(list)
        for key in (each for each in layer if rise([each]) > 0):
            by_work[key.work].append(key)
        rows += [(rise(row) * rise(layer) / sum(map(rise, by_work.values())), row) for row in by_work.values()]
    rows.sort(key=lambda each: -each[0])
    return [
        Difference(_name(row), sum(base[key] for key in row), sum(head[key] for key in row))
        for weight, row in rows[:MOST_ROWS]
        if weight >= LEAST_SHARE * rows[0][0]
    ]


def _sizes(found: Holders, is_leak: bool, with_roots: bool) -> Counter[Key]:
    sizes: Counter[Key] = Counter()
    for holder in found.holders:
        site = holder.site._replace(file=holder.site.file.rpartition("/")[2])  # each side has its own folder
        made = Key(sites.place_name(site, with_roots), sites.work_name(site, {}), bool(site.root))
        older = (
            made._replace(work=f"earlier tensors that {made.work} uses") if site.operator else Key("", UNUSED, False)
        )
        sizes[made] += holder.left_bytes if is_leak else holder.peak_bytes
        sizes[older] += 0 if is_leak else holder.older_bytes
    return sizes


def _name(row: Sequence[Key]) -> str:
    places = [key.place for key in row]
    named = ", ".join(places) if len(places) <= MOST_NAMED else f"{places[0]} and {len(places) - 1:,} more"
    return ": ".join(filter(None, [named, row[0].work]))
