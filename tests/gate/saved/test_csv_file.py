"""CSV files as people save and export them."""

import csv
import io
import itertools
import random

import numpy as np
import pytest

from tazza_gate.saved.histories import read_history
from tazza_gate.system.errors import BadInput


@pytest.mark.parametrize("seed", range(60))
def test_a_csv_file_reads_the_same_however_it_is_saved(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    values = (10 ** rng.uniform(-6, 4, (5, 2))).round(9)
    mark, layout = pick(".", ","), pick("{:.9f}", "{:,.9f}", "{:.13E}", " {:.9f} s")
    date = pick(
        "2024-03-{}", "{}.03.2024", "3/{}/24", "{} Mar 2024", "March {}, 2024", "2024/03/{}", "2024-03-{}T00:00Z"
    )
    rows = [*pick([], [["Nightly, résumé"], []]), [pick("commit", " Commit "), pick("date", "Measured"), "é", "b"]]
    for k, row in enumerate(values):
        numbers = [layout.format(x).translate({} if mark == "." else str.maketrans(".,", ",.")) for x in row]
        rows += [[f"00{k}e1", date.format(11 + k), *numbers], *pick([], [[]], [["", "", "", ""]])]
    text = io.StringIO()
    csv.writer(text, delimiter=pick(*",;\t"), lineterminator=pick("\n", "\r\n", "\r")).writerows(rows)
    (path := tmp_path / "a.csv").write_bytes(text.getvalue().encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252")))
    found = read_history(path)
    (runner,) = found.runners
    assert [(run.commit, run.date[:10]) for run in runner.runs] == [(f"00{k}e1", f"2024-03-1{k + 1}") for k in range(5)]
    assert {each.benchmark: each.values for each in runner.series} == {
        "é": pytest.approx(values[:, 0]),
        "b": pytest.approx(values[:, 1]),
    }
    assert found.warnings == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_accents_are_read_even_in_the_shortest_files(tmp_path, encoding):
    names = ["a", "é", "größe", "naïve_café", "€", "ÄÖÜ", "données \N{EN DASH} été", "Ø \N{MULTIPLICATION SIGN} 2"]
    for first, second in itertools.pairwise([*names, *names[::2]]):
        for end in ("", "\r\n"):
            text = f"commit;{first};{second} (\N{MICRO SIGN}s)\r\nx;12 \N{MICRO SIGN}s;3{end}"
            (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
            found = {each.benchmark: each.values[0] for each in read_history(path).runners[0].series}
            assert found == pytest.approx({first: 12e-6, f"{second} (\N{MICRO SIGN}s)": 3e-6})


@pytest.mark.parametrize(
    ("text", "values", "warning"),
    [
        ("commit,a\nx,1.5\ny,oops\nz,2", [1.5, 2], "'oops' on line 3"),
        ("commit,a,b\nx,1.5,3\ny,2.", [1.5], "line 3: it is cut short"),
        ("commit,a\nx,1.5\ny,2.5\nTotal,4", [1.5, 2.5], "line 4: it names no commit"),
        ("commit,note,a\nx,hello,1500 ms\ny,,2.5", [1.5, 2.5], "column 'note'"),
        ("commit,date,a\nz,2024-01-03,3.5\ny,2024-01-02,2\nx,2024-01-01,1", [1, 2, 3.5], "from the bottom up"),
        ("commit,date,a\nz,03/01/2024,3.5\ny,02/01/2024,2\nx,01/01/2024,1", [1, 2, 3.5], "from the bottom up"),
        ("commit,date,a\nx,2024-01-02,2\ny,2024-01-03,3.5\nz,2024-01-01,1", [2, 3.5, 1], "out of order"),
        ("commit,Build number,z\nx,101,1.5\ny,104,2.5\nz,105,2", [1.5, 2.5, 2], "column 'Build number'"),
        ("commit,a,peak\nx,1.5,3e9\ny,2,4e9\nz,2,3e9", [1.5, 2, 2], "column 'peak': not a time"),
        ("commit,a\na1b2c3d,1.5\nb2c3d4e,\n", [1.5], "no result in the latest run: a"),
    ],
)
def test_what_a_csv_reader_leaves_out_or_turns_round_is_named(tmp_path, text, values, warning):
    (path := tmp_path / "a.csv").write_text(text)
    found = read_history(path)
    assert found.runners[0].series[0].values == values
    assert warning in found.warnings[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("x,1\ny,2", "no header"),
        ("commit,a\n", "no usable rows"),
        ("commit,a\nx,1,5\ny,2,5", "quote any that hold a comma"),
        ("commit,a,a\nx,0.1,0.2", "two columns named 'a'"),
        ("commit,date\nx,2024-01-01", "no column of times, as plain numbers, among 'date'"),
        ("commit,benchmark,seconds\nx,a,1.5\ny,a,2\ny,b,2\nx,b,2", "list the commits in different orders"),
        ("PK\x03\x04", "save it as CSV"),
    ],
)
def test_an_unusable_csv_file_is_refused_with_its_cause(tmp_path, text, cause):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(BadInput, match=cause):
        read_history(path)


@pytest.mark.parametrize(
    ("heading", "unit", "value"),
    [
        ("a (ms)", "seconds", 4e6),
        ("a [\N{MICRO SIGN}s]", "seconds", 4e3),
        ("a\N{FULLWIDTH LEFT PARENTHESIS}ms\N{FULLWIDTH RIGHT PARENTHESIS}", "seconds", 4e6),
        ("a\n,,ns", "seconds", 4),
        ("peak (KiB)", "bytes", 4096e9),
        ("a (ops/s)", "ops/s", 4e9),
    ],
)
def test_a_columns_unit_is_taken_from_its_heading(tmp_path, heading, unit, value):
    text = f"commit,timestamp (s),{heading}\nx,1700000000,4e9\ny,1700086400,5e9"
    (path := tmp_path / "a.csv").write_text(text, "utf-8")
    found = read_history(path)
    (series,) = found.runners[0].series
    assert (series.unit, series.values, found.warnings) == (unit, pytest.approx([value, 1.25 * value]), [])


@pytest.fixture
def read(tmp_path):
    def read(header, rows):
        (path := tmp_path / "a.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
        return read_history(path)

    return read


def values(history):
    return {(runner.name, each.benchmark): each.values for runner in history.runners for each in runner.series}


COMMITS = [f"c{k}" for k in range(8)]


@pytest.mark.parametrize("seed", range(24))
def test_rows_for_each_host_benchmark_and_size_are_read_however_they_are_sorted(read, seed):
    rng = random.Random(seed)
    parameter = rng.choice(["size", "threads", "rows", "Image width"])
    sorting = rng.sample(range(4), 4)
    cases = itertools.product(range(8), ("one", "two"), ("sort", "join"), (10, 200))
    times = {case: round(rng.uniform(1, 2), 4) for case in cases if case[0] >= 2 or case[2] == "join"}
    ordered = sorted(times, key=lambda case: [case[k] for k in sorting], reverse=seed % 3 == 0)
    rows = [
        [COMMITS[k], f"2024-03-0{k + 1}", host, name, rng.choice([size, float(size)]), times[k, host, name, size]]
        for k, host, name, size in ordered
    ]
    found = read(f"commit,date,{rng.choice(['host', 'Hostname', 'runner', 'machine'])},test,{parameter},seconds", rows)
    expected = {}
    for (_, host, name, size), seconds in times.items():
        expected.setdefault((host, f"{name}[{parameter}={size}]"), []).append(seconds)
    assert values(found) == expected
    assert [[run.commit for run in runner.runs] for runner in found.runners] == [COMMITS] * 2
    assert len(found.warnings) == (seed % 3 == 0)


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("name,value,unit", ["a,2,ms", "b,3,ops/s"], {"a": ("seconds", 0.002), "b": ("ops/s", 3)}),
        ("metric,value", ["a_ms,2", "peak_mb,3"], {"a_ms": ("seconds", 0.002), "peak_mb": ("bytes", 3e6)}),
        (
            "variable,value",
            ["a_ms,2", "fps,3"],
            {"value[variable=a_ms]": ("seconds", 0.002), "value[variable=fps]": ("fps", 3)},
        ),
        (
            "test,metric,value",
            ["test_a,time,2", "test_a,throughput,3"],
            {"test_a time": ("seconds", 2), "test_a throughput": ("rate", 3)},
        ),
        ("size,mean", ["1KB,2", "1MB,3"], {"mean[size=1KB]": ("seconds", 2), "mean[size=1MB]": ("seconds", 3)}),
        ("benchmark,seconds", ["throughput,2", "to_mb,3"], {"throughput": ("seconds", 2), "to_mb": ("seconds", 3)}),
        ("benchmark,value", ["a,2 ms", "b,60 fps"], {"a": ("seconds", 0.002), "b": ("fps", 60)}),
        (
            "model,time_ms",
            ["x,2", "y,3"],
            {"time_ms[model=x]": ("seconds", 0.002), "time_ms[model=y]": ("seconds", 0.003)},
        ),
        (
            "peak_bytes,size",
            ["64,1", "96,2"],
            {"peak_bytes[size=1]": ("bytes", 64), "peak_bytes[size=2]": ("bytes", 96)},
        ),
        ("name,min,median,stddev,rounds", ["a,1,2,0.1,9", "b,2,3,0.2,7"], {"a": ("seconds", 2), "b": ("seconds", 3)}),
        (
            "name,iterations,real_time,time_unit,calibration",
            ["a,9,2,us,1.5", "b,7,3,us,1.5"],
            {"a": ("seconds", 2e-6), "b": ("seconds", 3e-6), "calibration": ("seconds", 1.5e-6)},
        ),
    ],
)
def test_a_row_for_each_benchmark_gets_its_name_and_unit(read, header, rows, expected):
    (runner,) = read(f"commit,{header}", itertools.product(COMMITS, rows)).runners
    assert {each.benchmark: (each.unit, *each.values) for each in runner.series} == {
        name: (unit, *[pytest.approx(value)] * 8) for name, (unit, value) in expected.items()
    }


def test_coarse_results_of_repeated_runs_are_no_parameter(read):
    rng = random.Random(0)
    rows = [[f"c{k}", trial, rng.choice([10, 11]), rng.uniform(1, 2)] for k in range(40) for trial in (1, 2, 3)]
    found = read("commit,trial,a,b", rows)
    assert ({name: len(each) for (_, name), each in values(found).items()}, found.warnings) == (
        {"a": 120, "b": 120},
        [],
    )


@pytest.mark.parametrize(
    ("header", "cells", "warning"),
    [
        ("host,a", lambda k: [f"vm-{k},1.5"], "column 'host': its hosts have too few runs"),
        ("name,a", lambda k: [f"Author {k % 2},1.5"], "column 'name': it has no times"),
        ("python,a", lambda k: [f"3.{9 + k // 4},1.5"], "column 'python': it has no times"),
        ("Unnamed: 0,a", lambda k: [f"{3 * k},1.5"], "column 'Unnamed: 0': it has no times"),
        ("worker,a", lambda k: [f"vm-{k},1.5"], "column 'worker': its hosts have too few runs"),
        ("a,accuracy", lambda k: ["1.5,0.7"], "column 'accuracy': it has no unit and may not be a time"),
        ("a,peak_memory", lambda k: ["1.5,70"], "column 'peak_memory': it has no unit, and a rise was taken"),
        ("benchmark,value", lambda k: ["a,1.5", "b,2"], "column 'value', for a, b: it has no unit, and was read as"),
        ("a,a_stddev", lambda k: ["1.5,0.1"], "column 'a_stddev': it describes the measurement"),
        ("a", lambda k: ["1.5", "15"], "8 commit(s)"),
    ],
)
def test_what_cannot_be_told_is_named(read, header, cells, warning):
    found = read(f"commit,{header}", [[commit, row] for k, commit in enumerate(COMMITS) for row in cells(k)])
    assert values(found)["", "a"].count(1.5) == 8
    assert [warning in each for each in found.warnings] == [True]


def test_a_column_that_mostly_says_timeout_keeps_its_results(read):
    found = read("commit,a,b", [[commit, 1.5 if k < 3 else "timeout", 2] for k, commit in enumerate(COMMITS)])
    assert values(found)["", "a"] == [1.5] * 3


@pytest.mark.parametrize("spellings", [("85", "85.0"), ("Xeon Gold 6148", "Intel(R) XEON(R) Gold 6148 CPU @ 2.40GHz")])
def test_spellings_of_one_cpu_that_take_turns_are_one_runner(read, spellings):
    (runner,) = read("commit,cpu,a", [[f"c{k}", spellings[k % 2], 1.5] for k in range(20)]).runners
    assert ([each.benchmark for each in runner.series], len({run.hardware["cpu"] for run in runner.runs})) == (["a"], 1)
