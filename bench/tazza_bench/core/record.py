"""What is saved beside a timing, and how figures are written for people."""

from collections.abc import Mapping
from typing import Any

from tazza_bench.core.scenario import Framework, Scenario, Workload
from tazza_bench.core.target import Target
from tazza_gate.system.units import scaled

FORMAT = 1


def record(
    scenario: Scenario, target: Target, workload: Workload, median_seconds: float, machine: Mapping[str, Any]
) -> dict[str, Any]:
    """The JSON that is saved with a timing. docs/reference/files.md lists its keys."""
    found = {
        "format": FORMAT,
        "scenario": scenario.name,
        "revision": scenario.revision,
        "case": scenario.case_name,
        "params": scenario.params,
        "backend": target.backend,
        "device": target.device,
        "precision": target.precision,
        "cuda_graph": target.is_gpu and target.cuda_graph,
        "nvtx": target.is_gpu and target.nvtx,
        "cold_cache": target.is_cold,
        "threads": workload.known_threads,
        "median_seconds": median_seconds,
        "items": workload.items,
        "unit": workload.unit,
        "items_per_second": workload.items / median_seconds,
        "flops": workload.flops,
        "peak_bytes": workload.peak_bytes,
        "framework": None,
        "checked": workload.check is not None,
        "machine": dict(machine),
    }
    if scenario.origin:
        found["file"] = scenario.origin
    if not workload.flops and (workload.peak_bytes is None or workload.framework):
        found["flops"] = None
    if not scenario.follows_target:
        found |= dict.fromkeys(["backend", "device", "precision", "cuda_graph", "nvtx", "cold_cache"])
    if workload.framework:
        found |= about_framework(workload.framework)
    if runtime := workload.runtime:
        found |= {"backend": runtime.name, "framework": {"name": runtime.name, "version": runtime.version}}
    if peer := workload.peer:  # timings on different backends are never compared
        found |= {"backend": f"peer:{peer.name}", "peer": peer._asdict(), "peak_bytes": None}
    return found


def about_framework(framework: Framework) -> dict[str, Any]:
    """The keys of a saved result that a framework fills in."""
    name, version, device, threads = framework
    return {"framework": {"name": name, "version": version}, "device": device, "threads": threads}


def where(target: Target, threads: int | None = None) -> str:
    """A target in a few words, such as `pytorch, cuda, tf32, CUDA graph, 2 stream(s)`."""
    parts = [target.backend]
    if target.backend == "pytorch":
        parts += [target.device, target.precision]
    if target.is_gpu:
        parts += ["CUDA graph" if target.cuda_graph else "no CUDA graph", *["NVTX"] * target.nvtx]
        parts += ["cold cache"] * target.cold_cache
    if threads:
        parts.append(f"{threads} {'stream' if target.is_gpu else 'thread'}(s)")
    return ", ".join(parts)


def rate(per_second: float, unit: str) -> str:
    """A throughput for people, such as `12.3 k entries/s`."""
    return f"{scaled(per_second) if per_second >= 1 else f'{per_second:.3g}'} {unit}/s"
