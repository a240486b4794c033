"""The scenarios' learning rates and constants, which all the peers need."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tazza_bench.scenarios.transformer_flags import AMPLITUDE

BASE = 10000.0  # of the wavelengths of positions
BETAS, DECAY = (0.9, 0.999), 0.9  # the engine's defaults, like the next line
EPSILONS = {"adam": 1e-8, "adagrad": 1e-4, "rmsprop": 1e-5}


def waves(size: int) -> tuple[Any, Any]:
    """The rates and phases of the sinusoids, each of which is `sin(position * rate + phase)`."""
    k = np.arange(size)
    return (BASE ** (-k / size)).astype(np.float32), (k % 2 * np.pi / 2).astype(np.float32)


def rates(base: float, policy: str, stepsize: int, gamma: float, power: float = 0) -> Iterator[float]:
    """The learning rate of each step under a schedule."""
    for n in itertools.count(1):
        if policy == "step":
            yield base * gamma ** (n // stepsize)
        else:
            yield base * (1 + gamma * n) ** -power if policy == "inv" else base


def fc_rates(scenario: Any, corrected: bool = True) -> Iterator[float]:
    """The learning rate of each of `fc`'s steps.

    If `corrected`, they include Adam's bias correction, in which the first step counts as the second, as in Caffe2.
    """
    policy, stepsize = scenario.policy
    plain = rates(scenario.rate, policy, stepsize, scenario.gamma, scenario.power)
    if scenario.optimizer != "adam" or not corrected:
        return plain
    return (rate * (1 - BETAS[1] ** t) ** 0.5 / (1 - BETAS[0] ** t) for t, rate in enumerate(plain, 2))


def position_tables(case: Any) -> list[Any]:
    """What a transformer computes from each position beforehand: sinusoids, or rotary's cosines and sines."""
    positions = np.arange(case.seq_length)[:, None]
    if case.positions == "rotary":
        angles = np.tile(positions * BASE ** (-np.arange(0, case.head_dim, 2) / case.head_dim), 2)
        return [np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)]
    if case.positions == "sinusoid":
        rate, phase = waves(case.hidden_dim)
        return [(AMPLITUDE * np.sin(positions * rate + phase)).astype(np.float32)]
    return []


def cache_names(case: Any) -> list[str]:
    """The names of a transformer's caches. It has none in training."""
    return [f"block{k}/{each}" for k in range(case.num_layers) for each in ("keys", "values") if not case.trains]
