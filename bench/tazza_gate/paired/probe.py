"""Runs inside the measured interpreter: a pytest plugin that calls each benchmark only when the gate says so.

The gate copies this one file there. It may import the standard library, pytest and pytest-benchmark, and must run on
Python 3.8. Messages are lines of JSON on a socket. The gate sends the settings and gets `collected`, then sends the
names to run. For each: `start` gets `ready`; a method of `Subject` gets `done`; `finish` gets `finished`.
A test that ends early answers any of them with `finished`.
"""

from __future__ import annotations

import contextlib
import gc
import importlib.machinery
import json
import os
import resource
import socket
import sys
import threading
from time import clock_gettime, perf_counter, process_time, thread_time
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

# A project's own options must not share out, store, limit or instrument the run.
OPTIONS: dict[str, Any] = {
    **dict.fromkeys(["benchmark_only", "benchmark_enable"], True),
    **dict.fromkeys(["benchmark_skip", "benchmark_disable", "usepdb", "lf", "stepwise", "collectonly"], False),
    **dict.fromkeys(["benchmark_json", "benchmark_save", "benchmark_autosave", "benchmark_cprofile", "xmlpath"]),
    **dict.fromkeys(["maxfail", "numprocesses", "timeout", "reruns"], 0),
    **{"benchmark_compare": [], "benchmark_compare_fail": None, "benchmark_histogram": [], "tx": [], "dist": "no"},
    "benchmark_max_time": "0.05",  # a suite that warms up by itself, in proportion to this, need not
    "tbstyle": "short",
}
MAX_TEXT = 4000


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.stream = socket.socket(fileno=descriptor).makefile("rwb")

    def send(self, event: str, **content: Any) -> None:
        self.stream.write(json.dumps({"event": event, **content}).encode() + b"\n")
        self.stream.flush()

    def receive(self) -> Any:
        return json.loads(self.stream.readline() or os._exit(1))  # the gate is gone


class Gpus:
    """The GPUs on which the test's own PyTorch holds memory. To touch another would make a context there."""

    def __init__(self) -> None:
        self.used: list[int] = []
        with contextlib.suppress(Exception):  # there may be no PyTorch, or a stand-in for it
            self.cuda = sys.modules["torch.cuda"]
            if self.cuda.is_initialized():
                self.used = [each for each in range(self.cuda.device_count()) if self.cuda.memory_reserved(each)]

    def wait(self) -> None:
        for each in self.used:
            self.cuda.synchronize(each)

    def restart_peak(self) -> None:
        for each in self.used:
            self.cuda.reset_peak_memory_stats(each)

    def peak_bytes(self) -> int:
        return sum(self.cuda.max_memory_allocated(each) for each in self.used)


class Subject:
    """What a test passed to `benchmark`, and the ways to call it. Each public method is one of the gate's orders."""

    def __init__(self, fixture: Any, target: Any, args: Any, kwargs: Any, setup: Any, teardown: Any) -> None:
        self.fixture, self.target, self.setup, self.teardown = fixture, target, setup, teardown
        self.arguments = args, kwargs or {}
        self.kept: list[Any] = []
        self.cores: set[int] = set()
        self.gpus = Gpus()

    def place(self, core: int | None, hold: bool) -> dict[str, Any]:
        """Move this thread to `core`, and keep the others off it. Without a core, free them all."""
        try:
            self.cores = self.cores or os.sched_getaffinity(0)
            for thread in _threads():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(thread, self.cores - {core} or self.cores)
            if core is not None:
                os.sched_setaffinity(0, {core})
                os.sched_setaffinity(0, {core} if hold else self.cores)
        except (AttributeError, OSError):
            return {"placed": False}
        return {"placed": True}

    def warm(self, calls: int, rounds: int, clock: Callable[[], float] = perf_counter) -> dict[str, Any]:
        """Also tells who did the work: this thread, helpers that stay, or threads and processes that came and went."""
        before, used, start = _threads(), _processor_seconds(), clock()
        answer = self.time(calls, rounds, keep=False)
        spent = {thread: now - before.get(thread, 0) for thread, now in _threads().items()}
        transient, elapsed = _processor_seconds() - used - sum(spent.values()), clock() - start
        own = spent.pop(threading.get_native_id(), 0) + answer["lost"]
        helpers = sum(each > 0.05 * elapsed for each in spent.values())
        return {**answer, "own": own / elapsed, "helpers": helpers, "transient": transient / elapsed}

    def time(self, calls: int, rounds: int, keep: bool) -> dict[str, Any]:
        with _stopwatch() as answer:
            seconds = [self._round(calls, keep) for _ in range(rounds)]
        if not self.gpus.used:  # a first call may be the first to use one
            self.gpus = Gpus()
        stats = self.fixture.stats or self.fixture._make_stats(calls)  # for tests that read them afterwards
        for each in seconds:
            stats.stats.update(each / calls)
        return {"seconds": seconds, "gpu": bool(self.gpus.used), **answer}

    def trace(self, calls: int) -> dict[str, Any]:
        """Unlike resident memory, this sees pages that were allocated and have not been touched yet."""
        import tracemalloc

        self.gpus.restart_peak()
        tracemalloc.start()
        try:
            for _ in range(calls):
                self._round(1)
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        gpu_bytes = getattr(self.fixture, "tazza_gpu_bytes", None) or Gpus().peak_bytes()
        return {"peak_bytes": peak_bytes, "gpu_bytes": int(gpu_bytes)}

    def profile(self, calls: int, rounds: int) -> dict[str, Any]:
        """Seconds per call in each part, as `[file, name, seconds]`."""
        if handed := getattr(self.fixture, "tazza_parts", None):
            steps = [handed() for _ in range(calls * rounds)]
            parts = [("", str(name), float(seconds)) for step in steps for name, seconds in step.items()]
        else:
            import cProfile

            profiler = cProfile.Profile()
            for _ in range(rounds):
                self._round(calls, around=profiler)
            parts = [(*_located(entry.code), entry.inlinetime) for entry in profiler.getstats()]
        own = __file__, getattr(sys.modules.get("cProfile"), "__file__", None)
        shown = [part for part in parts if part[0] not in own and "_lsprof" not in part[1]]
        return {"parts": [(file, name, seconds / calls / rounds) for file, name, seconds in shown]}

    def result(self) -> Any:
        if not self.kept:
            self.time(1, 1, keep=True)
        return self.kept[0]

    def _round(
        self,
        calls: int,
        keep: bool = False,
        around: Any = contextlib.nullcontext(),  # noqa: B008
        clock: Callable[[], float] = perf_counter,  # bound here, out of reach of a test that fakes the time
    ) -> float:
        args, kwargs = (self.setup and self.setup()) or self.arguments
        target, loop, pause = self.target, range(calls - keep), self.fixture._disable_gc and gc.isenabled()
        self.kept.clear()
        wait = self.gpus.used and self.gpus.wait
        if wait:  # for what the setup has queued
            wait()
        if pause:
            gc.disable()
        try:
            with around:
                start = clock()
                for _ in loop:
                    target(*args, **kwargs)
                if keep:
                    self.kept.append(target(*args, **kwargs))
                if wait:  # or the work would go untimed, and run on during the other side's turn
                    wait()
                seconds = clock() - start
        finally:
            if pause:
                gc.enable()
        if self.teardown:
            self.teardown(*args, **kwargs)
        return seconds


class Plugin:
    def __init__(self, channel: Channel, root: str, files: list[str] | None, lenient: bool) -> None:
        self.channel, self.root, self.files, self.lenient = channel, root, files and set(files), lenient
        self.served = self.sees_models = False
        self.uncollected: dict[str, dict[str, Any]] = {}
        self.outcome: dict[str, Any] = {}
        self.reported: set[str] = set()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Iterator[None]:
        early_config.known_args_namespace.cov_source = []
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        from pytest_benchmark.fixture import BenchmarkFixture

        def plain(fixture: Any, target: Any, /, *args: Any, **kwargs: Any) -> Any:
            return self.serve(fixture, target, args, kwargs, {})

        def pedantic(fixture: Any, target: Any, args: Any = (), kwargs: Any = None, **declared: Any) -> Any:
            return self.serve(fixture, target, args, kwargs, declared)

        BenchmarkFixture._raw, BenchmarkFixture._raw_pedantic = plain, pedantic
        vars(config.option).update({name: value for name, value in OPTIONS.items() if hasattr(config.option, name)})
        config.option.benchmark_storage = os.path.join(os.environ["TMPDIR"], "storage")
        self.sees_models = config.pluginmanager.has_plugin("tazza_bench.plugin")
        if self.lenient:  # a file that only the other side has must not stop the rest
            config.args[:] = [each for each in config.args if os.path.exists(each.split("::")[0])] or config.args
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Iterator[None]:
        path = self.relative(collector.path)
        self.sees_models |= collector.path.name == "pyproject.toml"  # a conftest.py has loaded the plugin since
        if (
            self.files
            and isinstance(collector, pytest.Module)
            and path not in self.files
            and os.path.isfile(collector.path)
        ):
            vars(collector)["collect"] = list  # importing a large suite's other tests would slow every start
        report = (yield).get_result()  # type: ignore[attr-defined]
        if not report.passed:
            self.uncollected[path] = _described(report)

    def pytest_runtestloop(self, session: Any) -> bool:
        items = {self.name(item): item for item in session.items if "benchmark" in getattr(item, "fixturenames", ())}
        found = {
            name: (self.relative(item.path), _fingerprint(item)) if not self.files else ()
            for name, item in items.items()
        }
        option = session.config.option
        asked = {"sees_models": self.sees_models, "paths": option.file_or_dir, "keyword": option.keyword}
        self.channel.send(
            "collected", benchmarks=found, uncollected=self.uncollected, modules=self.new_modules(), **asked
        )
        names = self.channel.receive()
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        gc.collect()
        gc.freeze()  # keeps the collection before each benchmark quick
        at_rest, waiting = _memory("VmRSS", restart=True), [items[name] for name in reversed(names) if name in items]
        for name in names:
            self.channel.receive()
            resident = None
            if name in items:
                self.outcome = {"outcome": "skipped", "message": "it never calls `benchmark`"}
                item, before, self.served = waiting.pop(), _memory("VmRSS", restart=True), False
                item.ihook.pytest_runtest_protocol(item=item, nextitem=waiting[-1] if waiting else None)
                if before:  # what earlier benchmarks left behind is not this one's
                    resident = at_rest + max(self.outcome.pop("high_water", before) - before, 0)
            else:
                absent = {"outcome": "failed", "message": "pytest did not collect it", "absent": True}
                causes = [why for path, why in self.uncollected.items() if name.startswith((f"{path}::", f"{path}/"))]
                self.outcome = {**absent, **next(iter(causes), {})}
            self.channel.send("finished", **self.outcome, resident=resident, modules=self.new_modules())
        return True

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not report.passed and self.outcome["outcome"] != "failed":
            self.outcome = _described(report)

    def serve(self, fixture: Any, target: Any, args: Any, kwargs: Any, declared: dict[str, Any]) -> Any:
        subject = Subject(fixture, target, args, kwargs, declared.pop("setup", None), declared.pop("teardown", None))
        if self.served:  # a plugin is running a failed test again
            return subject.result()
        self.served = True
        gc.collect()  # both sides then meet their collections at the same calls
        single = bool(subject.setup or subject.teardown)
        self.channel.send("ready", declared=declared, single=single, gpu=bool(subject.gpus.used))
        self.outcome = {"outcome": "skipped", "message": "the timed call raises an exception"}  # if the test expects it
        try:
            while (order := self.channel.receive())["do"] != "finish":
                self.channel.send("done", **getattr(subject, order.pop("do"))(**order))
        finally:
            if subject.cores:
                subject.place(None, hold=False)
        result = subject.result()
        counts = {str(name): int(count) for name, count in getattr(fixture, "tazza_counts", {}).items()}
        self.outcome = {"outcome": "passed", "high_water": _memory("VmHWM"), "counts": counts}
        return result

    def name(self, item: Any) -> str:
        """Like pytest's own, but independent of its root folder and of where this side lies."""
        return f"{self.relative(item.path)}::{item.nodeid.partition('::')[2]}".replace(self.root + os.sep, "")

    def relative(self, path: Any) -> str:
        return str(path).replace(self.root + os.sep, "", 1)

    def new_modules(self) -> dict[str, str]:
        files = {}
        for name in set(sys.modules) - self.reported:
            with contextlib.suppress(Exception):  # looked up directly, so that a lazy module stays unloaded
                files[name] = os.fspath(object.__getattribute__(sys.modules[name], "__dict__")["__file__"])
            self.reported.add(name)
        return files


class OwnCodeFirst:
    """An editable install may have put an import hook ahead of the search path."""

    def __init__(self, names: list[str]) -> None:
        self.names = set(names)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return importlib.machinery.PathFinder.find_spec(name, path) if name.partition(".")[0] in self.names else None


def _described(report: Any) -> dict[str, Any]:
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"
        return {"outcome": "skipped", "message": reason.replace("Skipped: ", "", 1)[:300]}
    text = str(report.longrepr)
    marked = "\n".join(
        line[1:].strip() for line in text.rpartition("\n\nDuring handling")[2].splitlines() if line[:2] == "E "
    )
    message = getattr(getattr(report.longrepr, "reprcrash", None), "message", None) or marked or text
    return {"outcome": "failed", "message": message.strip().partition("\n")[0][:300], "details": text[-MAX_TEXT:]}


def _fingerprint(item: Any) -> str:
    """The same for a benchmark that was only renamed or moved."""
    code = getattr(getattr(item, "function", None), "__code__", None)
    if code is None:
        return str(item.nodeid)
    constants = [each for each in code.co_consts if not hasattr(each, "co_code") and "<locals>" not in repr(each)]
    return repr([code.co_names, code.co_varnames, constants, item.name.partition("[")[2]])


def _located(code: Any) -> tuple[str, str]:
    return ("", code) if isinstance(code, str) else (code.co_filename, getattr(code, "co_qualname", code.co_name))


def _threads() -> dict[int, float]:
    """The processor time of each of this process's threads, where the system lists them."""
    seconds = {}
    for thread in map(int, os.listdir("/proc/self/task") if os.path.isdir("/proc/self/task") else ()):
        with contextlib.suppress(OSError):
            seconds[thread] = clock_gettime(~thread << 3 | 6)  # how Linux numbers a thread's clock
    return seconds


def _processor_seconds() -> float:
    return process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


@contextlib.contextmanager
def _stopwatch(wall: Any = perf_counter, own: Any = thread_time) -> Iterator[dict[str, float]]:
    """Finds the wall time, and how much of it this thread lost to other programs or to a virtual machine's host.

    If the thread never slept, that is all but its processor time. If it did, only its waits for a core are known.
    """

    def read() -> tuple[float, float, float, float]:
        scheduled = _read("/proc/thread-self/schedstat").split()
        sleeps = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw if scheduled else 0
        return wall(), own(), int(scheduled[1]) / 1e9 if scheduled else 0, sleeps

    answer: dict[str, float] = {}
    before = read()
    yield answer
    after = read()
    elapsed, ran, waited, sleeps = (after[each] - before[each] for each in range(4))
    is_counted = before[3] > 0  # it has slept for each order, so a system that says otherwise does not count
    answer.update(elapsed=elapsed, lost=max(elapsed - ran if is_counted and not sleeps else waited, 0))


def _memory(key: str, restart: bool = False) -> int:
    """Bytes, or 0 where the system does not tell. `restart` forgets the peak so far."""
    if restart:
        with contextlib.suppress(Exception):  # freed heap would hide the next benchmark's growth
            __import__("ctypes").CDLL(None).malloc_trim(0)
        try:
            with open("/proc/self/clear_refs", "w") as control:
                control.write("5")
        except OSError:
            return 0
    return int((_read("/proc/self/status").partition(f"{key}:".encode())[2] or b"0").split()[0]) * 1024


def _read(path: str, opener: Any = open) -> bytes:
    try:
        with opener(path, "rb", buffering=0) as file:
            return bytes(file.read())
    except OSError:
        return b""


def _write_no_bytecode_in(folder: str) -> None:
    loader: Any = importlib.machinery.SourceFileLoader
    write = loader.set_data
    loader.set_data = lambda self, path, *rest, **options: (
        None if os.path.realpath(path).startswith(folder + os.sep) else write(self, path, *rest, **options)
    )


def main() -> None:
    channel = Channel(int(sys.argv[1]))
    settings = channel.receive()
    sys.path[:] = dict.fromkeys(settings["paths"] + sys.path[1:])
    sys.meta_path.insert(0, OwnCodeFirst(settings["own"]))
    sys.argv[:] = ["pytest", *settings["arguments"]]
    _write_no_bytecode_in(settings["work_tree"])
    plugin = Plugin(channel, settings["root"], settings["files"], settings["lenient"])
    channel.send("ended", code=int(pytest.main([*sys.argv[1:], "-s", "-p", "no:randomly"], plugins=[plugin])))


if __name__ == "__main__":
    main()
