"""What the scenarios should compute, in float64 NumPy. Nothing here uses the engine, so a bug there cannot hide."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Array = Any
Layers = Sequence[tuple[Array, Array]]


def sigmoid(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


def softmax(x: Array) -> Array:
    grown = np.exp(x - x.max(1, keepdims=True))
    return grown / grown.sum(1, keepdims=True)


def cross_entropy(logits: Array, labels: Array, weights: Array) -> tuple[float, Array]:
    """The weighted mean, and its gradient."""
    p, rows, shares = softmax(logits), np.arange(len(labels)), weights / weights.sum(dtype=float)
    loss = -(shares * np.log(p[rows, labels])).sum()
    p[rows, labels] -= 1
    return loss, p * shares[:, None]


def sinusoids(positions: Array, size: int) -> Array:
    k = np.arange(size)
    return np.sin(np.outer(positions, 10000.0 ** (-k / size)) + k % 2 * np.pi / 2)


# Each activation, and its slope in terms of its output.
ACTIVATIONS: dict[str, Any] = {
    "none": (lambda x: x, lambda y: 1),
    "relu": (lambda x: np.maximum(x, 0), lambda y: y > 0),
    "sigmoid": (sigmoid, lambda y: y * (1 - y)),
    "tanh": (np.tanh, lambda y: 1 - y * y),
}


def kink_shifts(sums: Array, reach: float) -> Array:
    """For each row, what to add, up to `reach` either way, so that its values lie as far from zero as they can.

    A unit that rounding takes across ReLU's kink changes the gradients far more than rounding does. With these added
    to the biases, the engine and NumPy agree on which units are on.
    """
    near = np.empty((len(sums), sums.shape[1] + 2), sums.dtype)
    near[:, :2] = -reach, reach
    np.clip(sums, -reach, reach, out=near[:, 2:])
    near.sort()
    rows, widest = np.arange(len(sums)), np.diff(near).argmax(1)
    return -(near[rows, widest] + near[rows, widest + 1]) / 2


def mlp_forward(layers: Layers, x: Array, activation: str, reach: float = 0.0) -> list[Array]:
    """Each layer's input, then the logits, in the type of `x`.

    With `reach`, a share of a layer's size, it moves the hidden biases by their `kink_shifts`, in place.
    """
    values = [x]
    for k, (w, b) in enumerate(layers, 1):
        products = values[-1] @ w.T
        if reach and k < len(layers):
            size = max(np.sqrt(np.mean(products**2)), 1e-10)  # a very deep net's values would underflow in float32
            b += kink_shifts((products + b).T, reach * size)
        values.append(ACTIVATIONS[activation if k < len(layers) else "none"][0](products + b))
    return values


def _loss(logits: Array, labels: Array) -> tuple[float, Array]:
    """The loss and its gradient. It is euclidean if `labels` is a matrix."""
    if labels.ndim == 2:
        return ((logits - labels) ** 2).sum() / (2 * len(logits)), (logits - labels) / len(logits)
    return cross_entropy(logits, labels, np.ones(len(logits)))


def mlp_loss(layers: Layers, x: Array, activation: str, labels: Array) -> float:
    return _loss(mlp_forward(layers, x, activation)[-1].astype(float), labels)[0]


class MLPResult(NamedTuple):
    loss: float
    gradients: list[Array]  # of each layer's weights, and then of its bias
    share_sizes: Array  # for each gradient, the norm of all the samples' shares, which can cancel in their sum


def mlp_gradients(layers: Layers, x: Array, activation: str, labels: Array, reach: float) -> MLPResult:
    """`mlp_forward` explains `reach`."""
    *inputs, logits = mlp_forward(layers, x.astype(float), activation, reach)
    loss, dy = _loss(logits, labels)
    gradients, squares = [], []
    for k, below in reversed(list(enumerate(inputs))):
        gradients += [dy.sum(0), dy.T @ below]
        squares += [np.vdot(dy, dy), np.vecdot(dy, dy) @ np.vecdot(below, below)]
        if k:
            dy = dy @ layers[k][0] * ACTIVATIONS[activation][1](below)
    return MLPResult(loss, gradients[::-1], np.sqrt(squares[::-1]))


def first_rate_factor(policy: str, stepsize: int, gamma: float, power: float) -> float:
    """What a schedule multiplies the base rate by at the first step."""
    factor: float = {"fixed": 1.0, "step": gamma ** (1 // stepsize), "inv": (1 + gamma) ** -power}[policy]
    return factor


def first_step(optimizer: str, g: Array) -> Array:
    """What an optimizer with default settings subtracts at its first step, for a rate of 1."""
    if optimizer == "adam":
        return (1 - 0.999**2) ** 0.5 / (1 - 0.9**2) * 0.1 * g / (0.001**0.5 * np.abs(g) + 1e-8)
    if optimizer == "rmsprop":
        return g / np.sqrt(0.1 * g * g + 1e-5)
    return g / (np.abs(g) + 1e-4) if optimizer == "adagrad" else g


class LSTMResult(NamedTuple):
    loss: float
    h_last: Array
    gradients: list[dict[str, Array]]


def lstm(layers: Sequence[Mapping[str, Array]], x: Array, labels: Array, weights: Array, train: bool) -> LSTMResult:
    """The loss and the last output of a stack of LSTM layers and, if it is to `train`, their gradients."""
    below, passes = x.astype(float), []
    for given in layers:
        layer = {name: array.astype(float) for name, array in given.items()}
        hs, cs, gates = [layer["h0"]], [layer["c0"]], []
        for x_t in below:
            sums = x_t @ layer["w_in"].T + layer["b_in"] + hs[-1] @ layer["w_rec"].T + layer["b_rec"]
            i, f, o, g = np.split(sums, 4, axis=1)
            i, f, o, g = sigmoid(i), sigmoid(f), sigmoid(o), np.tanh(g)
            cs.append(f * cs[-1] + i * g)
            hs.append(o * np.tanh(cs[-1]))
            gates += [(i, f, o, g)] if train else []
        passes += [(layer, below, hs, cs, gates)] if train else []
        below = np.stack(hs[1:])
    loss, dlogits = cross_entropy(below.reshape(len(x), -1), labels, weights)
    dabove, gradients = dlogits.reshape(below.shape), []
    for each in reversed(passes):
        dabove, gradient = _lstm_backward(dabove, *each)
        gradients.append(gradient)
    return LSTMResult(loss, below[-1], gradients[::-1])


def _lstm_backward(
    dabove: Array, layer: Mapping[str, Array], x: Array, hs: list[Array], cs: list[Array], gates: list[Any]
) -> tuple[Array, dict[str, Array]]:
    dh = dc = np.zeros_like(hs[0])
    dsums = np.empty((*dabove.shape[:2], len(layer["b_in"])))
    for t, (i, f, o, g) in reversed(list(enumerate(gates))):
        dh, squashed = dh + dabove[t], np.tanh(cs[t + 1])
        dc = dc + dh * o * (1 - squashed**2)
        dsums[t] = np.hstack(
            [dc * g * i * (1 - i), dc * cs[t] * f * (1 - f), dh * squashed * o * (1 - o), dc * i * (1 - g * g)]
        )
        dh, dc = dsums[t] @ layer["w_rec"], dc * f
    dw_in, dw_rec = (np.tensordot(dsums, read, ((0, 1), (0, 1))) for read in (x, np.stack(hs[:-1])))
    dbias = dsums.sum((0, 1))
    return dsums @ layer["w_in"], {"w_in": dw_in, "b_in": dbias, "w_rec": dw_rec, "b_rec": dbias}
