"""The peak memory of a measured process's children. The system forgets it when one ends, so they are watched."""

import contextlib
import threading
from collections.abc import Iterator

from tazza_gate.probe import compiler_internals, procfs

POLL_SECONDS = 1e-3  # a process can touch only a few megabytes in that time


class ChildWatcher:
    def __init__(self, parent: int) -> None:
        self.parent = parent
        self.earlier: dict[int, int] = {}  # what earlier benchmarks left resident, by process
        self.looks: list[frozenset[int]] = []  # the processes that ran at the same time
        self.peaks: dict[int, int] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        # Without a restart, a pool's peak in one benchmark would hide a lower one in the next.
        self.earlier = {child: procfs.restart_peak(child) or self.peaks[child] for child in self._survivors()}
        self.looks, self.peaks, stop = [], {}, threading.Event()

        def watch() -> None:
            while not stop.wait(POLL_SECONDS):
                self._look()

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        self._look()

    def peak_bytes(self) -> int:
        """The largest sum over children that ran at once. Of one that was there earlier, only growth counts."""
        growth = {child: max(peak - self.earlier.get(child, 0), 0) for child, peak in self.peaks.items()}
        return max((sum(growth[child] for child in look) for look in self.looks), default=0)

    def _survivors(self) -> list[int]:
        return [child for child in self._children() if child in self.peaks]

    def _children(self) -> list[int]:
        """All its descendants but torch.compile's workers, which outlive their work."""
        import psutil

        try:
            children = [child.pid for child in psutil.Process(self.parent).children(recursive=True)]
        except psutil.Error:
            return []
        return [x for x in children if compiler_internals.WORKER.encode() not in procfs.read(f"/proc/{x}/cmdline")]

    def _look(self) -> None:
        peaks = {child: peak for child in self._children() if (peak := procfs.status_bytes("VmHWM", child))}
        self.peaks |= peaks  # the latest, not the largest: until it starts its program, a child shows its parent's
        if not self.looks or self.looks[-1] != peaks.keys():
            self.looks.append(frozenset(peaks))
