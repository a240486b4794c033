"""Which benchmarks measure the machine."""

import pytest

from tazza_bench.asv import benchmarks
from tazza_gate.history.calibration import SUPPLIED, is_calibration


@pytest.mark.parametrize(
    "name",
    [
        "calibration",
        "Calibration",
        "calibration_ms",
        "calibration (ms)",
        "calibration[threads=2]",
        "calibration.time_loop",
        "calibration.Suite.time_copy(10)",
        "tests/test_speed.py::test_calibration_loop",
        "test_speed.py::TestMachine::test_calibration_loop[a::b]",
    ],
)
def test_the_documented_names_measure_the_machine_unless_others_are_listed(name):
    assert is_calibration(name)
    assert not is_calibration(name, ["probe"])


@pytest.mark.parametrize(
    "name",
    [
        "camera_calibration",
        "calibration_solver",
        "recalibration",
        "speed.time_camera_calibration",
        "camera.calibration.time_solve",
        "calibrations.time_solve",
        "speed.time_stage('calibration')",
        "test_calibration.py::test_solve",
        "test_speed.py::test_calibration_loop_closure",
        "test_speed.py::test_a[x::test_calibration_loop]",
    ],
)
def test_a_name_that_only_contains_the_word_is_judged_unless_it_is_listed(name):
    assert not is_calibration(name)
    assert is_calibration(name, ["CALIBRATION"])


def test_tazzas_own_workloads_always_measure_the_machine():
    assert {f"calibration.{name}" for name in benchmarks("benchmarks.calibration")} == SUPPLIED
    assert all(is_calibration(name) and is_calibration(name, ["probe"]) for name in SUPPLIED)
