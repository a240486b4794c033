"""A profile as JSON, and one of its steps in Chrome's trace format."""

import json
from typing import Any

from tazza_bench.profiling.profile import Profile, Row, Span

PROCESS = 1  # a trace has one process, and any id would do


def summary(profile: Profile) -> dict[str, Any]:
    """The keys that `tazza profile --json` adds to a result."""
    total = profile.total

    def timed(row: Row) -> dict[str, Any]:
        return {"calls": row.calls, "seconds": row.seconds, "share": row.share_of(total)}

    def work(row: Row) -> dict[str, Any]:
        return {"type": row.type, **timed(row), "flops": row.flops, "gflops_per_second": row.gflops_per_second}

    def kind(row: Row) -> dict[str, Any]:
        return {**work(row), "bytes": row.bytes, "threads": row.threads, "fallback": row.fallback}

    def operator(row: Row) -> dict[str, Any]:
        return {"layers": row.names, **kind(row), "input_shapes": row.input_shapes, "output_shapes": row.output_shapes}

    tables: dict[str, list[Any]] = {"operators": [], "types": []}
    if profile.subject == "operators":
        tables |= {"operators": list(map(operator, profile.rows)), "types": list(map(kind, profile.types))}
    elif profile.subject == "pytorch":
        tables["operators"] = [{"layers": row.names, **work(row), **_site(row)} for row in profile.rows]
        tables["types"] = list(map(work, profile.types))
        tables["layers"] = [row._asdict() for row in profile.modules]
        tables["graph_breaks"] = list(profile.graph_breaks)
    else:
        tables["functions"] = [{"function": row.names[0], "module": row.type, **timed(row)} for row in profile.rows]
        tables["modules"] = [{"module": row.type, **timed(row)} for row in profile.types]
    return {
        "steps": profile.steps,
        "profiled_seconds": profile.profiled_seconds,
        "summed_seconds": total.seconds,
        "fallbacks": profile.fallbacks,
        "notes": profile.notes,
        **tables,
    }


def _site(row: Row) -> dict[str, Any]:
    assert row.part
    site, part = row.part.site, row.part
    place = {"root": site.root, "path": site.path, "function": site.function, "file": site.file}
    work = {"phase": site.phase, "device": site.device, "input_shapes": part.shapes, "dtype": part.dtype}
    return {**place, **work, "inner_seconds": part.seconds}


def trace(profile: Profile, title: str, workers: int, kind: str = "worker") -> str:
    """One step as a Chrome trace, with one event to a line.

    A worker that did nothing gets a mark, since a viewer hides a lane that is empty.
    """
    events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name", "pid": PROCESS, "args": {"name": title}}]
    for worker in range(workers):
        events += [
            {"ph": "M", "name": "thread_name", **_lane(worker), "args": {"name": f"{kind} {worker}"}},
            {"ph": "M", "name": "thread_sort_index", **_lane(worker), "args": {"sort_index": worker}},
        ]
    slices = sorted(profile.slices(), key=lambda each: (each.start_seconds, -each.end_seconds))
    idle = sorted(set(range(workers)) - {each.worker for each in slices})
    events += [{"ph": "i", "name": "idle throughout", **_lane(worker), "ts": 0, "s": "t"} for worker in idle]
    events += map(_complete, slices)
    return '{"displayTimeUnit": "ns", "traceEvents": [\n' + ",\n".join(map(json.dumps, events)) + "\n]}\n"


def _lane(worker: int) -> dict[str, int]:
    return {"pid": PROCESS, "tid": worker + 1}  # viewers take thread 0 for the system's idle task


def _complete(piece: Span) -> dict[str, Any]:
    """A slice as an event, in microseconds.

    Both ends are rounded, not the length, so that neighbours cannot overlap.
    """
    start, end = round(piece.start_seconds * 1e9), round(piece.end_seconds * 1e9)
    times = {"ts": start / 1e3, "dur": (end - start) / 1e3}
    return {"ph": "X", "name": piece.name, "cat": piece.category, **_lane(piece.worker), **times, "args": piece.details}
