"""Reads the runs that pytest-benchmark and asv save."""

from pathlib import Path

from tazza_gate.saved import asv, document, pytest_benchmark
from tazza_gate.saved.run import SECONDS, Entry, Machine, Run
from tazza_gate.system.errors import BadInput

__all__ = ["SECONDS", "Entry", "Machine", "Run", "read"]


def read(path: Path) -> Run:
    """The tool is recognised by the content. Whatever is wrong with the file raises `BadInput`."""
    root = document.load(path)
    keys = root.value.keys() if isinstance(root.value, dict) else set()
    if "benchmarks" in keys and "context" not in keys:  # Google Benchmark has both
        return pytest_benchmark.parse(root)
    if "results" in keys and not keys.isdisjoint({"commit_hash", "result_columns"}):
        return asv.parse(root)
    if path.name in ("machine.json", "benchmarks.json", "asv.conf.json") and "version" in keys:
        raise BadInput(f"{path} describes asv's setup and holds no timings; name a file like MACHINE/COMMIT-ENV.json")
    raise BadInput(f"{path} is JSON, but not a saved run; {document.WANTED}")
