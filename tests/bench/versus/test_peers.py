"""Every form of every peer computes what the engine does, and one that does not is refused."""

import dataclasses
import importlib.metadata
import json
import math
import platform
import sys
import tracemalloc

import numpy as np
import pytest

import tazza
from support.processes import ROOT, python
from tazza import nn, ops
from tazza_bench import asv
from tazza_bench.core import timing
from tazza_bench.core.checks import WrongResult
from tazza_bench.core.target import Target
from tazza_bench.pytest_support import baselines
from tazza_bench.scenarios import SCENARIOS, inference_data
from tazza_bench.scenarios.attention import Attention
from tazza_bench.scenarios.convolution import Convolution
from tazza_bench.scenarios.embedding import Embedding
from tazza_bench.scenarios.fc import FullyConnected
from tazza_bench.scenarios.inference import Inference
from tazza_bench.scenarios.lstm import LSTM
from tazza_bench.scenarios.resnet_train import ResNetTrain
from tazza_bench.scenarios.transformer import Transformer
from tazza_bench.versus.peers import tracking, tuning
from tazza_bench.versus.peers.numpy import embedding as numpy_embedding
from tazza_bench.versus.peers.numpy import fc as numpy_fc
from tazza_bench.versus.peers.registry import PEERS
from tazza_bench.versus.peers.task import Prepared, Task, of_engine
from tazza_gate.system.errors import BadInput

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning")

TARGET, DATA = Target("reference"), ROOT / "tests/data"
RAGGED = LSTM("fused", 7, 5, 3, seq_length=3, num_layers=2)
FIXED = dataclasses.replace(RAGGED, seq_length=2, num_layers=1, fixed_shape=True)
STACK = FullyConnected("train", 2, 9, 5, 4, "tanh", learning_rate=0.05)
DECODERS = {  # ONNX Runtime's grouped attention needs heads of 16
    mode: Transformer(mode, "fused", positions, 2, 64, 4, 2, 5, batch_size=2, vocab_size=11)
    for mode, positions in [("train", "table"), ("prefill", "rotary"), ("decode", "rotary")]
} | {"sinusoid": Transformer("decode", "explicit", "sinusoid", 1, 10, 2, None, 5, batch_size=1, vocab_size=11)}
CASES = [
    RAGGED,
    dataclasses.replace(RAGGED, forward_only=True),
    dataclasses.replace(STACK, activation="relu", gamma=0.5),
    dataclasses.replace(STACK, optimizer="rmsprop", loss="euclidean", schedule="inv", gamma=0.5),
    dataclasses.replace(STACK, optimizer="adam", activation="sigmoid"),
    dataclasses.replace(STACK, optimizer="adagrad", activation="none"),
    dataclasses.replace(STACK, mode="inference"),
    *Embedding.cases("smoke")[2:],
    Convolution(2, 6, 9, 6, 3, 2, groups=3),
    *[Inference(str(DATA / f"models/tiny_{name}"), 2) for name in ("inception", "resnet")],
    *[Inference(str(DATA / f"onnx/{name}_script14.onnx"), 2) for name in ("mobilenet", "lstm")],
    Inference(str(DATA / "onnx/bert_script17_fixed.onnx"), 2),
    *DECODERS.values(),
    Attention("forward", 7, causal=True, kv_heads=2, head_dim=16, batch_size=2),
    Attention("forward", 7, head_dim=5),
    Attention("backward", 7, causal=True, kv_heads=2, head_dim=5),
]


def task_of(scenario, more_steps=0):
    workload = scenario.workload(TARGET)
    task = Task.of(scenario, workload, export=True)
    for _ in range(more_steps):
        workload.step()
    return task, dataclasses.replace(task, expected=of_engine(workload).results())


def forms(peer, task):
    """Tracing a whole model takes a second, so TorchScript gets only the small ones."""
    found = task.forms(PEERS[peer])
    return {name: form for name, form in found.items() if "Script" not in name or task.scenario.name != "inference"}


@pytest.mark.parametrize("scenario", CASES, ids=lambda case: f"{case.name}-{case.case_name.rpartition('/')[2]}")
def test_every_form_agrees_with_the_engine_and_stays_in_step(scenario):
    """The LSTM's loss is weighted at random in the engine's later steps, so only its first can be compared."""
    later_steps, ran = 2 * (scenario.name in ("fc", "embedding")), set()
    first, later = task_of(scenario, later_steps)
    for peer in ("pytorch", "onnxruntime", "openvino", "numpy"):
        for name, form in forms(peer, first).items() if not PEERS[peer].obstacle(scenario) else ():
            with form() as prepared:
                first.require_agreement(name, prepared)
                if later_steps:
                    prepared.step()
                    later.require_agreement(name, prepared)
                ran.add(peer)
    assert "pytorch" in ran
    assert ("onnxruntime" in ran) == ("openvino" in ran) != scenario.trains


def test_onnx_runtime_tries_a_file_with_its_sizes_fixed_and_open():
    task, _ = task_of(Inference(str(DATA / "onnx/mobilenet_script14.onnx"), 2))
    assert list(task.named_sizes.values()) == [2]
    assert list(forms("onnxruntime", task)) == ["the file itself", "the file, with its sizes open"]
    assert list(forms("openvino", task)) == ["the file itself"]


def test_onnx_runtime_is_not_charged_for_a_copy_of_its_model():
    task, _ = task_of(FullyConnected("inference", 1, 400))
    (form,) = forms("onnxruntime", task).values()
    tracemalloc.start()
    try:
        with form():
            held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held_bytes < task.exported.nbytes / 2


@pytest.mark.slow
def test_resnet_training_agrees_with_the_engine():
    task = Task.of(scenario := ResNetTrain.cases("smoke")[0], scenario.workload(Target()), export=False)
    assert len(task.expected) == 2 + 2 + 53 * 6
    for name, form in task.forms(PEERS["pytorch"]).items():
        with form() as prepared:
            task.require_agreement(name, prepared)


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario",
    [FIXED, CASES[3], CASES[6], CASES[8], CASES[9], DECODERS["train"], DECODERS["decode"]],
    ids=lambda case: case.name,
)
def test_torch_compile_captures_each_step_whole_and_only_once(scenario, monkeypatch):
    graphs, (task, _) = [], task_of(scenario)
    monkeypatch.setattr(
        "tazza_bench.versus.peers.pytorch.compiled.common.BACKEND", lambda graph, _: graphs.append(graph) or graph
    )
    for count, (name, form) in enumerate(task.forms(PEERS["torch-compile"]).items(), 1):
        with form() as prepared:
            task.require_agreement(name, prepared)
            prepared.step()
        assert len(graphs) == count


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_pytorch_gets_a_net_as_a_careful_user_would_write_it(order):
    from tazza_bench.versus.peers.pytorch.inference import translated

    model, x = nn.Model(training=False, order=order), tazza.input("x", (2, 8, 8, 8))
    y = ops.relu(ops.add(model.batch_norm("folded", model.conv("conv", ops.relu(x), 8, 3, pad=1)), x))
    y = ops.max_pool(model.batch_norm("alone", y), ops.Window((3, 3), (2, 2), (0, 0, 1, 1)), order)
    y = ops.channel_shuffle(y, 2, 1 if order == "NCHW" else 3)
    net, rng, workspace = tazza.Net({"y": model.dense("dense", y, 3)}), np.random.default_rng(0), TARGET.workspace()
    program, image = workspace.compile(net), rng.standard_normal(x.shape, "float32")
    weights = {name: rng.uniform(0.5, 1, p.shape).astype("float32") for name, p in net.parameters.items()}
    for name, array in weights.items():
        workspace.write(name, array)
    program.feed(x=image)
    program.run()
    module, given = translated(net, weights), sys.modules["torch"].tensor(image)
    np.testing.assert_allclose(module(given)[0], program.fetch("y"), rtol=1e-4)
    np.testing.assert_array_equal(given, image)
    calls = [getattr(node.target, "__name__", node.target) for node in module.graph.nodes if "call" in node.op]
    layers = [call for call in calls if call not in ("permute", "reshape", "contiguous", "channel_shuffle")]
    assert layers == ["relu", "conv2d", "add_", "relu_", "batch_norm", "max_pool2d", "linear"]
    assert ("channel_shuffle" in calls) == (order == "NCHW")


@pytest.mark.parametrize(
    ("queries", "is_masked", "interleaved"), [(5, False, False), (3, False, True), (5, True, True)]
)
def test_pytorch_gets_a_transformers_operators_as_its_own(queries, is_masked, interleaved):
    from tazza_bench.versus.peers.pytorch.inference import translated

    q, k, mask = tazza.input("q", (2, queries, 4, 6)), tazza.input("k", (2, 5, 2, 6)), tazza.input("mask", (2, 1, 1, 5))
    turned = ops.rotary(q, interleaved=interleaved, width=4 if interleaved else None)
    y = ops.attention(turned, k, ops.silu(k), mask if is_masked else None, causal=True, scale=0.3)
    net, rng = tazza.Net({"y": ops.swiglu(ops.rms_norm(y), q)}), np.random.default_rng(0)
    program, given = TARGET.workspace().compile(net), inference_data.drawn(net.inputs, {}, rng)
    given |= {"mask": rng.standard_normal(mask.shape, "float32")} if is_masked else {}
    program.feed(**given)
    program.run()
    (found,) = translated(net, {})(*map(sys.modules["torch"].tensor, given.values()))
    np.testing.assert_allclose(found, program.fetch("y"), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("loss", lambda array, before: array * 1.001),
        ("loss", lambda array, before: array * np.nan),
        ("fc0/w", lambda array, before: before),
        ("fc2/b", lambda array, before: before + 1.1 * (array - before)),
        ("fc1/w", lambda array, before: array[:1]),
    ],
)
def test_a_wrong_output_or_update_is_refused(name, fault):
    task, _ = task_of(STACK)
    task.require_agreement("X", Prepared(dict, lambda: task.expected))
    results = {**task.expected, name: fault(task.expected[name], task.weights.get(name))}
    with pytest.raises(WrongResult, match=f"X and the engine disagree: .*{name}"):
        task.require_agreement("X", Prepared(dict, lambda: results))


def test_a_tracked_peer_that_is_wrong_or_diverges_is_refused(monkeypatch):
    monkeypatch.setattr(tuning, "keep_freed_memory", lambda: None)
    wild = dataclasses.replace(STACK, loss="euclidean", activation="none", learning_rate=50)
    with np.errstate(all="ignore"), tracking.workload(PEERS["numpy"], wild, TARGET, timing.Budget(0)) as workload:
        timing.sample(workload.step, 1, 20)
        with pytest.raises(WrongResult, match="diverged in NumPy"):
            workload.verify()
    monkeypatch.setitem(numpy_fc.ACTIVATIONS, "tanh", (np.tanh, lambda y: 1 - y))
    with pytest.raises(WrongResult, match="the change of fc0/w"):
        tracking.workload(PEERS["numpy"], STACK, TARGET, timing.Budget(0)).__enter__()


@pytest.mark.skipif(not tuning.IS_GLIBC or platform.machine() not in tuning.FLUSH, reason="needs glibc")
def test_subnormals_count_as_zero_only_while_a_peer_runs():
    tiny = np.full(8, 1e-37, np.float32)
    with tuning.subnormals_as_zero():
        flushed = tiny / 100
    assert not flushed.any()
    assert (tiny / 100).all()


@pytest.mark.slow
def test_pytest_times_a_peer_under_its_own_name_and_shows_its_skips(tmp_path):
    cases = "test_dispatch or (test_lstm and fused and not l2)"
    arguments = "--size=smoke", "--backend=reference", "--peer=numpy", f"--benchmark-json={tmp_path / 'saved.json'}"
    child = python("-m", "tazza_bench", "suite", "-k", cases, *arguments)
    saved = json.loads((tmp_path / "saved.json").read_text())
    (only,), version = saved["benchmarks"], importlib.metadata.version("numpy")
    assert f"in NumPy {version} and not the engine" in child.stdout
    assert "skipped 3 case(s): NumPy does not run this case: it has no automatic gradients" in child.stdout
    assert only["fullname"].endswith("-forward]@numpy")
    record = only["extra_info"]
    assert (record["backend"], record["peer"]["version"], record["peak_bytes"]) == ("peer:numpy", version, None)
    engines = {key: value for key, value in record.items() if key != "peer"} | {"backend": "reference"}
    upgraded = record | {"peer": record["peer"] | {"version": "99"}}
    assert baselines.comparable([engines, upgraded], saved) == {only["fullname"]}
    assert list(baselines.warnings([upgraded], saved)) == [
        f"1 case(s) were saved with the peer's version {version}, not 99"
    ]


def test_asv_times_a_peer_only_where_it_records_the_name_and_version(monkeypatch):
    monkeypatch.setattr(tuning, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(timing.Budget.__new__, "__defaults__", (0.001, 2, 1e-4))
    monkeypatch.setattr(
        numpy_embedding, "_prepare", lambda task, real=numpy_embedding._prepare: opened.append(task) or real(task)
    )
    classes, opened, version = asv.scenarios("smoke", __name__, ROOT), [], PEERS["numpy"].release

    def track(scenario, environment, quantity="seconds", peer="numpy"):
        monkeypatch.setenv("TAZZA_PEER", peer)
        monkeypatch.setenv("ASV_ENV_NAME", f"virtualenv-py3.11-{environment}")
        return getattr(classes[scenario](), f"track_{quantity}")(SCENARIOS[scenario].cases("smoke")[0].case_name)

    pinned = f"numpy{version}-TAZZA_PEERnumpy"
    assert track("embedding", pinned)["samples"]
    assert track("embedding", f"TAZZA_PEERnumpy=={version}", peer=f"numpy=={version}")["samples"]
    assert len(opened) == 2
    assert math.isnan(track("dispatch", pinned))
    assert math.isnan(track("embedding", pinned, "peak_bytes"))
    for environment, peer, message in [
        (f"numpy{version}", "numpy", "TAZZA_PEER is set, but asv would not record it"),
        ("numpy-TAZZA_PEERnumpy", "numpy", "would not record the version of NumPy"),
        (f"numpy{version}1-TAZZA_PEERnumpy", "numpy", "would not record the version of NumPy"),
        ("TAZZA_PEERnumpy==1.0", "numpy==1.0", "not '1.0'"),
        ("TAZZA_PEERjax", "jax", "unknown peer"),
    ]:
        with pytest.raises(BadInput, match=message):
            track("embedding", environment, peer=peer)
