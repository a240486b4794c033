"""All that the probe uses of asyncio's internals."""

from __future__ import annotations

from typing import Any, Coroutine, TypeVar

Value = TypeVar("Value")


def can_nest(loop: Any) -> bool:
    """Whether `run_nested` works on a loop. Where it does not, as on uvloop's, another loop runs in a thread."""
    import asyncio

    needed = ((loop, "_run_once"), (loop, "_ready"), (asyncio.tasks, "_enter_task"), (asyncio.tasks, "_leave_task"))
    return all(hasattr(owner, name) for owner, name in needed)


def run_nested(work: Coroutine[Any, Any, Value], loop: Any) -> Value:
    """Turn the loop from inside a test that is a coroutine itself. asyncio has no public way to do so."""
    import asyncio

    test, waiting, task = asyncio.current_task(), len(loop._ready), loop.create_task(work)
    if test:
        asyncio.tasks._leave_task(loop, test)
    try:
        while not task.done():
            loop._run_once()
    finally:
        if test:
            asyncio.tasks._enter_task(loop, test)
        for _ in range(waiting - len(loop._ready)):  # the turn that runs the test has counted its callbacks
            loop.call_soon(int)
    return task.result()  # type: ignore[no-any-return]
