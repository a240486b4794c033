"""ResNet-50's loss and gradients in NumPy, sharing nothing with the engine.

It works in float32, to cost no more than a few steps. Images are `[channel, batch, row, column]`, which makes a
convolution one product and a channel one row. Each layer gives its result and a function that carries a gradient back.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tazza_bench.scenarios.oracles import Array, cross_entropy

Back = Callable[[Array], Array]

STAGES, EPSILON = (3, 4, 6, 3), 1e-5


class Pass:
    """One batch, forward and back. `statistics` holds the batch's own means and unbiased variances."""

    def __init__(self, weights: Mapping[str, Array], images: Array, labels: Array) -> None:
        self.weights = weights
        self.gradients: dict[str, Array] = {}
        self.statistics: dict[str, Array] = {}
        x, backs = self.features(images.transpose(1, 0, 2, 3))
        pooled, w = x.mean((2, 3)).T, weights["classifier/w"]
        logits = (pooled @ w.T + weights["classifier/b"]).astype(float)
        self.loss, dlogits = cross_entropy(logits, labels, np.ones(len(labels)))
        dlogits = dlogits.astype(x.dtype)
        self.gradients |= {"classifier/w": dlogits.T @ pooled, "classifier/b": dlogits.sum(0)}
        dx = np.broadcast_to((dlogits @ w).T[:, :, None, None] / x[0, 0].size, x.shape)
        while backs:
            dx = backs.pop()(dx)

    def features(self, x: Array) -> tuple[Array, list[Back]]:
        x, stem = self.unit("stem", x, stride=2)
        x, pool = _max_pool(x)
        backs = [stem, pool]
        for stage, blocks in enumerate(STAGES, 1):
            for block in range(blocks):
                x, back = self.bottleneck(f"stage{stage}/block{block}", x, 1 + (stage > 1 and not block), not block)
                backs.append(back)
        return x, backs

    def bottleneck(self, name: str, x: Array, stride: int, projects: bool) -> tuple[Array, Back]:
        y, reduce = self.unit(f"{name}/reduce", x)
        y, spatial = self.unit(f"{name}/spatial", y, stride)
        y, expand = self.unit(f"{name}/expand", y, rectifies=False)
        skipped, skip = self.unit(f"{name}/shortcut", x, stride, rectifies=False) if projects else (x, lambda dy: dy)
        np.maximum(y + skipped, 0, out=y)

        def back(dy: Array) -> Array:
            dy = dy * (y > 0)
            return reduce(spatial(expand(dy))) + skip(dy)

        return y, back

    def unit(self, name: str, x: Array, stride: int = 1, rectifies: bool = True) -> tuple[Array, Back]:
        """A convolution, batch normalisation and, if it `rectifies`, a ReLU."""
        w, b, scale, bias = (self.weights[f"{name}/{each}"] for each in ("w", "b", "norm/scale", "norm/bias"))
        kernel, filters = w.shape[-1], w.reshape(len(w), -1)
        normal = filters @ _windows(x, kernel, stride, 0).reshape(filters.shape[1], -1) + b[:, None]
        count, mean = normal.shape[1], normal.mean(1)
        normal -= mean[:, None]
        variance = (normal * normal).mean(1)
        self.statistics |= {f"{name}/norm/mean": mean, f"{name}/norm/variance": variance * count / (count - 1)}
        inverse = 1 / np.sqrt(variance + EPSILON)
        normal *= inverse[:, None]
        y = normal * scale[:, None] + bias[:, None]
        rectified = np.maximum(y, 0, out=y) if rectifies else None

        def back(dy: Array) -> Array:
            dy = dy.reshape(normal.shape) * (1 if rectified is None else rectified > 0)
            dscale, dbias = (dy * normal).sum(1), dy.sum(1)
            dy -= (dbias[:, None] + normal * dscale[:, None]) / count
            dy *= (scale * inverse)[:, None]
            windows = _windows(x, kernel, stride, 0)
            dw = (dy @ windows.reshape(-1, count).T).reshape(w.shape)
            found = {"w": dw, "b": dy.sum(1), "norm/scale": dscale, "norm/bias": dbias}
            self.gradients |= {f"{name}/{each}": gradient for each, gradient in found.items()}
            return _spread((filters.T @ dy).reshape(windows.shape), x.shape, kernel, stride)

        return y.reshape(len(w), x.shape[1], *[-(-size // stride) for size in x.shape[2:]]), back


def _max_pool(x: Array) -> tuple[Array, Back]:
    windows = _windows(x, 3, 2, -np.inf)
    wins = windows.argmax(1)[:, None] == np.arange(9).reshape(9, 1, 1, 1)
    return windows.max(1), lambda dy: _spread(wins * dy[:, None], x.shape, 3, 2)


def _windows(x: Array, kernel: int, stride: int, padding: float) -> Array:
    """`[channel, place in the kernel, batch, row, column]`."""
    if kernel == 1:
        return x[:, None, :, ::stride, ::stride]
    padded = np.pad(x, [(0, 0), (0, 0), (kernel // 2,) * 2, (kernel // 2,) * 2], constant_values=padding)
    return np.stack([padded[place] for place in _places(x.shape, kernel, stride)], 1)


def _spread(windows: Array, shape: tuple[int, ...], kernel: int, stride: int) -> Array:
    """The adjoint of `_windows`."""
    (*leading, rows, columns), pad = shape, kernel // 2
    padded = np.zeros((*leading, rows + 2 * pad, columns + 2 * pad), windows.dtype)
    for number, place in enumerate(_places(shape, kernel, stride)):
        padded[place] += windows[:, number]
    return padded[..., pad : pad + rows, pad : pad + columns]


def _places(shape: tuple[int, ...], kernel: int, stride: int) -> list[Any]:
    corners = itertools.product(range(kernel), repeat=2)
    return [np.s_[..., i : i + shape[2] : stride, j : j + shape[3] : stride] for i, j in corners]
