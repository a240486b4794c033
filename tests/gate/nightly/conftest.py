"""Two projects for the nightly: one with real asv and real pairs, and one whose pairs read a commit's costs."""

import contextlib
import json
import math
import os
import random
import subprocess
import sys

import pytest

from support.processes import ROOT
from support.toy import ASV_FILES, BENCHMARK, HURRIED, Toy, library
from tazza_gate.metrics import Reading
from tazza_gate.nightly import environments, hardware, night, site
from tazza_gate.nightly.asv_internals import AsvEnvironment
from tazza_gate.nightly.options import NightOptions
from tazza_gate.nightly.project import AsvProject
from tazza_gate.paired import estimating, gate
from tazza_gate.paired.pairs import Both
from tazza_gate.paired.ratios import Absence, Ratio
from tazza_gate.probe.messages import AsvAddress, Description, Listed, Listing
from tazza_gate.result import Benchmark, Dependency, Origin, Result
from tazza_gate.system.errors import Broken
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
        self.store = self.root / ".asv/results"
        self.variables["PYTHONPATH"] += os.pathsep + str(ROOT / "bench")
        self.write(ASV_FILES)
        self.first = self.commit({"lib.py": library(), "test_speed.py": BENCHMARK})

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

    def result(self, commit, kind="-paired", machine="box"):
        return self.store / f"{machine}/{commit[:8]}-tazza{kind}.json"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path.resolve())


class Branch(Toy):
    """The files `a` and `b` hold a benchmark's cost: null if it fails, and NaN if it is skipped.

    A commit has one more file of its own. `size` stands for the benchmark code of `a`, whose work it multiplies.
    """

    def __init__(self, folder):
        super().__init__(folder)
        self.cpu, self.count, self.fault, self.costs = "One", 0, None, {}
        self.names, self.version = {"speed.time_a": "a", "speed.time_b": "b"}, None
        self.slowness = 1  # of the machine, which slows both sides alike
        self.is_noisy, self.gates = False, 0  # then gates are inconclusive, and steady values vague
        self.noise, self.random = 0, random.Random(0)  # of one pair's ratio
        self.timed, self.unbuilt = [], set()  # the base and head of each comparison that timed something
        self.new_api = set()  # these commits run no other's code of `a`, nor do others run theirs
        self.without_tests = set()  # these commits run only a later one's benchmarks
        self.installed, self.fetchable = "1", True  # the version of `dep`
        self.pinned = lambda commit: None  # the version that a commit asks for
        self.factor = lambda commit, version: 1  # by which that version multiplies the cost of `a`
        self.store = self.root / ".asv/results"
        folders = self.store, self.root / ".asv/html", self.root / ".asv/env"
        environments = [AsvEnvironment("env", None, {})]
        self.project = AsvProject(
            self.root / "asv.conf.json", "toy", Repository(self.root), "main", *folders, "#", environments
        )
        self.first = self.commit({"a": "1", "b": "1", "size": "1", ".gitignore": ".asv"})

    def change(self, message="Change", **costs):
        self.count += 1
        files = {name: json.dumps(cost) for name, cost in costs.items()}
        return self.commit({f"file{self.count}": "", **files}, f"{self.count}. {message}")

    def cost(self, commit):
        if commit not in self.costs:
            rows = (row.split(":")[1:] for row in self.git("grep", "", commit, "--", "a", "b", "size").splitlines())
            self.costs[commit] = {name: json.loads(cost) for name, cost in rows}
        return self.costs[commit]

    def measure(self, commit):
        """Store raw values alone, as `asv run` does."""
        rows = {name: [[self.cost(commit)[key] * self.slowness], [], "hash"] for name, key in self.names.items()}
        saved = {"version": 2, "commit_hash": commit, "env_name": "env", "date": 1.7e12 + 1000 * self.count}
        saved |= {"params": {"machine": "box", "cpu": self.cpu}, "result_columns": ["result", "params", "version"]}
        (self.store / "box").mkdir(parents=True, exist_ok=True)
        (self.store / f"box/{commit[:8]}-env.json").write_text(json.dumps(saved | {"results": rows}))

    def listing(self):
        def listed(name):
            address = AsvAddress(*name.split("."), "", name, 0, "time")
            return Listed("speed.py", name, address, Description(name, [], [], self.version, "seconds"))

        return Listing({name: listed(name) for name in self.names})

    def commits(self, request, choose, precision, unless_edited, tell, old=None):
        sides, found = (request.base, request.head), estimating.Comparison(self.listing())
        if not self.unbuilt.isdisjoint(sides):
            raise Broken("it did not build.\nerror: no compiler")
        size = self.cost(request.head)["size"]
        for name in choose(found.listing):
            key = self.names[name]
            costs = [self.cost(commit)[key] for commit in sides]
            if key == "a" and unless_edited and size != self.cost(request.base)["size"]:
                continue
            if key == "a" and len(self.new_api.intersection(sides)) == 1 < len(set(sides)):
                found.ratios.absent[name] = Absence("failed", False, "TypeError")
                continue
            if wrong := [cost for cost in costs if not cost or math.isnan(cost)]:
                is_heads = costs[1] in wrong
                found.ratios.absent[name] = Absence("skipped" if wrong[-1] else "failed", is_heads, "it is wrong")
                continue
            for side, version in enumerate((old or self.installed, self.installed)):
                costs[side] *= self.slowness * (size * self.factor(sides[side], version) if key == "a" else 1)
            readings = []
            while not precision.is_met([each.change for each in readings]):
                readings.append(Reading.of(costs[0], costs[1] * math.exp(self.random.gauss(0, self.noise))))
            found.ratios.times[name], found.installed = Ratio.of(readings), {"dep": self.installed}
            if self.is_noisy:
                ratio = found.ratios.times[name]
                found.ratios.times[name] = ratio._replace(low=ratio.low / 1.5, high=ratio.high * 1.5)
            found.loaded = Both(*({"dep": self.pinned(each) or self.installed} for each in sides))
        self.timed += [sides] * bool(found.ratios.times)
        return found

    def environments(self, request, old, choose, tell):
        if request.head in self.unbuilt:
            raise Broken("it did not build.")
        if old["dep"] == self.installed:
            return estimating.Comparison()
        choose = choose if self.fetchable else lambda _: ()
        found = self.commits(request, choose, estimating.ratios.CAREFUL, False, tell, old["dep"])
        found.changes, found.lost = [Dependency("dep", old["dep"], self.installed)], ["dep"] * (not self.fetchable)
        return found

    def steady(self, name="speed.time_a"):
        """A benchmark's steady values along the branch, straight from asv's files."""
        files = (self.store / f"box/{x[:8]}-env-paired.json" for x in self.git("rev-list", "--reverse", "@").split())
        return [json.loads(file.read_text())["results"][name][0][0] for file in files if file.exists()]

    def gate(self, request, tell):
        self.gates += 1
        if isinstance(self.fault, BaseException):
            raise self.fault
        result = Result("paired", Origin(request.base), Origin(request.head), errors=[self.fault] * bool(self.fault))
        for name, key in self.names.items():
            old, new = self.cost(request.base)[key], self.cost(request.head)[key]
            if self.fault or name not in request.only:
                continue
            if not (old and new) or request.head in self.without_tests:
                result.benchmarks.append(Benchmark(name, "failed"))
            elif key == "a" and (request.base in self.new_api) != (request.head in self.new_api):
                result.benchmarks.append(Benchmark(name, "new"))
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
        return self.front_page(None)

    def publish(self, project, scratch, front_page, summary):
        self.front_page = front_page  # it is drawn only for the tests that read it


@pytest.fixture
def branch(tmp_path, tmp_path_factory, monkeypatch):
    toy = Branch(tmp_path.resolve())
    monkeypatch.setattr(site, "publish", toy.publish)
    monkeypatch.setattr(environments, "prepare", lambda *given: environments.request(*given[:2]))
    monkeypatch.setattr(estimating, "commits", toy.commits)
    monkeypatch.setattr(estimating, "environments", toy.environments)
    monkeypatch.setattr(estimating, "unreached", lambda *_: (toy.listing(), set(toy.names)))
    monkeypatch.setattr(gate, "gate", toy.gate)
    monkeypatch.setattr(hardware, "describe", lambda _: MACHINE | {"cpu": toy.cpu})
    monkeypatch.setattr(night, "scratch", lambda _: contextlib.nullcontext(Scratch(tmp_path_factory.mktemp("scratch"))))
    assert toy.night() == ["pass"]
    return toy
