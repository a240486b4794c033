"""The end of a pytest run: the table of scenarios, and the comparison with saved runs."""

from collections import Counter, defaultdict
from collections.abc import Generator
from typing import Any

import pytest

from tazza_bench.core.record import where
from tazza_bench.machine import gpu_timing
from tazza_bench.pytest_support import baselines, table
from tazza_bench.pytest_support.internals import of_benchmark
from tazza_bench.pytest_support.stash import DECLARED, PEER, SIZE, TARGET, lacks_gpu
from tazza_bench.scenarios import SCENARIOS

# Whoever gives one of these options is asking for pytest-benchmark's own table.
STOCK_TABLE_OPTIONS = ("compare", "compare_fail", "histogram", "columns", "cprofile", "time_unit", "verbose")


class Summary:
    """The part of the plugin that shows the scenarios' timings, and decides which saved ones they are compared with."""

    def __init__(self, config: pytest.Config) -> None:
        self.config, self.target, self.peer = config, config.stash[TARGET], config.stash[PEER]
        self.saved_runs: list[dict[str, Any]] = []  # those that --benchmark-compare names

    @pytest.hookimpl(wrapper=True)
    def pytest_benchmark_group_stats(self, config: pytest.Config) -> Generator[None, Any, Any]:
        """Keep scenarios out of pytest-benchmark's table, which rates cases against each other though their work
        differs.
        """
        groups = yield
        wanted = any(config.getoption(f"benchmark_{option}") for option in STOCK_TABLE_OPTIONS)
        ours = {*SCENARIOS, *config.stash.get(DECLARED, ()), *(each["scenario"] for each in self._records())}
        return [(name, cases) for name, cases in groups if wanted or name not in ours]

    def pytest_benchmark_compare_machine_info(self, compared_benchmark: dict[str, Any]) -> None:
        self.saved_runs.append(compared_benchmark)

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # pytest-benchmark compares at the start of its own wrapper
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        """Compare only the cases that were saved with the same settings, and fail a limit that was checked against
        none.
        """
        records, saved_cases, has_compared = self._records(), of_benchmark.saved_cases(self.config), False
        for saved, cases in zip(self.saved_runs, saved_cases, strict=True):
            comparable = baselines.comparable(records, saved)
            has_compared |= bool(comparable)
            for name in set(map(baselines.full_name, records)) - comparable:
                cases.pop(name, None)
        yield
        has_limit = saved_cases and of_benchmark.fails_on_regression(self.config)
        if has_limit and not has_compared and (records or lacks_gpu(self.config)):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(tryfirst=True)  # on a regression, pytest-benchmark's summary raises
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
        if (results := self._results()) and not config.getoption("benchmark_quiet"):
            place = f", on {where(self.target)}" * (self.target.backend == "pytorch")
            if self.peer:
                place = f", in {self.peer.title} {self.peer.version} and not the engine"
            terminalreporter.section(f"tazza: time per step, {config.stash[SIZE]} size{place}")
            for line, is_heading in table.lines(results):
                terminalreporter.line(line, bold=is_heading)
        skips = terminalreporter.stats.get("skipped", []) if self.peer else []
        for reason, count in Counter(str(each.longrepr[2]).removeprefix("Skipped: ") for each in skips).items():
            terminalreporter.line(f"tazza: warning: skipped {count} case(s): {reason}", yellow=True)
        for warning, cases in self._clock_warnings().items():
            where_seen = cases[0] if len(cases) == 1 else f"{len(cases)} cases"
            terminalreporter.line(f"tazza: warning: {where_seen}: {warning}", yellow=True)
        for saved in self.saved_runs:
            for warning in baselines.warnings(self._records(), saved):
                terminalreporter.line(f"tazza: warning: {warning}", yellow=True)

    def _clock_warnings(self) -> dict[str, list[str]]:
        """Each warning about a GPU's clocks, with the cases that it concerns."""
        found = defaultdict(list)
        for record in (each for each in self._records() if "gpu_clocks" in each):
            for warning in gpu_timing.warnings(record["gpu_clocks"]):
                found[warning].append(f"{record['scenario']}[{record['case']}]")
        return found

    def _results(self) -> list[table.Row]:
        """The scenarios' timings, whichever process took them."""
        return [
            table.Row(each.extra_info, each.stats.iqr / each.stats.median if each.stats.rounds > 3 else None)
            for each in of_benchmark.timings(self.config)
            if each.extra_info.keys() >= {"scenario", "case"} and each.fullname == baselines.full_name(each.extra_info)
        ]

    def _records(self) -> list[baselines.Record]:
        return [result.record for result in self._results()]
