"""The exact counts of calls that use PyTorch, against hand counts and PyTorch's own counter."""

import gc
import itertools
import threading
from random import Random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from tazza_gate.probe.pytorch import counting
from tazza_gate.probe.pytorch.dynamo_internals import DynamoCounts


@pytest.fixture(autouse=True)
def _quick_collections_after_imports():
    gc.freeze()


def count(call, calls=3):
    def make_call(around):
        with around:
            call()

    call()
    return counting.count(make_call, calls, call)


def training(model, *inputs):
    def step():
        model.zero_grad()
        result = model(*inputs)
        (result[0] if isinstance(result, tuple) else result).sum().backward()

    return step


def test_a_layer_has_the_counts_and_the_bytes_of_a_hand_count():
    layer, x = nn.Linear(100, 200), torch.ones(50, 100)
    found = count(torch.no_grad()(lambda: layer(x).relu()))
    output, held = 4 * 50 * 200, 4 * (100 * 200 + 200 + 50 * 100)
    assert found.counts == {
        "compiled regions": 0,
        "operators": 2,
        "operators with autograd on": 0,
        "FLOPs": 2 * 50 * 100 * 200,
        "bytes allocated": 2 * output,
    }
    assert (found.peak_bytes, found.made_bytes, found.kept_bytes) == (held + 2 * output, 2 * output, 0)
    assert (found.devices, found.threads, found.version) == (["cpu"], torch.get_num_threads(), torch.__version__)


@pytest.mark.parametrize("seed", range(12))
def test_a_convolution_has_the_flops_that_pytorch_counts(seed):
    draw = Random(seed).randint
    rank, kind = draw(1, 3), ["Conv", "ConvTranspose"][seed % 2]
    sizes = {key: [draw(1, 2) for _ in range(rank)] for key in ("kernel_size", "stride", "padding", "dilation")}
    layer = getattr(nn, f"{kind}{rank}d")(2, 3, **sizes)
    step = training(layer, torch.ones(draw(1, 2), 2, *[7] * rank, requires_grad=seed % 3 > 0))
    with FlopCounterMode(display=False) as reference:
        step()
    assert count(step, 1).counts["FLOPs"] == reference.get_total_flops() > 0


X = torch.ones(2, 16, 32)
SCORES = 2 * 2 * 16 * 16 * 32  # in either product of attention over X
ENCODER = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True).eval()
HEADS = torch.ones(2, 4, 16, 8, requires_grad=True)


@pytest.mark.parametrize(
    ("step", "flops"),
    [
        (training(nn.Conv2d(8, 8, 3, groups=8), torch.ones(1, 8, 10, 10)), 2 * (2 * 8 * 9 * 64)),
        (lambda: functional.scaled_dot_product_attention(HEADS, HEADS, HEADS).sum().backward(), (2 + 5) * SCORES),
        (torch.no_grad()(lambda: ENCODER(X)), 2 * 32 * 32 * (96 + 32 + 2 * 64) + 2 * SCORES),
        (torch.no_grad()(lambda lstm=nn.LSTM(32, 8): lstm(X)), 2 * 32 * (32 + 8) * 4 * 8),  # noqa: B008
        (lambda: torch.vmap(lambda row: row.mm(X[0].T))(X), SCORES),
        (lambda: X[0] @ X[0, 0], 2 * 16 * 32),
        (lambda: functional.interpolate(X[None], scale_factor=2, mode="bilinear").cummax(0), 0),
        (lambda: X[0].to_sparse() @ X[0].T, None),
        (lambda: torch.cdist(X, X), None),
    ],
    ids=["grouped", "fused attention", "fused layer", "lstm", "vmap", "vector", "no product", "sparse", "opaque"],
)
def test_flops_are_right_or_left_out(step, flops):
    assert count(step, 1).counts.get("FLOPs") == flops


def test_a_count_that_varies_between_calls_is_left_out():
    rows = itertools.count(1)
    found = count(lambda: torch.ones(next(rows), 32) @ X[0].T).counts
    assert found["operators"] == 4
    assert not found.keys() & {"FLOPs", "bytes allocated"}


def test_a_leak_is_counted_but_not_garbage_or_what_the_next_call_frees():
    kept = []

    def cycle():
        holder = [X.clone()]
        holder.append(holder)

    assert count(lambda: kept.append(X.clone())).kept_bytes == X.nbytes
    assert count(cycle).kept_bytes == count(training(nn.Linear(32, 32), X)).kept_bytes == 0


def test_the_peak_has_the_tensors_that_a_call_holds_or_uses_and_no_others(request):
    unused, request.node.bystander = torch.ones(1000), torch.ones(10_000)

    class Hidden:
        weight = torch.ones(100)

    assert count(lambda: (unused, request, Hidden.weight.neg_())).peak_bytes == 4 * 1100


def test_a_setup_is_not_counted_but_its_tensors_are_in_the_peak():
    def make_call(around):
        x = X.clone()
        with around:
            x.neg()

    found = counting.count(make_call, 3, None)
    assert (found.counts["operators"], found.made_bytes, found.peak_bytes) == (1, X.nbytes, 2 * X.nbytes)


def test_garbage_from_setups_does_not_add_up_in_the_peak():
    def make_call(around):
        cycle = [X.clone()]
        cycle.append(cycle)
        with around:
            cycle[0].neg_()

    assert counting.count(make_call, 5, None).peak_bytes == X.nbytes


def test_a_numpy_array_counts_only_if_it_is_held_even_where_each_call_gets_the_same_address():
    memory, array = bytearray(4000), np.ones(1000, np.float32)
    passing = count(lambda: torch.from_numpy(np.frombuffer(memory, np.float32)).neg_())
    assert (passing.peak_bytes, passing.devices) == (0, ["cpu"])
    assert count(lambda: torch.from_numpy(array[500:]).neg_()).peak_bytes == 2000


def test_a_subclass_that_refuses_to_tell_its_storage_is_passed_over():
    class Strict(torch.Tensor):
        __torch_function__ = classmethod(lambda *_, **__: NotImplemented)

    strict = torch.ones(4).as_subclass(Strict)
    assert count(lambda: (strict, X.neg())).peak_bytes == 2 * X.nbytes


def test_calls_that_the_profiler_cannot_see_whole_get_no_counts(monkeypatch):
    def in_a_thread():
        (thread := threading.Thread(target=X.neg)).start()
        thread.join()
        X.neg()

    def with_own_profiler():
        with torch.autograd.profiler.profile():
            X.neg()

    assert count(lambda: None) == counting.Counted()
    assert count(in_a_thread) == counting.Counted(obstacle="other threads do some of the work")
    assert count(with_own_profiler) == counting.Counted(obstacle=counting.OWN_PROFILER)
    monkeypatch.setattr(counting, "MOST_EVENTS", 2)
    assert "over 2 events" in count(X.neg).obstacle


@pytest.mark.slow
def test_compiled_code_stays_compiled_and_tells_its_breaks_and_recompilations():
    runs = []

    def backend(graph, _):
        return lambda *inputs: runs.append(graph) or graph(*inputs)

    @torch.compile(backend=backend, dynamic=False)
    def broken(x):
        x = x.neg()
        torch._dynamo.graph_break()
        return x @ x.mT

    dynamo = DynamoCounts()
    found = count(lambda: broken(X)).counts
    assert (len(runs), len(set(runs))) == (2 * 4, 2)
    assert found == {"compiled regions": 2, "bytes allocated": X.nbytes + 4 * 2 * 16 * 16}
    assert dynamo.counts() == {"graph breaks": 1, "recompilations": 0}
    broken(X[0])
    assert dynamo.counts()["recompilations"] == 2
    assert DynamoCounts().counts() == {"graph breaks": 0, "recompilations": 0}


@pytest.mark.gpu
def test_a_gpus_tensors_and_its_backward_pass_are_counted():
    found = count(training(nn.Linear(128, 256).cuda(), torch.ones(64, 128, device="cuda")))
    assert (counting.main_device(found.devices), found.counts["FLOPs"]) == ("cuda:0", 2 * (2 * 64 * 128 * 256))
    assert found.made_bytes >= 4 * 128 * 256
