"""How long a benchmark's slices should go on in its next pair.

Noise within a pair falls with more slices. A process's own luck falls only with more pairs, and each costs a start.
"""

import math
import statistics
from collections.abc import Sequence

from tazza_gate.metrics import TYPICAL_CALL, SamplePair
from tazza_gate.paired import rule
from tazza_gate.paired.trial import Trial

SCREEN_SECONDS = 0.02  # of a side's slices. A pair must be more exact here than in a full trial, which has six
PAIR_SECONDS = 0.15  # of all a side's slices in the first pairs: with few benchmarks, starting is most of their cost
MOST_PAIR_SECONDS = 0.6  # beyond about the cost of a start, a further pair tells more than a longer one
WANTED_ERROR = 0.25  # of a threshold. Six pairs that are so exact decide nearly always
LUCK_SHARE = 0.5  # of the spread between processes. A smaller error within a pair adds little to that
MEDIAN_ERROR = math.sqrt(math.pi / 2)  # a median's standard error over a mean's
DEVIATION = 1.4826  # a normal distribution's standard deviation over its median deviation


def side_seconds(trial: Trial, slice_seconds: float, sharers: int) -> float:
    """What a side's slices should add up to, in a pair that times `sharers` benchmarks."""
    least = SCREEN_SECONDS * (not trial.is_full and not trial.is_hurried)
    if len(trial.pairs) < rule.LOOKS[0]:
        least = max(least, PAIR_SECONDS / sharers)
    if not trial.pairs:
        return least
    wanted = slice_seconds * wanted_slices(trial.pairs, trial.thresholds[TYPICAL_CALL.name])
    return max(least, min(wanted, MOST_PAIR_SECONDS / sharers))


def wanted_slices(pairs: Sequence[SamplePair], threshold: float) -> float:
    """How many slices make a pair as exact as is worth having. It goes by the noise alone, never by the change."""
    changes = [pair.slice_changes for pair in pairs]
    noise = MEDIAN_ERROR * statistics.median(map(_deviation, changes))
    luck = 0.0
    if len(pairs) >= rule.LOOKS[0]:
        within = noise**2 / statistics.median(map(len, changes))
        luck = math.sqrt(max(_deviation([statistics.median(each) for each in changes]) ** 2 - within, 0))
    return (noise / max(WANTED_ERROR * math.log1p(threshold), LUCK_SHARE * luck)) ** 2


def _deviation(values: Sequence[float]) -> float:
    middle = statistics.median(values)
    return DEVIATION * statistics.median(abs(each - middle) for each in values)
