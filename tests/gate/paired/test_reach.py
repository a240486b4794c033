"""Whole gates that time nothing, or little, and changes that must not slip through."""

import pytest

from support.toy import library

pytestmark = pytest.mark.slow

SUITE = """
import pytest
import lib


@pytest.mark.parametrize("name", [name[5:] for name in dir(lib) if name.startswith("work_")])
def test_work(benchmark, name):
    benchmark(getattr(lib, f"work_{name}"))
"""
LIBRARY = """
import itertools, os, threading
from sitecustomize import spend

PERIOD, CALLS = 1000, itertools.count(1)


def build():
    return 0.04


TABLE = build()


def flush():
    spend(1)


def work_edited():
    spend(0.02)


def helper():
    spend(0.03)


def work_threaded():
    thread = threading.Thread(target=globals()["help" + "er"])
    thread.start()
    thread.join()


def work_rare():
    spend(0.01)
    if next(CALLS) % PERIOD == 0:
        flush()


def work_tabled():
    spend(TABLE)


def work_counted():
    spend(0.01)
    with open(os.environ["TALLY"], "a") as file:
        file.write(".")
""" + "".join(f"\ndef work_plain{n}():\n    spend(0.1)\n" for n in range(9))
READER = """
import os
from sitecustomize import spend


def work():
    (name,) = [each for each in os.listdir() if each.startswith("READ")]
    with open(name) as file:
        spend(0.01 * len(file.read()))
    return 42
"""


def test_nothing_is_timed_if_only_documents_and_unit_tests_changed(toy, thorough):
    child = "import subprocess\ndef test_child(benchmark):\n    benchmark.pedantic(subprocess.run, [['true']])"
    toy.begin({"README.md": "a", "test_unit.py": "import lib", "test_child.py": child})
    toy.write({"README.md": "b", "docs/guide.rst": "c", "test_unit.py": "import lib, os"})
    found = toy.gate()
    work, child = found.benchmarks["test_work"], found.benchmarks["test_child"]
    assert (found.code, found.result["verdict"]) == (0, "pass"), found
    assert [work[key] for key in ("verdict", "reached", "pairs", "ratio")] == ["same", False, 0, None]
    assert (child["reached"], child["screened"]) == (True, True)  # what a child reads cannot be seen


def test_a_document_that_is_read_without_being_named_is_gated(toy):
    toy.variables["WATCHED"] = "1"
    toy.begin({"README.md": "a", "lib.py": READER})
    toy.write({"README.md": "ab"})
    found = toy.gate()
    assert (found.code, found.benchmarks["test_work"]["reached"]) == (1, True), found


def test_a_pin_is_a_change_even_among_the_files_of_ci(toy):
    toy.variables["WATCHED"] = "1"
    toy.begin({".ci/requirements.txt": "unloaded==1"})
    toy.write({".ci/requirements.txt": "unloaded==2"})
    assert toy.gate().benchmarks["test_work"]["reached"]


def test_a_benchmark_that_fails_is_broken_though_nothing_changed(toy):
    toy.variables["WATCHED"] = "1"
    toy.begin({"lib.py": library().replace("42", "41")})
    assert toy.gate().verdicts == {"test_work": "failed"}


def test_a_large_suite_is_screened_and_changes_are_caught_however_they_arrive(toy):
    toy.variables["TALLY"] = str(toy.outside / "calls")
    toy.begin({"test_speed.py": SUITE, "lib.py": LIBRARY})
    changed = LIBRARY.replace("0.02", "0.022").replace("0.03", "0.033").replace("0.04", "0.044")
    toy.write({"lib.py": changed.replace("PERIOD, CALLS = 1000", "PERIOD, CALLS = 60")})
    found = toy.gate()
    causes = {name[10:-1]: each["causes"] for name, each in found.benchmarks.items() if each["causes"]}
    assert causes == {**{name: ["time"] for name in ("edited", "threaded", "tabled")}, "rare": ["some calls"]}, found
    calls = (toy.outside / "calls").read_text()
    assert 0 < len(calls) < 100  # a long run alone would make 100 on each side
    assert all(each["reached"] for each in found.benchmarks.values())
