"""The pytorch backend on a CPU: its libraries, its precisions, and what it says when something is missing."""

import re
import sys
import warnings
from collections import Counter

import numpy as np
import pytest
import torch

import tazza
from support.capture import Watcher
from support.nets import assert_close, workspace_on
from support.processes import ROOT, python
from tazza import nn, ops
from tazza.backends.pytorch import calls
from tazza.backends.pytorch.kernels import optimizers, products
from tazza.ops.elementwise import Tanh

needs_mkl = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="torch was built without MKL")


class Called(Watcher):
    def __init__(self):
        super().__init__()
        self.names = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names[operator.overloadpacket.__name__] += 1
        result = operator(*args, **kwargs or {})
        assert not getattr(result, "requires_grad", False)
        return result


def called(step):
    with Called() as mode:
        step()
    return mode.names


def convolving(model):
    """With AVX-512, oneDNN lays out these filters in one way for one thread, and in another for two."""
    return ops.relu(model.conv("conv", tazza.input("x", (1, 256, 14, 14)), 1024, 1))


def multiplying(model):
    y = ops.relu(model.dense("fc", tazza.input("x", (16, 70)), 90))
    return ops.matmul(y, tazza.parameter("plain", (90, 30), nn.init.xavier))


def recurring(form):
    def build(model):
        x, lengths = tazza.input("x", (3, 16, 20)), tazza.constant([3] * 16, "int32")
        return nn.lstm(x, lengths, model.lstm_weights("lstm", x, [32]), form=form).h_all

    return build


NETS = {"conv": convolving, "dense": multiplying, **{form: recurring(form) for form in ("fused", "stepped")}}


def net_of(name, optimizer=None):
    model = nn.Model()
    y = NETS[name](model)
    net = model.net({"y": y, "loss": ops.mean(ops.mul(y, y))})
    return nn.train(net, optimizer) if optimizer else net


def fed(workspace, net, **options):
    program = workspace.compile(net, **options)
    program.feed(x=np.random.default_rng(0).normal(size=net.inputs["x"].shape))
    return program


@pytest.fixture
def packing_anything(monkeypatch):
    monkeypatch.setattr(products, "LEAST_PACKED_ELEMENTS", 1)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("name", "primitive", "count", "reorders"),
    [
        ("conv", "convolution", 1, 1),
        ("dense", "inner_product", 2, 2),
        ("fused", "rnn", 1, 1),
        ("stepped", "inner_product", 4, 2),
    ],
)
def test_ideep_runs_onednns_kernels_on_weights_reordered_once(name, primitive, count, reorders, threads, capfd):
    program = fed(tazza.Workspace("pytorch", "IDEEP", threads), net_of(name))
    first, second = called(program.run), called(program.run)
    assert sum(times for operator, times in (first - second).items() if "_reorder_" in operator) == reorders
    assert not [operator for operator in second if "reorder" in operator or operator.endswith("mm")]
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        program.run()
    assert re.findall(r",exec,cpu,(\w+),", capfd.readouterr().out) == [primitive] * count


@needs_mkl
@pytest.mark.parametrize(("name", "hoist", "packs"), [("dense", True, 0), ("dense", False, 0), ("stepped", False, 1)])
def test_mkl_packs_a_matrix_only_for_several_products(name, hoist, packs, packing_anything):
    program = fed(tazza.Workspace("pytorch", "MKL"), net_of(name), hoist=hoist)
    program.run()
    names = called(program.run)
    assert (names["_mkl_reorder_linear_weight"], names["_mkl_linear"]) == (packs, 2 * hoist + 3 * packs)


@pytest.mark.parametrize("device", ["ideep", pytest.param("mkl", marks=needs_mkl)])
@pytest.mark.parametrize("name", NETS)
def test_reordered_weights_follow_training_and_writing(name, device, packing_anything):
    def history(workspace):
        net = net_of(name)
        judge, trainer = fed(workspace, net), fed(workspace, net_of(name, nn.SGD(0.5)))

        def halve():
            for weight in net.trained:
                workspace.write(weight, workspace.read(weight) / 2)

        for change in (lambda: None, trainer.run, trainer.run, halve):
            change(), judge.run()
            yield judge.fetch("y")

    found, expected = (list(history(workspace_on(target))) for target in (f"pytorch/{device}", "reference"))
    assert_close(found, expected)
    assert np.abs(np.diff(expected, axis=0)).reshape(3, -1).max(1).min() > 1e-3


@pytest.mark.parametrize(
    "optimizer",
    [nn.SGD(0.1, momentum=0.9, weight_decay=0.1), nn.Adagrad(0.01), nn.RMSProp(0.001, momentum=0.5)],
    ids=["momentum", "adagrad", "rmsprop"],
)
def test_a_parameter_is_updated_piece_by_piece(optimizer, monkeypatch):
    monkeypatch.setattr(optimizers, "PIECE_ELEMENTS", 1000)
    net, workspaces = net_of("dense", optimizer), [tazza.Workspace(name) for name in ("pytorch", "reference")]
    for workspace in workspaces:
        fed(workspace, net).profile(2)
    for name in net.parameters:
        assert_close(*[workspace.read(name) for workspace in workspaces])


@pytest.mark.parametrize("name", NETS)
def test_bfloat16_rounds_the_products_and_keeps_float32_weights(name):
    net, results = net_of(name, nn.SGD(0.1)), []
    for workspace in (tazza.Workspace("pytorch", precision="bfloat16"), tazza.Workspace("pytorch")):
        (program := fed(workspace, net)).profile(2)
        assert {workspace.read(weight).dtype.name for weight in net.trained} == {"float32"}
        results.append(program.fetch("y"))
    assert 1e-4 < np.abs(results[0] - results[1]).max() / np.abs(results[1]).max() < 2e-2


@pytest.mark.parametrize(("executor", "inside"), [("serial", 3), ("pool", 1)])
def test_a_step_has_its_own_threads_and_gives_the_callers_back(executor, inside, monkeypatch):
    def state():
        return torch.get_num_threads(), sys.float_info.min / 2 == 0

    before, seen = state(), []
    monkeypatch.setitem(calls.BINDERS, Tanh, lambda *_: lambda call, x: seen.append(state()) or x.tanh())
    net = tazza.Net({"y": ops.tanh(tazza.input("x", (2,)))})
    fed(tazza.Workspace("pytorch", threads=3), net, executor=executor).run()
    assert (seen, state()) == ([(inside, True)], before)


def test_the_engine_uses_neither_torchs_layers_nor_its_autograd():
    source = "".join(path.read_text() for path in (ROOT / "engine").rglob("*.py"))
    assert "import torch" in source
    assert re.findall(r"torch(?:\.| import )(?:nn|autograd|optim|func)\b|requires_grad", source) == []


def test_importing_and_using_tazza_leaves_torch_alone():
    script = """
import sys, tazza, tazza.models, tazza.nn, tazza_bench.cli, tazza_bench.scenarios
tazza.Workspace("reference").compile(tazza.Net({"y": tazza.ops.tanh(tazza.input("x", (2,)))}))
assert "torch" not in sys.modules
"""
    assert (finished := python("-c", script)).returncode == 0, finished.stderr


def refusal(kind, *arguments, **options):
    with pytest.raises(kind) as caught:
        tazza.Workspace(*arguments, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_a_missing_or_old_torch_is_named_with_its_cure(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    assert "2.11 or newer, not 2.9.1" in refusal(tazza.Unavailable, "pytorch")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "not installed; install it with: pip install 'torch>=2.11'" in refusal(tazza.Unavailable, "pytorch")


def old_driver():
    warnings.warn(
        "CUDA initialization: The NVIDIA driver is too old (found version 11040). Please\nupdate", stacklevel=1
    )
    return False


def no_kernels(*_, **__):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for more")


@pytest.mark.parametrize(
    ("owner", "name", "value", "told"),
    [
        (torch.version, "cuda", None, "built without CUDA; install a CUDA build"),
        (torch.cuda, "is_available", lambda: False, "finds no GPU; check nvidia-smi"),
        (torch.cuda, "is_available", old_driver, "driver is too old (found version 11040)); check"),
        (torch.cuda, "device_count", lambda: 1, "there is no cuda:1; torch finds 1 GPU"),
        (torch.backends.cudnn, "is_available", lambda: False, "without cuDNN; install"),
        (torch.cuda, "get_device_capability", lambda index: (7, 5), "T4 has no tf32 units; use float32"),
        (torch, "ones", no_kernels, "available for execution on the device); install a build"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_refused_in_one_line(owner, name, value, told, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.backends.cudnn, "is_available", lambda: True)
    answers = {"is_available": True, "device_count": 2, "get_device_capability": (9, 0), "get_device_name": "T4"}
    for question, answer in answers.items():
        monkeypatch.setattr(torch.cuda, question, lambda *_, answer=answer: answer)
    monkeypatch.setattr(owner, name, value)
    assert told in refusal(tazza.Unavailable, "pytorch", "cuda:1", precision="tf32")


@pytest.mark.parametrize(
    ("arguments", "options", "told"),
    [
        (["pytorch", "tpu"], {}, "choose from cpu, mkl, ideep, cuda, cuda:N"),
        (["pytorch", "cuda:-1"], {}, "unknown device"),
        (["pytorch", "ideep"], {"precision": "tf32"}, "use float32 or bfloat16"),
        (["pytorch"], {"precision": "half"}, "bfloat16"),
        (["pytorch"], {"nvtx": True}, "need a GPU"),
        (["cpu", "cuda"], {}, "the pytorch backend"),
        (["cpu"], {"precision": "bfloat16"}, "the pytorch backend"),
    ],
)
def test_a_wrong_device_or_precision_is_refused(arguments, options, told):
    assert told in refusal(tazza.UsageError, *arguments, **options)
