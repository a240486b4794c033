"""Every command, with a closed pipe, a full disk and a terminal. Long measurements are replaced by their results."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from support.processes import ROOT, files_limited_to, python
from tazza_bench.cli import main
from tazza_bench.machine.doctor import noise
from tazza_bench.scenarios.inference import Inference
from tazza_bench.versus import measuring, processes
from tazza_bench.versus.result import Comparison, Demand, Side
from tazza_gate.nightly import night, project
from tazza_gate.paired import bisect, gate
from tazza_gate.result import Benchmark, Origin, Result
from tazza_gate.system import scratch

SAVED = str(ROOT / "tests/data/formats/pytest-benchmark-1.json")
TINY = ["dispatch", "--operators", "3", "--steps", "2", "--backend", "reference"]
REPORTS = ["--json", "--markdown", "--junit", "--html"]
# Each command's arguments, and the flags that name its files.
COMMANDS = {
    "list": ([], []),
    "run": (TINY, ["--json"]),
    "profile": (TINY, ["--json", "--trace"]),
    "versus": (["embedding"], ["--json", "--markdown", "--bars", "--roofline"]),
    "gate": ([], REPORTS),
    "merge": ([str(ROOT / "tests/data/formats/gate-1.json")], REPORTS),
    "bisect": (["good", "bad"], ["--json"]),
    "compare": ([SAVED, SAVED], REPORTS),
    "history": (["../times.csv"], ["--json", "--html"]),
    "nightly": ([], ["--json"]),
    "doctor": ([], ["--json"]),
}
JUDGING = ["gate", "merge", "bisect", "compare", "history", "nightly", "doctor"]


@pytest.fixture(autouse=True)
def measured(tmp_path, monkeypatch):
    ends = Origin("base", "a" * 40, "Base"), Origin("head", "b" * 40, "Head")
    slower = Benchmark("test_work", "slower", 1.2, 1.1, 1.3, 1.0, 1.2, 0.05, 6, ["time"])
    sides = [Side(name, "measured", None, [1.0] * 3, "f", peak_bytes=1) for name in ("tazza", "numpy")]
    floors = {name: Side(name, "measured", None, [0.1] * 3, "f") for name in ("multiply-add", "memory")}
    compared = Comparison("one", Inference("vgg19"), Demand(9, 9, 9, 1), sides, floors, False)
    monkeypatch.setattr(gate, "gate", lambda *_: Result("paired", *ends, [slower], seconds=1))
    monkeypatch.setattr(bisect, "bisect", lambda *_: bisect.Bisection(*ends, "regression", [slower]))
    monkeypatch.setattr(project, "load", lambda *_: SimpleNamespace(results_dir=tmp_path / "results"))
    monkeypatch.setattr(night, "night", lambda *_: contextlib.nullcontext(night.NightSummary()))
    monkeypatch.setattr(processes, "servers", contextlib.nullcontext)
    monkeypatch.setattr(measuring, "Measurer", lambda *_: SimpleNamespace(run=lambda *_: compared))
    monkeypatch.setattr(noise, "SECONDS", 0)
    monkeypatch.setitem(sys.modules, "torch", None)  # slow to import
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    rows = [f"c{number},{1 + number % 3 / 1000 + (number > 9)}\n" for number in range(20)]
    (tmp_path / "times.csv").write_text("".join(["commit,work\n", *rows]))
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@contextlib.contextmanager
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:  # closing it fails if anything is left to flush
        yield pipe


@pytest.mark.parametrize("name", COMMANDS)
def test_a_closed_pipe_ends_a_command_quietly_and_loses_no_verdicts_file(name, capsys):
    arguments = [*COMMANDS[name][0], *["--json", "saved"] * (name in JUDGING)]
    for words in (arguments, ["--help"]):
        with closed_pipe() as pipe, contextlib.redirect_stdout(pipe):
            assert main([name, *words]) == 141
    assert (capsys.readouterr().err, os.listdir()) == ("", ["saved"] * (name in JUDGING))


def test_an_error_keeps_its_code_when_nobody_reads_it():
    with closed_pipe() as pipe, contextlib.redirect_stderr(pipe), contextlib.redirect_stdout(None):
        assert main(["compare", "no", "such"]) == 2


@pytest.mark.slow
def test_the_suite_ends_quietly_when_its_reader_leaves():
    command = [sys.executable, "-m", "tazza_bench", "suite", "--size=smoke", "--backend=reference", "-v"]
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "PYTHONUNB"))}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        next(line for line in child.stdout if "collected" in line)
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == ("", 141)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("name", COMMANDS)
def test_output_to_a_full_disk_is_an_error_of_one_line(name, capsys):
    with open("/dev/full", "w") as full, contextlib.redirect_stdout(full):
        assert main([name, *COMMANDS[name][0]]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "No space left on device; make room" in line


@pytest.mark.parametrize(("name", "flag"), [(name, flag) for name, (_, flags) in COMMANDS.items() for flag in flags])
def test_a_file_that_does_not_fit_leaves_the_old_one_whole(name, flag, capsys, tmp_path):
    (old := tmp_path / "here/report").write_text("old")
    with files_limited_to(20):
        code = main([name, *COMMANDS[name][0], flag, "report"])
    assert (code, os.listdir(), old.read_text()) == (2, ["report"], "old")
    assert capsys.readouterr().err.startswith("tazza: error: cannot write report: ")


@pytest.mark.slow
def test_pytests_files_that_do_not_fit_leave_no_halves(tmp_path):
    (old := tmp_path / "here/report").write_text("old")
    (tmp_path / "test_a.py").write_text("def test(benchmark): benchmark.pedantic(int)")
    words = "-p", "tazza_bench.plugin", "-p", "no:cacheprovider", "--backend=reference", "../test_a.py"
    with files_limited_to(200):
        saving = "--benchmark-json=report", "--benchmark-save=first"
        child = python("-B", "-m", "pytest", *words, *saving, cwd=old.parent)
    assert [each.read_text() for each in old.parent.rglob("*") if each.is_file()] == ["old"]
    assert (child.returncode, "Traceback" in child.stderr) == (pytest.ExitCode.USAGE_ERROR, False)
    assert "error: cannot write report: " in child.stdout
    assert "error: cannot save the run in " in child.stdout


@pytest.mark.parametrize("free", [[0], [10**9, 0]], ids=["before", "during"])
def test_a_full_temporary_folder_is_named_and_no_project_is_blamed(free, monkeypatch, tmp_path, capsys):
    def run(*_):
        with scratch.scratch():
            return Result("paired", Origin("base"), Origin("head"), errors=["head did not build"])

    answers = iter(free)
    monkeypatch.setattr(gate, "gate", run)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**10, free=next(answers)))
    monkeypatch.setattr(scratch.tempfile, "tempdir", str(here := tmp_path / "here"))
    assert main(["gate"]) == 2
    out, err = capsys.readouterr()
    assert (out, f"{here}: No space left" in err, "TMPDIR" in err, os.listdir()) == ("", True, True, [])


@pytest.mark.parametrize("name", COMMANDS)
def test_output_is_plain_without_a_terminal_and_has_no_colour_under_no_color(name, capsys, monkeypatch):
    def styles_on_a_terminal():
        with monkeypatch.context() as patch:
            patch.setattr(sys.stdout, "isatty", lambda: True)
            main(command)
        return {code for codes in re.findall("\x1b\\[([0-9;]*)m", capsys.readouterr().out) for code in codes.split(";")}

    monkeypatch.setenv("TERM", "xterm")
    main(command := [name, *COMMANDS[name][0]])
    assert not set("\x1b\r") & set("".join(capsys.readouterr()))
    if name in ("gate", "history"):
        assert "31" in styles_on_a_terminal()
    monkeypatch.setenv("NO_COLOR", "1")
    assert styles_on_a_terminal() <= {"0", "1", "2"}  # plain, bold and dim
