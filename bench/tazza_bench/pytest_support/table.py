"""The suite's table: throughput beside time, grouped by scenario."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tazza_bench.core.record import rate
from tazza_bench.scenarios import SCENARIOS
from tazza_gate.system.units import scaled

HEADINGS = ["median", "IQR", "throughput", "GFLOP/s", "peak"]


class Row(NamedTuple):
    record: dict[str, Any]
    spread: float | None  # the interquartile range over the median, if there were enough rounds to tell


def lines(results: Sequence[Row]) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it is a heading."""
    rows: list[list[str]] = []
    on_gpu = any(str(result.record["device"]).startswith("cuda") for result in results)
    headings = [*HEADINGS, "streams" if on_gpu else "threads"]
    headings += ["worker"] * any("sharing" in result.record for result in results)
    for name in dict.fromkeys([*SCENARIOS, *(result.record["scenario"] for result in results)]):
        if own := [_row(result) for result in results if result.record["scenario"] == name]:
            rows += [[], [name, *headings], *own]
    first, *widths = [max(map(len, column)) for column in zip(*filter(None, rows), strict=True)]
    for previous, row in itertools.pairwise(rows):
        cells = [row[0].ljust(first), *map(str.rjust, row[1:], widths)] if row else []
        yield "  ".join(cells), not previous


def _row(result: Row) -> list[str]:
    record, seconds = result.record, result.record["median_seconds"]
    return [
        f"  {record['case']}" + " (unchecked)" * (record.get("checked") is False),
        scaled(seconds, "s"),
        "-" if result.spread is None else f"{result.spread:.1%}",
        rate(record["items_per_second"], record["unit"]),
        f"{record['flops'] / seconds / 1e9:.1f}" if record["flops"] else "-",
        "-" if record["peak_bytes"] is None else scaled(record["peak_bytes"], "B"),
        str(record["threads"] or "-"),
        *([sharing["worker"] + " alone" * sharing["alone"]] if (sharing := record.get("sharing")) else []),
    ]
