"""The net of the `transformer` scenario: GPT-2's block, with grouped keys and a choice of positions."""

import numpy as np

import tazza
from tazza import Value, nn, ops
from tazza_bench.scenarios.transformer_flags import AMPLITUDE, EXPANSION, RATE, WEIGHT_DECAY, TransformerFlags

HIDDEN_SCORE = -1e9  # or lower; it leaves a key no weight


def net(case: TransformerFlags) -> tazza.Net:
    """It reads `tokens` and `positions`. In training it also reads `labels`, and gives `loss`.

    Otherwise it gives the last token's `logits`, and writes the new tokens' keys and values into each block's cache.
    """
    model, tokens = nn.Model(), tazza.input("tokens", (case.batch_size, case.new_tokens), "int32")
    positions = tazza.input("positions", (case.new_tokens,), "int64")
    x = model.embedding("token_table", tokens, case.vocab_size, case.hidden_dim)
    with tazza.layer("positions"):
        if case.positions == "table":
            x = x + model.embedding("position_table", positions, case.seq_length, case.hidden_dim)
        elif case.positions == "sinusoid":
            x = x + ops.sinusoid(positions, case.hidden_dim, amplitude=AMPLITUDE)
    mask = _causal_mask(positions, case.seq_length) if case.attention == "explicit" else None
    for k in range(case.num_layers):
        x = _block(case, model, f"block{k}", x, positions, mask)
    if case.mode == "prefill":
        with tazza.layer("head"):
            x = ops.barrier(x)[:, -1:]  # or the engine might run the last block on this token alone
    logits = model.linear("head", model.layer_norm("norm", x), case.vocab_size, bias=False)
    if not case.trains:
        return model.net({"logits": ops.reshape(logits, (case.batch_size, case.vocab_size))})
    with tazza.layer("loss"):
        _, loss = ops.softmax_with_loss(logits, tazza.input("labels", tokens.shape, "int32"), axis=-1)
    return nn.train(model.net({"loss": loss}), nn.AdamW(RATE, weight_decay=WEIGHT_DECAY))


def _block(case: TransformerFlags, model: nn.Model, name: str, x: Value, positions: Value, mask: Value | None) -> Value:
    width, kv_width = case.hidden_dim, case.groups * case.head_dim
    qkv = model.linear(f"{name}/qkv", model.layer_norm(f"{name}/norm1", x), width + 2 * kv_width, bias=False)
    with tazza.layer(f"{name}/attention"):
        parts = ops.split(qkv, (width, kv_width, kv_width), axis=-1)
        q, k, v = (ops.reshape(y, (*x.shape[:2], y.shape[2] // case.head_dim, case.head_dim)) for y in parts)
        if case.positions == "rotary":
            q, k = ops.rotary(q, positions), ops.rotary(k, positions)
        position = positions if case.mode == "decode" else None
        if not case.trains:
            caches = [_cached(case, model, f"{name}/{each}", y, position) for each, y in (("keys", k), ("values", v))]
            k, v = caches if case.mode == "decode" else (k, v)
        y = ops.attention(q, k, v, causal=True, position=position) if mask is None else _explicit(q, k, v, mask)
    with tazza.layer(f"{name}/out"):
        x = x + model.linear(f"{name}/out", ops.reshape(y, x.shape), width)
    with tazza.layer(f"{name}/gelu"):
        y = ops.gelu(model.linear(f"{name}/up", model.layer_norm(f"{name}/norm2", x), EXPANSION * width), True)
    with tazza.layer(f"{name}/down"):
        return x + model.linear(f"{name}/down", y, width)


def _cached(case: TransformerFlags, model: nn.Model, name: str, new: Value, position: Value | None) -> Value:
    """A cache with the new tokens in it. For decoding it starts full, of numbers as large as a prompt would leave."""
    first = None if position is None else nn.init.gaussian()
    cache = tazza.parameter(name, (case.batch_size, case.seq_length, *new.shape[2:]), first, "state")
    model.updates[cache] = ops.update_cache(cache, new, 0 if position is None else position)
    return model.updates[cache]


def _causal_mask(positions: Value, keys: int) -> Value:
    with tazza.layer("mask"):
        ahead = tazza.constant(np.arange(keys), "float32") - ops.cast(positions, "float32")[:, None]
        return HIDDEN_SCORE * ops.relu(ahead)


def _explicit(q: Value, k: Value, v: Value, mask: Value) -> Value:
    """Attention with all its scores in memory. The heads that share their keys are the rows of one product."""
    (batch, queries, heads, dim), (keys, groups) = q.shape, k.shape[1:3]
    q, k, v = (ops.transpose(x, (0, 2, 1, 3)) for x in (q, k, v))
    scores = ops.matmul(ops.reshape(q, (batch, groups, heads // groups * queries, dim)), k, transpose_b=True)
    weights = ops.softmax(ops.reshape(scores, (batch, heads, queries, keys)) * dim**-0.5 + mask, -1)
    y = ops.reshape(ops.barrier(weights), scores.shape) @ v  # without the barrier, a pass would fuse all this
    return ops.transpose(ops.reshape(y, q.shape), (0, 2, 1, 3))
