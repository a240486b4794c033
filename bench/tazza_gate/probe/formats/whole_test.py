"""Times a test that has a benchmark marker and no fixture. Its whole function is the call."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from typing import Any, Callable

from .. import asyncio_internals, loops
from ..calls import Call
from ..finishing import NeverFinished


def time_function(item: Any, measure: Callable[[Call], Any]) -> None:
    """Make one of pytest's tests hand its function to `measure` when it runs.

    The function is swapped, so that pytest's own work around a call is not timed. A coroutine is awaited in its
    plugin's event loop. Where that loop cannot be turned from inside, as trio's, the plugin's whole run is the call.
    """
    run_test = item.runtest

    def run_timed() -> None:
        function, case = item.obj, _test_case(item.obj)
        unreachable = []

        @functools.wraps(function)
        def plain(*args: Any, **kwargs: Any) -> None:
            measure(Call(function, args, kwargs, setup=_renewal(case)))

        @functools.wraps(function)
        async def asynchronous(*args: Any, **kwargs: Any) -> None:
            if (loop := loops.running()) and asyncio_internals.can_nest(loop):
                _measure_coroutine(Call(function, args, kwargs), measure)
            else:
                unreachable.append(loop)

        item.obj = asynchronous if inspect.iscoroutinefunction(function) else plain
        if case:
            setattr(case, item.name, item.obj)  # where unittest looks for it
        try:
            run_test()
        finally:
            item.obj = function
        if unreachable and case:
            raise RuntimeError("the gate can time an asynchronous unittest case only in one of asyncio's own loops")
        if unreachable:
            measure(Call(run_test))

    item.runtest = run_timed


def _measure_coroutine(call: Call, measure: Callable[[Call], Any]) -> None:
    try:
        measure(call).close()  # the result is a further coroutine, and no one checks it
    except NeverFinished as error:
        raise (error.__cause__ or error) from None  # the test's own exception


def _test_case(function: Any) -> Any:
    """The unittest case whose method a function is, or None."""
    owner, unittest = getattr(function, "__self__", None), sys.modules.get("unittest")
    return owner if unittest and isinstance(owner, unittest.TestCase) else None


def _renewal(case: Any) -> Callable[[], None] | None:
    """What gives each call of a unittest case after the first its own `setUp`, as under CodSpeed, but untimed."""
    if not case or hasattr(case, "asyncSetUp") or type(case).setUp is sys.modules["unittest"].TestCase.setUp:
        return None
    calls = itertools.count()

    def renew() -> None:
        if next(calls):
            case.tearDown()
            case.doCleanups()
            case.setUp()

    return renew
