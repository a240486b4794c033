"""Operators driven by a counter: its increment, learning rates and random numbers."""

from collections.abc import Sequence

import numpy as np

from tazza.backends.cpu.compiler.jit import Kernel, inline
from tazza.backends.cpu.compiler.primitives import Floats, Ints
from tazza.backends.cpu.runtime.launch import Launch, binds, parts_for, task_range
from tazza.ir import Array
from tazza.ops.random import RandomUniform
from tazza.ops.update import AdamCorrection, Increment, LearningRate, MomentShare

FIXED, STEP, INV = range(3)


@Kernel
def increment(task: Ints, counter: Ints, following: Ints) -> None:
    following[0] = counter[0] + 1


@binds(Increment)
def bind_increment(op: Increment, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    return Launch(increment, [*inputs, *outputs])


@Kernel
def learning_rate(
    task: Ints, counter: Ints, rate: Floats, policy: int, stepsize: int, base: float, gamma: float, power: float
) -> None:
    if policy == STEP:
        base *= gamma ** float(counter[0] // stepsize)
    elif policy == INV:
        base *= (1 + gamma * counter[0]) ** -power
    rate[0] = base


@binds(LearningRate)
def bind_learning_rate(op: LearningRate, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    schedule = op.schedule
    policy = {"fixed": FIXED, "step": STEP, "inv": INV}[schedule.policy]
    return Launch(
        learning_rate, [*inputs, *outputs, policy, schedule.stepsize, op.base, schedule.gamma or 0, schedule.power or 0]
    )


@Kernel
def adam_correction(task: Ints, counter: Ints, factor: Floats, beta1: float, beta2: float) -> None:
    t = counter[0] + 1.0
    factor[0] = np.sqrt(1 - beta2**t) / (1 - beta1**t)


@binds(AdamCorrection)
def bind_adam_correction(op: AdamCorrection, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    return Launch(adam_correction, [*inputs, *outputs, op.beta1, op.beta2])


@Kernel
def moment_share(task: Ints, counter: Ints, share: Floats, beta: float) -> None:
    share[0] = 1 - beta ** float(counter[0])


@binds(MomentShare)
def bind_moment_share(op: MomentShare, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    return Launch(moment_share, [*inputs, *outputs, op.beta])


@inline
def scramble(z: np.uint64) -> np.uint64:
    """Mix the bits of a number, as SplitMix64 does."""
    z *= np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@Kernel
def random_uniform(task: Ints, counter: Ints, y: Floats, size: int) -> None:
    start, stop = task_range(task, size, 16)
    stream = scramble(np.uint64(counter[0]))
    for k in range(start, stop):
        y[k] = np.float32(scramble(stream + np.uint64(k)) >> np.uint64(40)) * np.float32(2.0**-24)


@binds(RandomUniform)
def bind_random_uniform(op: RandomUniform, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (y,) = outputs
    return Launch(random_uniform, [*inputs, y, y.size], parts_for(2 * y.size, threads))
