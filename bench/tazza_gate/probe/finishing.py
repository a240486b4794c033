"""Finishes the work that a call only starts: it awaits coroutines, runs generators and waits for futures.

Finishing is itself a coroutine, so that a whole round is timed inside the event loop, whose start would outweigh a
small call. Where the calls return no coroutine, they are made outside any loop, since they may run one themselves.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
import functools
import itertools
import signal
import threading
from collections import abc
from typing import Any, AsyncIterator, Awaitable, Callable, Iterator

from . import loops

Finisher = Callable[[Any, bool], Awaitable[Any]]

MOST_ITEMS = 1_000_000  # that are taken from a generator, since it may be endless
MOST_DEPTH = 4  # of the containers and dataclasses that are looked into
CONTAINERS = (tuple, list, dict, set, frozenset, collections.deque)
SHORT = 32  # a longer container is looked into only if it starts or ends with unfinished work

# Work that goes on in the background is known by an attribute of its type, and has a method that waits for it.
WAITING_METHODS = (
    ("block_until_ready", "block_until_ready"),  # JAX's arrays
    ("add_done_callback", "result"),  # futures
    ("add_done_callback", "wait"),  # PyTorch's futures
    ("is_completed", "wait"),  # PyTorch's collectives
    ("successful", "get"),  # multiprocessing's AsyncResult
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


def loop_for_calls(parts: list[Any]) -> Any:
    """The event loop in which to make the calls whose results have these unfinished parts, or None."""
    for part in parts:
        if loops.running() or isinstance(part, (abc.Coroutine, abc.AsyncGenerator)):
            return loops.loop_for(part)
    return None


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
    return _with_items(value, items)


@contextlib.contextmanager
def explaining_failure(seconds: float, value: Any) -> Iterator[None]:
    """Raise if finishing `value` fails or takes too long, and say so: the suite's own tool does not finish it."""

    def give_up(*_: object) -> None:
        raise NeverFinished(
            f"the timed call returns a {type(value).__name__} that did not finish within {seconds:g} s. "
            "Return one that ends, or raise --timeout; to time only its start, do not return it"
        )

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, give_up))
            stack.callback(signal.setitimer, signal.ITIMER_REAL, *signal.setitimer(signal.ITIMER_REAL, seconds))
        try:
            yield
        except NeverFinished:
            raise
        except Exception as error:
            raise NeverFinished(
                f"the timed call returns a {type(value).__name__} that raised {error!r:.100} when it was finished. "
                "If that is expected, finish it inside the call; to time only its start, do not return it"
            ) from error


def _choose_finisher(kind: Any) -> Finisher | None:
    """How to finish a value of this type. Iterators with a class of their own are left alone: they may be the point."""
    if issubclass(kind, abc.Awaitable):
        return _await
    if issubclass(kind, abc.AsyncGenerator):
        return _run_async_generator
    if issubclass(kind, (abc.Generator, map, filter, zip, enumerate)) or kind.__module__ == "itertools":
        return _run_generator
    if issubclass(kind, abc.Iterator) and kind.__module__ == "multiprocessing.pool":  # what `imap` returns
        return _run_generator
    if hasattr(kind, "is_alive") and hasattr(kind, "join"):  # threads and processes
        return _join
    for mark, method in WAITING_METHODS:
        if hasattr(kind, mark) and callable(getattr(kind, method, None)):
            return functools.partial(_wait, method)
    return None


_finisher: Callable[[Any], Any] = functools.lru_cache(maxsize=1024)(_choose_finisher)


async def _await(awaitable: Awaitable[Any], replay: bool) -> Any:
    async def again() -> Any:
        return value

    if not loops.running():
        return loops.run(_await(awaitable, replay), loops.loop_for(awaitable))
    if (value := await awaitable) is not awaitable:  # a client that connects when awaited gives itself
        value = await finish(value, replay)
    return again() if replay and isinstance(awaitable, abc.Coroutine) else awaitable


async def _run_generator(generator: Iterator[Any], replay: bool) -> Any:
    items: collections.deque[Any] = collections.deque(maxlen=None if replay else 0)
    first, rest = list(itertools.islice(generator, 1)), itertools.islice(generator, MOST_ITEMS - 1)
    if first and any(True for _ in unfinished(first[0])):
        for item in itertools.chain(first, rest):
            items.append(await finish(item, replay))
    else:
        items.extend(first)
        items.extend(rest)
    return (item for part in (items, generator) for item in part) if replay else None


async def _run_async_generator(generator: AsyncIterator[Any], replay: bool) -> Any:
    async def again() -> AsyncIterator[Any]:
        for item in items:
            yield item

    if not loops.running():
        return loops.run(_run_async_generator(generator, replay), loops.loop_for(generator))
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


async def _join(worker: Any, replay: bool) -> Any:
    if worker.is_alive():  # one that was not started cannot be joined
        worker.join()
    return worker


def _may_hold_work(value: Any, depth: int) -> bool:
    if not depth or not (issubclass(type(value), CONTAINERS) or dataclasses.is_dataclass(type(value))):
        return False
    items = _items(value)
    if len(items) <= SHORT:
        return True
    ends = next(iter(items)), next(iter(items) if isinstance(items, abc.Set) else reversed(items))
    return any(True for end in ends for _ in unfinished(end, depth - 1))


def _items(container: Any) -> Any:
    if isinstance(container, CONTAINERS):
        return dict.values(container) if isinstance(container, dict) else container
    return [getattr(container, field.name, None) for field in dataclasses.fields(container)]


def _with_items(container: Any, items: list[Any]) -> Any:
    """A container like this one, with other items."""
    if isinstance(container, dict):
        return dict(zip(container, items))
    if isinstance(container, CONTAINERS):
        return getattr(container, "_make", type(container))(items)
    other = copy.copy(container)
    for field, item in zip(dataclasses.fields(container), items):
        object.__setattr__(other, field.name, item)  # it may be frozen
    return other
