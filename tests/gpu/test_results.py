"""A device computes what the references, Caffe2's recordings and the scenarios' own checks say."""

import itertools
import json

import numpy as np
import pytest

import tazza
from support.caffe2_files import MODELS
from support.devices import on_gpu_and_cpu, suite
from support.golden import FOLDER, Case
from support.nets import EXECUTORS, assert_close, run
from support.operator_graphs import evaluate, graph
from support.operator_table import TABLE
from tazza_bench.cli import main
from tazza_bench.core.target import Target

ROWS = {name: row for name, row in TABLE.items() if row.portable}
GOLDEN = {path.stem: path.stem for path in sorted(FOLDER.glob("*.npz")) if not Case(path.stem).spec["quirk"]}
SAVED = {path.name: path for path in sorted(MODELS.iterdir())}
SMOKE = suite("smoke")
# These run in every precision on the CPU too.
FEW = [
    "lstm-own-h19-d5-n7-t5-l2-fixed",
    "lstm-fused-h19-d5-n7-t5",
    "fc-train-l2-w19-n7-out5-euclidean-adam-inv",
    "fc-train-l2-w19-n7-out5-relu",
    "fc-inference-l2-w19-n7-out5",
    "inference-squeezenet-n2",
    "transformer-train-explicit-sinusoid-l2-h24-kv2-t7-n3-v19",
]
LSTM = "lstm --hidden_dim 8 --input_dim 3 --batch_size 2 --seq_length 4 --num_layers 2 --data_size 80"
COMMANDS = {
    "eager": f"run {LSTM} --implementation cudnn --no-cuda-graph",
    "streams": f"run {LSTM} --rnn_executor --rnn_executor_max_cuda_streams 3",
    "nvtx": "run fc --layer 1 --node 8 --train_steps 3 --use-nvtx",
    "profile": "profile fc --layer 1 --node 8 --train_steps 3 --proto_type pool --intra_threads 2",
}


@on_gpu_and_cpu("row", ROWS, list(ROWS)[::12])
def test_an_operator_and_its_gradients_match_the_reference(device, row):
    for sizes, executor in [((13, 11, 5), "serial"), ((13, 11, 5), "pool"), ((1, 1, 1), "serial")]:
        sizes = tuple(map(max, sizes, row.least))
        xs, arrays, ys, gradients = graph(row, sizes, "float64")
        expected = evaluate(xs, [*ys, *gradients.values()], arrays)
        _, arrays, ys, gradients = graph(row, sizes, "float32")
        outputs, _ = run([*ys, *gradients.values()], arrays, f"pytorch/{device}", executor, workers=2)
        for found, wanted in zip(outputs, expected, strict=True):
            assert_close(found, wanted, 0 if found.dtype.kind == "i" else 2e-5)


@on_gpu_and_cpu("name", GOLDEN, list(GOLDEN)[::20])
def test_a_case_recorded_from_caffe2_is_reproduced(device, name):
    case = Case(name)
    forms = [{"form": form} for form in ("stepped", "unrolled", "fused")] if case.has_operator("LSTM") else [{}]
    for executor, options in itertools.product(EXECUTORS, forms):
        case.assert_matches(case.replay(f"pytorch/{device}", executor, **options))


@on_gpu_and_cpu("folder", SAVED, ["tiny_resnet"])
def test_a_saved_model_gives_caffe2s_outputs(device, folder):
    with np.load(folder / "io.npz") as stored:
        inputs, expected = (
            {key.removeprefix(role): array[:1] for key, array in stored.items() if key.startswith(role)}
            for role in ("in/", "out/")
        )
    program = tazza.Workspace("pytorch", device).compile(tazza.load_model(folder, 1, list(expected)))
    program.feed(**inputs)
    program.run()
    for name, array in expected.items():
        np.testing.assert_allclose(program.fetch(name), array, rtol=1e-4, atol=1e-5, equal_nan=False)


def passes_its_check(case, target):
    workload = case.workload(target)
    for _ in range(2):
        workload.step()
    workload.verify()


@pytest.mark.slow
@on_gpu_and_cpu("case", SMOKE | suite("pr"), SMOKE)
def test_a_scenario_passes_its_check(device, case):
    passes_its_check(case, Target("pytorch", device))


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"], indirect=True)
@on_gpu_and_cpu("case", SMOKE | suite("pr"), FEW)
def test_a_scenario_passes_its_check_in_a_lower_precision(device, case, precision):
    passes_its_check(case, Target("pytorch", device, precision=precision))


@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"], indirect=True)
@on_gpu_and_cpu("size", {"512": 512}, ["512"])
def test_a_product_has_the_precision_that_was_asked_for(device, size, precision):
    a, b = np.random.default_rng(0).standard_normal((2, size, size), "float32")
    net = tazza.Net({"y": tazza.ops.matmul(tazza.input("a", a.shape), tazza.input("b", b.shape))})
    program = tazza.Workspace("pytorch", device, precision=precision).compile(net)
    program.feed(a=a, b=b)
    program.run()
    exact = a.astype(float) @ b
    least, most = {"float32": (0, 1e-5), "tf32": (1e-4, 1.5e-3), "bfloat16": (1.5e-3, 1e-2)}[precision]
    assert least < np.linalg.norm(program.fetch("y") - exact) / np.linalg.norm(exact) < most


@on_gpu_and_cpu("line", COMMANDS, COMMANDS)
def test_a_command_records_where_it_ran(device, line, tmp_path):
    assert main([*line.split(), "--backend=pytorch", f"--device={device}", f"--json={tmp_path / 'result'}"]) == 0
    result, is_gpu = json.loads((tmp_path / "result").read_text()), device != "cpu"
    assert (result["device"], "gpu" in result["machine"]) == (device, is_gpu)
    assert (result["cuda_graph"], result["nvtx"]) == (is_gpu and "graph" not in line, is_gpu and "nvtx" in line)
    assert result["peak_bytes"] > 0
