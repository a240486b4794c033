"""Streams, graphs and cuDNN's LSTM on a simulated GPU, against the reference backend."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tazza
from support.nets import assert_close, inputs_like, run
from support.simulated_gpu import Misuse, SimulatedGpu
from tazza import nn, ops
from tazza.backends.pytorch import calls, cuda, streams, torch_internals
from tazza.ops.elementwise import ReluGrad, Tanh
from tazza.ops.layer_norm import LayerNorm


@pytest.fixture
def gpu(monkeypatch):
    with SimulatedGpu(monkeypatch) as simulated:
        yield simulated


def towers(drop_states=True):
    """Images and words meet in one loss. There are running statistics, random masks and sparse gradients."""
    model = nn.Model()
    images = model.batch_norm("norm", model.conv("conv", tazza.input("images", (3, 2, 5, 5)), 4, 3))
    seen = model.dense("seen", model.dropout("dropout", ops.relu(images), 0.3), 5)
    words = ops.gather(tazza.parameter("table", (9, 6), nn.init.gaussian(0, 1)), tazza.input("words", (4, 3), "int32"))
    layers, lengths = model.lstm_weights("lstm", words, [5]), tazza.input("lengths", (3,), "int32")
    h_all = nn.lstm(words, lengths, layers, form="fused", drop_states=drop_states).h_all
    read = model.dense("read", ops.transpose(h_all, (1, 0, 2)), 5)
    _, loss = ops.softmax_with_loss(ops.add(seen, read), tazza.input("labels", (3,), "int32"))
    return model.net({"loss": loss})


def training(**options):
    return nn.train(towers(**options), nn.SGD(0.1, momentum=0.9, schedule=nn.Schedule("step", 1, 0.5)))


def batch(seed):
    rng = np.random.default_rng(seed)
    numbers = {"words": rng.integers(9, size=(4, 3)), "labels": rng.integers(5, size=3)}
    return {"images": rng.normal(size=(3, 2, 5, 5)), "lengths": rng.permutation([4, 2, 0]), **numbers}


def compiled(net, executor="serial", backend="pytorch", **options):
    workspace = tazza.Workspace(backend, "cuda" if backend == "pytorch" else "cpu", **options)
    program = workspace.compile(net, executor, workers=3)
    program.feed(**batch(0))
    return workspace, program


def assert_same_state(net, workspace, reference):
    for name in net.parameters:
        assert_close(workspace.read(name), reference.read(name))


@pytest.mark.slow
@pytest.mark.parametrize(("executor", "cuda_graph"), [("serial", True), ("pool", True), ("pool", False)])
def test_training_follows_the_reference_and_each_step_is_finished(gpu, executor, cuda_graph):
    net = training(drop_states=executor == "serial")
    workspace, program = compiled(net, executor, cuda_graph=cuda_graph)
    reference, expected = compiled(net, backend="reference")
    assert_same_state(net, workspace, reference)  # the warm-up has left no trace
    gpu.launches.clear()
    for seed, step in enumerate([program.run, program.profile, program.run]):
        program.feed(**{name: workspace.resident(array) for name, array in batch(seed).items()})
        expected.feed(**batch(seed))
        step(), expected.run()
        assert gpu.is_idle
        assert_close(program.fetch("loss"), expected.fetch("loss"))
    assert_same_state(net, workspace, reference)
    assert gpu.replays == 3 * cuda_graph
    assert len({stream for _, stream in gpu.launches} - {gpu.current}) == (3 if executor == "pool" else 1)
    assert [operator for operator, _ in gpu.launches].count(torch.ops.aten._cudnn_rnn_backward.default) == 3


def test_a_graph_sees_the_weights_that_another_program_trains(gpu):
    """The LSTM's flat weights are made once, outside the graph, and must be renewed at the same address."""
    losses = []
    for backend in ("pytorch", "reference"):
        workspace, judge = compiled(towers(), backend=backend)
        trainer = workspace.compile(training())
        trainer.feed(**batch(0))
        for change in (trainer.run, trainer.run, workspace.reset):
            change(), judge.run()
            losses.append(judge.fetch("loss"))
        assert "PackLSTM" not in judge.operators
    assert_close(losses[:3], losses[3:])
    assert len(gpu.graphs) == 2
    assert gpu.graphs[0].pool() is gpu.graphs[1].pool()


@pytest.mark.parametrize("simulated", [False, True])
@pytest.mark.parametrize(("length", "calls_library"), [(4, True), (3, False)])
def test_a_library_gives_the_last_cell_state_if_no_row_ends_early(request, simulated, length, calls_library):
    if simulated:
        request.getfixturevalue("gpu")
    (x,) = inputs_like(arrays := [np.random.default_rng(0).standard_normal((4, 2, 3), "float32")])
    (weights,), lengths = nn.Model().lstm_weights("lstm", x, [5]), tazza.constant([4, length], "int32")
    *_, c_last = nn.lstm(x, lengths, [weights], form="fused")
    results = [c_last, *tazza.gradients(ops.total(c_last), [x, *weights])]
    (found, program), (expected, _) = (run(results, arrays, backend) for backend in ("pytorch", "reference"))
    assert ("LSTMLayerGrad" in program.operators) == calls_library
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)


def test_a_replay_reports_its_own_bad_index(gpu):
    _, program = compiled(towers(), "pool")
    program.profile()
    for step, label in [(program.run, 7), (program.profile, 8), (program.run, -9)]:
        program.feed(labels=[0, label, 0])
        with pytest.raises(tazza.RangeError, match=f"label {label}"):
            step()
        program.feed(labels=[0, 1, 0])
        step()


@pytest.mark.parametrize("cuda_graph", [True, False])
def test_events_time_each_operator_and_nvtx_names_it(gpu, cuda_graph):
    with tazza.layer("odd {name}"):
        y = ops.softmax(ops.tanh(tazza.input("x", (2, 3))))
    program = tazza.Workspace("pytorch", "cuda", cuda_graph=cuda_graph, nvtx=True).compile(tazza.Net({"y": y}))
    program.feed(x=np.ones((2, 3)))
    for events in program.profile(2):  # the softmax takes a second launch, to copy its result
        assert [event.end_seconds - event.start_seconds for event in events] == pytest.approx([0.001, 0.002])
    assert set(gpu.ranges) == {"step", "Tanh odd {name}", "Softmax odd {name}"}
    assert program.peak_bytes == 4 * y.type.nbytes + (0 if cuda_graph else y.type.nbytes)


def test_another_thread_warms_up_before_it_captures(gpu):
    net = training()
    (workspace, program), (reference, expected) = compiled(net), compiled(net, backend="reference")

    def profile():
        with gpu:
            program.profile()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(profile).result()
    expected.run()
    assert_same_state(net, workspace, reference)


@pytest.mark.parametrize(("precision", "mode"), [("float32", "ieee"), ("tf32", "tf32"), ("bfloat16", "ieee")])
def test_torchs_settings_hold_for_the_step_alone(gpu, monkeypatch, precision, mode):
    def settings():
        modes = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
        return torch.backends.cudnn.benchmark, *[each.fp32_precision for each in modes]

    before, seen = settings(), set()
    monkeypatch.setitem(calls.BINDERS, Tanh, lambda *_: lambda call, x: seen.add(settings()) or x.tanh())
    tazza.Workspace("pytorch", "cuda", precision=precision).compile(tazza.Net({"y": ops.tanh(tazza.input("x", (2,)))}))
    assert seen == {(True, mode, mode, mode)}
    assert settings() == before


@pytest.mark.parametrize("owner", [torch.backends, torch.backends.cudnn], ids=["torch", "cudnn"])
@pytest.mark.parametrize("precision", ["float32", "tf32"])
def test_a_precision_that_the_user_sets_after_a_step_reaches_the_libraries(gpu, owner, precision):
    def reached():
        for mode in ("ieee", "tf32", "none"):
            owner.fp32_precision = mode
            yield torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision

    before = list(reached())
    owner.fp32_precision = "ieee" if precision == "tf32" else "tf32"
    tazza.Workspace("pytorch", "cuda", precision=precision).compile(tazza.Net({"y": ops.tanh(tazza.input("x", (2,)))}))
    assert list(reached()) == before
    assert [matmul for matmul, _ in before] == ["ieee", "tf32", "none"]


def test_a_step_that_cannot_be_captured_names_the_first_error_and_the_way_out(gpu, monkeypatch):
    def kernel(call, x):
        if gpu.capturing:
            try:
                raise RuntimeError("operation not permitted when stream is capturing\nSearch for it")
            finally:
                raise RuntimeError("operation failed due to a previous error during capture")
        return x.tanh()

    monkeypatch.setitem(calls.BINDERS, Tanh, lambda *_: kernel)
    with pytest.raises(tazza.UsageError, match=r"\(operation not permitted when stream is capturing\); use --no-cuda"):
        tazza.Workspace("pytorch", "cuda").compile(tazza.Net({"y": ops.tanh(tazza.input("x", (2,)))}))


def test_layer_norm_takes_a_long_matrix_in_parts(monkeypatch):
    monkeypatch.setattr("tazza.backends.pytorch.kernels.reductions.LAYER_NORM_ELEMENTS", 10)
    arrays = [np.random.default_rng(0).standard_normal(shape, "float32") for shape in ((7, 4), 4, 4)]
    y = LayerNorm(1e-5)(*inputs_like(arrays))
    assert_close(*[run([y], arrays, backend)[0] for backend in ("pytorch", "reference")])


@pytest.mark.parametrize(
    ("survived", "error", "told"),
    [
        (0, torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.50 GiB. GPU 0 has\nless"), "2.50 GiB"),
        (1, torch.OutOfMemoryError("CUDA out of memory."), "smaller sizes"),
        (0, RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), "free the GPU"),
    ],
)
def test_running_out_of_memory_is_one_line_and_spoils_nothing(gpu, monkeypatch, survived, error, told):
    """In the warm-up, or in the capture."""
    net, lives = training(), iter(range(survived))

    def kernel(call, y, dy):
        if next(lives, None) is None:
            raise error
        return dy * (y > 0)

    workspace = tazza.Workspace("pytorch", "cuda")
    with monkeypatch.context() as patch:
        patch.setitem(calls.BINDERS, ReluGrad, lambda *_: kernel)
        with pytest.raises(tazza.LimitError, match=f"^the GPU ran out of memory.*{told}.*$"):
            workspace.compile(net, "pool", workers=2)
    assert_same_state(net, workspace, compiled(net, backend="reference")[0])
    workspace.compile(towers())


def test_a_pool_has_no_more_streams_than_torch(gpu):
    with pytest.raises(tazza.UsageError, match="at most 32 streams"):
        tazza.Workspace("pytorch", "cuda").compile(towers(), "pool", workers=33)


def without_waits(dependencies, count):
    return [assignment._replace(waits=[]) for assignment in streams.assign_streams(dependencies, count)]


@pytest.mark.parametrize(
    ("owner", "name", "fault", "message"),
    [
        (cuda, "assign_streams", without_waits, "races"),
        (torch.Tensor, "record_stream", lambda *_: None, "hand out again"),
        (cuda.OnStreams, "_trial_step", lambda _: None, "searches"),
        (torch_internals, "clear_cublas_workspaces", lambda: None, "workspace"),
    ],
)
def test_the_simulation_notices_a_missing_precaution(gpu, monkeypatch, owner, name, fault, message):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(Misuse, match=message):
        compiled(training(), "pool")
