"""Scripted pairs of samples."""

import math

from tazza_gate.metrics import Sample, SamplePair


def reading(typical, mean=None, resident=(None, None), first=(None, None), is_long=True):
    """A pair in which head's typical and mean calls have these log ratios to base's."""
    seconds = [0.01 * math.exp(typical)], 0.01 * math.exp(typical if mean is None else mean)
    return SamplePair(
        Sample([0.01], 0.01, resident[0], first[0], is_long), Sample(*seconds, resident[1], first[1], is_long)
    )
