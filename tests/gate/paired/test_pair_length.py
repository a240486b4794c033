"""The length of a pair, on scripted slices."""

import math
import random
import statistics

import pytest

from tazza_gate.metrics import Sample, SamplePair
from tazza_gate.paired.pair_length import side_seconds, wanted_slices
from tazza_gate.paired.trial import Trial
from tazza_gate.result import Benchmark


def pairs(count, slices, noise, luck=0.0, change=0.0):
    rng = random.Random(1)
    centres = [change + rng.gauss(0, luck) for _ in range(count)]
    heads = [[math.exp(rng.gauss(centre, noise)) for _ in range(slices)] for centre in centres]
    return [SamplePair(Sample([1.0] * slices, 1), Sample(head, 1)) for head in heads]


def seconds(earlier, sharers=1, **kind):
    return side_seconds(Trial(Benchmark("", "inconclusive"), {"time": 0.05}, earlier, **kind), 0.002, sharers)


@pytest.mark.parametrize("noise", [0.05, 0.1])
def test_the_wanted_slices_bring_a_pair_to_a_quarter_of_the_threshold(noise):
    slices = round(wanted_slices(pairs(5, 100, noise), 0.05))
    medians = [statistics.median(each.slice_changes) for each in pairs(200, slices, noise)]
    assert statistics.stdev(medians) == pytest.approx(0.05 / 4, rel=0.2)


def test_the_change_plays_no_part():
    assert wanted_slices(pairs(8, 20, 0.1, change=0.3), 0.05) == pytest.approx(wanted_slices(pairs(8, 20, 0.1), 0.05))


def test_noise_lengthens_a_pair_up_to_a_share_of_what_a_start_costs():
    assert seconds([]) == seconds(pairs(2, 10, 0.01)) == 0.15
    assert seconds(pairs(2, 10, 0.5)) == 0.6
    assert seconds(pairs(2, 10, 0.5), sharers=300) == 0.02
    assert seconds(pairs(2, 10, 0.5), sharers=300, is_full=True) == 0.002


def test_a_benchmark_whose_processes_differ_gets_short_pairs():
    assert seconds(pairs(20, 50, 0.1, luck=0.1)) < 0.03 < 0.1 < seconds(pairs(20, 50, 0.1))
