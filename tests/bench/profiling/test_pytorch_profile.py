"""`tazza profile` on PyTorch code, and on a plain pytest benchmark."""

import itertools
import json
import subprocess
import sys

import pytest

from tazza_bench.core.scenario import RunLength, Workload
from tazza_bench.profiling import files, measure, terminal


def profile_of(step):
    return measure(Workload(step, None, 1, "steps", None), RunLength(1, 3, 1))


def test_the_tables_the_json_and_the_trace_name_modules_and_operators():
    torch = pytest.importorskip("torch")
    net, x = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Linear(256, 512)), torch.nn.Tanh()), torch.ones(64, 256)
    profile = profile_of(lambda: net(x).sum().backward())
    shown, found = "\n".join(terminal.lines(profile, 160, True)), json.loads(json.dumps(files.summary(profile)))
    assert not [each for each in ("0.0: aten::linear", "[64x256, 512x256, 512]", "by module") if each not in shown]
    rows = [row for row in found["operators"] if row["path"] == "0.0"]
    assert [(row["type"], row["calls"], row["input_shapes"][:1]) for row in rows] == [
        ("Python", 1, []),
        ("aten::linear", 1, [[64, 256]]),
        ("aten::linear (backward)", 1, [[64, 256]]),
        ("AccumulateGrad (backward)", 2, []),
    ]
    assert [row["name"] for row in found["layers"]] == ["Sequential", "Sequential.0", "0.0", "Sequential.1"]
    backward = sum(row["seconds"] for row in found["operators"] if row["root"] and row["phase"] == "backward")
    assert found["layers"][0]["backward_seconds"] == pytest.approx(backward)
    slices = list(profile.slices())
    assert {"0.0", "aten::addmm", "0.0: aten::linear"} <= {each.name for each in slices}
    for one, later in itertools.combinations(slices, 2):
        assert not one.start_seconds < later.start_seconds < one.end_seconds < later.end_seconds


def test_a_step_that_leaves_an_imported_torch_unused_is_profiled_by_function():
    pytest.importorskip("torch")
    assert profile_of(lambda: sorted(range(100))).subject == "functions"


TESTS = """
import pytest

def work(items):
    return sum(items.pop() for _ in range(3))

def prepare():
    return ([1, 2, 3],), {}

@pytest.mark.parametrize("total", [6, 7])
def test_sum(benchmark, total):
    assert benchmark.pedantic(work, setup=prepare, rounds=5) == total

def test_plain():
    pass
"""
# Each line of output is one command's. The adapter changes pytest-benchmark, so they run in another process.
COMMANDS = """
import contextlib, io, sys
from tazza_bench.cli import main
for test in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(output):
        code = main(["profile", test, "--json", "profile.json"])
    print(code, " ".join(output.getvalue().split()))
"""


@pytest.mark.slow
def test_a_pytest_benchmark_is_profiled_by_its_id_without_its_setup(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # or an inner pytest would time nothing
    (tmp_path / "test_a.py").write_text(TESTS)
    (tmp_path / "test_b.py").write_text("import absent_module")
    expected = {
        "test_a.py::test_sum[6]": "0 test_a.py::test_sum[6] One step by function",
        "test_a.py::test_sum[7]": "3 tazza: wrong result, so no figure is reported: test_a.py::test_sum[7] failed",
        "test_a.py": "2 tazza: error: test_a.py has 2 benchmarks; choose one: test_a.py::test_sum[6]",
        "test_a.py::test_plain": "2 tazza: error: test_a.py::test_plain has no benchmark",
        "test_a.py::test_other": "2 tazza: error: pytest cannot run test_a.py::test_other: not found",
        "test_b.py": "2 tazza: error: test_b.py cannot be imported: ModuleNotFoundError",
        "test_c.py": "2 tazza: error: there is no file test_c.py",
    }
    command = [sys.executable, "-c", COMMANDS, *expected]
    lines = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True, check=True).stdout.splitlines()
    assert [line[: len(start)] for line, start in zip(lines, expected.values(), strict=True)] == [*expected.values()]
    found = json.loads((tmp_path / "profile.json").read_text())
    functions = {row["function"]: row["calls"] for row in found["functions"]}
    assert (found["test"], functions["work"], "prepare" in functions) == ("test_a.py::test_sum[6]", 1, False)
