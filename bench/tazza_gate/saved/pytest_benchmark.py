"""pytest-benchmark's JSON, from 2.5.0 on. Its summary is always there, so raw samples are not read."""

from tazza_gate.saved.document import Node
from tazza_gate.saved.run import Entry, Machine, Run


def settings(info: Node) -> dict[str, str]:
    """What must be equal for two timings of one of tazza's cases to be comparable, from its `extra_info`."""
    found = {key: info.remark(key) for key in ("revision", "backend", "device", "threads")}
    found["precision"] = info.remark("precision") or "float32"
    if (found["device"] or "").startswith("cuda"):  # the model of a GPU counts, and its number does not
        found |= {"device": "cuda", "gpu": info.remark("machine", "gpu")}
        found |= {key: info.remark(key) for key in ("cuda_graph", "nvtx")}
    return {key: value for key, value in found.items() if value}


def parse(root: Node) -> Run:
    entries: dict[str, Entry] = {}
    for benchmark in root["benchmarks"].elements():
        label = benchmark["fullname"]
        if (name := label.text()) in entries:
            raise label.fault(f"repeats the name {name:.120}", "give each benchmark its own name")
        entries[name] = _entry(benchmark)
    info = root["machine_info"]
    return Run(
        root.path,
        "pytest-benchmark",
        entries,
        _machine(info),
        _python(info),
        root.remark("commit_info", "id"),
        dirty=root.remark("commit_info", "dirty") == "True",
    )


def _entry(benchmark: Node) -> Entry:
    stats, timer = benchmark["stats"], benchmark.remark("options", "timer")
    conditions = settings(benchmark["extra_info"])
    alone = benchmark.remark("extra_info", "sharing", "alone")  # only pytest-xdist's workers say
    conditions["machine"] = "shared" if alone == "False" else "unshared"
    if alone and (cpu := benchmark.remark("extra_info", "machine", "cpu")):
        conditions["runner"] = cpu
    if not benchmark.remark("extra_info", "scenario"):  # other suites may mean anything by those keys
        conditions.clear()
    if timer:
        conditions["timer"] = "CPU time" if "process_time" in timer or "thread_time" in timer else "wall time"
    return Entry(
        stats["median"].seconds(),
        iqr=stats["q1"].distance_to(stats["q3"]),
        samples=stats["rounds"].count(),
        conditions=conditions,
    )


def _machine(info: Node) -> Machine:
    name = info.remark("cpu", "brand_raw") or info.remark("cpu", "brand") or info.remark("cpu")
    family, model = info.remark("cpu", "family"), info.remark("cpu", "model")
    return Machine(
        cpu=None if name == "unknown" else name,
        cpu_id=f"family {family}, model {model}" if family and model else None,
        architecture=info.remark("machine"),
        cores=info.remark("cpu", "count"),
        system=info.remark("system"),
    )


def _python(info: Node) -> str | None:
    implementation, version = info.remark("python_implementation"), info.remark("python_version")
    return f"{version} ({implementation})" if version and implementation not in (None, "CPython") else version
