"""Finishes the work that a call only starts: it awaits coroutines, runs generators and waits for futures.

Finishing is itself a coroutine, so that a whole round is timed inside the event loop, whose start would outweigh a
small call. Where there is nothing to await, it runs without a loop.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import signal
import threading
from collections import abc
from typing import Any, AsyncIterator, Awaitable, Callable, Coroutine, Iterator, TypeVar

Value = TypeVar("Value")
Finisher = Callable[[Any, bool], Awaitable[Any]]

MOST_ITEMS = 1_000_000  # that are taken from a generator, since it may be endless
MOST_DEPTH = 4  # of the tuples, lists and dicts that are looked into
SHORT = 32  # a longer container is looked into only if it starts or ends with unfinished work

# Work that goes on in the background is known by an attribute of its type, and has a method that waits for it.
WAITING_METHODS = (
    ("block_until_ready", "block_until_ready"),  # JAX's arrays
    ("add_done_callback", "result"),  # futures
    ("add_done_callback", "wait"),  # PyTorch's futures
    ("is_completed", "wait"),  # PyTorch's collectives
    ("successful", "get"),  # multiprocessing's AsyncResult
    ("is_alive", "join"),  # threads and processes
    ("communicate", "wait"),  # subprocess.Popen
)


class NeverFinished(Exception):
    pass


def unfinished(value: Any, depth: int = MOST_DEPTH) -> Iterator[Any]:
    """The parts of a result that stand for work which may not be done yet."""
    if _finisher(type(value)):
        yield value
    elif _may_hold_work(value, depth):
        for item in _items(value):
            yield from unfinished(item, depth - 1)


def needs_loop(value: Any) -> bool:
    return _finisher(type(value)) in (_await, _run_async_generator)


def is_used_up(value: Any) -> bool:
    """Whether finishing leaves nothing of a value for the test to check."""
    return isinstance(value, abc.Coroutine) or _finisher(type(value)) in (_run_generator, _run_async_generator)


async def finish(value: Any, replay: bool = False, depth: int = MOST_DEPTH) -> Any:
    """Finish the work in a result. With `replay`, it returns one that gives the same values again."""
    if finisher := _finisher(type(value)):
        return await finisher(value, replay)
    if not _may_hold_work(value, depth):
        return value
    items = [await finish(item, replay, depth - 1) for item in _items(value)]
    if not replay or all(new is old for new, old in zip(items, _items(value))):
        return value
    return dict(zip(value, items)) if isinstance(value, dict) else getattr(value, "_make", type(value))(items)


def run(work: Coroutine[Any, Any, Value], loop: Any) -> Value:
    """Run a coroutine to its end: in `loop`, or by itself if that is None."""
    if loop is None:
        try:
            work.send(None)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        raise NeverFinished("a later call returned something to await, though the first call did not")
    if not _is_in_loop():
        return loop.run_until_complete(work)  # type: ignore[no-any-return]

    from concurrent.futures import Future

    outcome: Future[Value] = Future()

    def run_in_thread() -> None:  # the test is a coroutine itself, and a thread can run only one loop
        try:
            outcome.set_result(loop.run_until_complete(work))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run_in_thread, daemon=True).start()
    return outcome.result()


def loop_for(awaitable: Any) -> Any:
    """The event loop that a task belongs to; or else this thread's, to which the test's objects may be tied."""
    import asyncio
    import warnings

    with contextlib.suppress(RuntimeError), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        loop = awaitable.get_loop() if asyncio.isfuture(awaitable) else asyncio.get_event_loop()
        if not (loop.is_closed() or loop.is_running()):
            return loop
    return _spare_loop()


@contextlib.contextmanager
def time_limit(seconds: float, value: Any) -> Iterator[None]:
    """Raise if finishing `value` takes too long. The gate would otherwise only say that the benchmark hung."""

    def give_up(*_: object) -> None:
        raise NeverFinished(
            f"the timed call returns a {type(value).__name__} that did not finish within {seconds:g} s. "
            "Return one that ends, or raise --timeout; to time only its start, do not return it"
        )

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, give_up))
            stack.callback(signal.setitimer, signal.ITIMER_REAL, *signal.setitimer(signal.ITIMER_REAL, seconds))
        yield


def _choose_finisher(kind: Any) -> Finisher | None:
    """How to finish a value of this type. Iterators with a class of their own are left alone: they may be the point."""
    if issubclass(kind, abc.Awaitable):
        return _await
    if issubclass(kind, abc.AsyncGenerator):
        return _run_async_generator
    if issubclass(kind, (abc.Generator, map, filter, zip, enumerate)) or kind.__module__ == "itertools":
        return _run_generator
    for mark, method in WAITING_METHODS:
        if hasattr(kind, mark) and callable(getattr(kind, method, None)):
            return functools.partial(_wait, method)
    return None


_finisher: Callable[[Any], Any] = functools.lru_cache(maxsize=1024)(_choose_finisher)


async def _await(awaitable: Awaitable[Any], replay: bool) -> Any:
    async def again() -> Any:
        return value

    value = await finish(await awaitable, replay)
    return again() if replay and isinstance(awaitable, abc.Coroutine) else awaitable


async def _run_generator(generator: Iterator[Any], replay: bool) -> Any:
    items = collections.deque(itertools.islice(generator, MOST_ITEMS), maxlen=None if replay else 0)
    return (item for part in (items, generator) for item in part) if replay else None


async def _run_async_generator(generator: AsyncIterator[Any], replay: bool) -> Any:
    async def again() -> AsyncIterator[Any]:
        for item in items:
            yield item

    items: collections.deque[Any] = collections.deque(maxlen=None if replay else 0)
    count = 0
    async for item in generator:
        items.append(item)
        if (count := count + 1) == MOST_ITEMS:
            break
    return again() if replay else None


async def _wait(method: str, work: Any, replay: bool) -> Any:
    getattr(work, method)()
    return work


def _may_hold_work(value: Any, depth: int) -> bool:
    if not depth or not issubclass(type(value), (tuple, list, dict)):
        return False
    items = _items(value)
    return len(items) <= SHORT or any(
        True for end in (next(iter(items)), next(reversed(items))) for _ in unfinished(end, depth - 1)
    )


def _items(container: Any) -> Any:
    return dict.values(container) if isinstance(container, dict) else container


def _is_in_loop() -> bool:
    import asyncio

    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


@functools.lru_cache(maxsize=None)
def _spare_loop() -> Any:
    import asyncio

    return asyncio.new_event_loop()
