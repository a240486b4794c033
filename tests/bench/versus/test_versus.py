"""`tazza versus` with real processes, and its figures and reports with scripted timings."""

import json
import os
import re
import shutil
from types import SimpleNamespace
from xml.etree import ElementTree

import llvmlite.binding as llvm
import numpy as np
import psutil
import pytest
from markdown_it import MarkdownIt

import tazza
from support.processes import ROOT
from support.samples import assert_keeps_its_keys
from tazza_bench.cli import main
from tazza_bench.core.target import Target
from tazza_bench.scenarios.inference import Inference
from tazza_bench.scenarios.transformer import Transformer
from tazza_bench.versus import ceiling, charts, measuring, processes, report, result, sets, traffic
from tazza_bench.versus.peers.registry import PEERS
from tazza_bench.versus.result import Comparison, Demand, Side
from tazza_gate.system.errors import BadInput
from tazza_gate.system.scratch import MARK

TINY = ["--embedding_size", "19", "--batch_size", "3", "--seq_length", "7", "--backend", "reference"]
SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = "<b>*a*|&amp;[x](y)\x1b.onnx"


@pytest.fixture
def versus(tmp_path, monkeypatch, capsys):
    """`fault` is code that every measured process runs first."""
    monkeypatch.setattr(measuring, "ROUNDS", 3)
    monkeypatch.setattr(measuring, "RESTART_SECONDS", 1e9)
    monkeypatch.setattr(measuring, "SLOW_SECONDS", 1e9)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{os.environ.get('PYTHONPATH', tmp_path)}")
    monkeypatch.setenv("TAZZA_TEST", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fault=""):
        (tmp_path / "sitecustomize.py").write_text(fault)
        try:
            code = main(["versus", *arguments])
        except SystemExit as exit:
            code = exit.code
        for process in psutil.process_iter(["environ"]):
            found = process.info["environ"] or {}
            assert MARK not in found or found.get("TAZZA_TEST") != str(tmp_path)
        return code, *capsys.readouterr()

    return run


@pytest.mark.slow
def test_a_run_reports_every_peer_whether_measured_crashed_or_missing(versus, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    crash = "import os, sys, numpy\nif '.numpy.' in sys.orig_argv[-1]: numpy.sin = lambda *_, **__: os._exit(1)"
    files = "--json", "a.json", "--markdown", "a.md", "--bars", "bars.svg", "--roofline", "roof.svg"
    code, out, _ = versus("--peer", "numpy,onnxruntime,torch-compile", "embedding", *TINY, *files, fault=crash)
    saved = json.loads((tmp_path / "a.json").read_text())
    assert_keeps_its_keys("versus", saved)
    (workload,) = saved["workloads"]
    engine, crashed, measured, missing = workload["sides"]
    assert (code, saved["format"], workload["best_peer"], workload["bound"]) == (0, 1, "onnxruntime", "memory")
    assert (workload["read_bytes"], workload["written_bytes"]) == (7 * 3 * 8, 7 * 3 * 19 * 4)
    assert [side["status"] for side in (crashed, measured, missing)] == ["failed", "measured", "missing"]
    assert [(len(side["round_seconds"]), side["processes"]) for side in (engine, measured)] == [(3, 3)] * 2
    assert workload["speed"]["ratio"] == pytest.approx(measured["seconds"] / engine["seconds"])
    assert saved["machine"]["cpu"] in out
    for text in (out, (tmp_path / "a.md").read_text()):
        assert "NumPy failed: its process crashed" in text
        assert "torch.compile is missing: there is no C++ compiler" in text
    assert "NumPy: failed" in (tmp_path / "bars.svg").read_text()
    assert "have no products" in (tmp_path / "roof.svg").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        "import sys, numpy\nif '.numpy.' in sys.orig_argv[-1]: numpy.sin = numpy.tanh",
        "from tazza.ops.embedding import Sinusoid as S\nS.reference = lambda *a, f=S.reference: 1.001 * f(*a)",
    ],
    ids=["peer", "engine"],
)
def test_nothing_is_timed_if_a_side_is_wrong(fault, versus, tmp_path):
    code, out, err = versus("embedding", *TINY, "--peer", "numpy", "--json", "a.json", fault=fault)
    assert (code, out) == (3, "")
    assert "NumPy (into a buffer) and the engine disagree: 'embeddings' is off by" in err
    assert "timing" not in err
    assert not (tmp_path / "a.json").exists()


@pytest.mark.slow
def test_a_runtime_gets_the_file_itself_with_the_inputs_beside_it(versus, tmp_path):
    shutil.copy(ROOT / "tests/data/onnx/mobilenet_script14.onnx", "net.onnx")
    ((name, x),) = tazza.load_model("net.onnx", 3).inputs.items()
    np.savez("net.npz", **{name: np.full(x.shape, 0.5, "float32")})
    no_export = "import tazza.formats.onnx\ntazza.formats.onnx.export = None"
    flags = "--files net.onnx --backend reference --peer openvino --json a.json --markdown a.md"
    code, out, _ = versus(*flags.split(), fault=no_export)
    (workload,) = json.loads((tmp_path / "a.json").read_text())["workloads"]
    assert (code, workload["title"], workload["params"]["inputs"]) == (0, "net", "net.npz")
    assert workload["params"]["shapes"].startswith(f"{name}=3x")
    assert workload["sides"][1]["form"] == "the file itself"
    assert all(side["resident_bytes"] > side["peak_bytes"] + 10**7 for side in workload["sides"])
    assert re.search(r"whole process: tazza [\d.]+ MB, OpenVINO [\d.]+ MB", out)
    assert "| Resident memory, tazza / OpenVINO |" in (tmp_path / "a.md").read_text()
    (tmp_path / "net.npz").write_text("no archive")
    assert "net.npz cannot be read" in versus("--files", "net.onnx")[2]


@pytest.mark.slow
def test_a_run_without_any_peer_is_broken(versus):
    code, out, err = versus("fc", "--layer", "1", "--node", "4", "--backend", "reference", "--peer", "onnxruntime")
    assert code == 3
    assert "ONNX Runtime does not run this case: it does not train" in out
    assert "nothing was compared" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--peer jax", "unknown peer 'jax'"),
        ("-k nothing", "no title holds 'nothing'; they are: Large LSTM"),
        ("--set zoo fc", "leave them out"),
        ("--set zoo --files a.onnx", "leave out --set"),
        ("--files a.onnx", "a.onnx is no file"),
        ("dispatch", "invalid choice"),
        ("fc --num_gpus 2", "single replica"),
        ("--backend pytorch --precision bfloat16 fc", "peers run in float32"),
        ("--device cuda:999 fc", "torch"),
        ("--bars no/folder.svg", "folder is missing"),
    ],
)
def test_wrong_usage_is_refused_at_once(arguments, message, versus):
    code, out, err = versus(*arguments.split())
    assert (code, out) == (2, "")
    assert message in err


class Scripted:
    """Servers and a process in one. The machine gets steadily slower, and each form has its own cost."""

    COSTS = {"slow": 3e-3, "quick": 2e-3, "middling": 2.5e-3, "broken": None}  # noqa: RUF012

    def __init__(self, folder, side=None, clock=None):
        self.place, self.folder, self.side, self.clock = self, folder, side, clock or [0]

    def process(self, side):
        return Scripted(self.folder, side, self.clock)

    def start(self, side):
        pass

    def close(self):
        pass

    def begin(self, *request):
        self.answer = lambda: self.ask(*request)

    def ask(self, order, *arguments):
        if order == "open" and not (cost := self.COSTS.get(arguments[0], 1e-3 if self.side == "tazza" else 4e-4)):
            raise measuring.Failed("it broke")
        self.cost = cost if order == "open" else getattr(self, "cost", 0)
        self.clock[0] += order == "time"
        return {
            "describe": (Demand(10**6, 100, 100, 1), False),
            "forms": list(self.COSTS) if self.side == "pytorch" else ["only"],
            "open": result.Opened(0.3 if self.side == "pytorch" else 0.01),
            "warm_up": self.cost,
            "time": self.cost * 1.03 ** self.clock[0],
        }.get(order)


def test_the_quickest_form_is_timed_and_a_drift_cancels(tmp_path):
    measurer = measuring.Measurer(Scripted(tmp_path), Target(), lambda _: None)
    found = measurer.run("t", sets.workloads()["Default FC"], [PEERS["pytorch"]]).to_json()
    engine, peer = found["sides"]
    assert (peer["form"], engine["processes"], peer["processes"]) == ("quick", 10, 4)
    assert peer["trial"] == pytest.approx({"slow": 1.5, "quick": 1, "middling": 1.25, "broken": "it broke"})
    assert found["speed"] == pytest.approx({"ratio": 2, "low": 2, "high": 2})
    assert (engine["share"], peer["share"]) == pytest.approx((0.4, 0.2))
    assert "  PyTorch failed in one form (broken): it broke" in report.details(found)


def test_the_engines_server_loads_its_backend_before_any_memory_is_counted(monkeypatch, tmp_path):
    commands = []
    place = SimpleNamespace(folder=tmp_path, start=lambda command, *_, **__: commands.append(command))
    monkeypatch.setattr(processes, "Process", lambda control, *_: control.close())
    processes.Servers(place, "pytorch").process("tazza")
    assert "tazza.backends.pytorch" in commands[0]


def test_on_a_gpu_the_peers_of_the_cpu_are_left_out_with_the_reason(tmp_path):
    measurer = measuring.Measurer(Scripted(tmp_path), Target(device="cuda"), lambda _: None)
    _, torch, numpy = measurer.run("t", sets.workloads()["Default FC"], [PEERS["pytorch"], PEERS["numpy"]]).sides
    assert (torch.status, numpy.status, numpy.reason) == ("measured", "unsuited", "NumPy is timed only on the CPU")


def test_more_threads_than_cores_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "usable_cores", lambda: 0)
    with pytest.raises(BadInput, match="would take turns"):
        measuring.Measurer(Scripted(tmp_path), Target(), lambda _: None).run("t", sets.workloads()["Default FC"], [])


def test_the_interval_covers_the_true_ratio_despite_spikes():
    rng, covered = np.random.default_rng(7), 0
    for _ in range(500):
        above, below = np.exp(rng.normal(0, 0.05, (2, measuring.ROUNDS)) + (rng.random((2, measuring.ROUNDS)) < 0.05))
        speed = result.ratio(1.3 * above, below)
        covered += speed["low"] < 1.3 < speed["high"]
    assert 0.92 < covered / 500 < 0.99


@pytest.fixture
def scripted():
    def comparison(title, peer_seconds, peak_seconds, winograd):
        sides = [Side("tazza", "measured", None, [1.0] * 3, "cpu", peak_bytes=10**6)]
        sides += [Side(name, "measured", None, [each] * 3, "f") for name, each in peer_seconds.items()]
        ceilings = {"multiply-add": peak_seconds, "memory": 0.1}
        floors = {name: Side(name, "measured", None, [each] * 3, "f") for name, each in ceilings.items()}
        demand = Demand(10**9, 10**6, 10**6, 1)
        return Comparison(title, Inference("vgg19"), demand, sides, floors, winograd)

    won = comparison("won", {"pytorch": 9.0, "onnxruntime": 8.0}, 1.5, True)
    lost = comparison(HOSTILE, {"pytorch": 0.5, "onnxruntime": 3.0}, 0.05, False)
    machine = {"cpu": HOSTILE, "vector_instructions": "AVX"}
    return result.document([won, lost], f"tazza versus {HOSTILE}", machine, {"pytorch": "2", "onnxruntime": None})


def test_the_table_holds_losses_and_keeps_text_as_text(scripted):
    assert scripted["summary"] == pytest.approx(
        {"workloads": 2, "geometric_mean": 2, "minimum": 0.5, "slowest": HOSTILE}
    )
    page = MarkdownIt().enable("table").render(report.markdown(scripted))
    won, lost = (re.findall(r"<td.*?>(.*)</td>", row) for row in page.split("<tr>")[2:])
    assert won == ["won", "1.00 s", "9.00 s", "8.00 s", "8.00 (8.00-8.00)", "150%", "1.00 MB / -"]
    assert lost[0] == r"&lt;b&gt;*a*|&amp;amp;[x](y)\x1b.onnx"
    assert lost[4:6] == ["0.50 (0.50-0.50)", "10% (memory)"]
    assert "<li>won: FLOPs are those of direct convolutions" in page
    assert not re.search("<(a|b|em)[ >]", page)


@pytest.mark.parametrize("status", ["failed", "missing"])
def test_the_summary_names_a_peer_that_it_leaves_out(scripted, status):
    assert "leave out" not in report.markdown(scripted)
    scripted["workloads"][0]["sides"][1] |= {"status": status, "reason": "why", "seconds": None}
    for shown in (report.markdown(scripted), "\n".join(report.overview(scripted))):
        assert "The speeds leave out PyTorch on 1 of 2 workloads" in shown


def test_only_the_engine_may_pass_the_peak_without_blame_on_the_machine(scripted):
    scripted["workloads"][0]["suits_winograd"] = False
    assert "won: tazza is over the multiply-add peak" in report.markdown(scripted)
    assert "too low" not in report.markdown(scripted)
    scripted["workloads"][0]["sides"][1]["share"] = 1.1
    assert "won: A share is over 100%, so the ceiling was measured too low" in report.markdown(scripted)


def test_the_charts_draw_losses_and_keep_text_as_text(scripted):
    bars, roofline = (ElementTree.fromstring(draw(scripted)) for draw in (charts.bars, charts.roofline))
    boxes = [(float(each.get("x")), float(each.get("width"))) for each in bars.iter(f"{SVG}rect") if each.get("x")]
    (one, _), (_, eight), (start, half), _ = boxes
    assert (start + half, 3 * half) == pytest.approx((one, eight), abs=0.3)
    assert [each.text for each in bars.iter(f"{SVG}text") if "loss" in each.get("class")] == ["0.50x"]
    for picture in (bars, roofline):
        assert any(each.text.endswith(r"<b>*a*|&amp;[x](y)\x1b.onnx") for each in picture.iter(f"{SVG}text"))
    assert len([each for each in roofline.iter(f"{SVG}path") if each.get("class") == "tazza"]) == 3


def test_the_peak_loop_does_all_the_multiply_adds_that_it_counts_in_full_vectors():
    block = ceiling.chains()
    ceiling.loop("chains")(block.ctypes.data, 1000, 0, 0)
    assert (block[: ceiling.CHAINS] == 1000).all()
    assert block.shape[1] == ceiling.LANES
    if ceiling.FEATURES.get("fma"):
        code = ceiling.target_machine().emit_assembly(llvm.parse_assembly(ceiling.source("chains")))
        register = "zmm" if ceiling.FEATURES.get("avx512f") else "ymm"
        assert len(re.findall(rf"vfmadd\w+\s+%{register}\d+, %{register}\d+, %{register}", code)) == ceiling.CHAINS


@pytest.mark.parametrize(("fill", "value"), [("stores", 0x3F800000), ("memset", 0x01010101), ("memcpy", 7)])
@pytest.mark.parametrize("streams", ceiling.STREAMS)
def test_the_memory_loops_write_exactly_their_bytes(streams, fill, value):
    words = np.zeros((7, ceiling.BLOCK_BYTES // 4), np.uint32)
    block = ceiling.allocate(words.nbytes).view(np.uint32).reshape(words.shape)
    block[:3] = 7
    ceiling.loop(fill, streams)(block.ctypes.data, 3, 3, 2)
    assert [set(row) for row in block] == [{7}] * 3 + [{value}] * 3 + [{0}]


def test_decoding_reads_its_weights_and_caches_and_writes_one_token():
    """Of 8 features, for 2 sequences of 5 tokens, with one head of 4 in the cache. The table is only looked up."""
    case = Transformer("decode", "fused", "rotary", 1, 8, 2, 1, 5, batch_size=2, vocab_size=11)
    products, biases, norms, token = 8 * (16 + 8 + 32 + 32 + 11), 8 + 32 + 8, 3 * 2 * 8, 2 * 2 * 4
    found = traffic.demand(case.workload(Target("reference")))
    assert found.read_bytes == 4 * (products + biases + norms + 4 * token) + 2 * 4 + 8
    assert found.written_bytes == 4 * (token + 2 * 11)


def test_the_sets_are_fixed_and_cover_what_they_promise():
    sweep = sets.workloads("sweep")
    assert list(sweep) == list(sets.workloads("sweep"))
    for name, size in (("lstm", "hidden_dim"), ("fc", "node"), ("convolution", "channels")):
        sizes = [getattr(case, size) for case in sweep.values() if case.name == name]
        assert (len(sizes), {each % 2 for each in sizes}) == (20, {0, 1})
    assert len(set(sets.workloads("zoo").values())) == 18
