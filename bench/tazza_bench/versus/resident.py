"""A program that runs one step of an ONNX file on one side, and writes its own peak resident memory beside the task.

A server's fork would not do: it lacks the pages of code that the import read, and it has the server's objects.
"""

import contextlib
import importlib
import sys
from pathlib import Path

import numpy as np

from tazza_bench.core.target import Target
from tazza_bench.versus import task_file
from tazza_bench.versus.peers.registry import PEERS
from tazza_bench.versus.peers.task import Task


def status_bytes(key: str) -> int:
    """A size in /proc/self/status, in bytes, or 0 where the system does not tell."""
    with contextlib.suppress(OSError, IndexError):
        return 1024 * int(Path("/proc/self/status").read_text().partition(f"{key}:")[2].split()[0])
    return 0


def _run_once(side: str, task: Task, target: Target) -> None:
    if side not in PEERS:
        task.scenario.workload(target).step()
        return
    model = importlib.import_module(str(PEERS[side].runtime)).Model(task.onnx_file, task)
    inputs = {name: np.array(x, model.types[name], order="C") for name, x in task.batches[0].items()}
    model.bound(inputs, {name: np.empty(y.shape, model.types[name]) for name, y in task.expected.items()})()


if __name__ == "__main__":
    side, file, backend, device, threads = sys.argv[1:]
    _run_once(side, task_file.load(Path(file)), Target(backend, device, int(threads)))
    Path(file).with_suffix(f".{side}").write_text(str(status_bytes("VmHWM")))
