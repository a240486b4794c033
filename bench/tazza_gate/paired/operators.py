"""Finds the modules and the operators in which a PyTorch benchmark's time moved.

A change to a layer shows in every copy of it, and often in many operators, some of which only replace others. So rows
are joined over the copies, and ranked by what their layer has gained as a whole.
"""

import dataclasses
import functools
import itertools
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tazza_gate.paired import rule, sites
from tazza_gate.paired.pairs import Both, Pair
from tazza_gate.probe.messages import GraphBreak, ProfileTorch, Site, TorchPart, TorchParts
from tazza_gate.probe.pytorch.profiling import share_of
from tazza_gate.result import Move

LEAST_IN_OPERATORS = 0.02  # of a side's time. A benchmark with less is Python code that happens to touch a tensor
MOST_ROWS, LEAST_SHARE = 5, 0.15  # of the first row's weight. A row with less explains nothing
LEAST_IN_COPY = 0.25  # a copy of a layer is named if it moved by this share of the copy that moved most
LEAST_IN_LAYER = 1 / 3  # of the whole move. If no layer has as much, rows are joined over all modules
LEAST_BESIDE = 0.02  # of a call. Other work must slow by so much, or a change in how the code runs is named first
CEILING = 1.25  # times a cell's lower quartile. A typical call that took longer there was interrupted
UNCHANGED_WEIGHT = 0.5  # of a move in work that looks the same on both sides, which is more often noise
LEAST_FOR_DRIFT = 20  # cells
MOST_NAMED = 3  # modules in a row's name

Stack = tuple[str, ...]


class Key(NamedTuple):
    """What makes a site the same on both sides."""

    place: Site  # a module, or a function outside all
    work: Site  # an operator, or a function in the module

    @classmethod
    def of(cls, site: Site) -> "Key":
        function, work = Site(file=site.file, function=site.function), Site(site.phase, device=site.device)
        if site.operator or not site.root:
            work = work._replace(operator=site.operator)
        else:
            work = work._replace(file=site.file, function=site.function)
        return cls(Site(root=site.root, path=site.path) if site.root else function, work)


@dataclasses.dataclass
class Cell:
    """One key in all the profiles."""

    key: Key
    seconds: Both[list[float]]  # in each profile
    parts: Both[list[TorchPart]]  # of all of them

    def calls(self, side: int) -> float:
        return sum(part.calls for part in self.parts[side]) / len(self.seconds.base)

    def largest(self, side: int) -> str:
        """The inputs of its largest call."""
        return sites.inputs_name(max(self.parts[side], key=_size)) if self.parts[side] else ""

    @functools.cached_property
    def has_changed(self) -> bool:
        """Whether something exact differs between the sides."""
        is_recounted = not math.isclose(self.calls(0), self.calls(1), rel_tol=0.05)
        return is_recounted or not all(self.parts) or self.largest(0) != self.largest(1)

    @property
    def site(self) -> Site:
        return (self.parts.head or self.parts.base)[0].site

    @property
    def layer(self) -> Hashable:
        """The same for the copies of a layer."""
        place = self.key.place
        path = re.sub(r"\d+", "", place.path)
        return place._replace(root=place.root.partition("#")[0], path=path, kind=self.site.kind)


def is_worthwhile(pair: Pair) -> bool:
    """Whether both sides can be profiled by torch, and one of them spends time in its operators."""
    replies = pair.ask(ProfileTorch(1, 1))
    return all(reply.parts for reply in replies) and any(map(runs_operators, replies))


def runs_operators(profile: TorchParts) -> bool:
    in_operators = sum(_seconds(part) for part in profile.parts if part.site.operator)
    return in_operators > LEAST_IN_OPERATORS * sum(map(_seconds, profile.parts))


def seen(replies: Sequence[TorchParts], file_name: Callable[[str], str]) -> TorchParts:
    """The mean of one side's profiles. `file_name` gives a file the name that it has on both sides."""

    def renamed(site: Site) -> Site:
        return site._replace(file=site.file and file_name(site.file))

    def share(part: TorchPart) -> TorchPart:
        return dataclasses.replace(share_of(part, len(replies)), site=renamed(part.site))

    breaks = dict.fromkeys(GraphBreak(renamed(site), line) for reply in replies for site, line in reply.breaks)
    return TorchParts([share(part) for reply in replies for part in reply.parts], list(breaks))


def stacks(profiles: Sequence[Both[TorchParts]]) -> list[Both[Mapping[Stack, float]]]:
    """Each profile's own seconds by stack, for a flame graph."""

    def by_stack(profile: TorchParts) -> Mapping[Stack, float]:
        seconds: dict[Stack, float] = defaultdict(float)
        for part in profile.parts:
            site = part.site
            function = "" if site.root and site.operator else sites.function_name(site)
            outer = sites.DEVICES[site.device], site.phase, site.root, *site.path.split("."), function, site.operator
            for inner, each in part.seconds.items():
                seconds[tuple(filter(None, (*outer, inner)))] += each
        return seconds

    return [Both(*map(by_stack, both)) for both in profiles]


def moved(profiles: Sequence[Both[TorchParts]], sign: int, by_mean: bool) -> list[Move]:
    """What accounts for a change of time in the direction of `sign`, the likeliest cause first.

    A `sign` of 0 says that the time has not changed. Only work that head adds is then named.
    """
    if not profiles:
        return []
    comparison = _Comparison(profiles, sign or 1, by_mean)
    changes = list(comparison.changes()) if sign >= 0 else []
    cells = comparison.cells if sign else [each for each in comparison.cells if each.calls(1) > each.calls(0) + 0.5]
    return [*changes, *map(comparison.row, comparison.ranked(cells))][:MOST_ROWS]


def runs_differently(profiles: Sequence[Both[TorchParts]], by_mean: bool) -> bool:
    """Whether `moved` leads with a change in how the code runs. That is a fact, whatever the profiles' times say."""
    return any(_Comparison(profiles, 1, by_mean).changes())


def leads_with_other_work(profiles: Sequence[Both[TorchParts]], sign: int, by_mean: bool) -> bool:
    """Whether the first row's calls or inputs differ between the sides. No process's luck does that."""
    comparison = _Comparison(profiles, sign or 1, by_mean)
    return any(all(cell.has_changed for cell in row) for row in comparison.ranked(comparison.cells)[:1])


class _Comparison:
    def __init__(self, profiles: Sequence[Both[TorchParts]], sign: int, by_mean: bool) -> None:
        self.profiles, self.sign, self.by_mean = profiles, sign, by_mean
        # A wait that both sides have only repeats the time of the kernels.
        self.cells = [each for each in _cells(profiles) if each.key.work.device != "wait" or not all(each.parts)]
        for cell in () if by_mean else self.cells:
            cell.seconds = Both(*map(_uninterrupted, cell.seconds))
        alike = [list(map(math.fsum, each.seconds)) for each in self.cells if not each.has_changed]
        ratios = [head / base for base, head in alike if base]
        self.drift = max(sign * (statistics.median(ratios) - 1), 0) if len(ratios) >= LEAST_FOR_DRIFT else 0
        self.with_roots = any(
            sites.needs_roots(part.site for part in profile.parts) for both in profiles for profile in both
        )

    def estimate(self, cells: Sequence[Cell]) -> rule.Estimate:
        moves = [head - base for base, head in zip(*self.totals(cells), strict=True)]
        return rule.Estimate.of(moves, 0 if self.by_mean else rule.TRIM)

    def totals(self, cells: Sequence[Cell]) -> Both[list[float]]:
        numbers = range(len(self.profiles))
        return Both(*([sum(cell.seconds[side][n] for cell in cells) for n in numbers] for side in (0, 1)))

    def gain(self, cells: Sequence[Cell]) -> float:
        """The weight of some cells as a cause: their move, less its noise and what all unchanged work has moved by."""

        def surely(own: Sequence[Cell], errors: int) -> float:
            move = self.estimate(own)
            return self.sign * move.value - errors * (move.error if math.isfinite(move.error) else 0)

        changed, alike = ([cell for cell in cells if cell.has_changed is each] for each in (True, False))
        beyond_drift = surely(alike, 2) - self.drift * statistics.fmean(self.totals(alike).base)
        return max(surely(changed, 1) + UNCHANGED_WEIGHT * max(beyond_drift, 0), 0)

    def is_sure(self, cells: Sequence[Cell]) -> bool:
        move = self.estimate(cells)
        return self.sign * move.value > (move.margin(rule.MISSES) if len(self.profiles) > 3 else 0)

    def ranked(self, cells: Sequence[Cell]) -> list[list[Cell]]:
        """The cells of each row."""
        layers = sorted(_grouped(cells, lambda cell: cell.layer), key=self.gain, reverse=True)
        if layers and self.gain(layers[0]) < LEAST_IN_LAYER * sum(map(self.gain, layers)):
            layers = sorted(_grouped(cells, lambda cell: cell.key.work), key=self.gain, reverse=True)
        weighed = []
        for rank, layer in enumerate(itertools.takewhile(self.gain, layers)):
            rows = [row for row in _grouped(layer, lambda cell: cell.key.work) if self.gain(row)]
            net_share = min(self.gain(layer) / (sum(map(self.gain, rows)) or 1), 1)
            weighed += [(rank, net_share * self.gain(row), row) for row in rows if self.is_sure(row)]
        weighed.sort(key=lambda each: (each[0], -each[1]))
        first, others = weighed[:1], sorted(weighed[1:], key=lambda each: -each[1])[: MOST_ROWS - 1]
        kept = [each for each in first + others if each[1] >= LEAST_SHARE * first[0][1]]
        return [self.moving(row) for _, _, row in sorted(kept, key=lambda each: (each[0], -each[1]))]

    def moving(self, row: Sequence[Cell]) -> list[Cell]:
        """Leave out the copies of a layer that the change has not touched."""
        moves = [self.sign * self.estimate([cell]).value for cell in row]
        least = min(LEAST_IN_COPY * max(moves), max(moves))
        changed = [cell for cell, move in zip(row, moves, strict=True) if cell.has_changed and move > 0]
        large = [cell for cell, move in zip(row, moves, strict=True) if move >= least]
        return changed if self.gain(changed) > self.gain(row) / 2 else large

    def row(self, cells: Sequence[Cell]) -> Move:
        side = int(self.sign > 0)  # the one that has the time
        inner: Counter[str] = Counter()
        for part in (part for cell in cells for part in cell.parts[side]):
            inner.update(part.seconds)
        layers = _grouped(cells, lambda cell: cell.layer)
        cells = [cell for layer in sorted(layers, key=self.gain, reverse=True) for cell in sorted(layer, key=_numbers)]
        work = sites.work_name(cells[0].site, inner)
        return self.move(cells, self.places(cell.site for cell in cells), work, "; ".join(_details(cells)))

    def move(self, cells: Sequence[Cell], module: str, what: str, detail: str = "") -> Move:
        base, head = self.totals(cells)
        before = (statistics.fmean if self.by_mean else statistics.median)(base)
        after = max(before + self.estimate(cells).value, 0.0) if any(head) else 0.0
        return Move(f"{module}: {what}", before, after, module, detail)

    def places(self, found: Iterable[Site]) -> str:
        names = list(dict.fromkeys(sites.place_name(site, self.with_roots) for site in found))
        return ", ".join(names) if len(names) <= MOST_NAMED else f"{names[0]} and {len(names) - 1:,} more"

    def around(self, cells: Sequence[Cell]) -> str:
        """The module that holds those of some cells, or the several that do."""
        holders = []
        for own in _grouped([cell for cell in cells if cell.site.root] or cells, lambda cell: cell.site.root):
            levels = zip(*(cell.site.path.split(".") for cell in own), strict=False)
            shared = [level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels)]
            holders.append(own[0].site._replace(path=".".join(shared)))
        return self.places(holders)

    def changes(self) -> Iterator[Move]:
        """Changes in how the code runs, each with the time of all that it touches. No one operator shows these."""
        least = LEAST_BESIDE * statistics.fmean(self.totals(self.cells).base)
        for cells, module, what, detail in self.candidates():
            touched = {cell.key for cell in cells}
            others = [cell for cell in self.cells if cell.key not in touched]
            if cells and self.gain(others) <= max(self.estimate(cells).value, least):
                yield self.move(cells, module or self.around(cells), what, detail)

    def candidates(self) -> Iterator[tuple[list[Cell], str, str, str]]:
        def having(side: int, test: Callable[[Site], bool]) -> list[Cell]:
            return [cell for cell in self.cells if any(test(part.site) for part in cell.parts[side])]

        compiled = Both(*(having(side, lambda site: site.is_compiled) for side in (0, 1)))
        if compiled.base and not compiled.head:
            yield self.cells, self.around(compiled.base), "no longer under torch.compile", "the times are of all work"
        if compiled.base and (breaks := _new_breaks(self.profiles)):
            cells = list({id(cell): cell for cell in compiled.base + compiled.head}.values())
            module, what = self.places(each.site for each in breaks), f"new {sites.break_name(breaks[0])}"
            yield cells, module, what, "the times are of all that is compiled"

        before, after = ({cell.key.place for cell in having(side, lambda site: site.has_autograd)} for side in (0, 1))
        # Under autograd a module may run other operators, and its parts where one fused operator stood for them.
        ran = having(0, lambda site: bool(site.operator))
        places = after - before
        if any(cell.key.place in places and (cell.site.root or cell.site.has_autograd) for cell in ran):
            cells = [cell for cell in self.cells if cell.key.place in places]
            yield cells, "", "now runs with autograd on, as when no_grad is dropped", "the times are of all its work"

        if not having(0, lambda site: site.phase == "recomputed"):
            cells = having(1, lambda site: site.phase == "recomputed")
            yield cells, "", "now recomputed in the backward pass, as by checkpointing", ""


def _cells(profiles: Sequence[Both[TorchParts]]) -> list[Cell]:
    """Join the sides by key. Work that has only changed its place, as under a new name, stays in one cell."""
    cells: dict[Key, Cell] = {}
    for (number, both), side in itertools.product(enumerate(profiles), (1, 0)):
        for part in both[side].parts:
            if (key := Key.of(part.site)) not in cells:
                cells[key] = Cell(key, Both([0.0] * len(profiles), [0.0] * len(profiles)), Both([], []))
            cells[key].seconds[side][number] += _seconds(part)
            cells[key].parts[side].append(part)

    def likeness(cell: Cell) -> Hashable:
        return cell.key.work, cell.largest(0) or cell.largest(1)

    gone = defaultdict(list)
    for cell in (each for each in cells.values() if not each.parts.head):
        gone[likeness(cell)].append(cell)
    for cell in [each for each in cells.values() if not each.parts.base]:
        if gone[likeness(cell)]:
            old = cells.pop(gone[likeness(cell)].pop(0).key)
            cell.seconds, cell.parts = Both(old.seconds.base, cell.seconds.head), Both(old.parts.base, cell.parts.head)
    return list(cells.values())


def _uninterrupted(seconds: Sequence[float]) -> list[float]:
    """Cap a cell's times. One moment off the processor would otherwise outweigh a short operator's whole change."""
    ceiling = CEILING * sorted(seconds)[len(seconds) // 4]
    return [min(each, ceiling) for each in seconds]


def _new_breaks(profiles: Sequence[Both[TorchParts]]) -> list[GraphBreak]:
    """Those in the first function that has more than on base. Its callers break because it does."""
    by_function: Both[defaultdict[tuple[str, str], list[GraphBreak]]] = Both(defaultdict(list), defaultdict(list))
    for both, side in itertools.product(profiles, (0, 1)):
        for each in both[side].breaks:
            by_function[side][each.site.file, each.site.function].append(each)
    for function, breaks in sorted(by_function.head.items(), key=lambda item: not item[1][0].line):
        earlier = {each.line for each in by_function.base[function]}
        if len({each.line for each in breaks}) > len(earlier):
            return sorted(breaks, key=lambda each: each.line in earlier)
    return []


def _details(cells: Sequence[Cell]) -> Iterator[str]:
    """A row's class, inputs, calls and function, with base's where those differ."""
    cell = cells[0]
    old, new = cell.largest(0), cell.largest(1)
    if cell.site.path[-1:].isdigit() and not cell.site.function:
        yield cell.site.kind
    if old or new:
        yield f"{new}, was {old}" if old and new and old != new else new or old
    before, after = (round(sum(each.calls(side) for each in cells), 1) for side in (0, 1))
    if before != after:
        yield f"{after:,g} call(s), was {before:,g}"
    site = max(cell.parts.head or cell.parts.base, key=_seconds).site
    if site.root and site.operator and site.function:
        yield f"in {sites.function_name(site)}"


def _grouped(cells: Iterable[Cell], key: Callable[[Cell], Hashable]) -> list[list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return list(groups.values())


def _numbers(cell: Cell) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", cell.key.place.path)]


def _seconds(part: TorchPart) -> float:
    return sum(part.seconds.values())


def _size(part: TorchPart) -> int:
    return sum(map(math.prod, part.shapes))
