"""Attention beside PyTorch's plain formula, decoding with a cache, and what the public functions refuse."""

from types import SimpleNamespace

import numpy as np
import pytest

import tazza
from support.attention_rows import LOWEST, operands, with_gradients
from support.nets import BACKENDS, assert_close, compute, inputs_like, run, workspace_on
from support.operator_rows import Draw
from tazza import ops
from tazza.ops.attention import Attention, AttentionGrad

ON_EVERY_BACKEND = [pytest.param(name, marks=[pytest.mark.slow] * (name == "pytorch")) for name in BACKENDS]


def mask_of(kind, queries, keys):
    d = Draw(1)
    if kind == "boolean":
        mask = d(2, 1, queries, keys) < 0
        mask[0, 0, -1] = False
        return [mask]
    return {"none": [], "padding": [np.arange(keys) < np.reshape([keys, 3], (2, 1, 1, 1))], "bias": [d(4, 1, keys)]}[
        kind
    ]


def in_float32(arrays):
    return [x.astype("f") if x.dtype.kind == "f" else x for x in arrays]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("queries", "keys", "causal", "kind"),
    [(150, 150, True, "none"), (70, 131, True, "padding"), (67, 140, False, "boolean"), (1, 40, False, "bias")],
)
def test_results_and_gradients_are_pytorchs(queries, keys, causal, kind):
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    d, masks = Draw(0), mask_of(kind, queries, keys)
    arrays = [*operands(d, queries, keys, 24), d(2, queries, 4, 24), *masks]
    q, k, v, dy = (torch.tensor(x).transpose(1, 2).requires_grad_() for x in arrays[:4])
    mask = torch.tensor(masks[0]) if masks else torch.ones((), dtype=torch.bool)
    mask = mask & torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries) if causal else mask
    with sdpa_kernel(SDPBackend.MATH):
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    expected = [x.detach().transpose(1, 2).numpy() for x in (y, *torch.autograd.grad(y, (q, k, v), dy))]

    arrays = in_float32(arrays)
    for backend in BACKENDS:
        found, _ = run(with_gradients(*inputs_like(arrays), causal=causal), arrays, backend)
        for each, wanted in zip(found, expected, strict=True):
            assert_close(each, wanted)


@pytest.mark.parametrize("backend", ON_EVERY_BACKEND)
@pytest.mark.parametrize("queries", [2, 20])
def test_a_hidden_row_gives_zeros_a_row_of_lowest_numbers_the_mean_and_a_nan_stays(backend, queries):
    mask = np.zeros((2, 1, queries, 19))
    mask[0, 0, 0], mask[0, 0, 1], mask[1, 0, 0, -1] = -np.inf, LOWEST, np.nan
    q, k, v, mask = in_float32([*operands(Draw(0), queries, 19, 8, 2, 2), mask])
    y = compute(ops.attention, q, k, v, mask, backend=backend)
    assert not y[0, 0].any()
    assert_close(y[0, 1], v[0].mean(0))
    assert np.isnan(y[1, 0]).all()
    assert np.isfinite(y[1, 1:]).all()


@pytest.mark.parametrize("backend", ON_EVERY_BACKEND)
@pytest.mark.parametrize("scale", [-0.3, 0])
def test_causal_is_a_triangular_array_at_any_scale(backend, scale):
    arrays, seen = in_float32([*operands(Draw(0), 9, 9, 8), Draw(1)(2, 9, 4, 8)]), np.tri(9, dtype=bool)
    found, _ = run(with_gradients(*inputs_like(arrays), causal=True, scale=scale), arrays, backend)
    for mask in (seen, seen.astype("uint8"), np.where(seen, 0, -np.inf)):
        expected, _ = run(with_gradients(*inputs_like(arrays), mask, scale=scale), arrays, "reference")
        for each, wanted in zip(found, expected, strict=True):
            assert_close(each, wanted)


@pytest.mark.parametrize("backend", ON_EVERY_BACKEND)
def test_decoding_in_place_gives_what_one_causal_pass_does(backend):
    q, k, v = arrays = in_float32(operands(Draw(0), 25, 25, 16))
    expected = compute(lambda *xs: ops.attention(*xs, causal=True), *arrays, backend="reference")
    unfilled = tazza.nn.init.given(np.nan)
    caches = [tazza.parameter(name, (2, 4096, 2, 16), unfilled, role="state") for name in ("keys", "values")]
    workspace, position = workspace_on(backend), tazza.input("position", (), "int32")

    def program_for(tokens):
        query, *new = inputs_like([x[:, :tokens] for x in arrays])
        updated = [ops.update_cache(cache, x, position) for cache, x in zip(caches, new, strict=True)]
        y = ops.attention(query, *updated, causal=True, position=position)
        return workspace.compile(tazza.Net({"y": y}, dict(zip(caches, updated, strict=True))))

    programs = {tokens: program_for(tokens) for tokens in (7, 1)}
    for start, tokens in [(0, 7), (7, 7), *[(at, 1) for at in range(14, 25)]]:
        now, program = slice(start, start + tokens), programs[tokens]
        program.feed(**{"0": q[:, now], "1": k[:, now], "2": v[:, now]}, position=start)
        program.run()
        assert_close(program.fetch("y"), expected[:, now])
    assert program.operators == {"UpdateCache": 2, "Attention": 1}
    assert program.peak_bytes < 2.1 * caches[0].type.nbytes
    for wrong in (-1, 4096):
        program.feed(position=wrong)
        with pytest.raises(tazza.RangeError, match=f"start {wrong} .* below 4096"):
            program.run()


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(2, 4, 8)] * 3, {}, r"must be \[batch, tokens, heads, dim\]"),
        ([(1, 5, 3, 8), (1, 5, 2, 8), (1, 5, 2, 8)], {}, "3 heads of q must be a multiple of the 2"),
        ([(1, 5, 2, 8), (1, 5, 2, 4), (1, 5, 2, 8)], {}, r"k must have shape \[1, 5, 2, 8\]"),
        ([*[(3, 5, 2, 8)] * 3, (3, 5)], {}, "the mask must broadcast to"),
        ([(1, 6, 2, 8), (1, 5, 2, 8), (1, 5, 2, 8)], {"position": 0}, "6 tokens do not fit a cache of 5"),
        ([(1, 5, 2, 8)] * 3, {"scale": np.inf}, "finite"),
        ([(1, 5, 2, 8)] * 3, {"scale": "half"}, "finite"),
        ([(1, 5, 2, 8)] * 3, {"position": 0.5}, "whole number"),
        ([(1, 5, 2, 8)] * 3, {"mask": True}, "a value or an array"),
    ],
)
def test_wrong_operands_are_named(shapes, options, message):
    with pytest.raises(tazza.TazzaError, match=message):
        ops.attention(*inputs_like(list(map(np.zeros, shapes))), **options)


@pytest.mark.slow
@pytest.mark.parametrize(("queries", "causal", "masked"), [(9, True, False), (5, True, True), (1, False, True)])
def test_what_the_gpus_kernels_are_given_yields_the_reference(queries, causal, masked, monkeypatch):
    """The CPU's kernels stand in for the GPU's, with a check of the layouts that those need."""
    import torch

    from tazza.backends.pytorch import torch_internals
    from tazza.backends.pytorch.kernels import attention as kernels

    def check(q, k, v, bias):
        assert all(
            x.shape[1] == q.shape[1] and x.shape[3] % 8 == 0 and x.stride(3) == 1 and x.stride(1) for x in (k, v)
        )
        assert bias is None or (bias.shape[:3] == q.shape[:3] and not any(step % 16 for step in bias.stride()[:3]))

    def forward(q, k, v, bias, with_logs, dropout, causal, scale):
        check(q, k, v, bias)
        y, logs = torch_internals.flash_attention(q, k, v, dropout, causal, attn_mask=bias, scale=scale)
        return y, torch.nn.functional.pad(logs, (0, -q.shape[2] % 32))

    def backward(dy, q, k, v, bias, y, logs, seed, offset, dropout, wanted, causal, scale):
        check(q, k, v, bias)
        assert logs.shape[2] % 32 == 0
        tensors = dy, q, k, v, y, logs[..., : q.shape[2]]
        return *torch_internals.flash_attention_backward(*tensors, dropout, causal, attn_mask=bias, scale=scale), None

    monkeypatch.setattr(torch_internals, "efficient_attention", forward)
    monkeypatch.setattr(torch_internals, "efficient_attention_backward", backward)
    d, op, gradient = Draw(0), Attention(0.4, causal, masked), AttentionGrad(0.4, causal, masked)
    qkv, masks = in_float32(operands(d, queries, 9, 5, width=3)), in_float32([d(1, 4, queries, 9)] * masked)
    dy, device = d(2, queries, 4, 3).astype("f"), SimpleNamespace(is_host=False, operand=lambda x: x)
    call = SimpleNamespace(op=op, device=device, checked=lambda what, position, low, stop: position)

    y, statistics = kernels.attention(call, *map(torch.tensor, [*qkv, *masks]))
    found = kernels.attention_gradient(call, *map(torch.tensor, qkv), y, statistics, *map(torch.tensor, [dy, *masks]))
    expected = op.reference(*qkv, *masks)
    for each, wanted in zip([y, *found], [expected[0], *gradient.reference(*qkv, *expected, dy, *masks)], strict=True):
        assert_close(each.numpy(), wanted)
    cached = [*qkv, *masks, np.array([(9 - queries) // 2])]
    assert_close(kernels.attention(call, *map(torch.tensor, cached))[0].numpy(), op.reference(*cached)[0])
