"""Which suites a project is found to have, and what selects among them."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from _pytest.mark.expression import Expression
from hypothesis import given, settings
from hypothesis import strategies as st

from tazza_gate.checkout import formats
from tazza_gate.checkout.side import Side
from tazza_gate.checkout.workload import asv_folder
from tazza_gate.paired.routes import Routes
from tazza_gate.paired.selection import Selection
from tazza_gate.patterns import matches
from tazza_gate.probe.messages import AsvAddress, Listed, Listing
from tazza_gate.settings import GateSettings, parse
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.scratch import Scratch

SUITE = {"benchmarks/__init__.py": "", "benchmarks/speed.py": "def time_x(): ..."}
PLAIN = {**SUITE, "asv.conf.json": '{"repo": "."}'}
MIRROR = "from tazza_bench.asv import benchmarks\n"


@pytest.fixture
def sides(tmp_path):
    def make(old, new=None, start="."):
        made = []
        for name, files in (("base", old), ("head", old if new is None else new)):
            python = SimpleNamespace(prefix=Path(tmp_path, "python"))
            side = Side(name, python, tmp_path / "work", Scratch(tmp_path.resolve()), Path(start))
            for file, content in files.items():
                (side.tree / file).parent.mkdir(parents=True, exist_ok=True)
                (side.tree / file).write_bytes(content if isinstance(content, bytes) else content.encode())
            side.list_files()
            made.append(side)
        return made

    return make


def found(sides, **settings):
    suites = formats.find(*sides, GateSettings(**settings), [])
    return {suite.folder: suite.config for suite in suites.asv}, suites.has_pytest


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_a_configuration_is_read_however_it_was_saved(sides, encoding):
    text = '{\r\n// café\r\n"repo": "https://example.org/x", /* or */ "benchmark_dir": ".\\\\benchmarks/",\r\n}\r\n'
    assert found(sides({**SUITE, "asv.conf.json": text.encode(encoding)})) == ({"benchmarks": "asv.conf.json"}, False)


@pytest.mark.parametrize(
    ("configs", "used"),
    [
        ({"benchmarks/asv.conf.json": {"repo": "..", "benchmark_dir": "."}}, "benchmarks/asv.conf.json"),
        ({"a/b/asv.conf.json": {"repo": "../..", "benchmark_dir": "../../benchmarks"}}, "a/b/asv.conf.json"),
        ({"asv.ci.conf.json": {}}, "asv.ci.conf.json"),
        (
            {"asv.ci.conf.json": {}, "asv.conf.jsonc": {}, "a/asv.conf.json": {"benchmark_dir": "../benchmarks"}},
            "asv.conf.jsonc",
        ),
        ({"a/b/asv.conf.json": {"repo": "https://x.org", "benchmark_dir": "../../benchmarks"}}, "a/b/asv.conf.json"),
        ({"tests/data/asv.conf.json": ["broken"]}, None),
    ],
)
def test_one_configuration_is_used_for_a_folder_wherever_it_lies(sides, configs, used):
    files = {name: json.dumps(content) for name, content in configs.items()}
    assert found(sides({**SUITE, **files})) == (({"benchmarks": used}, False) if used else ({}, True))


@pytest.mark.parametrize(("project", "folders"), [("other", []), ("My-Lib", ["deep/down"])])
def test_beside_pytests_suite_a_deep_configuration_must_name_this_project(sides, project, folders):
    config = json.dumps({"project": project, "repo": ".", "benchmark_dir": "."})
    files = {"deep/down/asv.conf.json": config, "my_lib.py": "", "test_x.py": "def test_x(benchmark): ..."}
    assert list(found(sides(files))[0]) == folders


@pytest.mark.parametrize(("start", "subdir"), [(".", "python"), ("benchmarks", "")])
def test_the_folder_that_asv_would_build_is_built(sides, start, subdir):
    config = json.dumps({"repo": "..", "benchmark_dir": ".", "repo_subdir": subdir})
    both = sides({**SUITE, "benchmarks/asv.conf.json": config, "benchmarks/pyproject.toml": ""}, start=start)
    found(both)
    assert [side.package for side in both] == [side.tree / subdir for side in both]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"repo": ', "line 1"),
        ("", "cannot be read"),
        ("[" * 5000, "cannot be read"),
        ('{"benchmark_dir": 3}', "Expected `str"),
        ('{"benchmark_dir": "gone"}', "'gone', is no folder"),
        ('{"benchmark_dir": ".."}', "is no folder"),
        (" " * 100_001, "limit"),
    ],
    ids=range(7),
)
def test_a_configuration_that_head_breaks_breaks_the_gate(sides, text, cause):
    both = sides(PLAIN, {**PLAIN, "asv.conf.json": text})
    with pytest.raises(Broken, match=cause):
        found(both)
    assert found(both, formats=("pytest",)) == ({}, True)


@pytest.mark.parametrize(
    ("source", "has_pytest"),
    [
        ("import pytest\ndef test_benchmark_names(tmp_path): ...", False),
        ("from asv_runner.benchmarks.mark import benchmark\n@benchmark(timeout=1)\ndef time_x(n): ...", False),
        ("def test_x(\n    data,\n    benchmark,\n): ...", True),
        ("pytestmark = pytest.mark.benchmark", True),
        ("from tazza_bench.api import scenario", True),
    ],
)
def test_pytest_runs_beside_asv_only_if_a_side_has_a_benchmark_for_it(sides, source, has_pytest):
    assert found(sides({**PLAIN, "tests/test_x.py": source}, PLAIN))[1] == has_pytest


@pytest.mark.parametrize("own", [{}, {"benchmarks/own.py": f"{MIRROR}def time_own(): ..."}])
def test_modules_that_mirror_the_scenarios_are_not_gated_again(sides, own):
    suites = formats.find(*sides({**PLAIN, "benchmarks/speed.py": MIRROR, **own}), GateSettings(), [])
    assert [suite.mirrors for suite in suites.asv] == [("benchmarks/speed.py",)] * len(own)


@pytest.mark.parametrize(
    ("arguments", "is_taken"),
    [
        ([], True),
        (["-x", "--size", "nightly", "-c", "tests/test_x.py"], True),
        (["tests"], False),
        (["tests/absent.py::test_x"], False),
        (["tests", "benchmarks/speed.py"], True),
        (["."], True),
        (["--ignore", "benchmarks"], False),
        (["-k", "foo"], False),
        (["-kSort and not (foo or bar)"], True),
        (["-k", "not test_inference"], True),
        (["-m", "benchmark"], False),
        (["-m", "not slow"], True),
    ],
)
def test_pytests_arguments_select_among_asvs_benchmarks_as_among_tests(sides, arguments, is_taken):
    selection = Selection.parse(arguments, sides({**PLAIN, "tests/test_x.py": ""}))
    name, file = "speed.time_sort(10)", "benchmarks/speed.py"
    assert (selection.may_take_from("benchmarks") and selection.takes(name, file)) == is_taken


EXPRESSIONS = st.recursive(
    st.sampled_from(["sort", "SPEED.py", "io", "10", "True", "x-y"]),
    lambda inner: (
        st.builds("not {}".format, inner)
        | st.builds("({})".format, inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=50)
@given(EXPRESSIONS)
def test_an_expression_holds_exactly_when_it_does_for_pytest(expression):
    name, file = "speed.time_sort(10)", "benchmarks/speed.py"
    expected = Expression.compile(expression).evaluate(lambda word: word.lower() in file + name)
    assert Selection(keywords=expression).takes(name, file) == expected


def test_a_name_that_two_suites_have_is_told_apart_and_each_goes_to_its_own(sides):
    both = sides({**PLAIN, "b/asv.conf.json": "{}", "b/benchmarks/speed.py": ""})
    routes = Routes.of(formats.find(*both, GateSettings(), []), [], both)
    address = AsvAddress("speed", "time_x", "", "speed.time_x", 0, "time")
    listings = [Listing({address.name: Listed(f"{x.folder}/speed.py", "", address)}) for x in routes.asv_suites]
    names = list(routes.join(listings, both[1]).benchmarks)
    assert [(batch.asv.folder, batch.names) for batch in routes.batches(names, both[1])] == [
        ("benchmarks", ["speed.time_x"]),
        ("b/benchmarks", ["b/benchmarks.speed.time_x"]),
    ]


@pytest.mark.parametrize(
    ("suite", "product", "is_measured"),
    [("import lib", "", False), ("import lib", "from benchmarks import helper", True), ("import json", "", True)],
)
def test_a_helper_in_asvs_folder_is_benchmark_code_unless_it_may_be_the_product(sides, suite, product, is_measured):
    side, _ = sides({"lib.py": product, "benchmarks/speed.py": suite, "benchmarks/helper.py": "def f(): ..."})
    measured = asv_folder.may_be_measured(side.tree, side.files, ["benchmarks/speed.py"], Path("benchmarks"), ["lib"])
    assert ("benchmarks/helper.py" in measured) == is_measured


def test_a_pattern_names_any_run_of_the_parts_of_an_asv_name():
    name = "io.csv.Read.time_read([1, 2], 'a.b')"
    assert all(matches(x, name) for x in (name, "io", "csv.Read", "time_read", "time_read([1, 2], *)", "*.time_*"))
    assert not any(matches(x, name) for x in ("io.Read", "time", "b')", "time_read([3], *)"))


@pytest.mark.parametrize("table", [{"bench": ["time_x("]}, {"formats": []}, {"formats": ["jmh"]}])
def test_a_wrong_selection_in_the_settings_is_refused(table):
    with pytest.raises(BadInput, match=next(iter(table))):
        parse(table)
