"""Reads pytest-benchmark's JSON, from 2.5.0 on. Its summary is always there, so raw samples are not read."""

from tazza_gate.history import Entry
from tazza_gate.saved.document import Node
from tazza_gate.saved.run import SavedMachine, SavedRun


def settings(info: Node) -> dict[str, str]:
    """Return what must be equal for two timings of one of tazza's cases to be comparable, from its `extra_info`."""
    found = {key: info.optional_text(key) for key in ("revision", "backend", "device", "threads")}
    if info.has("framework") and not found["backend"]:  # a project's own code chose them, so a change is under test
        found |= {"device": None, "threads": None}
    found["precision"] = info.optional_text("precision") or "float32"
    if (found["device"] or "").startswith("cuda"):  # the model of a GPU counts, and its number does not
        found |= {"device": "cuda", "gpu": info.optional_text("machine", "gpu")}
        found |= {key: info.optional_text(key) for key in ("cuda_graph", "nvtx")}
        found["cache"] = "cold" if info.optional_text("cold_cache") == "True" else "warm"
    return {key: value for key, value in found.items() if value}


def is_result(root: Node) -> bool:
    """Say whether pytest-benchmark saved the file."""
    return root.has("benchmarks") and not root.has("context")  # Google Benchmark has both


def parse(root: Node) -> SavedRun:
    """Read a result file's content."""
    entries: dict[str, Entry] = {}
    for benchmark in root["benchmarks"].elements():
        label = benchmark["fullname"]
        if (name := label.text()) in entries:
            raise label.fault(f"repeats the name {name:.120}", "give each benchmark its own name")
        entries[name] = _entry(benchmark)
    info = root["machine_info"]
    return SavedRun(
        root.path,
        "pytest-benchmark",
        entries,
        _machine(info),
        _python(info),
        root.optional_text("commit_info", "id"),
        dirty=root.optional_text("commit_info", "dirty") == "True",
    )


def _entry(benchmark: Node) -> Entry:
    stats, timer = benchmark["stats"], benchmark.optional_text("options", "timer")
    conditions = settings(benchmark["extra_info"])
    alone = benchmark.optional_text("extra_info", "sharing", "alone")  # only pytest-xdist's workers say
    conditions["machine"] = "shared" if alone == "False" else "unshared"
    if alone and (cpu := benchmark.optional_text("extra_info", "machine", "cpu")):
        conditions["runner"] = cpu
    if not benchmark.optional_text("extra_info", "scenario"):  # other suites may mean anything by those keys
        conditions.clear()
    if timer:
        conditions["timer"] = "CPU time" if "process_time" in timer or "thread_time" in timer else "wall time"
    return Entry(
        stats["median"].seconds(),
        iqr=stats["q1"].distance_to(stats["q3"]),
        samples=stats["rounds"].count(),
        conditions=conditions,
    )


def _machine(info: Node) -> SavedMachine:
    name = info.optional_text("cpu", "brand_raw") or info.optional_text("cpu", "brand") or info.optional_text("cpu")
    family, model = info.optional_text("cpu", "family"), info.optional_text("cpu", "model")
    return SavedMachine(
        cpu=None if name == "unknown" else name,
        cpu_id=f"family {family}, model {model}" if family and model else None,
        architecture=info.optional_text("machine"),
        cores=info.optional_text("cpu", "count"),
        system=info.optional_text("system"),
    )


def _python(info: Node) -> str | None:
    implementation, version = info.optional_text("python_implementation"), info.optional_text("python_version")
    return f"{version} ({implementation})" if version and implementation not in (None, "CPython") else version
