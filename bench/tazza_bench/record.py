"""What is saved beside a timing, and how figures are written for people."""

import dataclasses
import math
from typing import Any

from tazza_bench import machine
from tazza_bench.scenario import Scenario, Target, Workload

FORMAT = 1


def record(scenario: Scenario, target: Target, workload: Workload, median_seconds: float) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "scenario": scenario.name,
        "revision": scenario.revision,
        "case": scenario.case_name,
        "params": dataclasses.asdict(scenario),
        "backend": target.backend,
        "device": target.device.lower(),
        "threads": workload.threads,
        "median_seconds": median_seconds,
        "items": workload.items,
        "unit": workload.unit,
        "items_per_second": workload.items / median_seconds,
        "flops": workload.flops,
        "peak_bytes": workload.peak_bytes,
        "machine": machine.describe(),
    }


def scaled(value: float, unit: str = "") -> str:
    """Three significant digits and an SI prefix: `scaled(0.01234, "s")` is `12.3 ms`."""
    rounded = float(f"{value:.3g}")
    step = max(-3, min(4, math.floor(math.log10(rounded) / 3))) if rounded else 0
    prefix, number = ["n", "u", "m", "", "k", "M", "G", "T"][step + 3], rounded / 1000.0**step
    return f"{number:.{0 if number >= 100 else 1 if number >= 10 else 2}f} {prefix}{unit}".rstrip()


def rate(per_second: float, unit: str) -> str:
    """Such as `12.3 k entries/s`."""
    return f"{scaled(per_second) if per_second >= 1 else f'{per_second:.3g}'} {unit}/s"
