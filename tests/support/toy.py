"""Small git repositories with a pytest-benchmark suite, for the gate to measure."""

import json
import os
import subprocess
import sys
import textwrap

import psutil

from tazza_gate.system.scratch import MARK

# A toy's calls cost what its library says, on a clock that nothing else moves. So no verdict depends on the machine.
SCRIPTED_CLOCK = """
import gc, time

gc.set_threshold(100_000)  # for a quick start
now = [0.0]


def spend(seconds):
    now[0] += seconds


def read():
    now[0] += 1e-9
    return now[0]


time.perf_counter = time.thread_time = read
"""
LIBRARY = """
from sitecustomize import spend


def work():
    spend({seconds})
    return 42
"""
BENCHMARK = """
import lib


def test_work(benchmark):
    assert benchmark(lib.work) == 42
"""
# Scripted timings have no noise, so two pairs decide as well as six. Profiling and tracing allocations take further
# processes, so they are left to the tests that ask for `profiled`, `traced` or `thorough`.
HURRIED = """
import os, sys
from tazza_gate.paired import rule
rule.LOOKS, rule.TWO_SPEEDS = (2, 4, *rule.LOOKS), 1e-9
from tazza_gate.paired import allocations, explanation, ratios
ratios.FEWEST_PAIRS = 1
ratios.USUAL = ratios.CAREFUL = ratios.ROUGH = ratios.Precision(0, 1, 1)
if "PROFILED" not in os.environ:
    explanation.PROFILED_PAIRS = 0
if "WATCHED" not in os.environ:  # most toys are gated for what they do, with no change that matters
    from tazza_gate.paired import reach
    reach.Change.out_of_reach = lambda *_: set()
if "TRACED" not in os.environ:
    allocations.check = lambda *_: None
from tazza_bench.cli import main
sys.exit(main())
"""
# asv's own kinds of environment install packages. This one is the running interpreter, with asv's own checkouts.
PLUGIN = """
import os, sys
from asv.environment import Environment


class Borrowed(Environment):
    tool_name = "borrowed"
    matches = classmethod(lambda cls, python: True)

    def __init__(self, conf, python, requirements, variables):
        self._python, self._requirements = python, requirements
        super().__init__(conf, python, requirements, variables)

    def _setup(self):
        os.makedirs(folder := os.path.join(self._path, "bin"))
        for name in ("python", "pip"):
            with open(os.path.join(folder, name), "w") as file:
                file.write(f'#!/bin/sh\\nexec "{sys.executable}" "$@"\\n')
            os.chmod(file.name, 0o755)

    def run(self, arguments, **options):
        return self.run_executable("python", arguments, **options)
"""
CONFIG = {
    "version": 1,
    "project": "toy",
    "repo": ".",
    "branches": ["main"],
    "plugins": [".borrowed"],
    "environment_type": "borrowed",
    **{f"{name}_dir": f".asv/{name}" for name in ("env", "results", "html")},
    **{f"{name}_command": [] for name in ("build", "install", "uninstall")},
}
ASV_FILES = {
    "borrowed.py": PLUGIN,
    "benchmarks/__init__.py": "",
    "asv.conf.json": json.dumps(CONFIG),
    ".gitignore": ".asv/\n__pycache__/\n",
}
UNCONFIGURED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def library(seconds=0.01):
    return LIBRARY.format(seconds=seconds)


class Toy:
    def __init__(self, folder):
        self.root, self.outside = folder / "my project", folder
        self.is_hurried = True
        for name in ("clock", "temporary"):
            (folder / name).mkdir()
        (folder / "clock/sitecustomize.py").write_text(SCRIPTED_CLOCK)
        self.variables = {
            **UNCONFIGURED,
            "PYTHONPATH": str(folder / "clock"),
            "TMPDIR": str(folder / "temporary"),
            "VIRTUAL_ENV": "",
            "CONDA_PREFIX": "",
            "PYTEST_ADDOPTS": "",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # for a quick start
            "PYTEST_PLUGINS": "pytest_benchmark.plugin",
        }
        self.root.mkdir()
        self.git("init", "-b", "main")

    def git(self, *words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *words]
        done = subprocess.run(
            command, cwd=self.root, env={**os.environ, **UNCONFIGURED}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(textwrap.dedent(text))

    def commit(self, files, message="Change"):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def begin(self, files=()):
        """A library and its benchmark on main, and a branch to change them on."""
        self.commit({"lib.py": library(), "test_speed.py": BENCHMARK, **dict(files)})
        self.git("switch", "-c", "topic")

    def start(self, *arguments, cwd=".", **options):
        command = [
            sys.executable,
            "-P",
            *(["-c", HURRIED] if self.is_hurried else ["-m", "tazza_bench"]),
            "gate",
            "--json",
            self.outside / "result.json",
            *arguments,
        ]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            command, cwd=self.root / cwd, env={**os.environ, **self.variables}, **streams, **options
        )

    def gate(self, *arguments, cwd="."):
        """Runs the real command, and checks what must hold however it ends."""
        (saved := self.outside / "result.json").unlink(missing_ok=True)
        before = self.snapshot()
        process = self.start(*arguments, cwd=cwd)
        out, err = process.communicate(timeout=600)
        assert "Traceback" not in err, err
        assert self.snapshot() == before
        assert self.leftovers() == []
        return Outcome(process.returncode, out, err, json.loads(saved.read_text()) if saved.exists() else None)

    def snapshot(self):
        paths = [path for path in self.root.rglob("*") if ".venv" not in path.parts]
        return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in paths}

    def leftovers(self):
        processes = psutil.process_iter(["environ", "status"])
        ours = [each for each in processes if (each.info["environ"] or {}).get(MARK, "").startswith(str(self.outside))]
        return [*ours, *(self.outside / "temporary").iterdir()]


class Outcome:
    def __init__(self, code, out, err, result):
        self.code, self.out, self.err, self.result = code, out, err, result
        self.benchmarks = {each["name"].partition("::")[2]: each for each in result["benchmarks"]} if result else {}
        self.verdicts = {name: each["verdict"] for name, each in self.benchmarks.items()}
        self.remarks = "\n".join(result["errors"] + result["warnings"]) if result else ""

    def __repr__(self):
        return f"exit {self.code}\n{self.out}\n{self.err}"
