"""The `inference` scenario: Caffe2's flags, the inputs that it makes up, and that its check can fail."""

import json

import numpy as np
import pytest

import tazza
from support.caffe2_files import MODELS, fill, op, save
from tazza.ir import rewrite
from tazza.models.catalogue import ZOO
from tazza_bench.cli import main
from tazza_bench.core.checks import WrongResult
from tazza_bench.core.target import Target
from tazza_bench.scenarios import Inference, inference
from tazza_bench.scenarios.inference_data import seeded_inputs
from tazza_gate.system.errors import BadInput

MLP = str(MODELS / "tiny_mlp")
CAFFE2_DEFAULTS = {
    "model": None,
    "batch_size": 128,
    "warmup_iterations": 10,
    "iterations": 10,
    "layer_wise_benchmark": False,
    "order": "NCHW",
    "net_type": "serial",
    "num_workers": 2,
    "forward_only": False,
    "dump_model": False,
}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(flags="", model=MLP):
        named = ["--model", str(model)] if model else []
        return main(["run", "inference", *named, *flags.split()]), *capsys.readouterr()

    return call


def test_the_flags_and_the_models_are_caffe2s():
    assert {flag.name: flag.default for flag in Inference.flags()}.items() >= CAFFE2_DEFAULTS.items()
    assert tuple(ZOO) == inference.ZOO


def test_a_run_reports_frames_per_second(run, tmp_path):
    code, out, err = run("--batch_size 32 --iterations 4 --net_type dag --num_workers 1 --device CPU --json r.json")
    result = json.loads((tmp_path / "r.json").read_text())
    assert (code, "note" in err) == (0, False)
    assert out.splitlines()[-1].startswith("Over all 4 step(s): ")
    assert out.endswith(" FPS\n")
    assert (result["case"], result["items"]) == (f"{MLP}-n32-pool-workers1", 32)
    assert result["flops"] == 32 * sum(2 * w.type.size for w in tazza.load_model(MLP).trained.values() if w.shape[1:])


def test_a_zoo_model_runs_in_the_asked_order_and_is_dumped(run, tmp_path):
    (tmp_path / "squeezenet").mkdir()
    flags = "--batch_size 1 --order NHWC --iterations 1 --warmup_iterations 0 --dump_model --backend reference"
    code, out, err = run(flags, "squeezenet")
    assert (code, "inference[squeezenet-n1-NHWC]" in out) == (0, True)
    assert "data: float32[1, 224, 224, 3]" in (tmp_path / "squeezenet_batch_1.txt").read_text()
    assert "give ./squeezenet" in err


def test_the_layer_wise_benchmark_names_the_files_layers(run):
    assert ["fc_2" in run(flags)[1] for flags in ("", "--layer_wise_benchmark")] == [False, True]


@pytest.mark.parametrize(
    "flags",
    [
        "--forward_only",
        "--engine CUDNN",
        "--cudnn_ws 64",
        "--use-nvtx",
        "--htrace_span_log_path spans",
        "--num_workers 4",
        "--order NHWC",
    ],
)
def test_a_flag_without_effect_says_so(flags, run):
    code, out, err = run(flags)
    assert (code, f"[{MLP}-n128] on cpu" in out) == (0, True)
    assert f"note: --{flags.split()[0][2:].replace('-', '_')} " in err
    assert "has no effect" in err


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (None, "", "--model is needed"),
        ("alexnet", "", "did you mean bvlc_alexnet"),
        ("gone.onnx", "", "does not exist"),
        ("a\x1b[2J.onnx", "", "must be printable"),
        (".", "", "has no predict_net.pb"),
        (MLP, "--shapes 1x12", "must look like ids=Nx128"),
        (MLP, "--shapes data=Nx0", "must look like ids=Nx128"),
        (MLP, "--shapes data=Nx13", "x has 13 features"),
        (MLP, "--shapes image=Nx12", "choose from data"),
        (MLP, "--shapes data=4x12", "no input of the model holds a batch of 128"),
        (MLP, "--batch_size 2000000000", "past the limit"),
        ("vgg19", "--batch_size 2000000000", "GB of memory"),
    ],
)
def test_bad_input_is_refused_briefly_before_any_step(model, flags, message, run):
    code, out, err = run(flags, model)
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize("spelled", ["a:0=Nx2,3=4", "a:0=N,2,3=4", " a:0 = [N, 2]; 3=(4) ", "a:0=N x 2 3=4"])
def test_shapes_may_be_spelled_in_several_ways(spelled):
    assert Inference("m.onnx", 1, spelled).case_name == "m.onnx-n1-a:0=Nx2,3=4"


def test_inputs_suit_what_reads_them():
    ids, types = (tazza.input(name, (40, 50), "int64") for name in ("ids", "types"))
    tables = {rows: tazza.parameter(str(rows), (rows, 2)) for rows in (2, 30, 500)}
    reshaped = tazza.ops.cast(tazza.ops.reshape(ids, (-1,)), "int32")
    lookups = [(500, ids), (30, reshaped), (2, types)]
    outputs = {str(rows): tazza.ops.gather(tables[rows], indices) for rows, indices in lookups}
    for name, dtype in {"attention_mask": "int64", "Mask": "float32", "flags": "bool", "x": "float64"}.items():
        outputs[name] = tazza.input(name, (2000,), dtype)
    net = tazza.Net(outputs)
    made = seeded_inputs(net, np.random.default_rng(0))
    assert {name: (x.shape, x.dtype) for name, x in made.items()} == {name: x.type for name, x in net.inputs.items()}
    assert (set(made["ids"].flat), set(made["types"].flat)) == (set(range(30)), {0, 1})
    assert all((made[name] == 1).all() for name in ("attention_mask", "Mask", "flags"))
    assert made["x"].std() == pytest.approx(1, abs=0.1)


def stepped(case, backend="cpu"):
    workload = case.workload(Target(backend))
    workload.step()
    return workload


@pytest.mark.parametrize(("model", "batch", "row"), [(MLP, 1, 0), (MLP, 16, 5), ("squeezenet", 4, 2)])
def test_the_check_notices_a_program_that_is_wrong_for_one_sample(model, batch, row, monkeypatch):
    workload = stepped(Inference(model, batch), "reference")
    (program,) = workload.programs
    fetch = program.fetch

    def fetch_wrongly(name):
        array = fetch(name)
        array[row] *= 1.02
        return array

    monkeypatch.setattr(program, "fetch", fetch_wrongly)
    with pytest.raises(WrongResult, match="is off by"):
        workload.verify()


def test_the_check_notices_a_wrong_pass(monkeypatch):
    from tazza.backends.cpu import CpuBackend

    def lower(backend, net, **options):
        return sound(
            backend, rewrite(net, lambda node, _: node.inputs[0] if node.op.label == "Relu" else None), **options
        )

    sound = CpuBackend.lower
    monkeypatch.setattr(CpuBackend, "lower", lower)
    with pytest.raises(WrongResult, match="is off by"):
        stepped(Inference(MLP, 8)).verify()


@pytest.mark.parametrize(
    "predict",
    [
        [op("Softmax", "x", "y", axis=0)],
        [op("MatMul", "x x", "y", trans_b=1)],
        [op("Transpose", "x", "y")],
        [op("Sqrt", "x", "y")],
        [op("Add", "x w", "y")],
    ],
    ids=["mixes samples", "pairs samples", "batch last", "partly NaN", "one batch size"],
)
def test_the_check_accepts_any_model_that_is_computed_rightly(predict, tmp_path):
    save(tmp_path, predict, [fill("w", np.ones((8, 5)))], x=[8, 5])
    workload = stepped(Inference(str(tmp_path), 8), "reference")
    before = workload.programs[0].fetch("y")
    workload.verify()
    assert np.array_equal(workload.programs[0].fetch("y"), before, equal_nan=True)


@pytest.mark.parametrize("batch", [2, 8])
def test_the_check_accepts_a_softmax_that_rounding_decides(batch, tmp_path, monkeypatch):
    predict = [op("FC", "x w b", "z"), op("Softmax", "z", "y")]
    save(tmp_path, predict, [fill("w", np.full((20, 3), 1e9)), fill("b", np.zeros(20))], x=[1, 3])
    workload = stepped(Inference(str(tmp_path), batch))
    assert workload.programs[0].fetch("y") == pytest.approx(1 / 20)
    monkeypatch.setattr(tazza.ops.linalg.MatMul, "reference", lambda op, a, b: a @ b.T * np.linspace(1, 1 + 1e-5, 20))
    workload.verify()


def test_an_output_without_a_finite_value_proves_nothing(tmp_path):
    save(tmp_path, [op("Scale", "x", "y", scale=float("nan"))], x=[1, 5])
    with pytest.raises(BadInput, match="no finite value"):
        stepped(Inference(str(tmp_path), 1), "reference").verify()
