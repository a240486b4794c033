"""A transformer's layers and AdamW, against PyTorch's."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import tazza
from support.nets import BACKENDS, assert_close, compute, inputs_like, run
from tazza import nn, ops

BATCH, TOKENS, HEADS, WIDTH, VOCABULARY = 2, 5, 2, 12, 23


def turned(x, positions, interleaved, width=None):
    """Rotary embeddings, as products of complex numbers."""
    width = width or x.shape[-1]
    angles = positions[..., None, None] * 10000.0 ** (-torch.arange(0, width, 2, dtype=torch.float64) / width)
    pairs = x[..., :width].unflatten(-1, (-1, 2)).unbind(-1) if interleaved else x[..., :width].chunk(2, -1)
    y = torch.complex(*pairs) * torch.exp(1j * angles)
    return torch.cat([torch.view_as_real(y).flatten(-2)] if interleaved else [y.real, y.imag], -1), x[..., width:]


def our_loss(model, tokens, labels):
    x = model.embedding("tokens", tokens, VOCABULARY, WIDTH) + model.embedding("kinds", tokens * 0, 3, WIDTH)
    qkv = model.linear("qkv", model.layer_norm("norm1", x), 3 * WIDTH, bias=False)
    q, k, v = (ops.reshape(y, (BATCH, TOKENS, HEADS, -1)) for y in ops.split(qkv, [WIDTH] * 3, -1))
    q, k, v = (ops.transpose(y, (0, 2, 1, 3)) for y in (ops.rotary(q), ops.rotary(k), v))
    y = ops.softmax(ops.matmul(q, k, transpose_b=True) / 3, -1) @ v
    x = x + ops.gelu(ops.reshape(ops.transpose(y, (0, 2, 1, 3)), x.shape))
    y = model.linear("up", model.rms_norm("norm2", x), 2 * WIDTH)
    x = x + ops.gelu(ops.swiglu(y[..., :WIDTH], y[..., WIDTH:]), approximate=True)
    return ops.softmax_with_loss(model.tied_linear("tokens", x), labels, axis=-1)[1]


def their_loss(p, tokens, labels):
    x = p["tokens/w"][tokens] + p["kinds/w"][0]
    y = functional.layer_norm(x, [WIDTH], p["norm1/scale"], p["norm1/bias"])
    q, k, v = functional.linear(y, p["qkv/w"]).view(BATCH, TOKENS, 3, HEADS, -1).unbind(2)
    q, k = (turned(y, torch.arange(TOKENS), interleaved=False)[0] for y in (q, k))
    y = functional.scaled_dot_product_attention(*(y.transpose(1, 2) for y in (q, k, v)), scale=1 / 3)
    x = x + functional.gelu(y.transpose(1, 2).flatten(2))
    y = functional.rms_norm(x, [WIDTH], p["norm2/scale"], 1e-6)
    gate, up = functional.linear(y, p["up/w"], p["up/b"]).chunk(2, -1)
    x = x + functional.gelu(functional.silu(gate) * up, approximate="tanh")
    return functional.cross_entropy(functional.linear(x, p["tokens/w"]).flatten(0, 1), labels.flatten())


@pytest.mark.parametrize(
    ("backend", "options"),
    [*[(backend, {}) for backend in BACKENDS], ("reference", {"decay_biases": False, "max_gradient_norm": 0.5})],
)
def test_adamw_trains_a_block_with_a_tied_embedding_as_pytorch_does(backend, options):
    model, rng = nn.Model(), np.random.default_rng(0)
    loss = our_loss(model, *(tazza.input(name, (BATCH, TOKENS), "int64") for name in ("tokens", "labels")))
    net = nn.train(model.net({"loss": loss}), nn.AdamW(0.01, beta2=0.95, epsilon=1e-3, weight_decay=0.5, **options))
    workspace = tazza.Workspace(backend)
    program = workspace.compile(net)
    theirs = {name: torch.tensor(rng.normal(0, 0.5, p.shape), requires_grad=True) for name, p in net.trained.items()}
    for name, p in theirs.items():
        workspace.write(name, p.detach().numpy())
    spared = [] if options.get("decay_biases", True) else ["norm1/bias", "up/b"]
    groups = [{"params": [p], "weight_decay": 0 if name in spared else 0.5} for name, p in theirs.items()]
    optimizer = torch.optim.AdamW(groups, 0.01, (0.9, 0.95), 1e-3)
    for _ in range(5):
        tokens, labels = rng.integers(VOCABULARY, size=(2, BATCH, TOKENS))
        program.feed(tokens=tokens, labels=labels)
        program.run()
        optimizer.zero_grad()
        (expected := their_loss(theirs, torch.tensor(tokens), torch.tensor(labels))).backward()
        torch.nn.utils.clip_grad_norm_(theirs.values(), options.get("max_gradient_norm", 1e9))
        optimizer.step()
        assert program.fetch("loss") == pytest.approx(expected.item(), rel=1e-5)
    assert not program.fallbacks
    for name, p in theirs.items():
        assert_close(workspace.read(name), p.detach().numpy(), 5e-6)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_takes_a_first_position_or_one_for_each_token(backend, interleaved):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(2, 3, 2, 44)).astype("f"), np.array([10**6]), rng.integers(10**6, size=(2, 3))
    x, first, each = inputs_like(arrays)
    counted, own = 10**6 + torch.arange(3), torch.tensor(arrays[2])
    cases = [(10**6, counted), (first, counted), (each, own), (each[1], own[1])]
    ys = [ops.rotary(x, given, interleaved=interleaved, width=36) for given, _ in cases]
    heads_first = ops.rotary(ops.transpose(x, (0, 2, 1, 3)), each, axis=2, interleaved=interleaved, width=36)
    found, _ = run([*ys, ops.transpose(heads_first, (0, 2, 1, 3))], arrays, backend)
    for y, (_, positions) in zip(found, [*cases, cases[2]], strict=True):
        expected = torch.cat(turned(torch.tensor(arrays[0]).double(), positions, interleaved, 36), -1)
        assert_close(y, expected.numpy(), 1e-6)


@pytest.mark.parametrize(("rows", "width"), [(1100, 7), (2, 9001)])
def test_norms_of_many_rows_and_of_long_ones(rows, width):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(3, 1, shape).astype("f") for shape in [(rows, width), width, width, (rows, width)]]
    x, scale, bias, dy = inputs_like(arrays)
    y = x + ops.layer_norm(x, scale, bias) + ops.rms_norm(x, scale)
    found, _ = run([y, *tazza.gradients(y * dy, [x, scale, bias])], arrays, threads=2)
    x, scale, bias, dy = (torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays)
    y = x + functional.layer_norm(x, [width], scale, bias) + functional.rms_norm(x, [width], scale, 1e-6)
    for ours, theirs in zip(found, [y, *torch.autograd.grad(y, [x, scale, bias], dy)], strict=True):
        assert_close(ours, theirs.detach().numpy(), 2e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.gelu, functional.gelu),
        (lambda x: ops.gelu(x, approximate=True), lambda x: functional.gelu(x, approximate="tanh")),
        (ops.silu, functional.silu),
    ],
)
def test_activations_and_their_slopes_from_tiny_to_huge_numbers(ours, theirs):
    assert np.array_equal(compute(ours, np.array([np.nan, np.inf], "f")), [np.nan, np.inf], equal_nan=True)
    sizes = np.concatenate([np.geomspace(1e-30, 1e38, 500), np.linspace(0, 12, 2000)]).astype("f")
    array = np.concatenate([sizes, -sizes])
    x, dy = inputs_like([array, array])
    (y, slope), _ = run([ours(x), *tazza.gradients(ours(x) * dy, [x])], [array, np.ones_like(array)])
    exact = theirs(x := torch.tensor(array, dtype=torch.float64, requires_grad=True))
    np.testing.assert_allclose(y, exact.detach().numpy(), rtol=5e-7, atol=2e-7)
    np.testing.assert_allclose(slope, torch.autograd.grad(exact.sum(), x)[0].numpy(), rtol=0, atol=2e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_inverse_sqrt_is_right_at_zero_and_infinity(backend):
    ends = np.array([0, -0.0, np.inf, -np.inf, -1, np.nan], "f")
    x = np.concatenate([ends, np.geomspace(1.2e-38, 3.4e38, 1000).astype("f")])
    y = compute(ops.inverse_sqrt, x, backend=backend)
    np.testing.assert_array_equal(y[:6], [np.inf, -np.inf, 0, np.nan, np.nan, np.nan])
    np.testing.assert_allclose(y[6:], x[6:].astype(float) ** -0.5, rtol=3e-7)


def test_a_residual_joins_the_product_of_a_sequence():
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("f") for shape in [(2, 3, 5), (5, 5), (1, 1, 5), (2, 1, 5)]]
    (x, w, bias, each), (a, b, c, d) = inputs_like(arrays), arrays
    (y,), program = run([ops.relu(x @ w + bias + x)], arrays)
    assert program.operators == {"Dense": 1}
    assert_close(y, np.maximum(a @ b + c + a, 0))
    assert_close(run([x @ w * each + x], arrays)[0][0], a @ b * d + a)


@pytest.mark.parametrize(
    ("power", "reads_probabilities", "fuses"), [(1, False, True), (2, False, False), (1, True, False)]
)
def test_the_loss_and_its_gradient_share_a_pass_where_they_can(power, reads_probabilities, fuses):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(2, 3, 37)).astype("f"), rng.integers(37, size=(2, 3)), rng.random((2, 3), "f")]
    x, labels, weights = inputs_like(arrays)
    p, loss = ops.softmax_with_loss(x, labels, weights, axis=-1)
    outputs = [loss, *tazza.gradients(loss**power, [x]), *[p] * reads_probabilities]
    found, program = run(outputs, arrays)
    assert ("SoftmaxLossAndGrad" in program.operators) == fuses
    for ours, expected in zip(found, run(outputs, arrays, "reference")[0], strict=True):
        assert_close(ours, expected, 1e-6)


def test_adamw_rides_in_a_large_gradient_and_trains_replicas_as_one():
    rng, model = np.random.default_rng(0), nn.Model()
    tokens, labels = rng.integers(7, size=(2, 4, 3))

    def net(batch):
        x = model.embedding("tokens", tazza.input("tokens", (batch, 3), "int64"), 7, 260)
        scores = model.linear("out", x, 270, bias=False)
        return model.net(
            {"loss": ops.softmax_with_loss(scores, tazza.input("labels", (batch, 3), "int64"), axis=-1)[1]}
        )

    optimizer, one, two = nn.AdamW(0.01, epsilon=1e-3), tazza.Workspace(), tazza.Workspace("reference")
    whole, halves = one.compile(nn.train(net(4), optimizer)), two.compile(nn.data_parallel(net(2), optimizer, 2))
    whole.feed(tokens=tokens, labels=labels)
    for k in range(2):
        halves.feed(**{f"replica_{k}/tokens": tokens[k::2], f"replica_{k}/labels": labels[k::2]})
        for name in ("tokens/w", "out/w"):
            two.write(f"replica_{k}/{name}", one.read(name))
    for _ in range(3):
        whole.run()
        halves.run()
    assert "Dense+AdamWUpdate" in whole.operators
    for name in ("tokens/w", "out/w"):
        assert_close(one.read(name), two.read(f"replica_1/{name}"), 1e-6)
