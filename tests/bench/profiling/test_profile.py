"""`tazza profile`: its figures on scripted events, then its tables, JSON and traces on real workloads."""

import itertools
import json
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

import tazza
from tazza.backends import Span
from tazza.runtime.events import Event
from tazza_bench.cli import main
from tazza_bench.cli.run_output import show_profile
from tazza_bench.core import timing
from tazza_bench.core.scenario import RunLength, Workload
from tazza_bench.profiling import files, measure, terminal

FC = "fc --layer 1 --node 8 --batch_size 2 --activation relu --train_steps 3"
TINY = [
    FC,
    "lstm --hidden_dim 8 --input_dim 3 --batch_size 2 --seq_length 4 --data_size 80 --num_layers 2 --rnn_executor",
    "embedding --embedding_size 6 --batch_size 2 --seq_length 3 --data_size 10",
    "dispatch --operators 3 --steps 2 --chains 2 --net_type pool --num_workers 3",
]


def event(layers, *spans, operator="Dense", flops=0):
    """Each span is a start, an end and a worker, in milliseconds."""
    spans = tuple(Span(start / 1e3, end / 1e3, worker) for start, end, worker in spans)
    start, end = spans[0].start_seconds, max(span.end_seconds for span in spans)
    return Event(operator, start, end, spans[0].worker, flops, None, layers, 100, ((2, 3),), ((2, 4),), False, spans)


class Scripted:
    """A program that gives these steps in turn."""

    fallbacks = ()

    def __init__(self, steps):
        self.steps, self.operators = iter(steps), Counter(each.operator for each in steps[0])

    def profile(self):
        return [next(self.steps)]


def scripted(*programs, plain_seconds=0.01):
    workload = Workload(lambda: None, lambda: None, 1, "items", 0, programs=list(map(Scripted, programs)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timing, "sample", lambda *_: [plain_seconds])
        return measure(workload, RunLength(1, len(programs[0]), 1))


def text_of(profile, width=160, every_row=False):
    return "\n".join(line.rstrip() for line in terminal.lines(profile, width, every_row))


def slices_of(trace):
    return [each for each in json.loads(trace)["traceEvents"] if each["ph"] == "X"]


@pytest.fixture
def profile(capsys, tmp_path):
    """The exit code, the output, the errors, and the JSON and the trace if they were written."""

    def call(line, *more):
        paths = [tmp_path / "a profile.json", tmp_path / "a trace.json"]
        code = main(["profile", *line.split(), f"--json={paths[0]}", f"--trace={paths[1]}", *map(str, more)])
        return code, *capsys.readouterr(), *[path.read_text() if path.exists() else None for path in paths]

    return call


def test_a_row_is_the_median_over_steps_of_the_sum_over_a_loops_iterations():
    def step(stall):
        cell = [event(("cell",), (0, 2, 0), flops=10**6), event(("cell",), (2, 4 + stall, 0), flops=10**6)]
        return [*cell, event(("a", "b"), (4 + stall, 10 + stall, 0), operator="Relu")]

    found = scripted([step(0), step(1000), step(0)])
    cell, relu = files.summary(found)["operators"]
    assert (cell["calls"], cell["flops"], cell["bytes"], relu["layers"]) == (2, 2 * 10**6, 200, ("a", "b"))
    assert [cell[key] for key in ("seconds", "share", "gflops_per_second")] == pytest.approx([0.004, 0.4, 0.5])
    assert (found.profiled_seconds, found.notes) == (pytest.approx(0.01), [])
    assert re.search(r"4.00 ms +40.0% +2 +2.00 M +0.5 +200 B +Dense +2x4 +cell\n", text_of(found))
    assert re.search(r"10.0 ms +100.0% +3 +2.00 M +0.2 +300 B +\(total\)", text_of(found))
    assert max(each["ts"] + each["dur"] for each in slices_of(files.trace(found, "", 1))) == 10_000  # a median step


@pytest.mark.parametrize(
    ("events", "plain_seconds", "note"),
    [
        ([event((), (0, 10, 0)), event((), (2, 7, 1))], 0.01, "kept 1.5 workers busy"),
        ([event((), (0, 2, 0)), event((), (8, 10, 0))], 0.01, "6.00 ms of the profiled step passed between"),
        ([event((), (0, 5, 0)), event((), (5, 10, 0))], 0.008, "25% longer when profiled: 1.00 ms for each call"),
        ([event((), (0, 10, 0))], 0.02, "also includes feeding"),
        ([event((), (0, 1e-4, 0))], 1e-7, "100% of the time is in calls of under 300 ns"),
        ([event((), (0, 10, 0), operator="WinogradConv", flops=10**10)], 0.01, "can pass the machine's peak"),
    ],
)
def test_a_figure_that_could_mislead_gets_a_note(events, plain_seconds, note):
    found = scripted([events], plain_seconds=plain_seconds)
    assert [note in each for each in found.notes] == [True]
    assert text_of(found).count("1000.0*") == (3 if "peak" in note else 0)  # its row, its type and the total


def test_a_shared_operator_counts_once_and_shows_on_each_worker_for_as_long_as_it_worked():
    found = scripted([[event(("fc",), (0, 10, 0), (1, 4, 1), flops=7), event(("next",), (10, 11, 1), (11, 12, 1))]])
    assert [(row.seconds, row.threads) for row in found.rows] == [(0.01, 2), (pytest.approx(0.002), 1)]
    trace = files.trace(found, "title", 3)
    assert [(each["tid"], each["ts"], each["dur"], each["args"].get("flops")) for each in slices_of(trace)] == [
        (1, 0, 10_000, 7),
        (2, 1000, 3000, None),
        (2, 10_000, 2000, 0),
    ]
    lanes = {
        each["tid"]: each["args"]["name"] for each in json.loads(trace)["traceEvents"] if each["name"] == "thread_name"
    }
    assert lanes == {1: "worker 0", 2: "worker 1", 3: "worker 2"}
    assert [each["tid"] for each in json.loads(trace)["traceEvents"] if each["name"] == "idle throughout"] == [3]


def test_the_batches_of_a_step_share_rows_and_follow_each_other_in_the_trace():
    found = scripted([[event(("fc",), (0, 4, 0))]], [[event(("fc",), (0, 6, 0))]])
    assert ([(row.calls, row.seconds) for row in found.rows], found.notes) == ([(2, 0.01)], [])
    assert [(each["ts"], each["args"]["batch"]) for each in slices_of(files.trace(found, "", 1))] == [(0, 0), (4000, 1)]


def test_a_long_table_sums_the_rows_that_it_leaves_out():
    found = scripted([[event((f"layer{k}",), (k * k, (k + 1) ** 2, 0)) for k in range(30)]])
    cut, whole = text_of(found), text_of(found, every_row=True)
    assert re.findall(r"layer(\d+)", cut) == [str(k) for k in range(29, 9, -1)]
    assert re.search(r"100 ms +11.1% +10 .* \(10 more\)", cut)
    assert ("--all" in cut, "--all" in whole, len(re.findall(r"layer\d", whole))) == (True, False, 30)


NAMES = st.text("ab/ :#[]\n\x1b\u202e\u6f22\ud800", min_size=1, max_size=9) | st.text("xy/", min_size=1, max_size=50)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(NAMES, max_size=4).map(tuple), min_size=1, max_size=6), st.integers(80, 160))
def test_any_names_stay_whole_and_inert_within_the_width(layers, width):
    found = scripted([[event(names, (k, k + 1, 0)) for k, names in enumerate(layers)]])
    lines = list(terminal.lines(found, width, every_row=False))
    assert all(line.isprintable() and cell_len(line.rstrip()) <= width for line in lines)
    assert all(any(terminal.text.line(name) in line for line in lines) for names in layers for name in names)
    assert [tuple(each["args"]["layers"]) for each in slices_of(files.trace(found, "", 1).encode("ascii"))] == layers


def test_a_name_is_neither_markup_nor_a_command_to_the_terminal_or_to_github(capsys):
    show_profile(scripted([[event(("::error::" + "x" * 60, "[red]\x1b[2J##[group]"), (0, 1, 0))]]))
    out = capsys.readouterr().out
    assert r"\::error::" in out
    assert r"[red]\x1b[2J##\[group]" in out


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("line", TINY, ids=lambda line: line.split()[0])
def test_the_tables_the_json_and_the_trace_agree_with_the_workload(line, backend, profile):
    code, out, _, saved, trace = profile(f"{line} --backend {backend} --all")
    result, slices = json.loads(saved), slices_of(trace)
    assert (code, result["format"], result["fallbacks"]) == (0, 1, [])
    for rows in (result["operators"], result["types"]):
        assert sum(row["share"] for row in rows) == pytest.approx(1)
        assert sum(row["seconds"] for row in rows) == pytest.approx(result["summed_seconds"])
        assert sum(row["flops"] for row in rows) == result["flops"] == sum(each["args"]["flops"] for each in slices)
        assert sum(row["bytes"] for row in rows) == sum(each["args"]["bytes"] for each in slices) > 0
        assert sum(row["calls"] for row in rows) == len(slices)
    assert all(row["layers"] and all(name in out for name in row["layers"]) for row in result["operators"])
    assert {each["tid"] for each in slices} <= set(range(1, result["threads"] + 1))
    for first, second in itertools.pairwise(sorted(slices, key=lambda each: (each["tid"], each["ts"]))):
        assert first["tid"] != second["tid"] or round(first["ts"] + first["dur"], 3) <= second["ts"]


def test_a_fused_operator_has_its_layers_flops_and_bytes(profile):
    first = json.loads(profile(FC)[3])["operators"]
    (fused,) = [row for row in first if row["layers"] == ["fc0", "relu0"]]
    assert (fused["type"], fused["flops"], fused["bytes"]) == ("Dense", 2 * 2 * 8 * 8, 4 * (16 + 64 + 8 + 16))


@pytest.mark.slow
def test_net_construct_is_profiled_by_python_function(profile):
    code, out, _, saved, trace = profile("net_construct --iterations 1 --num_gpus 2")
    result = json.loads(saved)
    calls = {(row["module"], row["function"]): row["calls"] for row in result["functions"]}
    assert (code, result["operators"], "the Python functions" in out) == (0, [], True)
    assert (calls["tazza.nn.parallel", "_copy"], calls["tazza.nn.model", "Model.conv"]) == (2, 53)
    assert sum(row["share"] for row in result["modules"]) == pytest.approx(1)
    outer, inner = (next(e for e in slices_of(trace) if e["name"] == name) for name in ("data_parallel", "gradients"))
    assert outer["ts"] < inner["ts"] < inner["ts"] + inner["dur"] < outer["ts"] + outer["dur"]


def test_a_fallback_is_profiled_and_flagged_everywhere_but_gives_no_metric(profile, monkeypatch, capsys):
    from tazza.backends.cpu.runtime.launch import BINDERS

    monkeypatch.delitem(BINDERS, tazza.ops.probability.Softmax)
    code, out, _, saved, trace = profile(f"{FC} --all")
    result = json.loads(saved)
    assert (code, out.count("! Softmax"), "no kernel for Softmax." in out) == (0, 2, True)
    assert result["fallbacks"] == [row["type"] for row in result["operators"] if row["fallback"]] == ["Softmax"]
    assert [e["name"] for e in slices_of(trace) if e["args"]["fallback"]] == ["softmax [Softmax] (NumPy fallback)"]
    code, out = main(["run", *FC.split(), "--profile"]), capsys.readouterr().out
    assert (code, "! Softmax " in out, "TFLOPS" in out) == (3, True, False)


def test_a_wrong_result_gets_no_profile(profile, monkeypatch):
    monkeypatch.setattr("tazza.ops.update.SgdUpdate.formula", lambda op, math, p, g, rate: p + rate * g)
    code, out, err, saved, trace = profile(f"{FC} --backend reference")
    assert (code, len(out.splitlines()), saved, trace) == (3, 1, None, None)
    assert "wrong result" in err


@pytest.mark.parametrize(
    ("trace", "message"), [("", "is a folder"), ("no/trace.json", "folder is missing"), ("a profile.json", "one file")]
)
def test_a_bad_path_is_refused_before_any_work(trace, message, profile, tmp_path):
    code, out, err, saved, _ = profile(FC, "--trace", tmp_path / trace)
    assert (code, out, saved) == (2, "", None)
    assert message in err


@pytest.mark.parametrize(("step_seconds", "asked", "steps"), [(0.001, 7, 7), (0.001, 10**6, 100), (60, 10, 3)])
def test_a_profile_is_as_long_as_the_run_within_limits(step_seconds, asked, steps, monkeypatch):
    clock = [0.0]

    def step():
        clock[0] += step_seconds

    monkeypatch.setattr(timing.time, "monotonic", lambda: clock[0])
    workload = Workload(step, lambda: None, 1, "items", 0, programs=[Scripted([[event((), (0, 1, 0))]] * 100)])
    assert measure(workload, RunLength(10**9, asked, 1)).steps == steps


def test_the_gate_gets_seconds_by_kind_summed_over_a_steps_batches():
    first = [event(("a",), (0, 4, 0)), event(("b",), (4, 5, 0), operator="Relu"), event(("c",), (5, 7, 0), (5, 6, 1))]
    programs = [Scripted([first]), Scripted([[event(("a",), (0, 3, 0))]])]
    workload = Workload(lambda: None, lambda: None, 1, "items", 0, programs=programs)
    assert workload.operator_seconds() == pytest.approx({"Dense": 0.009, "Relu": 0.001})
