"""The gate's verdicts on tensors. The calls are real, and run in this process in place of a pair of probes."""

import gc
import itertools
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from tazza_gate import acceptance
from tazza_gate.metrics import IN_TENSORS, KEPT_TENSORS, MADE_TENSORS, Sample, SamplePair
from tazza_gate.paired import allocations
from tazza_gate.paired.pairs import Both, Visit
from tazza_gate.paired.schedule import Budget
from tazza_gate.paired.slices import Plan
from tazza_gate.paired.trial import RESIDENT, Trial
from tazza_gate.probe import memory
from tazza_gate.probe.calls import Call, Caller
from tazza_gate.probe.messages import Ending, Trace, decode, encode
from tazza_gate.probe.pytorch import holders
from tazza_gate.probe.pytorch.dynamo_internals import DynamoCounts
from tazza_gate.result import Benchmark, Difference, Origin, Result
from tazza_gate.saved.gate_result import read_result

MODEL, X = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(64, 64), nn.Tanh()))), torch.ones(512, 64)
USUAL, ONCE = Plan(1, 1, 10), Plan(1, 1, 1, is_exact=True)


@pytest.fixture(autouse=True)
def _quick_collections_after_imports():
    gc.freeze()


class Pairs:
    """Stands for the factory. Each pair takes the next function of each side."""

    compiled = ()

    def __init__(self, base, head):
        self.functions, self.count, self.warnings = zip(base, head, strict=False), 0, set()

    def visit(self, names, work):
        callers = [Caller(Call(function), 60) for function in next(self.functions)]
        self.count += 1

        def ask(order):
            is_trace = isinstance(order, Trace)
            replies = (memory.trace(x, order, DynamoCounts()) if is_trace else holders.find(x) for x in callers)
            return Both(*(decode(encode(reply)) for reply in replies))

        pair = SimpleNamespace(ask=ask, place=lambda **_: None, processes=())
        return [Visit(name, work(name, pair), None) for name in names]


def gate(base, head, seconds=0.05, plan=USUAL, benchmark=None):
    pairs = Pairs(*(itertools.repeat(each) if callable(each) else each for each in (base, head)))
    sample = Sample([seconds], seconds)
    trial = Trial(benchmark or Benchmark("a", "same"), {"memory": 0.05}, [SamplePair(sample, sample)])
    sampler = SimpleNamespace(plans={"a": plan}, have_children=(), latest={"a": [Ending("passed", has_torch=True)]})
    allocations.check(pairs, [trial], sampler, Budget(600), lambda _: None)
    return trial.benchmark, pairs


def infer():
    with torch.no_grad():
        return MODEL(X)


@pytest.mark.parametrize(("seconds", "plan"), [(0.05, USUAL), (3, USUAL), (0.05, ONCE)])
def test_a_dropped_no_grad_fails_in_two_pairs(seconds, plan):
    found, pairs = gate(infer, lambda: MODEL(X), seconds, plan)
    assert (found.verdict, found.causes, pairs.count) == ("slower", ["memory"], 2)
    assert found.memory[0] == Difference(MADE_TENSORS, 2 * X.nbytes, 5 * X.nbytes)
    assert found.counts == [Difference("operators with autograd on", 0, 8)] * (plan is USUAL)
    saved = Difference("Sequential.3, Sequential.5, Sequential.7: aten::tanh", 0, 3 * X.nbytes)
    assert found.holders == [saved, Difference("Sequential.6: aten::linear", 0, X.nbytes)] * (plan is USUAL)


def test_a_trailer_is_held_against_the_peak_that_rose_most_also_in_a_merged_result(tmp_path: Path):
    by_resident = Benchmark("a", "slower", causes=["memory"], memory=[Difference(RESIDENT, 100e6, 110e6)])
    found, _ = gate(infer, lambda: MODEL(X), benchmark=by_resident)
    (file := tmp_path / "a.json").write_text(json.dumps(Result("paired", Origin("a"), Origin("b"), [found]).to_json()))
    (read,) = read_result(file).benchmarks
    assert read == found
    for size, verdict in [(100, "slower"), (150, "accepted")]:
        list(acceptance.accept([read], [f"a: memory +{size}%: it is needed"]))
        assert read.verdict == verdict


def test_the_same_work_and_a_trifle_pass_in_one_pair():
    for head in (infer, lambda: (torch.ones(20_000), infer())):
        found, pairs = gate(infer, head)
        assert (found.verdict, pairs.count, bool(found.counts)) == ("same", 1, head is not infer)


def test_a_leak_fails_long_before_it_shows_in_the_peak():
    kept, large = [], torch.ones(1_000_000)
    found, _ = gate(lambda: large.neg()[:5000].clone(), lambda: kept.append(large.neg()[:5000].clone()))
    assert (found.verdict, found.memory[0]) == ("slower", Difference(KEPT_TENSORS, 0, 20_000))
    assert [(each.name.rpartition(": ")[2], each.base, each.head) for each in found.holders] == [
        ("aten::clone", 0, 20_000)
    ]


def test_more_held_tensors_fail_and_a_buffer_that_became_a_temporary_does_not():
    buffer = torch.empty_like(X)
    found, _ = gate(X.neg, lambda: (buffer, X.neg()))
    assert (found.verdict, found.memory[0]) == ("slower", Difference(IN_TENSORS, 2 * X.nbytes, 3 * X.nbytes))
    assert found.holders == [Difference("tensors that the call holds and gives to no operator", 0, X.nbytes)]
    assert gate(lambda: torch.neg(X, out=buffer), X.neg)[0].verdict == "same"


@pytest.mark.parametrize(("sizes", "verdict"), [([2, 3, 4, 1], "same"), ([2, 3, 4, 5, 6, 7], "slower")])
def test_a_rise_that_varies_between_pairs_must_show_in_six_and_gives_no_count(sizes, verdict):
    found, pairs = gate(lambda: X.repeat(1, 1), [lambda size=size: X.repeat(size, 1) for size in sizes])
    assert (found.verdict, pairs.count, found.counts) == (verdict, len(sizes), [])


def test_the_layer_that_holds_more_is_named_among_its_copies():
    class Layer(nn.Module):
        def __init__(self, copies):
            super().__init__()
            self.copies, self.cache = copies, X.clone()

        def forward(self, x):
            return x + self.cache.repeat(self.copies, 1, 1)[0]

    base, head = (nn.Sequential(Layer(1), Layer(copies), Layer(1)) for copies in (1, 9))
    found, _ = gate(lambda: base(X), lambda: head(X))
    assert (found.holders[0].name, found.holders[0].head) == ("Sequential.1: aten::repeat", 9 * X.nbytes)


def test_a_port_to_pytorch_has_no_tensors_to_compare():
    found, _ = gate(lambda: None, infer)
    assert (found.verdict, [each.name for each in found.memory], found.counts) == ("same", [allocations.ALLOCATED], [])


def test_a_test_that_needs_its_own_number_of_calls_gets_no_more():
    calls = []
    gate(X.neg, lambda: calls.append(1) or X.neg(), plan=Plan(1, 1, 3, is_exact=True))
    assert len(calls) == 3


def test_tensors_that_are_not_gated_are_warned_of():
    _, pairs = gate(infer, infer, seconds=11)
    warning = "the tensors of 1 benchmark(s) were not gated, since a call takes over 10 s"
    assert (pairs.count, pairs.warnings) == (0, {warning})
