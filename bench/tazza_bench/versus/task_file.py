"""The file through which a task reaches the measured processes."""

import mmap
import pickle
from pathlib import Path

from tazza_bench.versus.peers.task import Task

ALIGNMENT = 64  # a cache line, as the libraries' own arrays have


def save(task: Task, file: Path) -> None:
    """Write a task.

    Its arrays go to a file of their own, which every process maps, so they count in no one's memory.
    """
    buffers: list[pickle.PickleBuffer] = []
    pickled, spans = pickle.dumps(task, 5, buffer_callback=buffers.append), []
    with file.with_suffix(".arrays").open("wb") as arrays:
        for buffer in buffers:
            arrays.write(bytes(ALIGNMENT - arrays.tell() % ALIGNMENT))
            spans.append(slice(start := arrays.tell(), start + arrays.write(buffer.raw())))
    file.write_bytes(pickle.dumps((pickled, spans)))


def load(file: Path) -> Task:
    pickled, spans = pickle.loads(file.read_bytes())
    with file.with_suffix(".arrays").open("rb") as arrays:
        mapped = memoryview(mmap.mmap(arrays.fileno(), 0, access=mmap.ACCESS_READ))
    task: Task = pickle.loads(pickled, buffers=[mapped[span] for span in spans])
    return task
