"""How a listed case of an asv benchmark is found again in a process whose code may differ."""

import functools
from types import ModuleType

import pytest

from tazza_gate.probe.formats import asv_discovery


def benchmark(params):
    module = ModuleType("benchmarks.speed")
    exec("def time_x(*arguments): ...", vars(module))
    module.time_x.params = params
    return asv_discovery.find(module, "time_x", "")


class Printed:
    def __init__(self, text):
        self.text = text

    def __repr__(self):
        return self.text


def test_every_case_is_found_by_its_name_wherever_it_was_listed():
    grid = benchmark([[1, 2, 2], "ab", [None]])
    cases = grid.cases("/side")
    assert len({case.name for case in cases}) == 6
    assert all(grid.case(case.name, index, "/side") == case for case in cases for index in range(7))


def test_a_name_holds_no_address_and_no_path_of_a_side():
    cases = benchmark([functools.partial(benchmark), "/side/data.csv"]).cases("/side")
    names = ["speed.time_x(functools.partial(<function benchmark>))", "speed.time_x('data.csv')"]
    assert [case.name for case in cases] == names


@pytest.mark.parametrize(("name", "is_found"), [("New(size=1), 'fast'", True), ("New(size=1), 'exact'", False)])
def test_an_object_that_prints_differently_is_the_same_parameter_but_another_string_is_not(name, is_found):
    on_base = benchmark([[Printed("Old(1)")], ["fast"]])
    assert bool(on_base.case(f"speed.time_x({name})", 0, "/side")) == is_found
