"""Times one workload on every side. Each side's quickest form is chosen by a trial, and then all take turns."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from tazza_bench.core.scenario import Scenario
from tazza_bench.core.target import Target
from tazza_bench.machine.quota import usable_cores
from tazza_bench.versus import processes
from tazza_bench.versus.peers.registry import Peer
from tazza_bench.versus.processes import Failed, Process, Servers
from tazza_bench.versus.result import ENGINE, Comparison, Side
from tazza_gate.system import affinity
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.progress import Progress

ROUNDS, SLOW_ROUNDS, TRIAL_ROUNDS = 10, 6, 3  # 6 still give a trimmed mean an interval; a trial only has to rank forms
SLOW_SECONDS = 0.5  # a workload with such steps gets fewer rounds, and one slice in each
GROUP_SECONDS = 1e-3  # quicker steps are timed in groups, so that the clock's own cost does not count
SLICE_SECONDS, MOST_GROUPS = 0.03, 5  # the first group of a slice finds cold caches and sleeping threads
WARM_UP_SECONDS = 0.02  # in a new process, which has already run its first step
RESTART_SECONDS = 1.0  # a side that starts within this gets a fresh process for every round


@dataclass
class _RunningForm:
    """One form of one side, in its process."""

    side: str
    form: str
    process: Process
    start_seconds: float
    step_seconds: float = math.nan
    peak_bytes: int | None = None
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
        exports = any(peer.reads_onnx for peer in peers if peer.name in names)
        self.progress(f"preparing {self.title}")
        with contextlib.closing(self.servers.process(ENGINE)) as first:
            self.demand, winograd = first.ask("describe", scenario, self.target, exports, self.file)
        if self.demand.threads > (usable := usable_cores()):
            raise BadInput(f"{self.demand.threads} threads would take turns on {usable} core(s); use fewer")
        ceilings = ["multiply-add" if self.demand.flops else "copy", "memory"]
        running = [self._best_form(name) for name in (ENGINE, *ceilings)]
        for name in names:
            try:
                running.append(self._best_form(name))
            except Failed as error:
                sides[name] = Side(name, "failed", str(error))
        self.progress(f"timing {self.title}")
        for timed, seconds in zip(running, self._rounds(running, set(ceilings)), strict=True):
            known = timed.form, timed.trial, timed.peak_bytes, timed.processes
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

    def _best_form(self, side: str) -> _RunningForm:
        """Start a side's quickest form.

        Each is timed beside the best so far, so that at most two hold memory at once.
        """
        with contextlib.closing(self.servers.process(side)) as process:
            forms: list[str] = process.ask("forms", self.file, self.target, self.demand)
        best, trial = None, dict[str, Any]()
        for form in forms:
            self.progress(f"preparing {self.title}: {side}, {form}")
            try:
                timed = self._start(side, form, with_memory=True)
            except Failed as error:
                trial[form] = str(error)
                continue
            trial[form] = 1.0
            if best:
                pair = [best, timed]
                turns = [self._round(pair, pair) for _ in range(1 if _is_slow(pair) else TRIAL_ROUNDS)]
                trial[form] = trial[best.form] * statistics.median(new / old for old, new in turns)
                timed, slower = sorted(pair, key=lambda each: trial[each.form])
                slower.process.close()
            best = timed
        if not best:
            raise Failed(trial[forms[0]])
        best.trial = {form: each if isinstance(each, str) else each / trial[best.form] for form, each in trial.items()}
        return best

    def _start(self, side: str, form: str, with_memory: bool) -> _RunningForm:
        started, process = time.monotonic(), self.servers.process(side)
        self.stack.callback(process.close)
        try:
            process.ask("open", form, self.file, self.target, self.demand)
            peak_bytes = process.ask("peak_bytes") if with_memory else None
            step_seconds = process.ask("warm_up", WARM_UP_SECONDS)
        except Failed:
            process.close()
            raise
        return _RunningForm(side, form, process, time.monotonic() - started, step_seconds, peak_bytes)

    def _rounds(self, running: list[_RunningForm], ceilings: set[str]) -> list[list[float]]:
        """Time all the rounds, and give each form's seconds per step in each.

        `ceilings` names the sides that are those.
        """
        compared, rounds = [each for each in running if each.side not in ceilings], []
        for number in range(SLOW_ROUNDS if _is_slow(compared) else ROUNDS):
            for timed in compared if number else ():
                if timed.start_seconds < RESTART_SECONDS:  # a process keeps its memory layout, which moves its timings
                    timed.process.ask("finish")
                    timed.process.close()
                    timed.process = self._start(timed.side, timed.form, with_memory=False).process
                    timed.processes += 1
            rounds.append(self._round(running, compared))
        for timed in compared:
            timed.process.ask("finish")
        return [list(each) for each in zip(*rounds, strict=True)]

    def _round(self, running: list[_RunningForm], compared: list[_RunningForm]) -> list[float]:
        """Time each form in a random order and then in its reverse, so that a steady drift cancels.

        All of the `compared` get as many groups in a slice, since the best of more groups would look quicker.
        """
        order = self.random.sample(range(len(running)), len(running))
        order += [] if _is_slow(compared) and len(running) > 2 else order[::-1]
        groups, allowed = _groups(compared), affinity.cores()
        (core, *others), slices = self.random.sample(allowed, len(allowed)), [list[float]() for _ in running]
        for k in order:
            calls = math.ceil(GROUP_SECONDS / running[k].step_seconds)
            own = groups if running[k] in compared else max(_groups([running[k]]), 2)
            slices[k].append(running[k].process.ask("time", own, calls, core, others))
        return list(map(statistics.geometric_mean, slices))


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
