"""Tells whether the machine or the code made a series shift."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tazza_gate.history.data import Run
from tazza_gate.history.detector import LASTING, Shift
from tazza_gate.system import figures

SENSITIVITY = 1.5  # a benchmark may feel the machine this much more than any calibration workload does
NEARBY = 10  # runs either side of a shift, within which a calibration workload's creep counts; creep has no sharp place
SOFTWARE = "system"  # among the recorded hardware. It excuses nothing: hosted runners get a new kernel every few weeks


class CalibrationShift(NamedTuple):
    benchmark: str
    series: int  # an index into the runner's series, since a benchmark that restarts has several
    shift: Shift


class Blame(NamedTuple):
    is_machine: bool
    reason: str | None  # what is known of the machine at that time


def blame(shift: Shift, runs: Sequence[Run], calibration: Sequence[CalibrationShift], threshold: float) -> Blame:
    """Say whether the recorded hardware or the calibration workloads account for the shift."""
    replaced = {} if shift.gradual else _replaced_hardware(runs, shift)
    if replaced.keys() - {SOFTWARE}:
        return Blame(True, "; ".join(replaced.values()))
    if by_calibration := _by_calibration(shift, calibration, threshold):
        return by_calibration
    if runs[shift.good].commit == runs[shift.bad].commit:
        advice = "look at the machine, the packages or uncommitted changes"
        return Blame(False, f"the commit is the same on both sides, so {advice}")
    return Blame(False, replaced.get(SOFTWARE))


def _by_calibration(shift: Shift, calibration: Sequence[CalibrationShift], threshold: float) -> Blame | None:
    """Weigh the shift against the calibration workloads that moved the same way with it. None if none did."""
    moved: dict[tuple[str, int], float] = {}
    for benchmark, series, own in calibration:
        moved[benchmark, series] = moved.get((benchmark, series), 0) + _concurrent_size(own, shift)
    if not (along := {benchmark: size for (benchmark, _), size in moved.items() if size * shift.size > 0}):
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


def _replaced_hardware(runs: Sequence[Run], shift: Shift) -> dict[str, str]:
    """Describe each part of the recorded hardware that changed with a step, for longer than a stand-in's one night."""
    before = runs[max(shift.good + 1 - LASTING, 0) : shift.good + 1]
    after = runs[shift.bad : shift.bad + LASTING]
    replaced = {}
    for key, new in runs[shift.bad].hardware.items():
        old = runs[shift.good].hardware.get(key)
        if old not in (None, new) and _usual(before, key) != _usual(after, key):
            replaced[key] = f"{key} changed from {old} to {new}"
    return replaced


def _usual(runs: Sequence[Run], key: str) -> str | None:
    [(value, _)] = Counter(run.hardware.get(key) for run in runs).most_common(1)
    return value
