"""Work that a call only starts is timed. The clock moves only when that work is done."""

import asyncio
import collections
import dataclasses
import itertools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from types import SimpleNamespace

import pytest

from tazza_gate.probe import finishing
from tazza_gate.probe.calls import Call, Caller

DONE = []
Parts = collections.namedtuple("Parts", "size rows")


def work():
    DONE.append(1)
    return 42


def late_work():
    time.sleep(0.002)
    return work()


async def coroutine():
    await asyncio.sleep(0)
    return work()


def generator():
    yield 1
    yield work()


async def async_generator():
    yield await coroutine()


async def coroutine_of_generator():
    return generator()


async def listed(items):
    return [each async for each in items]


def started(worker):
    worker.start()
    return worker


def pooled(start=lambda pool: pool.apply_async(late_work)):
    pool = ThreadPool(1)
    result = start(pool)
    pool.close()
    return result


class Array:
    """As JAX's, it is computed by the time that someone has waited for it."""

    value = None

    def block_until_ready(self):
        self.value = self.value or work()


@dataclasses.dataclass(frozen=True)
class Job:
    rows: object


class Client:
    """An object that can be awaited, made by a call that runs a loop itself."""

    def __init__(self):
        self.value = asyncio.run(coroutine())

    def __await__(self):
        return asyncio.sleep(0, self).__await__()


def caller_of(function, patience=60):
    return Caller(Call(function), patience, clock=lambda: len(DONE))


KINDS = {
    "plain": (work, lambda result: result),
    "coroutine": (coroutine, asyncio.run),
    "lambda": (lambda: coroutine(), asyncio.run),
    "generator": (generator, lambda result: list(result)[1]),
    "map": (lambda: map(lambda _: work(), "a"), next),  # noqa: C417
    "chain": (lambda: itertools.chain(generator()), lambda result: list(result)[1]),
    "async generator": (async_generator, lambda result: asyncio.run(listed(result))[0]),
    "coroutine of a generator": (coroutine_of_generator, lambda result: list(asyncio.run(result))[1]),
    "future": (lambda: ThreadPoolExecutor(1).submit(late_work), lambda result: result.result()),
    "pool": (pooled, lambda result: result.get()),
    "imap": (lambda: pooled(lambda pool: pool.imap(lambda _: late_work(), "a")), next),
    "thread": (lambda: started(threading.Thread(target=late_work)), lambda result: 42 * (not result.is_alive())),
    "arrays in a dict": (lambda: {"loss": 1, "state": [Array()]}, lambda result: result["state"][0].value),
    "last of a long list": (lambda: [*range(100), Array()], lambda result: result[-1].value),
    "set": (lambda: {Array()}, lambda result: result.pop().value),
    "dataclass": (lambda: Job(generator()), lambda result: list(result.rows)[1]),
    "generator of coroutines": (lambda: (coroutine() for _ in "a"), lambda result: asyncio.run(next(result))),
    "awaitable object": (Client, lambda result: result.value),
    "thread that is not started": (lambda: (work(), threading.Thread()), lambda result: result[0]),
    "named tuple": (lambda: Parts(1, generator()), lambda result: list(result.rows)[1]),
}


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")  # the replays of earlier rounds
@pytest.mark.parametrize("keep", ["nothing", "result", "replay"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_call_is_finished_and_the_test_gets_a_result(kind, keep):
    function, value_of = KINDS[kind]
    caller = caller_of(function)
    assert caller.time(1, 1).seconds == [1]
    assert caller.time(3, 2, keep).seconds == [3, 3]
    before = len(DONE)
    assert value_of(caller.result()) == 42
    assert len(DONE) == before or keep != "replay"


def test_a_first_round_of_several_calls_is_finished_too():
    assert caller_of(coroutine).time(4, 1).seconds == [4]


def test_a_task_is_finished_in_its_own_loop():
    loop = asyncio.new_event_loop()
    caller = caller_of(lambda: loop.create_task(coroutine()))
    assert (caller.time(2, 2).seconds, caller.result().result()) == ([2, 2], 42)
    loop.close()


@pytest.mark.parametrize("start", [lambda work: work, asyncio.create_task, asyncio.shield])
def test_a_test_that_is_a_coroutine_itself_may_hand_over_work_that_needs_its_loop(start):
    async def test():
        questions, answers = asyncio.Queue(), asyncio.Queue()

        async def serve():
            while await questions.get():
                await answers.put(work())

        async def ask():
            await questions.put(True)
            return await answers.get()

        server = asyncio.create_task(serve())
        await asyncio.sleep(0)
        caller = caller_of(lambda: start(ask()), patience=5)
        found = caller.time(2, 2).seconds, await caller.result()
        server.cancel()
        return found

    async def beside_another():
        return (await asyncio.gather(test(), asyncio.sleep(0), asyncio.sleep(0)))[0]

    assert asyncio.run(beside_another()) == ([2, 2], 42)


def test_a_process_is_waited_for():
    caller = caller_of(lambda: subprocess.Popen(["true"]))
    assert caller.result().returncode == 0


def test_an_endless_generator_is_cut_off(monkeypatch):
    monkeypatch.setattr(finishing, "MOST_ITEMS", 7)
    assert caller_of(lambda: (work() for _ in itertools.count())).time(1, 2).seconds == [7, 7]


def test_a_file_is_left_unread():
    with open(__file__) as file:
        assert caller_of(lambda: file).result().tell() == 0


def test_a_failure_in_the_background_is_raised():
    with pytest.raises(finishing.NeverFinished, match="a Future that raised ZeroDivisionError"):
        caller_of(lambda: ThreadPoolExecutor(1).submit(lambda: 1 / 0)).time(1, 1)


def test_work_that_never_ends_is_named():
    script = """if True:
        from concurrent.futures import Future
        from tazza_gate.probe.calls import Call, Caller
        Caller(Call(Future), patience=0.01).time(1, 1)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert "returns a Future that did not finish within 0.01 s" in done.stderr


def test_work_that_jax_has_queued_is_timed_though_its_array_was_dropped(monkeypatch):
    queue = []

    class Marker:
        def block_until_ready(self):
            while queue:
                queue.pop()()

    jax = SimpleNamespace(jit=lambda _: lambda _: Marker(), device_put=lambda *_: 0, local_devices=lambda: [0])
    monkeypatch.setitem(sys.modules, "jax", jax)
    call = Call(lambda: queue.append(work), setup=lambda: queue.extend([work] * 5))
    assert Caller(call, 60, clock=lambda: len(DONE)).time(1, 2).seconds == [1, 1]
