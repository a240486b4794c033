"""Times one workload on every side. Each side's quickest form is chosen by a trial, and then all take turns."""

import contextlib
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

from tazza_bench.core.scenario import Scenario
from tazza_bench.core.target import Target
from tazza_bench.machine.quota import usable_cores
from tazza_bench.versus import processes
from tazza_bench.versus.peers.registry import Peer
from tazza_bench.versus.peers.task import onnx_file_of
from tazza_bench.versus.processes import Failed, Process, Servers
from tazza_bench.versus.result import ENGINE, Comparison, Opened, Side
from tazza_gate.system import affinity
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.progress import Progress

T = TypeVar("T")

ROUNDS, SLOW_ROUNDS, TRIAL_ROUNDS = 10, 6, 3  # 6 still give a trimmed mean an interval; a trial only has to rank forms
SLOW_SECONDS = 0.5  # a workload with such steps gets fewer rounds
LONG_ROUND_SECONDS = 0.3  # if a step of every side takes longer in all, a round has one slice of each
CLEAR_RATIO = 1.5  # a form that is this much slower than another has lost its trial
GROUP_SECONDS = 1e-3  # quicker steps are timed in groups, so that the clock's own cost does not count
SLICE_SECONDS, MOST_GROUPS = 0.03, 5  # the first group of a slice finds cold caches and sleeping threads
WARM_UP_SECONDS = 0.02  # in a new process, which has already run its first step
RESTART_SECONDS = 1.0  # a side gets as many further processes as it can start in this time, up to one for each round


@dataclass
class _RunningForm:
    """One form of one side, in its process."""

    side: str
    form: str
    process: Process
    opened: Opened
    step_seconds: float = math.nan
    processes: int = 1
    trial: dict[str, float | str] = field(default_factory=dict)


def compare_all(
    workloads: Mapping[str, Scenario],
    peers: Sequence[Peer],
    target: Target,
    progress: Progress,
    on_compared: Callable[[Comparison], None],
) -> list[Comparison]:
    """Time each workload on the engine and on the peers, and hand each comparison over as soon as it is made."""
    comparisons = []
    with processes.servers(target.backend) as servers:
        for title, scenario in workloads.items():
            with contextlib.closing(progress):
                comparisons.append(Measurer(servers, target, progress).run(title, scenario, peers))
            on_compared(comparisons[-1])
    return comparisons


class Measurer:
    """Times workloads in the processes of `servers`."""

    def __init__(self, servers: Servers, target: Target, progress: Callable[[str], None]) -> None:
        self.servers, self.target, self.progress, self.random = servers, target, progress, Random()
        self.file = servers.place.folder / "task"

    def run(self, title: str, scenario: Scenario, peers: Sequence[Peer]) -> Comparison:
        self.title = title
        with contextlib.ExitStack() as self.stack:
            try:
                return self._compare(scenario, peers)
            except Failed as error:
                raise Broken(f"{title}: {error}") from None

    def _compare(self, scenario: Scenario, peers: Sequence[Peer]) -> Comparison:
        sides = {peer.name: side for peer in peers if (side := _left_out(peer, scenario, self.target))}
        names = [peer.name for peer in peers if peer.name not in sides]
        self.progress(f"preparing {self.title}")
        for name in (ENGINE, *names):
            self.servers.start(name)
        with contextlib.closing(self.servers.process(ENGINE)) as first:
            self.demand, winograd = first.ask("describe", scenario, self.target, names, self.file)
        if self.demand.threads > (usable := usable_cores()):
            raise BadInput(f"{self.demand.threads} threads would take turns on {usable} core(s); use fewer")
        readers = [ENGINE, *[peer.name for peer in peers if peer.name in names and peer.reads_onnx]]
        is_file = onnx_file_of(scenario) and not self.target.is_gpu
        resident = self.servers.resident_bytes(readers, self.file, self.target) if is_file else {}
        ceilings = ["multiply-add" if self.demand.flops else "copy", "memory"]
        groups = map(self._first_forms, self._together([ENGINE, *ceilings, *names]))
        first_forms = {side: found for group in groups for side, found in group.items()}
        running = [self._best_form(name, *first_forms[name]) for name in (ENGINE, *ceilings)]
        for name in names:
            try:
                running.append(self._best_form(name, *first_forms[name]))
            except Failed as error:
                sides[name] = Side(name, "failed", str(error))
        self.progress(f"timing {self.title}")
        for timed, seconds in zip(running, self._rounds(running, set(ceilings)), strict=True):
            known = timed.form, timed.trial, timed.opened.peak_bytes, timed.processes, resident.get(timed.side)
            sides[timed.side] = Side(timed.side, "measured", None, seconds, *known)
        return Comparison(
            self.title,
            scenario,
            self.demand,
            [sides[name] for name in (ENGINE, *[peer.name for peer in peers])],
            {name: sides[name] for name in ceilings},
            winograd,
            [*scenario.notes(), *scenario.target_notes(self.target)],
        )

    def _first_forms(self, sides: Sequence[str]) -> dict[str, tuple[list[str], _RunningForm | Failed]]:
        """List each side's forms, and open the first ones at once."""
        forms, opening, found = dict[str, list[str]](), {}, dict[str, Any]()
        for side in sides:
            try:
                with contextlib.closing(self.servers.process(side)) as process:
                    forms[side] = process.ask("forms", self.file, self.target, self.demand)
                opening[side] = self._begin(side, forms[side][0], with_memory=True)
            except Failed as error:
                found[side] = error
        for side, process in opening.items():
            self.progress(f"preparing {self.title}: {side}, {forms[side][0]}")
            try:
                found[side] = self._opened(side, forms[side][0], process)
            except Failed as error:
                found[side] = error
        return {side: (forms.get(side, [""]), found[side]) for side in sides}

    def _best_form(self, side: str, forms: list[str], first: _RunningForm | Failed) -> _RunningForm:
        """Give a side's quickest form, ready to time.

        Each is timed beside the best so far, so that at most two hold memory at once.
        """
        best, trial = None, dict[str, Any]()
        for form in forms:
            try:
                if form != forms[0]:
                    self.progress(f"preparing {self.title}: {side}, {form}")
                    timed = self._warmed(self._opened(side, form, self._begin(side, form, with_memory=True)))
                elif isinstance(first, Failed):
                    raise first
                else:
                    timed = self._warmed(first)
            except Failed as error:
                trial[form] = str(error)
                continue
            trial[form] = 1.0
            if best:
                trial[form] = trial[best.form] * self._trial(best, timed)
                timed, slower = sorted([best, timed], key=lambda each: trial[each.form])
                slower.process.close()
            best = timed
        if not best:
            raise Failed(trial[forms[0]])
        best.trial = {form: each if isinstance(each, str) else each / trial[best.form] for form, each in trial.items()}
        return best

    def _trial(self, best: _RunningForm, other: _RunningForm) -> float:
        """The other form's time over the best one's. One round is enough if they are far apart."""
        pair, ratios = [best, other], list[float]()
        for _ in range(1 if _is_slow(pair) else TRIAL_ROUNDS):
            old, new = self._round(pair, pair)
            ratios.append(new / old)
            if min(ratios) > CLEAR_RATIO or max(ratios) < 1 / CLEAR_RATIO:
                break
        return statistics.median(ratios)

    def _begin(self, side: str, form: str, with_memory: bool) -> Process:
        process = self.servers.process(side)
        self.stack.callback(process.close)
        process.begin("open", form, self.file, self.target, self.demand, with_memory)
        return process

    def _opened(self, side: str, form: str, process: Process) -> _RunningForm:
        with _closed_on_failure(process):
            return _RunningForm(side, form, process, process.answer())

    def _warmed(self, timed: _RunningForm) -> _RunningForm:
        with _closed_on_failure(timed.process):
            timed.step_seconds = timed.process.ask("warm_up", WARM_UP_SECONDS)
        return timed

    def _rounds(self, running: list[_RunningForm], ceilings: set[str]) -> list[list[float]]:
        """Time all the rounds, and give each form's seconds per step in each.

        `ceilings` names the sides that are those.
        """
        compared, rounds = [each for each in running if each.side not in ceilings], []
        count = SLOW_ROUNDS if _is_slow(compared) else ROUNDS
        for number in range(count):
            self._restart([each for each in compared if _is_due(each, number, count)])
            rounds.append(self._round(running, compared))
        for timed in compared:
            timed.process.ask("finish")
        return [list(each) for each in zip(*rounds, strict=True)]

    def _restart(self, due: list[_RunningForm]) -> None:
        """Give forms new processes, since a process keeps its memory layout, which moves its timings."""
        for timed in due:
            timed.process.ask("finish")
            timed.process.close()
            timed.processes += 1
        for together in self._together(due):
            for timed in together:
                timed.process = self._begin(timed.side, timed.form, with_memory=False)
            for timed in together:
                timed.process.answer()
        for timed in due:
            timed.process.ask("warm_up", WARM_UP_SECONDS)

    def _together(self, sides: list[T]) -> list[list[T]]:
        """The groups that may open at once. Loading needs no quiet, but on a GPU cuDNN times its algorithms."""
        return [[side] for side in sides] if self.target.is_gpu else [sides]

    def _round(self, running: list[_RunningForm], compared: list[_RunningForm]) -> list[float]:
        """Time each form in a random order and then in its reverse, so that a steady drift cancels.

        All of the `compared` get as many groups in a slice, since the best of more groups would look quicker.
        """
        order = self.random.sample(range(len(running)), len(running))
        is_long = sum(each.step_seconds for each in compared) > LONG_ROUND_SECONDS
        order += [] if is_long and len(running) > 2 else order[::-1]
        groups, allowed = _groups(compared), affinity.cores()
        (core, *others), slices = self.random.sample(allowed, len(allowed)), [list[float]() for _ in running]
        for k in order:
            calls = math.ceil(GROUP_SECONDS / running[k].step_seconds)
            own = groups if running[k] in compared else max(_groups([running[k]]), 2)
            slices[k].append(running[k].process.ask("time", own, calls, core, others))
        return list(map(statistics.geometric_mean, slices))


@contextlib.contextmanager
def _closed_on_failure(process: Process) -> Iterator[None]:
    try:
        yield
    except Failed:
        process.close()
        raise


def _is_due(timed: _RunningForm, number: int, rounds: int) -> bool:
    """Whether a form gets a new process for this round. Those that it can afford share the rounds evenly."""
    affordable = 1 + int(RESTART_SECONDS / (timed.opened.seconds + timed.step_seconds + WARM_UP_SECONDS))
    return timed.processes <= number * min(affordable, rounds) // rounds


def _groups(running: list[_RunningForm]) -> int:
    """How many groups of steps a slice has."""
    return min(math.ceil(SLICE_SECONDS / min(each.step_seconds for each in running)), MOST_GROUPS)


def _is_slow(running: list[_RunningForm]) -> bool:
    return max(each.step_seconds for each in running) > SLOW_SECONDS


def _left_out(peer: Peer, scenario: Scenario, target: Target) -> Side | None:
    """The entry of a peer that cannot run this case or is not installed, or None if it can be timed."""
    if obstacle := peer.obstacle(scenario):
        return Side(peer.name, "unsuited", obstacle)
    if target.is_gpu and not peer.uses_gpus:
        return Side(peer.name, "unsuited", f"{peer.title} is timed only on the CPU")
    absence = peer.absence()
    return Side(peer.name, "missing", absence) if absence else None
