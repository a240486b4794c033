"""Runs coroutines in the event loop to which the test's objects may be tied."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from typing import Any, Coroutine, TypeVar

from . import asyncio_internals

Value = TypeVar("Value")


def running() -> Any:
    """The loop that this thread is in, or None."""
    with contextlib.suppress(KeyError, RuntimeError):
        return sys.modules["asyncio"].get_running_loop()
    return None


def loop_for(awaitable: Any) -> Any:
    """The loop that a task belongs to; or else this thread's."""
    import asyncio
    import warnings

    with contextlib.suppress(RuntimeError), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        loop = awaitable.get_loop() if asyncio.isfuture(awaitable) else asyncio.get_event_loop()
        if not loop.is_closed() and (not loop.is_running() or (loop is running() and asyncio_internals.can_nest(loop))):
            return loop
    return _spare_loop()


def run(work: Coroutine[Any, Any, Value], loop: Any) -> Value:
    """Run a coroutine to its end: in `loop`, or by itself if that is None."""
    if loop is None:
        try:
            work.send(None)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        raise RuntimeError("the timed call's result waits for an event loop that the gate cannot run")
    if running() is None:
        return loop.run_until_complete(work)  # type: ignore[no-any-return]
    return asyncio_internals.run_nested(work, loop) if loop is running() else _run_in_thread(work, loop)


def _run_in_thread(work: Coroutine[Any, Any, Value], loop: Any) -> Value:
    """A thread can run only one loop."""
    from concurrent.futures import Future

    outcome: Future[Value] = Future()

    def run_there() -> None:
        try:
            outcome.set_result(loop.run_until_complete(work))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run_there, daemon=True).start()
    return outcome.result()


@functools.lru_cache(maxsize=None)
def _spare_loop() -> Any:
    import asyncio

    return asyncio.new_event_loop()
