"""The input queue."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from tazza.errors import TazzaError, UsageError

Item = TypeVar("Item")


class QueueClosed(TazzaError):
    """The queue takes no more items, or has no more to give."""


class InputQueue(Generic[Item]):
    """A bounded, thread-safe FIFO of batches. Closing it wakes every waiter, and what it holds can still be read.

    The standard library's queue cannot be closed before Python 3.13.
    """

    def __init__(self, capacity: int = 1) -> None:
        if capacity < 1:
            raise UsageError(f"a queue's capacity must be at least 1, not {capacity}")
        self.capacity = capacity
        self._items: deque[Item] = deque()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._waiters = 0
        self._closed = False

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: Item, timeout: float | None = None) -> None:
        """Waits while the queue is full, and raises TimeoutError after `timeout` seconds."""
        with self._lock:
            if len(self._items) == self.capacity:
                self._wait(lambda: len(self._items) < self.capacity, timeout, "full")
            if self._closed:
                raise QueueClosed("the queue is closed, so it takes no more items")
            self._items.append(item)
            if self._waiters:
                self._changed.notify_all()

    def get(self, timeout: float | None = None) -> Item:
        """Waits while the queue is empty, and raises TimeoutError after `timeout` seconds."""
        with self._lock:
            if not self._items:
                self._wait(lambda: bool(self._items), timeout, "empty")
                if not self._items:
                    raise QueueClosed("the queue is closed and empty")
            if self._waiters:
                self._changed.notify_all()
            return self._items.popleft()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._changed.notify_all()

    def _wait(self, ready: Callable[[], bool], timeout: float | None, state: str) -> None:
        self._waiters += 1
        try:
            if not self._changed.wait_for(lambda: self._closed or ready(), timeout):
                raise TimeoutError(f"the queue was still {state} after {timeout} seconds")
        finally:
            self._waiters -= 1
