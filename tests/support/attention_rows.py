"""The operator table's rows for attention and its cache. The three sizes are the queries, the keys and `dim`."""

import numpy as np

import tazza
from support.operator_rows import Row
from tazza import ops
from tazza.autodiff import backpropagate
from tazza.backends.cpu.lowering.attention import lower_attention
from tazza.ops.attention import Attention, AttentionGrad

LOWEST = np.finfo("f").min


def operands(d, queries, keys, dim, heads=4, groups=2, width=None):
    return d(2, queries, heads, dim), d(2, keys, groups, dim), d(2, keys, groups, dim if width is None else width)


def with_gradients(q, k, v, dy, *mask, **options):
    y = ops.attention(q, k, v, *mask, **options)
    return [y, *backpropagate([(y, dy)], [q, k, v])]


def row(**options):
    return Row(lambda d, m, n, k: (lambda *xs: ops.attention(*xs, **options), *operands(d, m, n, k)))


def hidden(d, m, n, k):
    """Zeros and ones. The first query of each sequence sees nothing."""
    mask = d.whole(0, 2, 2, 1, m, n)
    mask[:, :, :1] = 0
    return ops.attention, *operands(d, m, n, k, 3, 1, k + 2), mask


def biased(d, m, n, k):
    """A trained bias for each head and key, beside the causal mask."""
    return lambda *xs: ops.attention(*xs, causal=True, scale=0.3), *operands(d, m, n, k), d(4, 1, n)


def lowest(d, m, n, k):
    """An exporter's finite mask. The first query has it on every key, and so takes their mean."""
    mask = np.where(d(m, n) < 0, LOWEST, 0)
    mask[:1] = LOWEST
    return lambda *xs: ops.attention(*xs, tazza.constant(mask, xs[0].dtype)), *operands(d, m, n, k)


def huge(d, m, n, k):
    """Whole scores in the thousands, of both signs, which every float type holds exactly."""
    q, keys, v = operands(d, m, n, k)
    return lambda *xs: ops.attention(*xs, scale=1), np.round(q * 2) * 64, np.round(keys * 2) * 8, v


def gradient(q, k, v, dy):
    return AttentionGrad(0.5, True).apply(q, k, v, *Attention(0.5, True).apply(q, k, v), dy)


def cached(d, m, n, k):
    """`m` queries after `n` earlier tokens, in a cache with room for three more."""

    def function(q, keys, values, mask, position):
        return [
            ops.attention(q, keys, values, causal=True, position=position),
            ops.attention(q, keys, values, mask, position=position),
        ]

    return function, *operands(d, m, m + n + 3, k), d(2, 4, 1, m + n + 3), np.array(n, "int32")


def strided(d, m, n, k):
    """q is columns of a wider product, and k and v have their heads first."""

    def function(wide, keys, values):
        q = ops.reshape(ops.split(wide, [3, 4 * k], 2)[1], (2, m, 4, k))
        y = ops.attention(q, ops.transpose(keys, (0, 2, 1, 3)), ops.transpose(values, (0, 2, 1, 3)))
        return lower_attention(tazza.Net({"y": y}), fuse=True).outputs["y"]

    return function, d(2, m, 4 * k + 3), d(2, 2, n, k), d(2, 2, n, k)


def cache_update(d, m, n, k):
    return ops.update_cache, d(2, m + n + 1, k), d(2, m, k), np.array([n])


ATTENTION_ROWS = {
    "Attention": row(),
    "Attention causal": row(causal=True),
    "Attention hidden": Row(hidden),
    "Attention biased": Row(biased),
    "Attention lowest": Row(lowest),
    "Attention huge": Row(huge, False),
    "Attention cached": Row(cached, False),
    "AttentionGrad": Row(lambda d, m, n, k: (gradient, *operands(d, n, n, k), d(2, n, 4, k)), False),
    "StridedAttention": Row(strided, False, portable=False),
    "UpdateCache": Row(cache_update, False),
}
