"""The `transformer` scenario, and attention alone: their work, their flags, and that their checks can fail."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import tazza
from tazza import ops
from tazza_bench.cli import main
from tazza_bench.core.checks import WrongResult
from tazza_bench.core.target import Target
from tazza_bench.scenarios import Attention, Transformer, transformer_oracle

SMOKE = Transformer.cases("smoke")
TINY = SMOKE[0]
FLAGS = "--num_layers 1 --hidden_dim 16 --seq_length 5 --batch_size 2 --vocab_size 11 --backend reference"


@pytest.mark.parametrize(("mode", "tokens"), [("train", 10), ("prefill", 10), ("decode", 2)])
def test_it_reports_the_new_tokens_per_second(mode, tokens, tmp_path):
    assert main([*f"run transformer --mode {mode} {FLAGS}".split(), f"--json={tmp_path / 'result.json'}"]) == 0
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["items"], result["metric"]["unit"]) == (tokens, "tokens/s")
    if mode == "train":
        assert result["losses"] == sorted(set(result["losses"]), reverse=True)


@pytest.mark.parametrize("backend", ["cpu", "pytorch"])
@pytest.mark.parametrize("case", SMOKE, ids=lambda case: case.case_name)
def test_explicit_attention_stays_explicit(case, backend):
    (program,) = case.workload(Target(backend)).programs
    fused = sum(count for name, count in program.operators.items() if "Attention" in name and "Grad" not in name)
    assert (fused, program.operators["Softmax"]) == ((2, 0) if case.attention == "fused" else (0, 2))


@pytest.mark.parametrize("backend", ["cpu", "pytorch"])
def test_prefill_runs_every_block_on_every_token(backend):
    one, two = (replace(TINY, mode="prefill", num_layers=count).workload(Target(backend)).flops for count in (1, 2))
    head = 2 * TINY.batch_size * TINY.hidden_dim * TINY.vocab_size
    assert two - head == 2 * (one - head)


def test_every_step_of_decoding_is_the_same_work():
    workload = replace(TINY, mode="decode").workload(Target())
    workspace, _, ((program, _),) = workload.peer_inputs
    caches, logits = [workspace.read("block1/keys")], []
    for steps in (1, 3 * TINY.seq_length):
        for _ in range(steps):
            workload.step()
        caches.append(workspace.read("block1/keys"))
        logits.append(program.fetch("logits"))
    assert (caches[0] != caches[1]).any((0, 2, 3)).tolist() == [False] * 6 + [True]
    np.testing.assert_array_equal(caches[1], caches[2])
    np.testing.assert_array_equal(*logits)


def test_decoding_holds_each_cache_once():
    short, long = (replace(TINY, mode="decode", positions="rotary", seq_length=length) for length in (1024, 2048))
    more = long.workload(Target()).peak_bytes - short.workload(Target()).peak_bytes
    one_cache = 4 * 1024 * TINY.batch_size * TINY.groups * TINY.head_dim
    assert 4 * one_cache <= more < 5 * one_cache


def changed(function, **changes):
    return lambda *arguments, **options: function(*arguments, **options | changes)


@pytest.mark.parametrize(
    ("mode", "name", "fault", "message"),
    [
        ("train", "attention", changed(ops.attention, causal=False), "the loss"),
        ("prefill", "attention", changed(ops.attention, causal=False), "the new part of block1/keys"),
        ("prefill", "attention", changed(ops.attention, scale=1.02 * 6**-0.5), "the new part of block1/keys"),
        ("prefill", "update_cache", lambda cache, new, position: cache * 2, "the new part of block0/keys"),
        ("prefill", "rotary", changed(ops.rotary, base=9800), "the new part of block0/keys"),
        ("prefill", "layer_norm", lambda x, scale, *more, plain=ops.layer_norm: plain(x, scale / scale, *more), "keys"),
        ("decode", "attention", changed(ops.attention, position=None), "the new part of block1/keys"),
        ("decode", "update_cache", lambda cache, *new, plain=ops.update_cache: plain(1.02 * cache, *new), "outside"),
    ],
)
def test_the_check_notices_a_wrong_operator(mode, name, fault, message, monkeypatch):
    monkeypatch.setattr(ops, name, fault)
    workload = replace(TINY, mode=mode, positions="rotary").workload(Target("reference"))
    workload.step()
    with pytest.raises(WrongResult, match=message):
        workload.verify()


@pytest.mark.parametrize("mode", ["prefill", "decode"])
def test_the_check_notices_logits_that_are_2_percent_off(mode, monkeypatch):
    net = tazza.nn.Model.net
    monkeypatch.setattr(tazza.nn.Model, "net", lambda model, outputs: net(model, {"logits": 1.02 * outputs["logits"]}))
    with pytest.raises(WrongResult, match="the logits"):
        replace(TINY, mode=mode).workload(Target("reference")).verify()


def test_decoding_after_a_prefill_is_the_prefill_of_one_more_token():
    """The oracle's two modes agree, so the random cache of the timed step stands for a prompt's."""
    case = replace(TINY, mode="prefill", positions="rotary")
    workspace, net, ((_, batch),) = case.workload(Target("reference")).peer_inputs
    weights = {name: workspace.read(name) for name in net.parameters}
    whole = transformer_oracle.Pass(case, weights, batch)
    last = {"tokens": batch["tokens"][:, -1:], "positions": batch["positions"][-1:]}
    decoded = transformer_oracle.Pass(replace(case, mode="decode"), weights | whole.cached, last)
    np.testing.assert_allclose(decoded.logits, whole.logits, atol=1e-6)


@pytest.mark.parametrize("causal", [False, True])
def test_the_oracles_attention_is_pytorchs(causal):
    rng = np.random.default_rng(0)
    *inputs, dy = (rng.standard_normal((2, 5, heads, 3)) for heads in (4, 2, 2, 4))
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    by_head = (x.transpose(1, 2) for x in tensors)
    y = torch.nn.functional.scaled_dot_product_attention(*by_head, is_causal=causal, enable_gqa=True).transpose(1, 2)
    y.backward(torch.tensor(dy))
    found, back = transformer_oracle.attention(*inputs, causal)
    for ours, theirs in zip([found, *back(dy)], [y.detach(), *(x.grad for x in tensors)], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_attention_alone_is_checked_forward_and_backward(monkeypatch):
    case, gradients = Attention("backward", 9, True, kv_heads=2, head_dim=5), tazza.gradients
    for each in (case, replace(case, mode="forward", causal=False)):
        workload = each.workload(Target("reference"))
        workload.step()
        workload.verify()
    monkeypatch.setattr(tazza, "gradients", lambda *given: [*gradients(*given)[:2], 1.02 * gradients(*given)[2]])
    workload = case.workload(Target("reference"))
    workload.step()
    with pytest.raises(WrongResult, match="dv is off"):
        workload.verify()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--heads 3", "--heads 3 does not divide --hidden_dim 256"),
        ("--heads 512", "--heads 512 does not divide"),
        ("--kv_heads 3", "--kv_heads 3 does not divide --heads 4"),
        ("--kv_heads 8", "--kv_heads 8 does not divide --heads 4"),
        ("--positions rotary --hidden_dim 12", "a head has 3"),
        ("--seq_length 0", "--seq_length must be between 1 and"),
        ("--mode prefill --seq_length 1000000", "GB of memory"),
        ("--batch_size 999999", "GB of memory"),
    ],
)
def test_impossible_flags_get_one_line(flags, message, capsys):
    assert main(f"run transformer {flags}".split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_as_many_heads_of_keys_as_of_queries_is_the_default_case():
    assert Transformer(kv_heads=4) == Transformer()
