"""Times one case of a scenario with pytest-benchmark's fixture."""

from typing import Any

import pytest

from tazza_bench.core import frameworks, timing
from tazza_bench.core.record import record
from tazza_bench.core.scenario import Scenario, Workload
from tazza_bench.machine import description, gpu_timing
from tazza_bench.pytest_support import baselines, options
from tazza_bench.pytest_support.internals import of_benchmark
from tazza_bench.pytest_support.stash import GPU, PEER, TARGET
from tazza_bench.versus.peers.registry import Unsuited


class Timer:
    """Called with a case, it prepares it, times it with `benchmark`, checks its result, and records it."""

    def __init__(self, benchmark: Any, config: pytest.Config) -> None:
        self.benchmark, self.budget = benchmark, options.budget(config)
        self.target, self.peer = config.stash[TARGET], config.stash[PEER]
        if self.target.is_gpu:
            config.stash[GPU].skip_if_absent()

    def __call__(self, case: Scenario) -> None:
        import tazza

        try:
            return self._prepare_and_time(case)
        except Unsuited as error:
            pytest.skip(str(error))
        except tazza.LimitError as error:
            reason = str(error)
            of_benchmark.mark_failed(self.benchmark)
        pytest.fail(reason, pytrace=False)  # from outside the handler, whose frames hold the case's memory

    def close(self) -> None:
        """Let go of the workload. pytest-benchmark keeps the fixture, which would keep every case's memory."""
        self.benchmark.tazza_parts = None

    def _prepare_and_time(self, case: Scenario) -> None:
        from tazza_bench.versus.peers import tracking

        if obstacle := case.obstacle(self.target):
            pytest.skip(obstacle)
        with tracking.workload(self.peer, case, self.target, self.budget) as workload:
            self.benchmark.group = case.name
            self._describe_for_gate(workload)
            self._time(case, workload)
            self._check(workload)
            if self.benchmark.stats:
                self._record(case, workload)

    def _describe_for_gate(self, workload: Workload) -> None:
        """Leave on the fixture what `tazza gate` times the step and explains a change with."""
        self.benchmark.tazza_is_warm = True
        self.benchmark.tazza_counts = workload.counts()
        self.benchmark.tazza_parts = workload.operator_seconds if workload.programs or workload.runtime else None
        self.benchmark.tazza_gpu_bytes = workload.peak_bytes if self.target.is_gpu and workload.programs else None

    def _time(self, case: Scenario, workload: Workload) -> None:
        """Time the step. The gate has its own loop, in which the two sides share the GPU's clocks."""
        if self.benchmark.disabled:
            self.benchmark(workload.step)
            return
        watch = gpu_timing.watch(case, self.target) if of_benchmark.is_own(self.benchmark) else None
        flush, after = gpu_timing.flusher(case, self.target), watch.after_sample if watch else None

        def sample(step: timing.Step, rounds: int, calls: int) -> None:
            self.benchmark.pedantic(step, setup=flush, teardown=after, rounds=rounds, iterations=1 if flush else calls)

        timing.measure(workload.step, self.budget, sample)
        if watch:
            kept, self.benchmark.extra_info["gpu_clocks"] = watch.sift(of_benchmark.samples(self.benchmark.stats))
            of_benchmark.replace_samples(self.benchmark.stats, kept)

    def _check(self, workload: Workload) -> None:
        if getattr(self.benchmark, "tazza_is_checked", False):  # by an earlier pair of the gate's processes
            return
        try:
            workload.verify()
        except BaseException:
            of_benchmark.mark_failed(self.benchmark)  # or the timing of a wrong result would be saved
            raise

    def _record(self, case: Scenario, workload: Workload) -> None:
        timed, info = self.benchmark.stats, self.benchmark.extra_info
        if case.origin and not hasattr(self.benchmark, "tazza_is_checked"):  # the gate takes its own counts
            workload = frameworks.counted(workload, timed.stats.median)
        info.update(record(case, self.target, workload, timed.stats.median, description.describe(self.target)))
        how = {"warmup": True, "max_time": self.budget.seconds, "min_time": self.budget.round_seconds}
        of_benchmark.relabel(timed, baselines.full_name(info), f"@{workload.peer.name}" if workload.peer else "", how)
