"""What `--benchmark-compare` does not check: that a saved run holds these cases, measured in the same way."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tazza_gate.saved.document import Node
from tazza_gate.saved.pytest_benchmark import settings

Record = Mapping[str, Any]


def full_name(record: Record) -> str:
    """The name by which pytest-benchmark matches saved cases. pytest's own would depend on the folder of the run."""
    peer = f"@{record['peer']['name']}" if "peer" in record else ""
    file = record.get("file", "bench/tazza_bench/test_scenarios.py")
    return f"{file}::test_{record['scenario']}[{record['case']}]{peer}"


def comparable(records: Sequence[Record], saved: Mapping[str, Any]) -> set[str]:
    """The names of the cases that the saved run measured with the same settings."""
    pairs = _counterparts(records, saved)
    return {full_name(now) for now, before in pairs if not _differences(_settings(now), _settings(before))}


def warnings(records: Sequence[Record], saved: Mapping[str, Any]) -> Iterator[str]:
    """A line for each way in which the saved run lacks these cases or measured them differently."""
    pairs = _counterparts(records, saved)
    if len(pairs) < len(records):
        yield f"{len(records) - len(pairs)} of {len(records)} cases are not in the saved run, and were not compared"
    for describe, outcome in ((_settings, ", and were not compared"), (_environment, "")):
        differences = Counter(each for pair in pairs for each in _differences(*map(describe, pair)))
        for difference, count in differences.items():
            yield f"{count} case(s) were saved with {difference}{outcome}"


def _counterparts(records: Sequence[Record], saved: Mapping[str, Any]) -> list[tuple[Record, Record]]:
    known = {each["fullname"]: each.get("extra_info", {}) for each in saved["benchmarks"]}
    return [(record, known[full_name(record)]) for record in records if full_name(record) in known]


def _differences(now: Record, before: Record) -> list[str]:
    return [
        f"{key} {before[key]}, not {now[key]}" for key in now if now[key] and before.get(key) not in (None, now[key])
    ]


def _settings(record: Record) -> Record:
    return settings(Node(dict(record), Path()))


def _environment(record: Record) -> Record:
    """What may explain a change but does not prevent a comparison: an upgrade may be its very purpose."""
    machine = record.get("machine", {})
    return {
        "the machine": "unshared" if record.get("sharing", {}).get("alone", True) else "shared",
        "the CPU": machine.get("cpu"),
        "the GPU": "throttled" if record.get("gpu_clocks", {}).get("all_throttled") else "unthrottled",
        **{f"the peer's {key}": record.get("peer", {}).get(key) for key in ("version", "form")},
        **_framework(record),
        **{library: machine.get(library) for library in ("torch", "cuda", "cudnn")},
    }


def _framework(record: Record) -> Record:
    """A project's own code chooses its device and threads, so a change in those is under test too."""
    if not isinstance(framework := record.get("framework"), dict):
        return {}
    own = {} if record.get("backend") else {key: record.get(key) for key in ("device", "threads")}
    return {f"{framework.get('name')} version": framework.get("version"), **own}
