"""Waits for PyTorch's GPUs, and reads their memory."""

from __future__ import annotations

import contextlib
import sys


class Gpus:
    """The GPUs on which the test's own PyTorch holds memory. To touch another would make a context there."""

    def __init__(self) -> None:
        self.used: list[int] = []
        with contextlib.suppress(Exception):  # there may be no PyTorch, or a stand-in for it
            self.cuda = sys.modules["torch.cuda"]
            if self.cuda.is_initialized():
                self.used = [each for each in range(self.cuda.device_count()) if self.cuda.memory_reserved(each)]

    def wait(self) -> None:
        for each in self.used:
            self.cuda.synchronize(each)

    def restart_peak(self) -> None:
        for each in self.used:
            self.cuda.reset_peak_memory_stats(each)

    def peak_bytes(self) -> int:
        return sum(self.cuda.max_memory_allocated(each) for each in self.used)
