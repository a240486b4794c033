"""What the probe does to start and end quickly is hidden from the suite."""

import pytest

from support.probing import Probe

SUITE = """
import atexit, gc, os, pathlib

{statement}
atexit.register(pathlib.Path(os.environ["ENDED"]).touch)


def test_work(benchmark):
    assert benchmark(gc.get_threshold)[0] == {threshold}
"""


@pytest.mark.slow
@pytest.mark.parametrize(("statement", "threshold"), [("", 100_000), ("gc.set_threshold(123)", 123)])
def test_calls_meet_the_suites_own_collector_and_its_exit_handlers_run(toy, statement, threshold):
    toy.variables["ENDED"] = str(toy.outside / "ended")
    probe = Probe(toy, {"test_speed.py": SUITE.format(statement=statement, threshold=threshold)})
    assert probe.run(["test_speed.py::test_work"])["test_work"].ending.outcome == "passed"
    assert (toy.outside / "ended").exists()
