"""ResNet-50's loss and gradients in NumPy, sharing nothing with the engine.

It works in float32, to cost no more than a few steps. Images are `[channel, batch, row, column]`, which makes a
convolution one product and a channel one row. Each layer gives its result and a function that carries a gradient back.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tazza_bench.scenarios.oracles import Array, cross_entropy, kink_shifts

Back = Callable[[Array], Array]

STAGES, EPSILON = (3, 4, 6, 3), 1e-5
KINK_REACH = 0.005  # how far a bias may move; much further, and it would turn on every unit after a damped branch
TIE = 1e-5  # as a share of a channel's deviation; float32's error in the first convolution is a thirtieth of it


class Pass:
    """One batch, forward and back. `statistics` holds the batch's own means and unbiased variances.

    It moves the biases before each ReLU by their `kink_shifts`. `biases` has those that it used.
    """

    def __init__(self, weights: Mapping[str, Array], images: Array, labels: Array) -> None:
        self.weights = weights
        self.gradients: dict[str, Array] = {}
        self.statistics: dict[str, Array] = {}
        self.biases: dict[str, Array] = {}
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
        y += skipped
        self.rectify(f"{name}/expand", y.reshape(len(y), -1))

        def back(dy: Array) -> Array:
            dy = dy * (y > 0)
            return reduce(spatial(expand(dy))) + skip(dy)

        return y, back

    def rectify(self, name: str, y: Array) -> Array:
        """ReLU, in place, after the bias of the unit `name` has moved."""
        shifts = kink_shifts(y, KINK_REACH)
        self.biases[f"{name}/norm/bias"] = self.weights[f"{name}/norm/bias"] + shifts
        y += shifts[:, None]
        return np.maximum(y, 0, out=y)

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
        rectified = self.rectify(name, y) if rectifies else None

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


def break_ties(stem_filters: Array, images: Array, rng: np.random.Generator) -> None:
    """Draw pixels anew, in place, until every window of the max pooling has a clear winner."""
    filters = stem_filters.reshape(len(stem_filters), -1)
    least_lead = TIE * np.linalg.norm(filters, axis=1).reshape(-1, 1, 1, 1)
    for image in images:
        for _ in range(10):  # a round leaves about one tie in a hundred
            windows = _windows(image[:, None], 7, 2, 0)
            sums = (filters @ windows.reshape(filters.shape[1], -1)).reshape(-1, *windows.shape[2:])
            pooled = _windows(sums, 3, 2, -np.inf)
            contenders = (pooled > (pooled.max(1) - least_lead)[:, None]).sum(1, dtype="int8")
            rows, columns = (contenders > 1).any((0, 1)).nonzero()
            if not len(rows):
                break
            image[:, 4 * rows, 4 * columns] = rng.standard_normal((len(image), len(rows)))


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
