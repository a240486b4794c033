"""Models on ONNX Runtime and OpenVINO: what runs, what is refused, and what the check and the profile say."""

import importlib.metadata
import importlib.util
import json
import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tazza
from support import runtime_models
from support.caffe2_files import MODELS
from support.onnx_runs import saved
from support.processes import python
from support.runtime_models import encoder
from tazza_bench.cli import main
from tazza_bench.core.checks import WrongResult
from tazza_bench.core.target import Target
from tazza_bench.runtimes import check, loading, onnx_file
from tazza_bench.scenarios import inference_data
from tazza_bench.scenarios.inference import Inference
from tazza_gate.probe.formats import pytest_scenarios
from tazza_gate.system.errors import BadInput

RUNTIMES = ["onnxruntime", "openvino"]
each_runtime = pytest.mark.parametrize("runtime", RUNTIMES)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capsys, tmp_path):
    """The exit code of a command on a model, with its JSON or else its error."""

    def call(words, runtime):
        fixed = f"--runtime {runtime} --iterations 2 --warmup_iterations 1 --json r.json"
        name, _, flags = words.partition(" ")
        code, error = main(f"{name} inference {fixed} --model {flags}".split()), capsys.readouterr().err
        return code, error if code else json.loads((tmp_path / "r.json").read_text())

    return call


def workload(path, runtime, target=None, **flags):
    return Inference(str(path), 2, "ids=Nx16,mask=Nx16", runtime=runtime, **flags).workload(target or Target())


def uninstall(monkeypatch, *packages):
    for package in packages:
        monkeypatch.setitem(sys.modules, package, None)


def as_ir(path):
    openvino = loading.load("openvino")
    openvino.save_model(openvino.Core().read_model(path), ir := path.with_suffix(".xml"), compress_to_fp16=False)
    return ir


def spoil(monkeypatch, runtime, change, even_plain=True):
    """Make a runtime give wrong results."""

    class Spoiled(check.SESSIONS[runtime]):
        def __init__(self, *arguments, is_plain=False, **settings):
            super().__init__(*arguments, is_plain=is_plain, **settings)
            self.is_wrong = even_plain or not is_plain

        def outputs(self):
            return {name: change(y) if self.is_wrong else y for name, y in super().outputs().items()}

    monkeypatch.setitem(check.SESSIONS, runtime, Spoiled)


@each_runtime
@pytest.mark.parametrize(("kind", "error"), [("float32", 1e-5), ("float16", 3e-3), ("int8", 0.03)])
def test_a_session_computes_the_model_in_the_files_precision(runtime, kind, error, tmp_path):
    """The bound for float32 also shows that OpenVINO has not taken bfloat16, as it would on some CPUs."""
    model = onnx_file.outline(encoder(tmp_path / "m.onnx", kind), 3, {"ids": [3, 400]})
    inputs = inference_data.drawn(model.inputs, model.table_rows(), np.random.default_rng(0))
    assert (inputs["ids"].max(), inputs["mask"].min()) == (runtime_models.ROWS - 1, 1)
    found = check.SESSIONS[runtime](model.path, inputs, Target()).outputs()["y"]
    expected = runtime_models.expected(**inputs)
    assert np.linalg.norm(found - expected) < error * np.linalg.norm(expected)


@each_runtime
def test_a_run_is_checked_and_recorded_without_the_engine(runtime, command, monkeypatch):
    encoder("m.onnx", "int8", save_as_external_data=True, location="weights", size_threshold=100)
    monkeypatch.delattr(tazza, "load_model")
    code, result = command("run m.onnx --batch_size 2 --shapes ids=Nx8", runtime)
    assert (code, result["case"], result["checked"], result["items"]) == (0, f"m.onnx-n2-ids=Nx8-{runtime}", True, 2)


@each_runtime
def test_a_model_that_the_engine_reads_is_exported_for_it(runtime, command):
    code, result = command(f"run {MODELS / 'tiny_mlp'} --batch_size 3", runtime)
    assert (code, result["checked"], result["items"]) == (0, True, 3)


@each_runtime
@pytest.mark.parametrize("is_alone", [False, True])
@pytest.mark.parametrize(("kind", "factor"), [("float32", 1.002), ("float16", 1.05), ("int8", 1.15)])
def test_a_runtime_that_is_wrong_in_every_session_fails(runtime, is_alone, kind, factor, tmp_path, monkeypatch):
    uninstall(monkeypatch, *(set(RUNTIMES) - {runtime} if is_alone else ()))
    workload(path := encoder(tmp_path / "m.onnx", kind), runtime).verify()
    spoil(monkeypatch, runtime, lambda y: y * factor)
    with pytest.raises(WrongResult, match="reference evaluator, the output 'y' is off"):
        workload(path, runtime).verify()


def test_a_faulty_reference_is_outvoted_and_a_tolerance_can_be_given(tmp_path, monkeypatch):
    with monkeypatch.context() as briefly:
        spoil(briefly, "openvino", lambda y: y * np.nan)
        workload(path := encoder(tmp_path / "m.onnx"), "onnxruntime").verify()
    spoil(monkeypatch, "openvino", lambda y: y * 1.1)
    workload(path, "onnxruntime").verify()
    workload(path, "openvino", tolerance=0.11).verify()
    with pytest.raises(WrongResult, match=r"against ONNX Runtime.* 9\.0% is allowed"):
        workload(path, "openvino", tolerance=0.09).verify()


@pytest.mark.parametrize("change", [np.zeros_like, lambda y: y[::-1], lambda y: y[:1], lambda y: y * np.nan])
def test_an_ir_is_checked_against_a_plain_session(change, tmp_path, monkeypatch):
    workload(ir := as_ir(encoder(tmp_path / "m.onnx", "int8")), "openvino").verify()
    spoil(monkeypatch, "openvino", change, even_plain=False)
    with pytest.raises(WrongResult, match="against OpenVINO without its optimisations"):
        workload(ir, "openvino").verify()


def test_every_step_of_a_stateful_model_does_the_same_work(tmp_path):
    openvino = loading.load("openvino")
    ops, x = openvino.opset13, openvino.opset13.parameter([1, 2], np.float32, name="x")
    total = ops.add(x, ops.read_value(ops.constant(np.zeros((1, 2), np.float32)), "sum", np.float32, [1, 2]))
    openvino.save_model(openvino.Model([ops.result(total)], [ops.assign(total, "sum")], [x]), tmp_path / "m.xml")
    timed = Inference("m.xml", 1, runtime="openvino").workload(Target())
    assert timed.step()[0].tolist() == timed.step()[0].tolist()
    timed.verify()


def test_a_model_that_draws_random_numbers_is_marked_as_unchecked(command, tmp_path):
    saved("net (float[N,4] x) => (float[N,4] y) { r = RandomNormalLike(x) y = Add(x, r) }", tmp_path)
    assert command("run model.onnx", "onnxruntime")[1]["checked"] is False


@each_runtime
def test_a_profile_names_the_modules_and_the_work_that_was_fused(runtime, command):
    encoder("m.onnx", "int8")
    code, result = command("profile m.onnx --batch_size 2 --shapes ids=Nx512 --trace t.json", runtime)
    rows = {row["type"].split()[0]: row for row in result["operators"]}
    assert code == 0
    assert rows["Gather"]["layers"] == ["embed"]
    assert rows["Gather"]["output_shapes"] == [[2, 512, runtime_models.WIDTH]]
    assert "blocks.0.dense" in rows[{"onnxruntime": "DynamicQuantizeMatMul"}.get(runtime, "FullyConnected")]["layers"]
    assert not [name for row in result["operators"] for name in row["layers"] if name.startswith("node_")]


def test_the_nodes_of_a_branch_are_not_counted_twice(tmp_path):
    branches = ", ".join(f"{x}_branch = {x}s () => (float[N,4] {x}y) {{ {x}y = Sin(e) }}" for x in ("then", "else"))
    path = saved(f"net (float[N,4] x, bool c) => (float[N,4] y) {{ e = Exp(x) y = If(c) <{branches}> }}", tmp_path)
    timed = Inference(str(path), 2, runtime="onnxruntime").workload(Target())
    assert [node.type for node in timed.runtime.profile()] == ["Exp", "If"]


@each_runtime
def test_the_threads_and_the_version_are_the_runtimes(runtime, tmp_path):
    threads = min(len(os.sched_getaffinity(0)), 2)
    timed = workload(encoder(tmp_path / "m.onnx"), runtime, Target(threads=threads))
    assert (timed.threads, *timed.runtime[:2]) == (threads, runtime, importlib.metadata.version(runtime))


@pytest.mark.parametrize(("runtime", "counts_tensors"), [("tazza", True), ("openvino", False)])
def test_the_nightly_tracks_a_runtimes_process_in_place_of_tensors(runtime, counts_tensors, tmp_path):
    case = Inference("m.onnx", runtime=runtime)
    item = SimpleNamespace(fixturenames=["tazza_timer"], obj=lambda: case, name="test[m]", path=tmp_path)
    assert pytest_scenarios.describe(item).counts_tensors is counts_tensors


@each_runtime
def test_a_slip_gets_its_cause_and_its_fix(runtime, command, tmp_path, monkeypatch):
    def error(words):
        code, message = command(f"run {words}", runtime)
        assert (code, "Traceback" in message, len(message) < 1000) == (2, False, True)
        return message

    encoder("m.onnx")
    assert "give its full shape in `shapes`" in error("m.onnx")
    assert "does not use the engine's reference backend" in error("m.onnx --backend reference")
    assert "does not exist" in error("other.onnx")
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "m.onnx").read_bytes()[:300])
    assert "truncated or damaged" in error("cut.onnx")
    (tmp_path / "cut.xml").write_text("<net")
    assert "cut.xml" in error("cut.xml")
    encoder("apart.onnx", save_as_external_data=True, location="weights", size_threshold=100)
    (tmp_path / "weights").unlink()
    assert "'weights' is missing" in error("apart.onnx --shapes ids=Nx4")
    saved("net (float[1,4] x) => (float[1,4] y) { y = Relu(x) }", tmp_path)
    assert "set the batch size to 1" in error("model.onnx")
    saved("net (float[N,4] x) => (float[N,4] y) { y = local.Unknown(x) }", tmp_path)
    assert "Unknown" in error("model.onnx")
    saved("net (string[N] x) => (string[N] y) { y = Identity(x) }", tmp_path)
    assert "is no array of NumPy's numbers" in error("model.onnx")
    assert "leave out --runtime" in command("versus m.onnx", runtime)[1]
    uninstall(monkeypatch, runtime)
    assert f"pip install {runtime}" in error("m.onnx")


def test_the_engine_points_to_the_runtimes_for_a_file_that_it_refuses(command):
    encoder("m.onnx", "float16")
    assert "set its runtime to onnxruntime or openvino" in command("run m.onnx --shapes ids=Nx4", "tazza")[1]


def test_a_gpu_that_the_runtime_cannot_use_is_not_replaced_by_the_cpu(tmp_path, monkeypatch):
    path, gpu, library = encoder(tmp_path / "m.onnx"), Target(device="cuda"), loading.load("onnxruntime")
    with pytest.raises(BadInput, match="runs on the CPU"):
        workload(path, "openvino", gpu)
    monkeypatch.setattr(library, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(BadInput, match="pip install onnxruntime-gpu"):
        workload(path, "onnxruntime", gpu)
    opened = library.InferenceSession  # as when CUDA's libraries are missing
    monkeypatch.setattr(library, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"])
    monkeypatch.setattr(
        library, "InferenceSession", lambda file, *_, **__: opened(file, None, ["CPUExecutionProvider"])
    )
    with pytest.raises(BadInput, match="could not start on cuda"):
        workload(path, "onnxruntime", gpu)


@pytest.mark.gpu
def test_onnx_runtime_runs_on_the_gpu(tmp_path):
    if not importlib.util.find_spec("onnxruntime") or "CUDA" not in str(
        loading.load("onnxruntime").get_available_providers()
    ):
        pytest.skip("onnxruntime-gpu is not installed")
    timed = workload(encoder(tmp_path / "m.onnx"), "onnxruntime", Target(device="cuda"))
    timed.verify()
    assert "embed: Gather" in timed.operator_seconds()


@pytest.mark.slow
def test_neither_runtime_starts_its_telemetry(tmp_path):
    """The stand-in for OpenVINO's package sends nothing, and would leave a file if it were imported."""
    (home := tmp_path / "home").mkdir()
    (tmp_path / "openvino_telemetry.py").write_text("import pathlib; (pathlib.Path.home() / 'sent').touch()")
    code = """if True:
        import os, sys
        from tazza_bench.runtimes import loading
        assert not {"onnxruntime", "openvino"} & set(sys.modules)
        def require_switch(event, about):
            if event == "import" and about[0].startswith("onnxruntime"):
                assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
        sys.addaudithook(require_switch)
        import tazza_bench.versus.peers.onnx_runtime, tazza_bench.versus.peers.open_vino
        print(loading.load("openvino").convert_model.__name__, "onnxruntime" in sys.modules)
    """
    child = python("-c", code, HOME=home, XDG_CACHE_HOME=home, PYTHONPATH=tmp_path, ORT_DISABLE_TELEMETRY="0")
    assert (child.stdout, list(home.iterdir())) == ("convert_model True\n", [])
