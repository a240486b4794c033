"""The decision rule. It sees what each pair of processes measured, and no clock. See docs/reference/gate.md."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from tazza_gate.metrics import METRICS, TYPICAL_CALL, Cause, Metric, Reading, SamplePair, quantity_of

LOOKS = (6, 8, 10, 12, 15, 20, 25, 30, 40, 60, 100)  # after so many pairs. Each look spends some of the false alarms
MOST_PAIRS = 60  # only a time or a peak that looks worse goes on to the last look
FALSE_ALARMS = 0.01  # for a whole suite, shared out among its benchmarks, their metrics and the looks
MISSES = 0.02  # at each look. Few changes are slowdowns, so this is not shared out
TRIM = 0.2  # at each end: one pair in six may be far off, as when a process is unlucky in its memory layout
TWO_SPEEDS = 0.25  # how often, at most, two speeds drawn per process give head the slow one and base the fast one
SUSPECT = 0.5  # of a threshold. A long run that rose by less is not repeated: halfway keeps both mistakes rare
LARGE = 2  # in thresholds. A typical call that rose by more in each of its first pairs fails at the first look
LARGE_ALARMS = 0.0025  # what that adds to the suite's false alarms
SCREEN_PAIRS = 2  # with one, too many slowdowns of a noisy benchmark would pass
CLOSE = 0.25  # of a threshold. Whatever the noise, under 2% of slowdowns of its size give two pairs so near to zero
CACHED_PAIRS = 12  # that may try to prove a slower compilation, before dear ones with empty caches take over
INTERVAL = 0.025  # the chance on each side of a report's 95% interval

Outcome = Literal["more", "same", "less", "open"]
Screen = Literal["none", "careful", "quick"]  # how a benchmark may pass without a full trial
Thresholds = Mapping[Cause, float]


class Terms(NamedTuple):
    """How one benchmark is judged."""

    suite_size: int  # the benchmarks that share the false alarms
    unsteady: float = 0  # those whose pairs lie far apart. Only such a one could seem to rise by much and not have
    screen: Screen = "none"
    needs_long_run: bool = True


class Estimate(NamedTuple):
    """A trimmed mean, with Yuen's standard error."""

    value: float
    error: float
    freedom: int

    @classmethod
    def of(cls, samples: Sequence[float], trim: float = TRIM) -> "Estimate":
        count, cut = len(samples), int(trim * len(samples))
        kept = sorted(samples)[cut : count - cut]
        if len(kept) < 2:
            return cls(kept[0], math.inf, 1)
        clipped = [kept[0]] * cut + kept + [kept[-1]] * cut
        error = math.dist(clipped, [statistics.fmean(clipped)] * count) / math.sqrt(len(kept) * (len(kept) - 1))
        return cls(statistics.fmean(kept), error, len(kept) - 1)

    def margin(self, level: float) -> float:
        """The true value lies further than this to one side with probability `level`."""
        from scipy.special import stdtrit

        return -float(stdtrit(self.freedom, level)) * self.error


class Assessment(NamedTuple):
    """What the pairs say of one metric."""

    metric: Metric
    outcome: Outcome
    readings: Sequence[Reading]  # that it rests on
    limit: float  # the logarithm of the threshold that holds for them
    implied: float = 0  # the typical call's rise, if that fails. Another time is judged by what it adds to that
    wants_long_run: bool = False
    is_cold: bool = False  # it rests only on the pairs whose compile caches were empty

    @property
    def estimate(self) -> Estimate:
        return Estimate.of([reading.change for reading in self.readings])

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the change. Fewer than three pairs give none worth the name."""
        estimate = self.estimate
        margin = estimate.margin(INTERVAL) if len(self.readings) > 2 else math.inf
        return estimate.value - margin, estimate.value + margin

    @property
    def looks_worse(self) -> bool:
        """Whether its whole interval would fail, though that is not sure enough for a suite of many benchmarks."""
        return self.interval[0] - self.implied > self.metric.fails_above * self.limit

    @property
    def is_over_the_line(self) -> bool:
        """Whether its estimate would fail, were that sure."""
        return self.estimate.value - self.implied > self.metric.fails_above * self.limit

    @property
    def rules_out_twice_the_limit(self) -> bool:
        return not self.wants_long_run and self.interval[1] - self.implied < math.log1p(2 * math.expm1(self.limit))

    @property
    def excesses(self) -> list[float]:
        return [reading.change - self.implied for reading in self.readings]


class Decision(NamedTuple):
    verdict: Literal["slower", "same", "faster", "inconclusive"] = "inconclusive"
    assessments: Mapping[Cause, Assessment] = {}
    is_settled: bool = False  # more pairs are not needed

    def having(self, outcome: Outcome) -> list[Assessment]:
        return [assessment for assessment in self.assessments.values() if assessment.outcome == outcome]

    @property
    def causes(self) -> list[Cause]:
        return [assessment.metric.name for assessment in self.having("more")]

    @property
    def hidden_causes(self) -> list[Assessment]:
        """What else may have risen in a slower benchmark. A trailer must not accept that unseen."""
        stated = {quantity_of(cause) for cause in self.causes}
        undecided = [each for each in self.having("open") if each.metric.name not in stated]
        return [each for each in undecided if each.looks_worse or not each.rules_out_twice_the_limit]


def decide(pairs: Sequence[SamplePair], thresholds: Thresholds, terms: Terms, is_last: bool) -> Decision:
    """Judge one benchmark by all its metrics. `is_last` says that no more pairs will come."""

    def assess(metric: Metric, typical: Assessment | None = None) -> Assessment | None:
        return _assess(metric, pairs, thresholds[metric.name], terms, is_last, typical if metric.unit == "s" else None)

    if not (typical := assess(TYPICAL_CALL)):
        return Decision()
    others = (assess(each, typical) for each in METRICS.values() if each is not TYPICAL_CALL)
    assessments = {each.metric.name: each for each in (typical, *others) if each}
    decision = Decision("inconclusive", assessments)
    if decision.causes:
        # A change that costs memory or a first call may also cost every call, so that is given its chance to show.
        is_time_known = typical.outcome != "open" or TYPICAL_CALL.name in map(quantity_of, decision.causes)
        return Decision("slower", assessments, is_time_known and not decision.hidden_causes)
    if decision.having("open"):
        return decision
    return Decision("faster" if typical.outcome == "less" else "same", assessments, is_settled=True)


def _assess(
    metric: Metric,
    pairs: Sequence[SamplePair],
    threshold: float,
    terms: Terms,
    is_last: bool,
    typical: Assessment | None,
) -> Assessment | None:
    """Judge a metric by all the pairs; or by the long runs alone, if it needs those and they tell another story.

    `typical` is the typical call's assessment, if this metric is another time.
    """
    typical_rise = max(typical.estimate.value, 0) if typical else 0
    implied = typical_rise if typical and typical.outcome == "more" else 0

    def by(readings: Sequence[Reading]) -> Assessment:
        limit = metric.limit(threshold, statistics.median(reading.base for reading in readings))
        assessment = Assessment(metric, "open", readings, limit, implied)
        if len(readings) < LOOKS[0]:
            return assessment
        return assessment._replace(outcome=judge(metric, assessment.excesses, limit, terms, is_last))

    overall = by(readings) if (readings := metric.read(pairs)) else None
    if overall and len(pairs) < LOOKS[0] and _passes_screen(overall, terms.screen):
        overall = overall._replace(outcome="same")
    if metric.needs_cold_run and (cold := _cold_rise(metric, pairs, by, overall)):
        return cold
    if not overall or not metric.needs_long_run or all(pair.head.is_long for pair in pairs):
        return overall
    if not (long := metric.read([pair for pair in pairs if pair.head.is_long])):
        is_enough = overall.outcome == "more" or not terms.needs_long_run
        return overall if is_enough else overall._replace(outcome="open", wants_long_run=True)
    in_long_runs = by(long)
    rise, doubt = statistics.fmean(each.change for each in long), SUSPECT * in_long_runs.limit
    if implied:  # it fails anyway, and only a rise that a trailer should name is worth more long runs
        doubt = in_long_runs.limit
    is_confirmed = overall.outcome == "more" and rise - implied > doubt
    adds_nothing = overall.outcome != "more" and rise - typical_rise <= doubt
    if is_confirmed or adds_nothing:
        return overall
    return in_long_runs._replace(wants_long_run=in_long_runs.outcome == "open")


def _cold_rise(
    metric: Metric,
    pairs: Sequence[SamplePair],
    by: Callable[[Sequence[Reading]], Assessment],
    overall: Assessment | None,
) -> Assessment | None:
    """The assessment of the pairs with empty compile caches, if those show a rise that the cheaper ones do not."""
    cold, cached = ([pair for pair in pairs if pair.head.is_cached == is_cached] for is_cached in (False, True))
    if not cached or not (readings := metric.read(cold)) or (overall and overall.outcome == "more"):
        return None
    if len(cached) < CACHED_PAIRS and (cheap := metric.read(cached)) and by(cheap).is_over_the_line:
        return None
    return assessment._replace(is_cold=True) if (assessment := by(readings)).is_over_the_line else None


def _passes_screen(assessment: Assessment, screen: Screen) -> bool:
    """Whether fewer pairs than a trial takes show no change. A speedup does not pass, since it is worth proving."""
    metric, changes, limit = assessment.metric, assessment.excesses, assessment.limit
    floor, ceiling = metric.fails_above * limit, metric.passes_below * limit
    estimate = Estimate.of(changes)
    size: Callable[[float], float] = abs if metric is TYPICAL_CALL else float
    if screen == "quick":
        return estimate.value <= floor and size(estimate.value) <= limit
    if screen == "none" or len(changes) < SCREEN_PAIRS:
        return False
    if len(changes) == SCREEN_PAIRS:  # they say next to nothing of the noise
        return max(map(size, changes)) <= min(CLOSE * ceiling, floor)
    return size(estimate.value) <= floor and estimate.value + estimate.margin(MISSES) < ceiling


def judge(metric: Metric, changes: list[float], limit: float, terms: Terms, is_last: bool) -> Outcome:
    """Is there a rise that fails, or surely none of the size that a pass must rule out?"""
    floor, ceiling = metric.fails_above * limit, metric.passes_below * limit
    if _has_risen(changes, floor, metric.alarm_share * FALSE_ALARMS / (terms.suite_size * len(LOOKS)), is_last):
        return "more"
    is_large = metric is TYPICAL_CALL and len(changes) == LOOKS[0] and min(changes) > LARGE * limit
    if is_large and _has_risen(changes, floor, LARGE_ALARMS / (1 + terms.unsteady), is_last=False):
        return "more"
    if _has_risen([-change for change in changes], floor, MISSES / len(LOOKS), is_last):
        return "less"
    estimate = Estimate.of(changes)
    margin = estimate.margin(MISSES)
    is_small = estimate.value <= floor or (is_last and estimate.value < margin)
    return "same" if is_small and estimate.value + margin < ceiling else "open"


def _has_risen(changes: list[float], floor: float, level: float, is_last: bool) -> bool:
    """Whether the estimate is over the floor and surely above zero.

    Trimming can make a run of luck between two speeds look exact, so the pairs over the floor are also counted.
    """
    from scipy.special import bdtrc

    estimate, over = Estimate.of(changes), sum(change > floor for change in changes)
    beyond_luck = bdtrc(over - 1, len(changes), TWO_SPEEDS) < level or (is_last and over == len(changes))
    return bool(beyond_luck and estimate.value > max(floor, estimate.margin(level)))
