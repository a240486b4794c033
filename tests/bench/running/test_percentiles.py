"""The percentiles and the time left that `tazza run` gives."""

from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from tazza_bench.cli.run_output import Printer
from tazza_bench.core.scenario import RunLength, Workload
from tazza_bench.core.target import Target
from tazza_bench.running.events import Progress, RunResult, Start
from tazza_bench.running.percentiles import percentiles
from tazza_bench.scenarios import SCENARIOS

WORKLOAD = Workload(dict, None, 1, "rows", None)


@pytest.mark.parametrize(
    ("count", "known"), [(9, []), (10, [50]), (49, [50]), (50, [50, 90]), (499, [50, 90]), (777, [50, 90, 99])]
)
def test_they_are_numpys_where_there_are_enough_steps(count, known):
    random = Random(count)
    seconds = [random.lognormvariate(0, 1) for _ in range(count)]
    assert percentiles(seconds) == pytest.approx({each: np.percentile(seconds, each) for each in known})


@pytest.mark.parametrize(
    ("calls", "saved", "line"),
    [
        (1, [0.05, 0.09, None], "Percentiles of a step: 50th 50.0 ms, 90th 90.0 ms (the 99th takes 500 steps)"),
        (20, [None] * 3, "No percentiles: so quick a step is timed in groups of 20"),
    ],
)
def test_only_single_steps_have_them(calls, saved, line, capsys):
    start = Start(SCENARIOS["embedding"](), Target(), WORKLOAD, [], "")
    result = RunResult(start, [each / 1000 for each in range(100, -1, -1)], [], calls)
    Printer(None).finished(result)
    assert line in capsys.readouterr().out.splitlines()
    assert result.to_json()["percentile_seconds"] == pytest.approx(dict(zip(["50", "90", "99"], saved, strict=True)))


@pytest.mark.parametrize(("done", "end"), [(1, "2.0 h left"), (3000, "20 min left"), (3590, "20 s left"), (3600, "/s")])
def test_the_time_left_follows_the_pace_so_far(done, end, capsys):
    progress = Progress.of(SimpleNamespace(items=1, unit="rows"), RunLength(0, 3600, 1), done, [1], [], spent=2 * done)
    Printer(None).progressed(progress)
    assert capsys.readouterr().out.endswith(f"{end}\n")
