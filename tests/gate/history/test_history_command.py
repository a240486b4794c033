"""`tazza history` on each kind of store."""

import contextlib
import json
import re
import subprocess
import sys

import numpy as np
import pytest

from support import histories
from support.processes import ROOT
from tazza_bench.cli import main
from tazza_gate import history
from tazza_gate.history import silence
from tazza_gate.history.changes import analyse
from tazza_gate.report.history import show
from tazza_gate.saved.histories import read_history
from tazza_gate.saved.run_file import read_run
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import json_text

FLAT, STEP = [1.0] * 20, [1.0] * 12 + [1.25] * 8


@pytest.fixture
def run(tmp_path, capsys):
    def run(path, *flags):
        (report := tmp_path / "report.out").unlink(missing_ok=True)
        code = main(["history", str(path), "--json", str(report), *map(str, flags)])
        printed = capsys.readouterr()
        return code, json.loads(report.read_text()) if report.exists() else None, printed.out + printed.err

    return run


def changes(report):
    return [(each["benchmark"], each["kind"], each["commit"], round(each["ratio"], 2)) for each in report["changes"]]


def sheet(folder, **columns):
    rows = [["commit", *columns], *([f"c{k}", *row] for k, row in enumerate(zip(*columns.values(), strict=True)))]
    (path := folder / "history.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def save_asv(folder, k, results, machine="box", env="py3", version="1", commit=None, **params):
    (folder / machine).mkdir(parents=True, exist_ok=True)
    commit = commit or f"c{k}"
    content = {
        "version": 2,
        "commit_hash": commit,
        "env_name": env,
        "date": 1_700_000_000_000 + k * 86_400_000,
        "params": {"machine": machine, **params},
        "result_columns": ["result", "params", "version"],
        "results": {name: [[value], [], version] for name, value in results.items()},
    }
    (path := folder / machine / f"{commit}-{env}.json").write_text(json.dumps(content))
    return path


def test_a_step_is_reported_with_its_series(run, tmp_path):
    code, report, printed = run(sheet(tmp_path, slow=STEP, steady=FLAT, fast=STEP[::-1]))
    assert (code, report["format"], report["verdict"]) == (1, 1, "regression")
    assert changes(report) == [("fast", "step", "c8", 0.8), ("slow", "step", "c12", 1.25)]
    change = report["changes"][1]
    assert (change["good"], change["bad"], change["open"]) == ("c11", "c12", True)
    assert change["low"] < 1.25 < change["high"]
    series = report["runners"][0]["series"][change["series"]]
    assert series["values"] == STEP
    assert np.allclose(series["trend"], [[0, 1], [11, 1], [12, 1.25], [19, 1.25]])
    assert "step     +25.0%  slow" in printed
    assert run(tmp_path / "history.csv", "--threshold", "30%")[0] == 0


@pytest.mark.parametrize(
    ("levels", "still_open"),
    [([1, 1.3, 1], []), ([1, 2, 1.3], ["c8"]), ([1, 1.2, 2.4, 2], ["c16"]), ([1, 0.5, 1], ["c16"])],
)
def test_a_regression_is_open_until_it_is_undone(run, tmp_path, levels, still_open):
    code, report, _ = run(sheet(tmp_path, a=np.repeat(levels, 8)))
    assert [each["commit"] for each in report["changes"] if each["open"]] == still_open
    assert code == bool(still_open)


@pytest.mark.parametrize(
    ("calibration", "kind"),
    [
        (STEP, "machine"),
        ([1] * 12 + [1.19] * 8, "machine"),
        ([1] * 12 + [1.06] * 8, "step"),
        ([1] * 12 + [0.8] * 8, "step"),
        ([1] * 15 + [1.25] * 5, "step"),
        ([1] * 12 + [1.25] + [1] * 7, "step"),
        (FLAT, "step"),
    ],
)
def test_only_a_calibration_that_moved_along_blames_the_machine(run, tmp_path, calibration, kind):
    code, report, _ = run(sheet(tmp_path, a=STEP, probe_copy=calibration, probe_loop=FLAT), "--calibration=probe")
    assert (code, changes(report)) == (int(kind == "step"), [("a", kind, "c12", 1.25)])


@pytest.mark.slow
@pytest.mark.parametrize("levels", [np.repeat([1, 1.25], 30), 1.015 ** np.r_[np.zeros(20), 1:16, np.full(25, 15)]])
def test_the_machine_is_blamed_through_noise(tmp_path, levels):
    blamed = 0
    for seed in range(40):
        a, probe = levels * (1 + 0.03 * np.random.default_rng(seed).standard_normal((2, 60)))
        found = read_history(sheet(tmp_path, a=a, probe=probe))
        analyse(found, 0.05, ["probe"])
        blamed += {change.kind for change in found.changes} == {"machine"}
    assert blamed >= 39


def test_a_calibration_that_starts_anew_still_explains_its_past(tmp_path):
    def calibration(version, runs, values):
        return history.Series("calibration", "seconds", {"version": version}, list(runs), values)

    series = [history.Series("a", "seconds", {}, list(range(30)), STEP + [1.25] * 10)]
    series += [calibration("1", range(20), STEP), calibration("2", range(20, 30), [3.0] * 10)]
    found = history.History([history.Runner("", [history.Run(f"c{k}") for k in range(30)], series)])
    analyse(found, 0.05)
    assert ([change.kind for change in found.changes], found.verdict) == (["machine"], "pass")


def test_recorded_hardware_blames_the_machine_but_not_for_a_later_step(run, tmp_path):
    for k, value in enumerate(np.repeat([1, 1.3, 2.6], 8).tolist()):
        save_asv(tmp_path / "results", k, {"time_a": value}, cpu="old" if k < 8 else "new", ram=str(16_374_000 + k))
    _, report, printed = run(tmp_path)
    assert changes(report) == [("time_a", "machine", "c8", 1.3), ("time_a", "step", "c16", 2)]
    assert "cpu changed from old to new" in printed


def test_a_new_kernel_is_noted_but_does_not_clear_the_code(run, tmp_path):
    for k, value in enumerate(STEP):
        save_asv(tmp_path, k, {"time_a": value}, cpu="one", os=f"Linux 6.8.0-{1020 + (k >= 12)}")
    code, report, printed = run(tmp_path)
    assert (code, changes(report)) == (1, [("time_a", "step", "c12", 1.25)])
    assert "confidence >99.99% (but system changed from Linux 6.8.0-1020 to Linux 6.8.0-1021; with no cal" in printed


def test_a_step_between_runs_of_one_commit_says_so(run, tmp_path):
    (path := tmp_path / "a.csv").write_text("commit,a\n" + "".join(f"abc,{value}\n" for value in STEP))
    assert "the commit is the same on both sides" in run(path)[2]


def test_a_pass_names_what_it_could_not_see(run, tmp_path):
    wild = np.exp(0.15 * np.random.default_rng(0).standard_normal(20))
    code, report, _ = run(sheet(tmp_path, steady=FLAT, wild=wild, lost=[*FLAT[:17], "", "", ""]))
    assert (code, report["warnings"]) == (
        0,
        [
            "1 benchmark(s) have no result in the latest run: lost",
            "1 of 3 series are too noisy for their length to show a step of 10%: wild",
        ],
    )


def test_another_spelling_of_the_hardware_neither_excuses_a_step_nor_parts_the_runs(run, tmp_path):
    spellings = [
        {"cpu": "Intel(R) Xeon(R) CPU @ 2.20GHz", "ram": "16374000", "num_cpu": "2", "arch": "x86_64"},
        {"cpu": "intel xeon @ 2.2 GHz", "ram": "16 GiB", "num_cpu": 2.0, "arch": "AMD64", "gpu": "none"},
    ]
    for k, value in enumerate(STEP):
        save_asv(tmp_path, k, {"time_a": value}, machine="once", **spellings[k >= 12])
        save_asv(tmp_path, k, {"time_a": value}, machine="often", **spellings[k % 2])
    found = [(each["runner"], each["open"], each["reason"]) for each in run(tmp_path)[1]["changes"]]
    assert found == [("often/py3", True, None), ("once/py3", True, None)]


NEW_CPU = ["old"] * 12 + ["new"] * 8


@pytest.mark.parametrize(
    ("columns", "verdict"),
    [
        ({"cpu": NEW_CPU, "a": STEP}, "inconclusive"),
        ({"instance_type": NEW_CPU, "a": STEP}, "inconclusive"),
        ({"cpu_count": [8] * 12 + [4] * 8, "a": STEP}, "inconclusive"),
        ({"host": NEW_CPU, "fps": np.divide(60, STEP)}, "inconclusive"),
        ({"cpu": NEW_CPU, "a": STEP, "calibration": FLAT}, "inconclusive"),
        ({"cpu": NEW_CPU, "a": STEP, "calibration": STEP}, "pass"),
        ({"cpu": NEW_CPU, "a": np.divide(1, STEP)}, "pass"),
        ({"cpu": np.repeat(["a", "b", "a"], 8), "a": np.repeat([1, 1.3, 1], 8)}, "pass"),
        ({"cpu": np.repeat(["a", "b", "a"], 8), "a": np.repeat([1, 0.7, 1], 8)}, "pass"),
        ({"cpu": np.repeat(["a", "b", "c"], 8), "a": np.repeat([1, 0.7, 1], 8)}, "inconclusive"),
        ({"fps": np.divide(60, STEP), "calibration": STEP}, "pass"),
    ],
)
def test_a_slowdown_with_new_hardware_is_a_pass_only_if_something_shows_it_to_be_the_machines(
    run, tmp_path, columns, verdict
):
    code, report, printed = run(sheet(tmp_path, **columns), "--strict", "--html", tmp_path / "page.html")
    assert {each["kind"] for each in report["changes"]} == {"machine"}
    assert (code, report["verdict"]) == (0 if verdict == "pass" else 4, verdict)
    assert ("No open regression" in printed) == ("    unsettled " not in printed) == (verdict == "pass")
    assert ("No open regression" in (tmp_path / "page.html").read_text()) == (verdict == "pass")


def test_a_change_in_the_mix_of_runners_claims_no_confidence(run, tmp_path):
    mixed = histories.pool(np.random.default_rng(0), histories.MOSTLY_FAST, histories.MOSTLY_SLOW)
    code, report, printed = run(sheet(tmp_path, a=mixed))
    assert (code, {(each["kind"], each["confidence"]) for each in report["changes"]}) == (0, {("machine", None)})
    assert "only their mix changed" in printed


@pytest.mark.parametrize(
    ("slow_runs", "silent_runs", "code", "verdict"),
    [
        *((8, silent, 1, "regression") for silent in (4, 30)),
        *((2, silent, 0, "inconclusive") for silent in (1, 4, 30)),
        *((0, silent, 0, "pass") for silent in (1, 4, 30)),
    ],
)
def test_a_benchmark_that_got_slower_and_stopped_is_no_pass(run, tmp_path, slow_runs, silent_runs, code, verdict):
    gone = [1] * 12 + [2] * slow_runs + [""] * silent_runs
    found, report, printed = run(sheet(tmp_path, gone=gone, steady=[1] * len(gone)), "--html", tmp_path / "page.html")
    assert (found, report["verdict"]) == (code, verdict)
    for text in (printed, (tmp_path / "page.html").read_text()):
        assert ("stopped reporting" in text) == ("No open regression" not in text) == bool(slow_runs)


@pytest.mark.parametrize(("name", "cell"), [("a", "timeout"), ("a", "OOM"), ("fps", 0)])
@pytest.mark.parametrize(("nights", "verdict"), [(1, "pass"), (4, "inconclusive")])
def test_a_benchmark_that_keeps_failing_is_no_pass(run, tmp_path, name, cell, nights, verdict):
    _, report, printed = run(sheet(tmp_path, steady=FLAT, **{name: FLAT[nights:] + [cell] * nights}))
    assert (report["verdict"], f"failed in the latest run: {name}" in printed) == (verdict, True)


def test_a_restart_closes_a_regression(run, tmp_path):
    for k, value in enumerate(STEP + FLAT[:8]):
        save_asv(tmp_path, k, {"time_a": value}, version=str(k < 20))
    code, _, printed = run(tmp_path)
    assert (code, "its series has since restarted" in printed) == (0, True)


@pytest.mark.parametrize("unit", ["ops/s", "tokens per second", "GFLOPS", "MB/s"])
def test_a_falling_rate_in_asvs_results_is_open_until_it_is_back(run, tmp_path, unit):
    (tmp_path / "benchmarks.json").write_text(json.dumps({f"track_{name}": {"unit": unit} for name in "abc"}))
    for k, (a, b, c) in enumerate(np.repeat([[9, 9, 9], [6, 6, 12], [6, 9, 12]], 8, axis=0).tolist()):
        save_asv(tmp_path, k, {"track_a": a, "track_b": b, "track_c": c})
    assert [each["benchmark"] for each in run(tmp_path)[1]["changes"] if each["open"]] == ["track_a"]


def test_a_history_of_scores_alone_is_no_pass(run, tmp_path):
    assert run(sheet(tmp_path, accuracy=STEP))[1]["verdict"] == "inconclusive"


def test_open_regressions_are_listed_by_what_remains_of_them(run, tmp_path):
    levels = {"mended": [1, 3, 1.1, 1.1], "worst": [1, 1, 2, 2], "regained": [1, 0.8, 0.8, 1]}
    path = sheet(tmp_path, **{name: np.repeat(each, 8) for name, each in levels.items()})
    _, report, printed = run(path, "--html", tmp_path / "page.html")
    remaining = {each["benchmark"]: each["remaining"] for each in report["changes"] if each["open"]}
    assert remaining == pytest.approx({"mended": 1.1, "worst": 2, "regained": 1.25})
    order = r"\+100\.0%.*worst.*\+25\.0%.*regained.*undoes the gain at c8.*\+10\.0%.*mended.*what remains of \+200\.0%"
    for text in (printed, (tmp_path / "page.html").read_text().partition('id="runners"')[0]):
        assert re.search(order, text.partition("Open regressions")[2], re.DOTALL)


def test_machines_that_take_turns_are_taken_apart(run, tmp_path):
    cpus = ["quick", "slow"] * 10
    _, report, _ = run(sheet(tmp_path, cpu=cpus, a=np.multiply(STEP, [1, 2] * 10)))
    assert changes(report) == [("a", "step", "c12", 1.25), ("a", "step", "c13", 1.25)]


def test_runners_and_versions_are_never_compared(run, tmp_path):
    for k in range(20):
        save_asv(tmp_path, k, {"time_a": STEP[k]}, version=str(k < 12))
        save_asv(tmp_path, k, {"time_a": 3}, machine="other")
        save_asv(tmp_path, k, {"time_a": STEP[k], "time_b": None, "time_c": float("nan")}, env="py4")
    _, report, printed = run(tmp_path)
    assert [(each["runner"], each["commit"]) for each in report["changes"]] == [("box/py4", "c12")]
    assert [each["current"] for each in report["runners"][0]["series"]] == [False, True]
    assert "1 benchmark(s) failed in the latest run: time_b" in printed


def test_asvs_first_format_with_parameters_and_memory(run, tmp_path):
    for k in range(20):
        sizes = ["1", "2"] if k % 2 else ["2", "1"]
        results = {"time_a": {"params": [sizes], "result": [STEP[k] if size == "2" else 9 for size in sizes]}}
        results |= {"peakmem_a": 1e6 * STEP[k], "track_score": STEP[k], "calibration.time_loop": STEP[k]}
        content = {"version": 1, "commit_hash": f"c{k}", "date": 1_400_000_000_000 + k * 1000, "results": results}
        (tmp_path / f"c{k}-py2.7.json").write_text(json.dumps(content))
    found = {each["benchmark"]: (each["kind"], each["open"]) for each in run(tmp_path)[1]["changes"]}
    assert found == {"peakmem_a": ("step", True), "time_a(2)": ("machine", False), "track_score": ("machine", False)}


def test_git_orders_commits_whose_dates_do_not(run, tmp_path):
    def git(*words):
        settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *settings, *words], cwd=clone, text=True).strip()

    (clone := tmp_path / "clone").mkdir()
    git("init", "-q")
    for k in range(8):
        git("commit", "-qm", str(k), "--allow-empty")
        for folder in (clone / ".asv/results", tmp_path / "apart"):
            save_asv(folder, -k, {"time_a": 1 + (k >= 5)}, commit=git("rev-parse", "HEAD"))
    expected = [("time_a", "step", git("rev-parse", "HEAD~2"), 2)]
    git("-c", "tag.gpgsign=false", "tag", "-am", "annotated", "v1", "HEAD~7")
    git("-c", "tag.gpgsign=false", "tag", "v2")
    report = run(clone)[1]
    assert changes(report) == changes(run(tmp_path / "apart", "--repo", clone)[1]) == expected
    assert [each["tags"] for each in report["runners"][0]["runs"]] == [["v1"], *[[]] * 6, ["v2"]]
    assert run(tmp_path / "apart")[1]["changes"][0]["ratio"] == pytest.approx(0.5)


def test_pytest_benchmarks_storage(run, tmp_path):
    (folder := tmp_path / ".benchmarks/Linux-CPython-3.12-64bit").mkdir(parents=True)
    for k, value in enumerate(STEP):
        content = {
            "benchmarks": [{"fullname": "t.py::test_a", "stats": {"median": value}}],
            "commit_info": {"id": f"c{k}"},
            "machine_info": {"node": f"host{k}", "cpu": {"brand_raw": "one", "hz_actual": k}},
            "datetime": f"2024-01-{k + 1:02}T03:00:00.123456",
        }
        (folder / f"0001_{99 - k}.json").write_text(json.dumps(content))
    for path in (tmp_path, folder.parent, folder):
        assert changes(run(path)[1]) == [("t.py::test_a", "step", "c12", 1.25)]


def test_damaged_results_are_named_skipped_and_left_alone(run, tmp_path):
    paths = [save_asv(tmp_path, k, {"time_a": value}) for k, value in enumerate(STEP)]
    damage = dict(zip(paths, [paths[0].read_text()[:90], "", "[" * 100_000, "\0" * 99, "[]"], strict=False))
    damage[tmp_path / "benchmarks.json"] = "{"
    for path, content in damage.items():
        path.write_text(content)
    _, report, printed = run(tmp_path)
    assert changes(report) == [("time_a", "step", "c12", 1.25)]
    assert all(path.name in printed for path in damage)
    assert main(["history", str(tmp_path), "--json", str(paths[0])]) == 2
    assert all(path.read_text() == content for path, content in damage.items())


def test_no_wrong_type_in_a_result_stops_the_others(tmp_path):
    path = [save_asv(tmp_path, k, {"time_a": 1}) for k in range(2)][1]
    sound = json.loads(path.read_text())
    for key in [*sound, "started_at"]:
        for wrong in (None, 1e308, "x", [], [{}], {"time_a": 5}, {"time_a": [[{}]]}, {"time_a": []}):
            path.write_text(json.dumps({**sound, key: wrong}))
            assert any(each.series for each in read_history(tmp_path).runners)


def test_exit_codes_where_nothing_can_be_judged(run, tmp_path):
    assert run(tmp_path)[0] == run(tmp_path / "absent.csv")[0] == 2
    save_asv(tmp_path, 0, {"time_a": None})
    assert run(tmp_path)[0] == run(sheet(tmp_path, calibration=FLAT))[0] == 3
    short = sheet(tmp_path, a=[1, 1, 2, 2, 2])
    assert (run(short)[0], run(short, "--strict")[0], run(short, "--calibration", "typo")[0]) == (0, 4, 2)
    assert main(["history", str(short), "--json", str(short)]) == 2


def test_a_high_last_result_is_a_warning_and_names_stay_text(run, tmp_path):
    code, _, printed = run(sheet(tmp_path, **{"[red]\x1b[2J##[error]": [*FLAT, 2]}))
    assert (code, "end on a high result" in printed) == (0, True)
    assert r"[red]\x1b[2J##\[error]" in printed


def test_a_rise_in_throughput_is_no_regression_and_parameters_are_no_units(run, tmp_path):
    _, report, _ = run(sheet(tmp_path, **{"a (ops/s)": STEP, "b[ms]": STEP}))
    assert [(each["open"], each["after"]) for each in report["changes"]] == [(False, 1.25), (True, 1.25)]


@pytest.mark.slow
def test_a_mangled_csv_file_never_crashes(tmp_path):
    sound = sheet(tmp_path, date=[f"{k + 1}/1/2024" for k in range(20)], a=STEP).read_bytes()
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(80):
        mangled = np.frombuffer(sound, np.uint8).copy()
        mangled[rng.integers(len(sound), size=6)] = rng.choice(list(b'\0\n",;.e-9\xff'), 6)
        (tmp_path / "history.csv").write_bytes(mangled.tobytes())
        with contextlib.suppress(BadInput):
            analyse(found := read_history(tmp_path / "history.csv"), 0.05)
            silence.set_aside(found)
            show(found, everything=False)
            verdicts.append(json.loads(json_text(found.to_json()))["verdict"])
    assert "regression" in verdicts


@pytest.mark.slow
def test_the_calibration_workloads_run_without_the_engine():
    code = """
import sys
sys.modules["tazza"] = None
from history import calibration
from tazza_bench.core import timing
timing.Budget.__new__.__defaults__ = (0.01, 2, 1e-3)
for name, function in vars(calibration).items():
    if name.startswith("track_"):
        print(name, function.unit, min(function()["samples"]) > 1e-4)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "bench", text=True)
    assert printed.splitlines() == [
        f"track_{name} seconds True" for name in ("multiply_add", "memory_copy", "python_loop")
    ]


def test_progress_is_shown_only_once_it_takes_a_while(run, tmp_path, monkeypatch):
    save_asv(tmp_path, 0, {"time_a": 1})
    monkeypatch.setattr("tazza_bench.cli.history.QUIET_SECONDS", 1e9)
    assert "reading" not in run(tmp_path)[2]
    monkeypatch.setattr("tazza_bench.cli.history.QUIET_SECONDS", 0)
    assert re.search("reading file 1 of 1.*analysing series 1 of 1", run(tmp_path)[2], re.DOTALL)


def test_a_folder_gives_the_values_of_its_files_read_one_by_one(tmp_path):
    rng, expected = np.random.default_rng(0), {}
    for k in range(60):
        path = save_asv(tmp_path, k, {})
        sizes = [["1", "2"], ["2", "1"], ["3"]][k // 7 % 3]
        values = [[float(rng.random()), None, float("nan"), 2][rng.choice(4, p=[0.7, 0.1, 0.1, 0.1])] for _ in sizes]
        row = [values, [sizes], str(k // 25)]
        path.write_text(json.dumps({**json.loads(path.read_text()), "results": {"time_a": row}}))
        for name, entry in read_run(path).entries.items():
            if not isinstance(entry.value, str):
                expected.setdefault((name, entry.conditions["version"]), []).append(entry.value)
    (runner,) = read_history(tmp_path).runners
    assert {(each.benchmark, each.conditions["version"]): each.values for each in runner.series} == expected
