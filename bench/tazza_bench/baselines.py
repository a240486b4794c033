"""What `--benchmark-compare` does not check: that a saved run holds these cases, measured in the same way."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tazza_gate.results.pytest_benchmark import CONDITIONS

Record = Mapping[str, Any]


def full_name(record: Record) -> str:
    """What pytest-benchmark matches saved cases by. pytest's own would depend on the folder of the run."""
    return f"bench/tazza_bench/test_scenarios.py::test_{record['scenario']}[{record['case']}]"


def counterparts(records: Sequence[Record], saved: Mapping[str, Any]) -> list[tuple[Record, Record]]:
    known = {each["fullname"]: each.get("extra_info", {}) for each in saved["benchmarks"]}
    return [(record, known[full_name(record)]) for record in records if full_name(record) in known]


def objections(records: Sequence[Record], saved: Mapping[str, Any]) -> Iterator[str]:
    pairs = counterparts(records, saved)
    if len(pairs) < len(records):
        yield f"{len(records) - len(pairs)} of {len(records)} cases are not in the saved run, and were not compared"
    differences = Counter(
        f"{key} {before[key]}, not {now[key]}"
        for now, before in (map(_conditions, pair) for pair in pairs)
        for key in now
        if before[key] != now[key] and (before[key] or key != "the CPU")
    )
    for difference, count in differences.items():
        yield f"{count} case(s) were saved with {difference}"


def _conditions(record: Record) -> dict[str, object]:
    return {
        **{key: record.get(key) for key in CONDITIONS},
        "the machine": "unshared" if record.get("sharing", {}).get("alone", True) else "shared",
        "the CPU": record.get("machine", {}).get("cpu"),
    }
