"""What is saved beside a timing, and how figures are written for people."""

import dataclasses
from typing import Any

from tazza_bench import machine
from tazza_bench.scenario import Scenario, Target, Workload
from tazza_gate.units import scaled

FORMAT = 1


def record(scenario: Scenario, target: Target, workload: Workload, median_seconds: float) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "scenario": scenario.name,
        "revision": scenario.revision,
        "case": scenario.case_name,
        "params": dataclasses.asdict(scenario),
        "backend": target.backend,
        "device": target.device,
        "precision": target.precision,
        "cuda_graph": target.is_gpu and target.cuda_graph,
        "nvtx": target.is_gpu and target.nvtx,
        "threads": workload.threads,
        "median_seconds": median_seconds,
        "items": workload.items,
        "unit": workload.unit,
        "items_per_second": workload.items / median_seconds,
        "flops": workload.flops,
        "peak_bytes": workload.peak_bytes,
        "machine": machine.describe(),
    }


def rate(per_second: float, unit: str) -> str:
    """Such as `12.3 k entries/s`."""
    return f"{scaled(per_second) if per_second >= 1 else f'{per_second:.3g}'} {unit}/s"
