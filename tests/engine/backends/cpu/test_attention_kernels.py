"""Attention's cpu kernels at lengths that take several blocks, chunks and threads, beside the reference in float64."""

import tracemalloc

import numpy as np
import pytest

import tazza
from support.attention_rows import LOWEST, with_gradients
from support.nets import assert_close, compute, inputs_like, run
from support.operator_graphs import evaluate
from tazza import ops
from tazza.backends.cpu.kernels import attention_blocks
from tazza.backends.cpu.runtime import launch


def check(function, arrays, threads=1):
    arrays = [np.asarray(x, "f") for x in arrays]
    exact = [x.astype(float) for x in arrays]
    expected = evaluate(xs := inputs_like(exact), function(*xs), exact)
    found, program = run(function(*inputs_like(arrays)), arrays, threads=threads)
    assert not program.fallbacks
    for each, wanted in zip(found, expected, strict=True):
        assert_close(each, wanted)
    return program


def forward(*xs):
    return [ops.attention(*xs)]


@pytest.mark.parametrize("seed", range(24))
def test_attention_of_any_size_and_mask(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(launch, "CYCLES_PER_PART", 0.01)
    monkeypatch.setattr(attention_blocks, "CHUNK_FLOATS", rng.choice([1, 20_000, 200_000]))
    (batch, groups, sharing), causal = rng.integers(1, 3, 3), seed % 3 == 0
    heads, queries, keys = groups * sharing, rng.choice([1, 3, 17, 65, 200]), rng.choice([7, 48, 129, 270])
    dim, width = rng.choice([3, 32, 40, 80], 2)
    shapes = (queries, heads, dim), (keys, groups, dim), (keys, groups, width), (queries, heads, width)
    q, k, v, dy = (rng.normal(size=(batch, *shape)) for shape in shapes)
    shape, low = (*[rng.choice([1, size]) for size in (batch, heads, queries)], keys), rng.choice([-np.inf, LOWEST])
    lengths = rng.integers(0, keys + 1, (*shape[:3], 1))
    holes, padding = np.where(rng.random(shape) < 0.7, low, 0), np.where(np.arange(keys) < lengths, 0, low)
    masks = [[], [rng.normal(size=shape)], [holes], [padding]][seed % 4]
    check(lambda *xs: with_gradients(*xs, causal=causal), [q, k, v, dy, *masks], threads=rng.integers(1, 4))
    check(lambda *xs: [ops.attention(*xs, causal=causal)], [q, k, v, *masks], threads=rng.integers(1, 4))


@pytest.mark.parametrize(("first_key", "lift"), [(0, 100), (0, -100), (150, 100), (150, 30), (150, -100)])
def test_attention_of_scores_that_leave_the_range_of_exp(first_key, lift):
    """One query's scores are lifted, from the first block of keys on or from a later one."""
    rng = np.random.default_rng(0)
    q, k, v = (rng.integers(-4, 5, (1, tokens, 1, 16)) / 2 for tokens in (130, 300, 300))
    q[..., 0], k[..., 0], q[0, 70, 0, 0], k[0, first_key:, 0, 0] = 0, 0, 4 * lift, 1
    check(with_gradients, [q, k, v, rng.normal(size=q.shape)])


@pytest.mark.parametrize("dim", [32, 64])
@pytest.mark.parametrize("kind", ["plain", "one sign", "unequal", "a long query and key", "one large feature", "zeros"])
def test_attention_of_long_sequences_whose_operands_do_not_suit_the_adders(kind, dim):
    rng = np.random.default_rng(0)
    q, k, v = (rng.normal(size=(1, tokens, 1, dim)) for tokens in (330, 262, 262))
    if kind == "one sign":
        q, k = abs(q) + 0.5, abs(k) + 0.5
    elif kind == "unequal":
        q, k = q * 1e-6, k * 1e6
    elif kind == "a long query and key":  # along features that the others lack, so that the scores stay ordinary
        q[..., :2], k[..., 3:5], q[0, 100, 0, 3:5], k[0, 200, 0, :2] = 0, 0, 1e3, 1e3
        q[0, 100, 0, 0], k[0, 200, 0, 3] = 0, 0
    elif kind == "one large feature":
        q[..., :2], k[..., :2] = q[..., :2] / 300, k[..., :2] * 300
    elif kind == "zeros":
        q[:, :16] = 0
    check(forward, [q, k, v])


@pytest.mark.parametrize("keys", [0, 5])
def test_attention_of_many_queries_that_see_no_key(keys):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(1, tokens, 1, 32)) for tokens in (700, keys, keys, 700)]
    check(lambda *xs: with_gradients(*xs, causal=True), arrays, threads=2)


@pytest.mark.parametrize("queries", [1, 9])
def test_a_head_may_outgrow_the_scratch_memory(queries, monkeypatch):
    monkeypatch.setattr(launch, "CYCLES_PER_PART", 0.01)
    rng, dim = np.random.default_rng(0), 6000 if queries > 1 else 50_000
    q, k, v = (rng.normal(size=(1, tokens, 2, dim)) / 4 for tokens in (queries, 3, 3))
    check(forward, [q, k, v], threads=2)


def test_keys_that_a_mask_hides_at_the_end_are_not_read():
    q, k, v = np.random.default_rng(0).normal(size=(3, 1, 40, 1, 8)).astype("f")
    expected = compute(ops.attention, q, k[:, :21], v[:, :21], backend="reference")
    k[:, 21:] = v[:, 21:] = np.nan
    assert_close(compute(ops.attention, q, k, v, np.where(np.arange(40) < 21, 0, LOWEST).astype("f")), expected)


def test_slices_and_transposes_before_attention_cost_nothing():
    def function(qkv, past, dy):
        q, k, v = (ops.reshape(x, (2, 20, 3, 8)) for x in ops.split(qkv, [24] * 3, 2))
        y = ops.attention(q, k, ops.transpose(past, (0, 2, 1, 3))[:, ::-1])
        return [ops.reshape(y, (2, 20, 24)), *with_gradients(q, k, v, ops.reshape(dy[..., 1:], q.shape))]

    rng = np.random.default_rng(0)
    program = check(function, [rng.normal(size=shape) for shape in [(2, 20, 72), (2, 3, 20, 8), (2, 20, 25)]])
    assert set(program.operators) == {"Attention", "AttentionGrad"}


def test_a_profile_names_attention_after_its_own_layer():
    with tazza.layer("projection"):
        x = ops.reshape(tazza.input("0", (5, 16)), (1, 5, 2, 8))
    with tazza.layer("attention"):
        y = ops.attention(x, x, x)
    _, program = run([y], [np.ones((5, 16))])
    assert [event.layers for event in program.profile()[0]] == [("attention",)]


def test_memory_is_linear_in_the_length():
    def peaks(tokens):
        xs = [tazza.input(name, (1, tokens, 1, 16)) for name in ("q", "k", "v", "dy")]
        net = tazza.Net(dict(enumerate(with_gradients(*xs, tazza.input("mask", (tokens,)), causal=True))))
        tracemalloc.start()
        try:
            program = workspace.compile(net)
            program.feed(**{name: np.zeros(x.shape, "f") for name, x in net.inputs.items()})
            program.run()
            return np.array([program.peak_bytes, tracemalloc.get_traced_memory()[1]])
        finally:
            tracemalloc.stop()

    workspace = tazza.Workspace(threads=2)
    check(with_gradients, [np.ones((1, 256, 1, 16))] * 4, threads=2)  # compiles the kernels
    short, long = peaks(1024), peaks(4096)
    assert (long <= 4.1 * short).all()
    assert (long < 4 * 4096**2 / 10).all()
