"""Where the probe puts PyTorch's operators. Sites and counts are checked by hand, and no time is but a sleep's."""

import copy
import cProfile
import sys
import time
from types import SimpleNamespace

import pytest

from tazza_gate.probe.calls import Call, Caller
from tazza_gate.probe.messages import decode, encode
from tazza_gate.probe.pytorch import frames, profiler_internals, profiling
from tazza_gate.probe.pytorch.timeline import Timeline

torch = pytest.importorskip("torch")
nn = torch.nn
X = torch.ones(3, 4, requires_grad=True)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(4, 4)

    def forward(self, x):
        return self.out(x.softmax(-1))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Attention(), Attention()])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x

    def generate(self, x):
        return self.blocks[1].forward(x).argmax()


def profile(function, calls=2, **options):
    caller = Caller(Call(function, **options), 1)
    caller.time(1, 1)
    return decode(encode(profiling.profile(caller, calls, 1)))


def operators(found, phase="forward"):
    """The calls of each operator, by root, path and name."""
    parts = [each for each in found.parts if each.site.operator and each.site.phase == phase]
    return {(each.site.root, each.site.path, each.site.operator): each.calls for each in parts}


def test_each_operator_lies_in_its_module_in_both_passes():
    net = Net()
    found = profile(lambda: net(X).sum().backward())
    expected = {("Net", f"blocks.{n}", "aten::softmax"): 1 for n in (0, 1)} | {("", "", "aten::sum"): 1}
    expected |= {("Net", f"blocks.{n}.out", "aten::linear"): 1 for n in (0, 1)}
    assert operators(found) == expected | {("", "", "aten::ones_like"): 1}
    stored = {("Net", "blocks.0.out"): 2, ("Net", "blocks.1.out"): 2, ("Net", "blocks.0"): 1}  # the last is of X
    assert operators(found, "backward") == expected | {(*at, "AccumulateGrad"): n for at, n in stored.items()}
    forward, backward = (x for x in found.parts if (x.site.path, x.site.operator) == ("blocks.1", "aten::softmax"))
    assert (forward.shapes, forward.dtype) == (backward.shapes, backward.dtype) == ([[3, 4]], "float32")
    assert ("aten::_softmax" in forward.seconds, "aten::_softmax_backward_data" in backward.seconds) == (True, True)
    assert (forward.site.function, forward.site.file, forward.site.kind) == ("Attention.forward", __file__, "Attention")


def test_flops_are_counted_once_in_each_pass():
    net, x = nn.Sequential(nn.Conv1d(2, 3, 2), nn.Linear(4, 7)), torch.ones(1, 2, 5)
    parts = profile(lambda: net(x).sum().backward()).parts
    found = {(each.site.path, each.site.phase): each.flops for each in parts if each.flops}
    convolution, product = 2 * 3 * 4 * (2 * 2), 2 * 3 * 7 * 4
    assert found == {
        **{("0", "forward"): convolution, ("0", "backward"): convolution},  # the input needs no gradient
        **{("1", "forward"): product, ("1", "backward"): 2 * product},
    }


def test_flops_under_vmap_are_those_of_the_whole_batch():
    batched = torch.vmap(lambda x: x.mm(X.T))
    assert sum(each.flops for each in profile(lambda: batched(torch.ones(5, 2, 4))).parts) == 2 * 5 * 2 * 4 * 3


def test_a_model_that_is_entered_by_another_method_has_its_paths():
    net = Net()
    assert set(operators(profile(lambda: net.generate(X)))) == {
        ("Net", "blocks.1", "aten::softmax"),
        ("Net", "blocks.1.out", "aten::linear"),
        ("Net", "", "aten::argmax"),
    }


def test_roots_are_told_apart_and_one_made_in_each_call_keeps_its_name():
    teacher = nn.Sequential(nn.Tanh())
    student = copy.deepcopy(teacher)
    found = operators(profile(lambda: nn.L1Loss()(teacher(X), student(X)), calls=3))
    assert found[("Sequential", "0", "aten::tanh")] == found[("Sequential#2", "0", "aten::tanh")] == 1
    assert found[("L1Loss", "", "aten::l1_loss")] == 1


def test_a_shared_module_lies_under_each_caller_and_so_does_one_without_a_parent():
    class Loose(nn.Module):
        def forward(self, x):
            return nn.Sigmoid()(x)

    shared = nn.Tanh()
    net = nn.Sequential(nn.Sequential(shared), nn.Sequential(shared, Loose()))
    net[0].parent = net
    net[0].forward = lambda x: shared(x)
    paths = [path for _, path, _ in operators(profile(lambda: net(X)))]
    assert paths == ["0.0", "1.0", "1.1.Sigmoid"]


@pytest.mark.slow
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_is_recomputed_in_its_own_modules(is_reentrant):
    from torch.utils.checkpoint import checkpoint

    block = Attention()
    found = profile(lambda: checkpoint(block, X, use_reentrant=is_reentrant).sum().backward())
    for phase in ("forward", "recomputed", "backward"):
        assert operators(found, phase)["Attention", "", "aten::softmax"] == 1


def test_a_custom_function_is_an_operator_in_both_passes():
    class Cube(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x**3)
        backward = staticmethod(lambda context, dy: dy.cos())

    class Layer(nn.Module):
        def forward(self, x):
            return Cube.apply(x)

    net = nn.Sequential(Layer())
    parts = [each for each in profile(lambda: net(X).sum().backward()).parts if each.site.operator == "Cube"]
    inner = [(each.site.path, [name for name in ("aten::pow", "aten::cos") if name in each.seconds]) for each in parts]
    assert inner == [("0", ["aten::pow"]), ("0", ["aten::cos"])]


@pytest.mark.slow
def test_the_loader_and_the_optimizer_have_their_own_operators_and_python():
    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            time.sleep(0.002)
            return nn.Tanh()(X[index].detach())

    net, loader = nn.Linear(4, 4), torch.utils.data.DataLoader(Rows(), batch_size=2)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    found = profile(lambda: [optimizer.step(lambda x=x: net(x).sum().backward()) for x in loader])
    assert {("DataLoader", "", name) for name in ("aten::tanh", "aten::stack")} <= set(operators(found, "data"))
    assert operators(found, "optimizer")["SGD", "", "aten::add_"] == 2
    assert ("Linear", "", "aten::linear") in operators(found)
    (item,) = (x for x in found.parts if x.site.function.endswith("Rows.__getitem__") and not x.site.operator)
    assert (item.site.root, item.calls, item.seconds[""] > 0.0039) == ("DataLoader", 2, True)


def test_a_setup_is_left_out_and_many_calls_are_summed_in_batches(monkeypatch):
    monkeypatch.setattr(profiling, "BATCH_CALLS", 2)
    found = profile(torch.exp, calls=5, setup=lambda: ((X.sin(),), {}))
    assert operators(found) == {("", "", "aten::exp"): 1}


def test_it_shows_whether_autograd_is_on():
    def states(function):
        return {each.site.has_autograd for each in profile(function).parts if each.site.operator}

    net = Net()
    assert (states(lambda: net(X)), states(torch.no_grad()(lambda: net(X)))) == ({True}, {False})


@pytest.mark.slow
def test_compiled_code_shows_its_graph_break_and_is_not_compiled_again():
    class Branching(nn.Module):
        def forward(self, x):
            x = x.sin()
            return x.cos() if x.any() else x

    graphs = []
    net = torch.compile(nn.Sequential(Branching()), backend=lambda graph, inputs: graphs.append(graph) or graph)
    net(X)
    before, found = len(graphs), profile(lambda: net(X))
    line = Branching.forward.__code__.co_firstlineno + 2
    assert [(each.site.root, each.site.path, each.line) for each in found.breaks] == [("Sequential", "0", line)]
    assert (before, len(graphs)) == (2, 2)
    assert all(each.site.is_compiled for each in found.parts if each.site.operator)


def test_a_benchmark_keeps_its_own_profiler_and_gets_no_profile():
    def profiled():
        with torch.autograd.profiler.profile() as own:
            X.exp()
        assert "aten::exp" in [each.name for each in own.function_events]

    assert profile(profiled).parts == profile(lambda: (sys.setprofile(None), X.exp())).parts == []
    with torch.autograd.profiler.profile():
        assert profile(X.exp).parts == []
    assert profile(X.exp).parts


def test_a_cprofile_around_the_benchmark_goes_on_afterwards():
    with cProfile.Profile() as outer:
        assert profile(X.exp).parts
        operators(SimpleNamespace(parts=[]))
    assert operators.__code__ in [entry.code for entry in outer.getstats()]


def test_a_call_that_does_too_much_gets_no_profile(monkeypatch):
    monkeypatch.setattr(frames, "MOST_NOTICED", 1000)
    assert [bool(profile(lambda n=n: [X.exp() for _ in range(n)], calls=4).parts) for n in (400, 600)] == [True, False]


def test_an_error_stops_both_profilers():
    caller = Caller(Call(lambda: X @ X), 1)
    with pytest.raises(RuntimeError, match="shapes"):
        profiling.profile(caller, 1, 1)
    assert (sys.getprofile(), profiling.usable_torch()) == (None, torch)


@pytest.mark.parametrize("stand_in", [None, SimpleNamespace()])
def test_without_a_real_torch_no_call_is_made(stand_in, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", stand_in)
    assert profiling.profile(Caller(Call(pytest.fail), 1), 1, 1).parts == []


def raw(name, start, end, thread=1, device="CPU", number=-1, launch=0):
    """An event as kineto gives it."""
    values = {"name": name, "start_ns": start, "duration_ns": end - start, "start_thread_id": thread, "scope": 0}
    values |= {"sequence_nr": number, "fwd_thread_id": 1, "correlation_id": launch}
    values |= {"device_type": SimpleNamespace(name=device), "is_user_annotation": name == "Optimizer.step"}
    return SimpleNamespace(**{key: lambda value=value: value for key, value in values.items()})


def test_a_scripted_gpu_has_its_kernels_at_their_launches_and_a_waiting_thread_is_not_counted():
    layer = nn.Linear(1, 1)
    calls = [frames.Frame(0, 1000, None, True, None, 0), frames.Frame(10, 100, Net.forward.__code__, False, layer, 0)]
    events = [
        raw("aten::linear", 20, 90, number=7),
        raw("cudaLaunchKernel", 30, 40, launch=1),
        raw("sgemm", 50, 450, device="CUDA", launch=1),
        raw("Optimizer.step", 50, 450, device="CUDA", launch=1),
        raw(profiler_internals.NODE + "AddmmBackward0", 200, 300, thread=2, number=7),
        raw("cuLaunchKernel", 210, 220, thread=2, launch=2),
        raw("sgemm", 450, 750, device="CUDA", launch=2),
        raw("aten::item", 400, 800),
        raw("cudaStreamSynchronize", 410, 790, thread=99),
    ]
    timeline = Timeline(torch, calls, list(profiler_internals.events(events, on_gpu=True)))
    assert [
        (x.site.phase, x.site.root, x.site.operator, x.site.device, x.own) for x in timeline.spans + timeline.kernels
    ] == [
        ("forward", "", "", "", 1000 - 90 - 100 - 400),
        ("forward", "Linear", "", "", 20),
        ("forward", "Linear", "aten::linear", "", 70),
        ("backward", "Linear", "aten::linear", "", 100),
        ("forward", "", "aten::item", "", 20),
        ("forward", "", "aten::item", "wait", 380),
        ("forward", "Linear", "aten::linear", "gpu", 400),
        ("backward", "Linear", "aten::linear", "gpu", 300),
    ]
    assert [timeline.site_at(moment).root for moment in (5, 95, 150, 2000)] == ["", "Linear", "", ""]


@pytest.mark.gpu
def test_a_gpus_kernels_lie_in_their_modules_in_both_passes():
    net, x = Net().cuda(), X.detach().cuda().requires_grad_()
    found = profile(lambda: net(x).sum().backward())
    on_gpu = {
        (each.site.phase, each.site.path, each.site.operator) for each in found.parts if each.site.device == "gpu"
    }
    assert {(phase, "blocks.1.out", "aten::linear") for phase in ("forward", "backward")} <= on_gpu
