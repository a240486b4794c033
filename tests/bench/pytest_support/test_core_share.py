"""How workers share a machine, with threads in their place."""

import contextlib
import tempfile
import threading
import time

import pytest

from tazza_bench.pytest_support.parallel.core_share import CoreShare
from tazza_gate.system import affinity
from tazza_gate.system.locks import locked_at_once


@pytest.fixture
def shares(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(affinity, "cores", lambda: [9000, 9001, 9002])
    made = [CoreShare("run") for _ in range(3)]
    yield made
    for share in made:
        share.close()


def test_a_replacement_gets_the_lost_workers_cores_and_the_last_to_leave_cleans_up(shares, tmp_path):
    assert [share.own_cores() for share in shares] == [[9000], [9001], [9002]]
    shares[1].close()
    shares[1] = CoreShare("run")
    assert (shares[1].own_cores(), shares[1].worker_count()) == ([9001], 3)
    for share in shares:
        assert list(tmp_path.iterdir())
        share.close()
    assert not list(tmp_path.iterdir())


def test_a_test_that_must_run_alone_waits_for_earlier_ones_and_goes_before_later_ones(shares, tmp_path):
    order = []

    def run(share, alone):
        with share.running_test(alone):
            order.append("alone" if alone else "later")

    alone, later = (threading.Thread(target=run, args=each) for each in [(shares[1], True), (shares[2], False)])
    with shares[0].running_test(False), shares[2].running_test(False):
        alone.start()
        with contextlib.suppress(BlockingIOError):  # once it is in the queue
            while alone.is_alive():
                with locked_at_once(next(tmp_path.glob("*/queue.lock"))):
                    pass
                time.sleep(0.001)
        later.start()
        later.join(0.05)
        order.append("earlier")
    alone.join()
    later.join()
    assert order == ["earlier", "alone", "later"]
