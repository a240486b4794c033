"""Tells whether the machine or the code made a series shift."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tazza_gate.history import hardware
from tazza_gate.history.data import Run
from tazza_gate.history.detector import LASTING, Shift
from tazza_gate.history.hardware import SOFTWARE
from tazza_gate.system import figures

SENSITIVITY = 1.5  # a benchmark may feel the machine this much more than any calibration workload does
NEARBY = 10  # runs either side of a shift, within which a calibration workload's creep counts; creep has no sharp place
MIXES = {
    "same speeds": "its runs land on several speeds, as on unlike runners, and only their mix changed",
    "other speeds": "its runs land on several speeds, as on unlike runners, and not all of those moved",
}


class CalibrationShift(NamedTuple):
    benchmark: str
    series: int  # an index into the runner's series, since a benchmark that restarts has several
    shift: Shift
    is_rate: bool


class Blame(NamedTuple):
    is_machine: bool
    reason: str | None  # what is known of the machine at that time
    is_sure: bool = True  # False if the machine changed, but nothing shows that this accounts for the shift


def blame(
    shift: Shift, is_rate: bool, runs: Sequence[Run], calibration: Sequence[CalibrationShift], threshold: float
) -> Blame:
    """Say whether the recorded hardware, the calibration workloads or a mix of runners account for the shift."""
    replaced = {} if shift.gradual else replaced_hardware(runs, shift)
    by_calibration = _by_calibration(shift, is_rate, calibration, threshold)
    is_one_commit = runs[shift.good].commit == runs[shift.bad].commit
    if replaced.keys() - {SOFTWARE}:  # a new system excuses nothing: hosted runners get a kernel every few weeks
        reasons = [*replaced.values(), by_calibration and by_calibration.reason]
        is_sure = is_one_commit or bool(by_calibration and by_calibration.is_machine)
        return Blame(True, "; ".join(filter(None, reasons)), is_sure)
    if by_calibration and by_calibration.is_machine:
        return by_calibration
    if shift.mix:
        return Blame(True, MIXES[shift.mix], is_sure=shift.mix == "same speeds")
    if by_calibration:
        return by_calibration
    if is_one_commit:
        advice = "look at the machine, the packages or uncommitted changes"
        return Blame(False, f"the commit is the same on both sides, so {advice}")
    return Blame(False, replaced.get(SOFTWARE))


def _by_calibration(
    shift: Shift, is_rate: bool, calibration: Sequence[CalibrationShift], threshold: float
) -> Blame | None:
    """Weigh the shift against the calibration workloads that moved the same way with it. None if none did."""
    along: dict[str, float] = {}
    for (benchmark, _, own_is_rate), shifts in itertools.groupby(
        calibration, lambda c: (c.benchmark, c.series, c.is_rate)
    ):
        size = sum(_concurrent_size(each.shift, shift) for each in shifts)
        if size * shift.size * (1 if own_is_rate == is_rate else -1) > 0:  # a rate falls as a time rises
            along[benchmark] = size
    if not along:
        return None
    reason = ", ".join(f"{benchmark} {figures.change(math.exp(size))}" for benchmark, size in along.items())
    most = max(map(abs, along.values()))
    if abs(shift.size) - shift.error <= max(SENSITIVITY * most, most + math.log1p(threshold)):
        return Blame(True, reason)
    return Blame(False, f"the machine accounts for only a part: {reason}")


def _concurrent_size(calibration: Shift, shift: Shift) -> float:
    """Return how much of a calibration workload's shift came at the same time as the other."""
    if not (calibration.good < shift.bad and shift.good < calibration.bad):
        return 0
    if not calibration.gradual:
        return calibration.size
    overlap = min(calibration.bad, shift.bad + NEARBY) - max(calibration.good, shift.good - NEARBY)
    return calibration.size * overlap / (calibration.bad - calibration.good)


def replaced_hardware(runs: Sequence[Run], shift: Shift) -> dict[str, str]:
    """Describe each part of the recorded hardware that changed with a step, for longer than a stand-in's one night."""
    before = runs[max(shift.good + 1 - LASTING, 0) : shift.good + 1]
    after = runs[shift.bad : shift.bad + LASTING]
    replaced = {}
    for key, new in runs[shift.bad].hardware.items():
        old = runs[shift.good].hardware.get(key)
        if old and not hardware.same(key, old, new) and not hardware.same(key, _usual(before, key), _usual(after, key)):
            replaced[key] = f"{key} changed from {old} to {new}"
    return replaced


def _usual(runs: Sequence[Run], key: str) -> str:
    values = [run.hardware[key] for run in runs if key in run.hardware]
    [(value, _)] = Counter(hardware.first_spellings(key, values)).most_common(1)
    return value
