"""Reads one result file, of either tool."""

from pathlib import Path

from tazza_gate.saved import asv, document, pytest_benchmark
from tazza_gate.saved.run import SavedRun
from tazza_gate.system.errors import BadInput


def read_run(path: Path) -> SavedRun:
    """Read a file that pytest-benchmark or asv saved. Whatever is wrong with it raises `BadInput`."""
    root = document.load(path)
    keys = root.value.keys() if isinstance(root.value, dict) else set()
    if "benchmarks" in keys and "context" not in keys:  # Google Benchmark has both
        return pytest_benchmark.parse(root)
    if "results" in keys and not keys.isdisjoint({"commit_hash", "result_columns"}):
        return asv.parse(root)
    if path.name in ("machine.json", "benchmarks.json", "asv.conf.json") and "version" in keys:
        raise BadInput(f"{path} describes asv's setup and holds no timings; name a file like MACHINE/COMMIT-ENV.json")
    raise BadInput(f"{path} is JSON, but not a saved run; {document.WANTED}")
