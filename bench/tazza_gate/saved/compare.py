"""Judges two saved runs. Each is a single draw of its machine's noise, so the rule must assume how large that is."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tazza_gate.history import hardware, units
from tazza_gate.history.entries import SECONDS, Entry
from tazza_gate.history.series import RANGE
from tazza_gate.result import COMPARED, Benchmark, Difference, Origin, Result, Verdict
from tazza_gate.saved.run import SavedMachine, SavedRun
from tazza_gate.system import figures
from tazza_gate.system.errors import BadInput
from tazza_gate.system.units import scaled

# Noise is a standard deviation of log(new / old). docs/reference/history.md tries these values on real runs.
LEAST_DRIFT = 0.025  # between two runs, however tight their samples are
MOST_DRIFT = 0.07  # a suite that scatters more may well have changed, and that must not hide a regression
UNKNOWN_NOISE = 0.07  # of a run that has too few samples to tell
HEAVY_TAILS = 1.4  # large drifts are more common than a normal curve says
ALARM_LEVEL = 0.01  # one-sided, shared among the benchmarks

LEAST_SAMPLES = 3  # the quartiles of fewer say nothing of their spread
LEAST_SUITE = 8  # benchmarks, to learn anything from how they move together

HARDWARE_CONDITIONS = {"gpu": "gpu", "runner": "cpu"}  # those of a scenario that name hardware, and which

UNPAIRED = "unpaired runs are weaker evidence: a busier machine looks like slower code; confirm with tazza gate"


def compare(old: SavedRun, new: SavedRun, threshold: float, any_cpu: bool = False) -> Result:
    """Judge each benchmark of two runs of one tool."""
    if old.tool != new.tool:
        raise BadInput(f"{old.path} is from {old.tool} but {new.path} is from {new.tool}; name two runs of one tool")
    pairs = {name: (old.entries.get(name), new.entries.get(name)) for name in {**new.entries, **old.entries}}
    benchmarks = [_match(name, *pair) for name, pair in pairs.items()]
    moves = sorted(math.log(each.ratio) for each in benchmarks if each.ratio)
    drift, processors = _drift(moves), _other_processor(old.machine, new.machine)
    for index, each in enumerate(benchmarks):
        if each.verdict not in COMPARED:
            continue
        before, after = old.entries[each.name], new.entries[each.name]
        if processors and not any_cpu:
            each = replace(each, note="measured on different CPUs")
        elif each.memory:
            each = _judge_memory(each, threshold)
        else:
            each = _judge_time(each, before, after, threshold, drift, len(moves))
        benchmarks[index] = replace(each, threshold=threshold)

    result = Result("unpaired", _origin(old, new), _origin(new, old), benchmarks)
    if processors:
        effect = "a change may be the CPU's" if any_cpu else "nothing is judged unless you pass --any-cpu"
        result.warnings.append(f"the CPUs differ, so {effect}: {processors}")
    result.warnings += [*_setting_warnings(old, new), *_suite_warnings(old, new, moves, threshold), UNPAIRED]
    if all(each.verdict not in COMPARED for each in benchmarks):
        result.errors.append(f"nothing was compared: {_why_nothing(old, new)}")
    return result


def _match(name: str, old: Entry | None, new: Entry | None) -> Benchmark:
    """Match a benchmark's two entries. Values that can be compared come back `inconclusive`, to be judged."""
    if new is None:
        return Benchmark(name, "removed", base_seconds=_seconds(old))
    if isinstance(new.value, str):
        if old and old.value == new.value:  # an old failure says nothing about this change
            return Benchmark(name, "skipped", note=f"{new.value} in both runs")
        return Benchmark(name, new.value, note=f"{new.value} in the new run", added=old is None)
    if old is None or isinstance(old.value, str):
        note = f"{old.value} in the old run" if old else ""
        return Benchmark(name, "new", head_seconds=_seconds(new), note=note, added=old is None)
    if differences := _differences(old, new):
        told = "; ".join(
            f"{key} {_short(before)} became {_short(after)}" for key, (before, after) in differences.items()
        )
        return Benchmark(name, "skipped", note=f"not comparable: {told}")
    unit = new.unit or old.unit  # a copied file has left its benchmarks.json behind
    kind, factor = units.base(unit)
    before, after = old.value * factor, new.value * factor
    if kind == "seconds" and all(SECONDS[0] <= value <= SECONDS[1] for value in (before, after)):
        return Benchmark(name, "inconclusive", after / before, base_seconds=before, head_seconds=after)
    if units.direction(unit) < 0 and all(RANGE[0] < value < RANGE[1] for value in (before, after)):
        note = f"a rate, judged as the time for each: {before:.6g} became {after:.6g} ({unit})"
        return Benchmark(name, "inconclusive", before / after, note=note)
    if kind == "bytes" and all(0 <= value < RANGE[1] for value in (before, after)):
        return Benchmark(name, "inconclusive", memory=[Difference("memory", before, after)])
    told = f"unit: {unit}" if unit else "no benchmarks.json gives its unit"
    return Benchmark(name, "skipped", note=f"not judged: {old.value:.6g} became {new.value:.6g} ({told})")


def _seconds(entry: Entry | None) -> float | None:
    return entry.value if entry and entry.unit == "seconds" and not isinstance(entry.value, str) else None


def _differences(old: Entry, new: Entry) -> dict[str, tuple[str, str]]:
    before, after = ({**each.conditions, "unit": each.unit} for each in (old, new))
    return {key: (a, b) for key, a in before.items() if a and (b := after.get(key)) and not _is_same(key, a, b)}


def _is_same(condition: str, before: str, after: str) -> bool:
    key = HARDWARE_CONDITIONS.get(condition)
    return hardware.same(key, before, after) if key else before == after


def _short(value: str) -> str:
    """Shorten one of asv's versions, which is a long hash."""
    return value[:12] if re.fullmatch("[0-9a-f]{40,}", value) else value


def _drift(moves: Sequence[float]) -> float:
    """Estimate the drift from the narrowest half of the sorted moves, which changes to the other half cannot widen."""
    if len(moves) < LEAST_SUITE:
        return LEAST_DRIFT
    width = min(high - low for low, high in zip(moves, moves[(len(moves) - 1) // 2 :], strict=False))
    return min(max(LEAST_DRIFT, width / 1.349), MOST_DRIFT)  # half of a normal curve spans 1.349 deviations


def _noise(entry: Entry) -> float | None:
    """Estimate the noise of one median. It stops shrinking at about 40 samples, which share their process's luck."""
    if entry.iqr is None or entry.samples is None or entry.samples < LEAST_SAMPLES:
        return None
    return min(1, entry.iqr / float(entry.value) * max(0.25, 1.6 / math.sqrt(entry.samples)))


def _judge_time(each: Benchmark, old: Entry, new: Entry, threshold: float, drift: float, count: int) -> Benchmark:
    """Judge a ratio of times against the noise of both runs and their drift. `count` benchmarks share the alarms."""
    move, limit, normal = math.log(each.ratio or 1), math.log1p(threshold), statistics.NormalDist()
    noises = [_noise(old), _noise(new)]
    deviation = math.hypot(drift, *(UNKNOWN_NOISE if noise is None else noise for noise in noises))
    margin = normal.inv_cdf(0.975) * deviation
    beyond_noise = normal.inv_cdf(1 - ALARM_LEVEL / count) * HEAVY_TAILS * deviation
    if None not in noises:
        each = replace(each, low=math.exp(move - margin), high=math.exp(move + margin))

    if abs(move) > max(limit, beyond_noise):
        return replace(each, verdict="slower", causes=["time"]) if move > 0 else replace(each, verdict="faster")
    is_ruled_out = move <= limit and move + margin < math.log1p(2 * threshold)
    is_copy = (old.value, old.iqr, old.samples) == (new.value, new.iqr, new.samples)
    if abs(move) > limit:
        # The interval is for this benchmark alone, and a verdict must hold among all of them.
        reach = figures.change(math.exp(math.copysign(beyond_noise, move)))
        among = f", in one of {count:,} benchmarks" if count > 1 else ""
        cause = "too few samples were saved, so noise" if None in noises else "noise between runs"
        note = f"looks {'slower' if move > 0 else 'faster'}, but {cause} could give up to {reach}{among}"
    elif is_ruled_out:
        note = ""
    elif is_copy:
        note = "both files hold the same measurement"
    else:
        note = (
            "too few samples were saved to tell the noise"
            if None in noises
            else "too noisy to rule out twice the threshold"
        )
    verdict: Verdict = "same" if is_ruled_out or is_copy else "inconclusive"
    return replace(each, verdict=verdict, note="; ".join(filter(None, (each.note, note))))


def _judge_memory(each: Benchmark, threshold: float) -> Benchmark:
    """Judge memory by the threshold alone: asv saves one figure, which other load hardly moves."""
    (size,) = each.memory
    if size.head > size.base * (1 + threshold):
        return replace(each, verdict="slower", causes=["memory"])
    verdict: Verdict = "faster" if size.base > size.head * (1 + threshold) else "same"
    return replace(
        each, verdict=verdict, note=f"memory, not time: {scaled(size.base, 'B')}, then {scaled(size.head, 'B')}"
    )


def _other_processor(old: SavedMachine, new: SavedMachine) -> str | None:
    """Describe both processors, if what was recorded shows that they differ."""
    if old.cpu and new.cpu:
        if not hardware.same("cpu", old.cpu, new.cpu):
            return f"{old.cpu}, then {new.cpu}"
        if old.cpu_id and new.cpu_id and not hardware.same("cpu_id", old.cpu_id, new.cpu_id):
            return f"{old.cpu} ({old.cpu_id}), then {new.cpu} ({new.cpu_id})"
    elif (
        old.architecture and new.architecture and not hardware.same("architecture", old.architecture, new.architecture)
    ):
        return f"{old.architecture}, then {new.architecture}"
    return None


def _setting_warnings(old: SavedRun, new: SavedRun) -> Iterator[str]:
    if unknown := [side for side, run in (("old", old), ("new", new)) if not run.machine.cpu]:
        yield f"the CPU of the {' and the '.join(unknown)} run is not recorded; the verdicts assume one model for both"
    if old.python and new.python and old.python != new.python:
        yield f"Python differs, which may explain a change: {old.python}, then {new.python}"
    for what, key, before, after in (
        ("the system", "system", old.machine.system, new.machine.system),
        ("the number of cores", "cores", old.machine.cores, new.machine.cores),
    ):
        if before and after and not hardware.same(key, before, after):
            yield f"{what} differs, which may explain a change: {before}, then {after}"


def _suite_warnings(old: SavedRun, new: SavedRun, moves: Sequence[float], threshold: float) -> Iterator[str]:
    pairs = [(entry, new.entries[name]) for name, entry in old.entries.items() if name in new.entries]
    for key, count in Counter(key for pair in pairs for key in _differences(*pair)).items():
        yield f"{count} of {len(pairs)} benchmarks were not compared, because their {key} differs"
    if count := sum(before.value == after.value == "failed" for before, after in pairs):
        yield f"{count} of {len(pairs)} benchmarks failed in both runs"
    if moves and old.entries == new.entries:
        yield "both files hold the same timings; check that they are two runs"
    if len(moves) >= LEAST_SUITE and abs(typical := statistics.median(moves)) > math.log1p(threshold):
        yield f"the median benchmark moved by {math.expm1(typical):+.0%}, which the machine's state can also cause"


def _why_nothing(old: SavedRun, new: SavedRun) -> str:
    for run in (old, new):
        if not run.entries:
            return f"{run.path} holds no benchmarks"
    if old.entries.keys().isdisjoint(new.entries):
        examples = " and ".join(f"{next(iter(run.entries)):.120}" for run in (old, new))
        return f"the runs share no name (they begin with {examples}); save both from one suite and one folder"
    return "each benchmark in both runs failed, was skipped or is not comparable; save both runs with the same suite"


def _origin(run: SavedRun, other: SavedRun) -> Origin:
    """Name a run for the report. Its commit is named only if that is what was measured."""
    label = str(run.path) if run.path.name == other.path.name else run.path.name
    is_commit = not run.dirty and re.fullmatch(r"[0-9a-f]{7,64}", run.commit or "")
    return Origin(label, run.commit if is_commit else None, python=run.python)
