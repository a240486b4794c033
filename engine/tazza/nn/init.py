"""First values for parameters, as Caffe2's fillers define them. Each is called with a shape and a generator."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from tazza.ir import Array, Given, Initializer, Shape

__all__ = ["gaussian", "given", "msra", "uniform", "xavier"]


def given(values: ArrayLike) -> Initializer:
    """These values: one for all the elements, or one each."""
    return Given(values)


def uniform(low: float = 0.0, high: float = 1.0) -> Initializer:
    return lambda shape, rng: rng.random(shape, np.float32) * (high - low) + low


def gaussian(mean: float = 0.0, std: float = 1.0) -> Initializer:
    return lambda shape, rng: rng.standard_normal(shape, np.float32) * std + mean


def xavier(shape: Shape, rng: Generator) -> ArrayLike:
    """Uniform within `sqrt(3 / fan_in)`."""
    bound = math.sqrt(3 / max(math.prod(shape[1:]), 1))
    return uniform(-bound, bound)(shape, rng)


def msra(shape: Shape, rng: Generator) -> ArrayLike:
    """Normal with deviation `sqrt(2 / fan_out)`."""
    return gaussian(0, math.sqrt(2 / max(math.prod(shape[:1] + shape[2:]), 1)))(shape, rng)


def random_counter(shape: Shape, rng: Generator) -> Array:
    return rng.integers(2**62, size=shape)
