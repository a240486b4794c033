"""Times a scenario's training with a process for each replica, under torchrun or under our own launcher."""

import time

from tazza_bench.core.scenario import RunLength, Scenario, Workload
from tazza_bench.core.target import SEED, Target
from tazza_bench.machine import description
from tazza_bench.running import one_process
from tazza_bench.running.events import QUIET_SECONDS, Listener, Progress, RankLayout, RunResult, Start
from tazza_bench.running.ranks import launcher, process, scaling
from tazza_bench.running.ranks.job import Job
from tazza_bench.running.ranks.rank import Rank
from tazza_bench.running.ranks.settings import Position
from tazza_bench.scenarios import SCENARIOS
from tazza_bench.scenarios.replicas import Replicated
from tazza_gate.system.errors import BadInput


def spread_over_ranks(scenario: Scenario, target: Target, position: Position | None) -> Replicated | None:
    """The case with a replica for each rank, or None if it runs in one process.

    `position` is this process's under torchrun, which then decides the number of replicas.
    """
    if not (isinstance(scenario, Replicated) and scenario.trains and target.backend == "pytorch"):
        if position and position.ranks > 1:
            able = " and ".join(name for name, kind in SCENARIOS.items() if issubclass(kind, Replicated))
            problem = f"only the training of {able} with --backend pytorch runs on several ranks"
            raise BadInput(f"{problem}; choose that, or run without torchrun")
        return None
    if not position and scenario.num_gpus == 1:
        return None
    if position and scenario.num_gpus not in (1, position.ranks):
        raise BadInput(f"--num_gpus is {scenario.num_gpus}, but torchrun starts {position.ranks} ranks; leave it out")
    if target.device.startswith("cuda:"):
        raise BadInput("each rank takes the GPU of its number; use --device cuda, and choose with CUDA_VISIBLE_DEVICES")
    if scenario.wants_profile():
        raise BadInput("ranks cannot be profiled; profile one replica, in one process")
    return scenario.with_replicas(position.ranks) if position else scenario


def start(job: Job, count: int, position: Position | None) -> None:
    """Become the rank at `position`, under torchrun, or else launch `count` ranks and wait for them."""
    if position:
        process.run_rank(job, position)
    launcher.launch(job, count)


def work(scenario: Replicated, asked_threads: int | None, listener: Listener, rank: Rank) -> None:
    """Prepare, time and check one rank's replica. Only rank 0 calls the listener."""
    import numpy as np

    rank.begin("preparing the workload", long=True)
    target, is_first = rank.target, rank.number == 0
    if len(set(rank.gather([(scenario, rank.settings.target, rank.settings.bucket_mb)]))) > 1:
        raise BadInput("the ranks were given different flags; use the same command on every machine")
    machines = rank.gather([description.summary(target)])
    with rank.on_own_cores():
        workload = scenario.prepare_replicas(target, np.random.default_rng([SEED, rank.number]), rank)
        single = scenario.with_replicas(1).workload(target) if is_first else None
        layout, length = _layout(rank, workload, machines), scenario.run_length(workload)
        notes = list(one_process.notes(scenario, target, workload, asked_threads))
        if not layout.alike_machines:
            notes.append("the machines differ, and the efficiency is against rank 0's")
        started = Start(scenario, rank.settings.target, workload, notes, machines[0], layout)
        if is_first:
            listener.started(started)
        after_turn = _ProgressReports(workload, length, listener) if is_first else lambda _: None
        timings = scaling.measure(rank, workload, single, length, after_turn)
    for each in (workload, single):
        rank.begin("checking the result", long=True)
        if each:
            each.verify()
        rank.meet()
    if single:
        rank.begin("writing the result", long=True)
        listener.finished(RunResult(started, timings.samples, timings.losses, scaling=timings.scaling(single.items)))


def _layout(rank: Rank, workload: Workload, machines: list[str]) -> RankLayout:
    has_cores = rank.has_cores_for(1 if rank.target.is_gpu else workload.threads)
    return RankLayout(
        count=rank.count,
        machines=rank.machines,
        library=rank.library,
        bucket_mb=rank.settings.bucket_mb,
        buckets=sum(program.operators.get("StartAllReduce", 0) for program in workload.programs),
        share_cores=not all(rank.gather([has_cores])),
        alike_machines=len(set(machines)) == 1,
    )


class _ProgressReports:
    """Called after each turn, it tells the listener of the progress once enough steps or seconds have passed."""

    def __init__(self, workload: Workload, length: RunLength, listener: Listener) -> None:
        self.workload, self.length, self.listener = workload, length, listener
        self.done, self.recent, self.reported_at = 0, list[float](), time.monotonic()

    def __call__(self, timings: scaling.Timings) -> None:
        self.done += len(timings.together[-1])
        self.recent += timings.together[-1]
        if len(self.recent) >= self.length.report_every or time.monotonic() - self.reported_at > QUIET_SECONDS:
            spent = sum(map(sum, [*timings.alone, *timings.together]))
            progress = Progress.of(self.workload, self.length, self.done, self.recent, timings.losses, spent)
            self.listener.progressed(progress)
            self.recent, self.reported_at = [], time.monotonic()
