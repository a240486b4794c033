"""A slice of tokens moves ahead of the work that nothing else needs."""

import numpy as np
import pytest

import tazza
from support.nets import assert_close
from support.onnx_runs import ours, random_feeds
from tazza import ops
from tazza.passes.narrow import narrow
from tazza.passes.simplify import simplify

BATCH, TOKENS, WIDTH = 2, 6, 6
ROW_FLOPS = 2 * WIDTH * WIDTH


@pytest.fixture
def x():
    return tazza.input("x", (BATCH, TOKENS, WIDTH))


@pytest.fixture
def w():
    return tazza.input("w", (WIDTH, WIDTH))


def flops_after_narrowing(*outputs):
    net = tazza.Net({str(k): y for k, y in enumerate(outputs)})
    narrowed, feeds = narrow(simplify(net)), random_feeds(net)
    found, expected = (ours(each, feeds, "reference")[0] for each in (narrowed, net))
    for name in expected:
        assert_close(found[name], expected[name], 1e-6)
    return sum(node.flops for node in narrowed.nodes)


@pytest.mark.parametrize("kept", [np.s_[-1:], np.s_[:1], np.s_[1:5:2], np.s_[::-2]])
def test_a_block_with_a_residual_computes_only_the_kept_rows(x, w, kept):
    hidden = x @ w + w[0]
    y = (hidden + ops.gelu(ops.layer_norm(hidden) @ w) * 2)[:, kept]
    assert flops_after_narrowing(y) == 2 * BATCH * y.shape[1] * ROW_FLOPS


def test_a_value_that_is_also_read_whole_stays_whole(x, w):
    hidden = x @ w
    assert flops_after_narrowing((hidden @ w)[:, -1], hidden) == BATCH * (TOKENS + 1) * ROW_FLOPS


@pytest.mark.parametrize(
    "mixed",
    [
        lambda y, w: y + w,
        lambda y, w: y * w[:, :1],
        lambda y, w: ops.transpose(y, (0, 2, 1)),
        lambda y, w: ops.reshape(ops.layer_norm(ops.reshape(y, (BATCH, -1))), y.shape),
        lambda y, w: ops.reshape(ops.reshape(y, (-1, 4)) + w[0, :4], y.shape),
        lambda y, w: ops.barrier(y),
    ],
)
def test_work_that_does_not_treat_the_rows_alike_stops_the_slice(x, w, mixed):
    assert flops_after_narrowing(mixed(x @ w, w)[:, -1]) == BATCH * TOKENS * ROW_FLOPS


@pytest.mark.parametrize(("kept", "causal", "queries"), [(-1, True, 1), (2, True, TOKENS), (2, False, 1)])
def test_attention_keeps_all_its_keys_and_the_mask_of_the_kept_queries(x, w, kept, causal, queries):
    heads = ops.reshape(x, (BATCH, TOKENS, 2, 3))
    y = ops.attention(heads, heads, heads, w, causal=causal)
    expected = ops.attention(heads[:, :queries], heads, heads, causal=causal)
    assert flops_after_narrowing(y[:, kept]) == expected.node.flops
