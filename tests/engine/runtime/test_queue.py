from concurrent.futures import ThreadPoolExecutor

import pytest

from tazza import InputQueue, QueueClosed, UsageError


def test_a_full_queue_and_an_empty_one_wait():
    queue = InputQueue(1)
    with pytest.raises(TimeoutError, match="empty"):
        queue.get(timeout=0.01)
    queue.put("first")
    with pytest.raises(TimeoutError, match="full"):
        queue.put("second", timeout=0.01)
    assert (len(queue), queue.get(), len(queue)) == (1, "first", 0)


def test_a_closed_queue_gives_what_it_holds_and_takes_nothing():
    queue = InputQueue(2)
    queue.put(1)
    queue.close()
    with pytest.raises(QueueClosed):
        queue.put(2)
    assert queue.get() == 1
    with pytest.raises(QueueClosed):
        queue.get()


def test_closing_wakes_whoever_waits():
    empty, full = InputQueue(), InputQueue()
    full.put(0)
    with ThreadPoolExecutor() as threads:
        waiting = [threads.submit(empty.get, 30), threads.submit(full.put, 1, 30)]
        empty.close()
        full.close()
        assert [type(each.exception()) for each in waiting] == [QueueClosed, QueueClosed]


def test_many_producers_lose_nothing_and_keep_their_order():
    queue, received = InputQueue(2), {producer: [] for producer in range(3)}
    with ThreadPoolExecutor() as threads:
        for producer in received:
            threads.submit(lambda name: [queue.put((name, k), 30) for k in range(300)], producer)
        for _ in range(900):
            assert len(queue) <= 2
            producer, number = queue.get(30)
            received[producer].append(number)
    assert list(received.values()) == [list(range(300))] * 3


def test_a_queue_needs_room():
    with pytest.raises(UsageError, match="at least 1"):
        InputQueue(0)
