"""Two projects for the nightly: one with real asv and the real gate, and one where both read a commit's costs."""

import contextlib
import json
import math
import os
import re
import subprocess
import sys

import pytest

from support.processes import ROOT
from support.toy import ASV_FILES, BENCHMARK, HURRIED, Toy, library
from tazza_gate.nightly import hardware, night
from tazza_gate.nightly.asv_internals import AsvEnvironment
from tazza_gate.nightly.options import NightOptions
from tazza_gate.nightly.project import AsvProject
from tazza_gate.paired import gate
from tazza_gate.result import Benchmark, Origin, Result
from tazza_gate.system.git import Repository
from tazza_gate.system.scratch import Scratch

MACHINE = {"machine": "box", "os": "Linux 6.8", "arch": "x86_64", "num_cpu": "4", "ram": "16GB", "gpu": "none"}


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    return folder


class Project(Toy):
    def __init__(self, folder):
        super().__init__(folder)
        self.calls, self.store = folder / "calls", self.root / ".asv/results"
        self.variables |= {"CALLS": str(self.calls)}
        self.variables["PYTHONPATH"] += os.pathsep + str(ROOT / "bench")
        self.first = self.commit({"lib.py": library(), "test_speed.py": BENCHMARK, **ASV_FILES})

    def start(self, *arguments, command=("-c", HURRIED, "nightly")):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        environment = {**os.environ, **self.variables}
        return subprocess.Popen([sys.executable, *command, *arguments], cwd=self.root, env=environment, **streams)

    def nightly(self, *arguments, machine="box"):
        saved = self.outside / "report.json"
        process = self.start("--machine", machine, "--json", saved, *arguments)
        out, err = process.communicate(timeout=600)
        assert "Traceback" not in err, err
        assert (self.git("status", "--porcelain"), self.leftovers()) == ("", [])
        return process.returncode, out + err, json.loads(saved.read_text()) if saved.exists() else None

    def result(self, commit, machine="box"):
        [path] = self.store.glob(f"{machine}/{commit[:8]}-*.json")
        return path


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())


class Branch(Toy):
    """The files `a` and `b` hold a benchmark's cost: null if it fails, and NaN if it is skipped.

    A commit has one more file of its own.
    """

    def __init__(self, folder):
        super().__init__(folder)
        self.cpu, self.count, self.fault, self.costs = "One", 0, None, {}
        self.names = {"speed.time_a": "a", "speed.time_b": "b"}
        self.slowness = 1  # of the machine, which only asv sees
        self.is_noisy, self.gates = False, 0  # a noisy gate is inconclusive
        self.store = self.root / ".asv/results"
        folders = self.store, self.root / ".asv/html", self.root / ".asv/env"
        environments = [AsvEnvironment("env", folders[2] / "env", {})]
        self.project = AsvProject(
            self.root / "asv.conf.json", "toy", Repository(self.root), "main", *folders, "#", environments
        )
        self.first = self.commit({"a": "1", "b": "1", ".gitignore": ".asv"})

    def change(self, message="Change", **costs):
        self.count += 1
        files = {name: json.dumps(cost) for name, cost in costs.items()}
        return self.commit({f"file{self.count}": "", **files}, f"{self.count}. {message}")

    def cost(self, commit):
        if commit not in self.costs:
            rows = (row.split(":")[1:] for row in self.git("grep", "", commit, "--", "a", "b").splitlines())
            self.costs[commit] = {name: json.loads(cost) for name, cost in rows}
        return self.costs[commit]

    def measure(self, commit, store, patterns=("",)):
        file = store / f"box/{commit[:8]}-env.json"
        rows = json.loads(file.read_text())["results"] if file.exists() else {}
        for name, key in self.names.items():
            if any(re.search(each, name) for each in patterns):
                cost = self.cost(commit)[key]
                rows[name] = [[cost and cost * self.slowness], [], "1"]
        saved = {"version": 2, "commit_hash": commit, "env_name": "env", "date": 1.7e12 + 1000 * self.count}
        saved |= {"params": {"machine": "box", "cpu": self.cpu}, "result_columns": ["result", "params", "version"]}
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(saved | {"results": rows}))
        (store / "benchmarks.json").write_text(json.dumps({name: {"params": []} for name in self.names}))

    def asv(self, scratch, machine, command, *words, results_dir, **folders):
        if command == "run":
            self.measure(words[0][:-2], results_dir, [each[8:] for each in words if each.startswith("--bench=")])
        return True, ""

    def gate(self, request, tell):
        self.gates += 1
        if isinstance(self.fault, BaseException):
            raise self.fault
        result = Result("paired", Origin(request.base), Origin(request.head), errors=[self.fault] * bool(self.fault))
        for key in "ab":
            name, old, new = f"test.py::test_{key}", self.cost(request.base)[key], self.cost(request.head)[key]
            if self.fault or not any(name.endswith(each) for each in request.only):
                continue
            if not (old and new):
                result.benchmarks.append(Benchmark(name, "failed"))
            elif math.isnan(ratio := new / old):
                result.benchmarks.append(Benchmark(name, "skipped"))
            elif self.is_noisy:
                result.benchmarks.append(
                    Benchmark(name, "inconclusive", ratio, ratio / 1.2, ratio * 1.2, threshold=0.05)
                )
            else:
                verdict = "slower" if ratio > 1.05 else "faster" if ratio < 1 / 1.05 else "same"
                result.benchmarks.append(Benchmark(name, verdict, ratio, ratio, ratio, threshold=0.05))
                result.benchmarks[-1].causes = ["time"] * (verdict == "slower")
        return result

    def night(self, **options):
        """The verdict, then each benchmark with the commit that is blamed for it."""
        with night.night(NightOptions(self.project, lambda _: [], **options)) as self.report:
            new = [each for findings in self.report.new.values() for each in findings]
        return [self.report.verdict, *sorted((self.names[each.benchmark], each.named and each.bad) for each in new)]

    @property
    def open(self):
        return [each.commit for each in self.report.open]

    @property
    def page(self):
        return (self.root / ".asv/html/index.html").read_text()


@pytest.fixture
def branch(tmp_path, tmp_path_factory, monkeypatch):
    toy = Branch(tmp_path.resolve())
    monkeypatch.setattr(AsvProject, "asv", toy.asv)
    monkeypatch.setattr(gate, "gate", toy.gate)
    monkeypatch.setattr(hardware, "describe", lambda _: MACHINE | {"cpu": toy.cpu})
    monkeypatch.setattr(night, "scratch", lambda _: contextlib.nullcontext(Scratch(tmp_path_factory.mktemp("scratch"))))
    assert toy.night() == ["pass"]
    return toy
