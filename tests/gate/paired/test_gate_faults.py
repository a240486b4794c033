"""Whatever goes wrong, there is a clear message, and `Toy.gate` checks that nothing is touched or left behind."""

import contextlib
import json
import os
import signal
import time
import venv

import psutil
import pytest

from support.toy import BENCHMARK, library

pytestmark = pytest.mark.slow

DETACH = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)'], start_new_session=True)"
PRELUDE = "import os, subprocess, sys, time\n"


def misbehaving(statement):
    return PRELUDE + library() + f"\ndef odd():\n    {statement}\n    spend(0.01)\n"


def begin(toy, statement):
    suite = "import lib\ndef test_odd(benchmark): benchmark(lib.odd)\n" + BENCHMARK
    toy.begin({"lib.py": misbehaving("pass"), "test_speed.py": suite})
    toy.write({"lib.py": misbehaving(statement)})


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (f"{DETACH}; time.sleep(600)", "hung"),
        (f"{DETACH}; os.kill(os.getpid(), 11)", "crashed: Segmentation fault"),
        ("os.fork() and os._exit(7); time.sleep(600)", "exited with code 7"),
        ("sys.exit(0)", "SystemExit"),
        ("raise KeyboardInterrupt", "pytest stopped"),
        ("input()", "EOFError"),
    ],
    ids=["hang", "crash", "orphan", "exit", "interrupt", "stdin"],
)
def test_a_benchmark_that_goes_wrong_is_broken_and_the_rest_are_still_measured(toy, traced, statement, message):
    begin(toy, statement)
    found = toy.gate("--timeout", "8" if message == "hung" else "120")
    assert (found.code, found.verdicts) == (3, {"test_odd": "failed", "test_work": "same"}), found
    assert message in found.benchmarks["test_odd"]["note"]


def test_a_benchmark_may_print_megabytes(toy):
    begin(toy, "print('x' * 1_000_000); os.write(2, b'\\xff' * 1_000_000)")
    found = toy.gate()
    assert (found.code, found.verdicts["test_odd"]) == (0, "same"), found
    assert len(found.out + found.err) < 5000


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_stopping_the_gate_leaves_no_running_or_suspended_process(toy, number, code):
    begin(toy, f"{DETACH}; open({str(toy.outside / 'called')!r}, 'w').close(); time.sleep(600)")
    before = toy.snapshot()
    (report := toy.outside / "result.json").write_text('{"verdict": "pass"}')
    gate = toy.start(start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    try:
        wait_for((toy.outside / "called").exists)
        assert [each.status() for each in toy.leftovers()[:-1]].count(psutil.STATUS_STOPPED) == 1
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(gate.pid, number)
    _, err = gate.communicate(timeout=120)
    assert gate.returncode == code
    assert err.endswith("tazza: interrupted\n") or number == signal.SIGKILL
    written = json.loads(report.read_text())
    assert (written["verdict"] != "pass", written["interrupted"]) == (True, number != signal.SIGKILL)
    wait_for(lambda: not toy.leftovers())
    assert toy.snapshot() == before


def test_an_interrupted_gate_writes_the_verdicts_so_far(toy, traced):
    stop = f"__import__('tracemalloc').is_tracing() and ({str(toy.outside / 'called')!r}, )"
    begin(toy, f"[(open(path, 'w').close(), time.sleep(600)) for path in {stop} or ()]; spend(0.01)")
    gate = toy.start("--markdown", toy.outside / "report.md")
    try:
        wait_for((toy.outside / "called").exists)
    finally:
        gate.terminate()
    out, _ = gate.communicate(timeout=120)
    result = json.loads((toy.outside / "result.json").read_text())
    assert (gate.returncode, [each["verdict"] for each in result["benchmarks"]]) == (130, ["slower", "same"])
    assert "before it was profiled" in result["benchmarks"][0]["unexplained"]
    assert all(
        "Interrupted, with 1 regression so far" in each for each in (out, (toy.outside / "report.md").read_text())
    )


def test_a_gate_that_cannot_start_leaves_no_old_report(toy):
    toy.begin()
    (report := toy.outside / "report.md").write_text("Pass")
    assert toy.gate("nothing", "--markdown", report).code == 2
    assert report.read_text().startswith("## 💥 Broken")


@pytest.mark.parametrize(
    ("files", "arguments", "code", "message"),
    [
        ({}, ["--", "-k", "nothing"], 3, "no benchmark was selected"),
        ({"test_speed.py": None}, [], 3, "no benchmark was selected"),
        ({"lib.py": "import pytest\ndef work(): pytest.skip()"}, [], 3, "skipped"),
        ({"lib.py": "def broken("}, [], 3, "SyntaxError"),
        ({"conftest.py": "import missing"}, [], 3, "missing"),
        ({}, ["--", "--no-such-option"], 2, "unrecognized arguments: --no-such-option"),
        ({}, ["--", "nowhere"], 3, "not found"),
        ({}, ["nothing"], 2, "no commit is called 'nothing'"),
        ({}, ["test_speed.py"], 2, "go after `--`"),
        ({}, ["--python", "/no/python"], 2, "there is no Python"),
        ({}, ["--python", "true"], 2, "did not answer as a Python"),
        ({}, ["--threshold", "5"], 2, 'such as "5%"'),
        ({}, ["--budget", "nan"], 2, "number of seconds"),
        ({}, ["--html", "no/folder.html"], 2, "cannot write"),
        ({}, ["--runs", "3"], 2, "needs --calibrate"),
        ({}, ["--calibrate", "main"], 2, "a suite of its own"),
        ({"pyproject.toml": "[tool.tazza.gate]\ntreshold = '5%'"}, [], 2, "did you mean threshold?"),
    ],
)
def test_what_cannot_be_measured_is_never_a_pass(toy, files, arguments, code, message):
    toy.begin()
    toy.write(files)
    found = toy.gate(*arguments)
    assert found.code == code, found
    assert message in " ".join((found.out + found.err).split())


def test_a_shallow_clone_is_told_how_to_deepen_and_works_with_a_base_that_it_has(toy):
    toy.begin()
    toy.commit({"README.md": "words"})
    toy.git("clone", "--depth=1", "--no-single-branch", toy.root.as_uri(), "../shallow")
    toy.root = toy.outside / "shallow"
    toy.git("remote", "set-head", "origin", "main")
    for arguments in ([], ["HEAD~1"]):
        found = toy.gate(*arguments)
        assert (found.code, "git fetch --unshallow" in found.err) == (2, True), found
    assert toy.gate("origin/main").code == 0


def test_outside_a_repository_or_before_its_first_commit_is_wrong_usage(toy):
    assert "no commit yet" in toy.gate().err
    toy.variables["GIT_CEILING_DIRECTORIES"] = str(toy.outside.parent)
    found = toy.gate(cwd="..")
    assert (found.code, "inside the repository" in found.err) == (2, True), found


def test_an_environment_without_pytest_is_told_what_to_install(toy):
    toy.begin()
    venv.create(toy.outside / "bare", symlinks=True)
    found = toy.gate("--python", toy.outside / "bare")
    assert (found.code, "pip install" in found.err) == (2, True), found
