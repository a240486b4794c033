"""The controller hands the workers' samples to pytest-benchmark, which saves and compares them as if they were its."""

import bisect
import json
import os
import uuid
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import pytest

from tazza_bench.core.target import VARIABLES
from tazza_bench.machine import description
from tazza_bench.pytest_support.internals import of_benchmark, of_pytest, of_xdist
from tazza_bench.pytest_support.parallel import KEY, Instructions, checked_out
from tazza_bench.pytest_support.stash import MESSAGES
from tazza_gate.system import affinity
from tazza_gate.system.errors import BadInput

MOST_LISTED = 10  # a lost worker can leave hundreds of cases without a result
SETTINGS = [f"TAZZA_{name.upper()}" for name in (*VARIABLES, "size")]


class Controller:
    """The part of the plugin that runs in xdist's main process."""

    def __init__(self, config: pytest.Config) -> None:
        self.config, self.run, option = config, uuid.uuid4().hex, of_xdist.options(config)
        self.paths: list[str] = []  # to collect, if xdist does not pass them on
        self.positions: list[int] = []  # of the results so far, in a serial run
        self.unreported: dict[str, None] = {}  # the ids of the tests without a result, in order
        self.lost: list[str] = []
        self.connecting: list[of_xdist.Address] = []  # the workers that have not started yet
        self.commit = None if option.numprocesses else checked_out()  # local workers share this folder
        if option.dist == "each":
            raise BadInput("--dist each would save every case several times under one name; use --dist load")
        if option.benchmark_cprofile:
            raise BadInput("--benchmark-cprofile needs a run in one process; leave out -n and --tx")
        if option.numprocesses:
            affinity.divide([affinity.cores()] * len(option.tx))
        elif option.maxworkerrestart is None:
            option.maxworkerrestart = "0"  # xdist would crash on trying to reach a lost runner again
        option.dist = "load" if option.dist == "no" else option.dist
        option.maxschedchunk = option.maxschedchunk or 1  # a case takes far longer than asking for the next

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None]:
        connection_errors = of_xdist.connection_errors()
        try:
            yield
        except connection_errors as error:
            if not self.connecting:
                raise
            reason = f"the worker {self.connecting[0]} could not be started, so nothing was measured: {error}"
            raise pytest.exit.Exception(reason, pytest.ExitCode.INTERNAL_ERROR) from None

    def pytest_xdist_setupnodes(self, specs: Sequence[of_xdist.Address]) -> None:
        """Make each runner use its own copy of the project, with this run's size and backend.

        xdist would copy pytest into that folder, and then refuse any argument that is a path.
        """
        config, self.connecting = self.config, list(specs)
        for address in specs:
            of_xdist.add_variables(address, {name: os.environ[name] for name in SETTINGS if name in os.environ})
        if of_xdist.stop_copying_pytest(config):
            self.paths = config.option.file_or_dir
            of_pytest.replace_arguments(config, without_paths(config.invocation_params.args, self.paths))

    def pytest_configure_node(self, node: of_xdist.Node) -> None:
        of_xdist.send_to_worker(node, KEY, tuple(Instructions(self.run, self.paths, self.commit)))
        del self.connecting[:1]

    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        if not self.lost:  # or this is a replacement, and some have been reported
            self.unreported.update(dict.fromkeys(ids))

    def pytest_testnodedown(self, node: of_xdist.Node, error: object) -> None:
        if error:
            self.lost.append(of_xdist.describe(node))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if text := vars(report).pop(KEY, None):
            sent = json.loads(text)
            self.unreported.pop(report.nodeid, None)
            if sent.get("has_compiled") and MESSAGES in self.config.stash:  # a worker's own output is not shown
                self.config.stash[MESSAGES].announce()
            for packed in sent["benchmarks"]:
                self.positions.insert(index := bisect.bisect(self.positions, sent["position"]), sent["position"])
                of_benchmark.timings(self.config).insert(index, of_benchmark.unpacked(packed))

    def pytest_benchmark_update_json(self, output_json: dict[str, Any]) -> None:
        """Name the workers' processors in the file's `machine_info`, since the controller may have timed nothing."""
        names = {_cpu(each["extra_info"]) for each in output_json["benchmarks"]}
        if names - {description.describe()["cpu"]}:
            output_json["machine_info"] = {
                **output_json["machine_info"],
                "cpu": {"brand_raw": " + ".join(sorted(names))},
            }

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        would_pass = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if would_pass and (self.lost or self.unreported):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(tryfirst=True)  # on a regression, pytest-benchmark's summary raises
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if described := list(self._workers()):
            terminalreporter.section("tazza: workers")
        for line in described:
            terminalreporter.line(line)
        for worker in self.lost:
            terminalreporter.line(f"tazza: error: lost the worker {worker}", red=True)
        if self.unreported:
            terminalreporter.line(f"tazza: error: no result came back for {len(self.unreported)} case(s):", red=True)
            for name in list(self.unreported)[:MOST_LISTED]:
                terminalreporter.line(f"  {name}")

    def _workers(self) -> Iterator[str]:
        infos = [each.extra_info for each in of_benchmark.timings(self.config) if not each.has_error]
        for name, count in sorted(Counter(info["sharing"]["worker"] for info in infos).items()):
            own = [info for info in infos if info["sharing"]["worker"] == name]
            shared = [info["sharing"] for info in own if not info["sharing"]["alone"]]
            line = f"{name}: {_cpu(own[0])}; {count - len(shared)} case(s) alone"
            if shared:
                cores = f"on core(s) {','.join(map(str, shared[0]['cores']))}" if shared[0]["cores"] else "unpinned"
                line += f", {len(shared)} {cores} beside {shared[0]['workers'] - 1} other worker(s)"
            yield line


def without_paths(arguments: Sequence[object], positional: Sequence[str]) -> tuple[str, ...]:
    """Drop the positional arguments, and join each value that happens to be a path to its option.

    xdist takes any argument that exists as a path for one to collect.
    """
    kept: list[str] = []
    for argument in map(str, arguments):
        if argument in positional:
            continue
        if kept and kept[-1].startswith("-") and os.path.exists(argument.partition("::")[0]):
            kept[-1] += f"={argument}" if kept[-1].startswith("--") else argument
        else:
            kept.append(argument)
    return tuple(kept)


def _cpu(info: dict[str, Any]) -> str:
    """The processor in a result's `extra_info`. A project's own benchmark may have put anything under `machine`."""
    return str(info["machine"].get("cpu") if isinstance(info["machine"], dict) else info["machine"])
