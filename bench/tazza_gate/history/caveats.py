"""Says what weakens the confidence of a change that is put down to the code."""

from bisect import bisect_left
from collections.abc import Iterator

from tazza_gate.history import units
from tazza_gate.history.blame import replaced_hardware
from tazza_gate.history.data import Runner, Series
from tazza_gate.history.detector import LASTING, Shift
from tazza_gate.history.hardware import SOFTWARE
from tazza_gate.system.text import first_few


def caveats(runner: Runner, series: Series, shift: Shift, is_calibrated: bool) -> Iterator[str]:
    """Give each as a short phrase. `is_calibrated` says that a calibration workload ran on both sides of the shift."""
    if not (series.paired or is_calibrated or units.is_size(series.unit)):
        yield "with no calibration, it may be the machine's"
    if series.paired and not shift.gradual:
        replaced = replaced_hardware(runner.runs, shift)
        yield from (f"{words}, which may favour one commit" for key, words in replaced.items() if key != SOFTWARE)
    if packages := _changed_packages(runner, series, shift):
        yield f"packages changed with it: {first_few(packages)}"
    since = _count_from(series.runs, shift.last) - _count_from(series.carried, shift.last)
    # Up to LASTING + 1 raw results in a row may yet turn out to be an excursion, and one paired value a spike.
    if not shift.gradual and since <= (1 if series.paired else LASTING + 1):
        yield "it rests on one measurement" if since == 1 else f"it has lasted for only {since} results"


def _changed_packages(runner: Runner, series: Series, shift: Shift) -> list[str]:
    """Describe the versions that differ across the shift, unless the pairs measured the environment on its own."""
    if series.paired and any(run.environment_changes for run in runner.runs[shift.good + 1 : shift.bad + 1]):
        return []
    old, new = runner.runs[shift.good].packages, runner.runs[shift.bad].packages
    return [f"{name} {old[name]} to {version}" for name, version in new.items() if old.get(name, version) != version]


def _count_from(runs: list[int], first: int) -> int:
    return len(runs) - bisect_left(runs, first)
