"""Reads one result file, of either tool."""

from pathlib import Path

from tazza_gate.saved import asv, document, pytest_benchmark
from tazza_gate.saved.run import SavedRun
from tazza_gate.system.errors import BadInput


def read_run(path: Path) -> SavedRun:
    """Read a file that pytest-benchmark or asv saved. Whatever is wrong with it raises `BadInput`."""
    root = document.load(path)
    if pytest_benchmark.is_result(root):
        return pytest_benchmark.parse(root)
    if root.has("results") and (root.has("commit_hash") or root.has("result_columns")):
        return asv.parse(root)
    if path.name in asv.SETUP_FILES and root.has("version"):
        raise BadInput(f"{path} describes asv's setup and holds no timings; name a file like MACHINE/COMMIT-ENV.json")
    raise BadInput(f"{path} is JSON, but not a saved run; {document.WANTED}")
