"""Waits for the work that JAX has queued, whether or not the call returned its arrays."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable


def has_started() -> bool:
    """Whether a loaded JAX has started its backends. Most questions to it would start them, and take a GPU's memory."""
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", lambda: True)())


class JaxQueue:
    """A device runs its computations in order, so an empty one that is queued last ends when all the others have."""

    def __init__(self) -> None:
        self.zeros: list[Any] = []  # one on each device
        with contextlib.suppress(Exception):  # there may be no JAX, or a stand-in for it
            jax = sys.modules["jax"]
            if has_started():
                self.negate = jax.jit(lambda zero: -zero)
                self.zeros = [self.negate(jax.device_put(0.0, device)) for device in jax.local_devices()]
                self.wait()

    def wait(self) -> None:
        for zero in self.zeros:
            self.negate(zero).block_until_ready()

    def seconds_left(self, clock: Callable[[], float]) -> float:
        """Wait, and return how much longer that took than it does with nothing queued."""
        start = clock()
        self.wait()
        middle = clock()
        self.wait()
        return max((middle - start) - (clock() - middle), 0)
