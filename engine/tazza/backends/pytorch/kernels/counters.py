"""Functions of the step counter. It lives on the device, so each replay of a CUDA graph sees its next value."""

import torch
from torch import Tensor

from tazza.backends.pytorch.calls import Call, kernel
from tazza.ops.random import RandomUniform
from tazza.ops.update import AdamCorrection, Increment, LearningRate, MomentShare, Schedule


@kernel(Increment)
def increment(call: Call, counter: Tensor) -> Tensor:
    return torch.add(counter, 1, out=call.out)


@kernel(LearningRate)
def learning_rate(call: Call, counter: Tensor) -> Tensor:
    match call.op.schedule:
        case Schedule("step", stepsize, gamma) if gamma:
            return torch.pow(float(gamma), (counter // stepsize).double()).mul_(call.op.base)
        case Schedule("inv", _, gamma, power) if power:
            return counter.double().mul_(gamma).add_(1).pow_(-power).mul_(call.op.base)
    return call.empty().fill_(call.op.base)


@kernel(AdamCorrection)
def adam_correction(call: Call, counter: Tensor) -> Tensor:
    t = counter.double().add_(1)
    return (1 - torch.pow(call.op.beta2, t)).sqrt_().div_(1 - torch.pow(call.op.beta1, t))


@kernel(MomentShare)
def moment_share(call: Call, counter: Tensor) -> Tensor:
    return 1 - torch.pow(float(call.op.beta), counter.double())


@kernel(RandomUniform)
def uniform(call: Call, counter: Tensor) -> Tensor:
    places = torch.arange(call.outputs[0].size, device=counter.device)
    return _shifted(_scramble(places.add_(_scramble(counter))), 40).float().mul_(2.0**-24)


def _scramble(z: Tensor) -> Tensor:
    """SplitMix64's output function on signed integers, which wrap around alike. Torch has little for unsigned ones."""
    z = z * (0x9E3779B97F4A7C15 - 2**64)
    z.bitwise_xor_(_shifted(z, 30)).mul_(0xBF58476D1CE4E5B9 - 2**64)
    z.bitwise_xor_(_shifted(z, 27)).mul_(0x94D049BB133111EB - 2**64)
    return z.bitwise_xor_(_shifted(z, 31))


def _shifted(z: Tensor, bits: int) -> Tensor:
    """To the right, with zeros coming in."""
    return (z >> bits).bitwise_and_(2 ** (64 - bits) - 1)
