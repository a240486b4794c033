"""`[tool.tazza.gate]`, and patterns of names."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tazza_gate import settings as gate_settings
from tazza_gate.metrics import MEMORY, TYPICAL_CALL
from tazza_gate.patterns import matches
from tazza_gate.settings import GateSettings
from tazza_gate.system.errors import BadInput

NAME = "tests/test_io.py::TestRead::test_parse[big-a::b]"
VALUES = st.recursive(
    st.text(max_size=6) | st.integers() | st.floats() | st.booleans() | st.sampled_from(["5%", "..", "0%"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


def read(tmp_path, content):
    (tmp_path / "pyproject.toml").write_bytes(content)
    return gate_settings.read(tmp_path / "pyproject.toml", "base")


def limits(found, name):
    return found.threshold_of(TYPICAL_CALL, name), found.threshold_of(MEMORY, name)


@pytest.mark.parametrize(
    "pattern",
    [NAME, "*", "test_parse", "test_parse[big-*]", "TestRead", "tests/test_io.py", "*big*", "TestRead::test_p*"],
)
def test_a_pattern_names_a_benchmark_by_any_of_its_parts(pattern):
    assert matches(pattern, NAME)


@pytest.mark.parametrize("pattern", ["", "test_pars", "test_parse[b]", "test_pars[e]", "TEST_PARSE", "b]", "parse"])
def test_a_pattern_matches_whole_parts_and_its_brackets_are_literal(pattern):
    assert not matches(pattern, NAME)


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_the_last_pattern_that_matches_sets_the_threshold(tmp_path, start):
    text = b'[tool.tazza.gate]\r\nmemory-threshold = "20 %"\r\nthresholds = {"test_*" = "10%", "test_parse" = "2.5%"}'
    found = read(tmp_path, start + text)
    assert [limits(found, name) for name in (NAME, "a.py::test_b", "a.py::b")] == [
        (0.025, 0.2),
        (0.1, 0.2),
        (0.05, 0.2),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[tool.tazza.gate]\nthreshold = 0.05", 'threshold in .*such as "5%"'),
        (b"[tool.tazza.gate]\nbudget = true", "number of seconds"),
        (b"[tool.tazza.gate]\npytest_args = '-k a'", "a list of strings"),
        (b"[tool.tazza.gate]\nsource_paths = ['../other']", "inside the project"),
        (b"[tool.tazza.gate.thresholds]\ntest_io.py = '5%'", "percentage"),
        (b"[tool.tazza]\nformat = 2\nnovelty = 1", "has format 2, .*; upgrade tazza"),
        (b"[tool.tazza]\nformat = '1'", "whole number such as 1"),
        (b"[tool.tazza]\nformat = true", "whole number such as 1"),
        (b"[tool.tazza]\nmemory-threshold = '1%'", r"move it under \[tool.tazza.gate\]"),
        (b"[tool.tazza.gates]\nthreshold = '1%'", "did you mean gate"),
        (b"tool = 3", "a table"),
        (b"[tool", "not TOML"),
        (b"\xff\xfe", "not TOML"),
        pytest.param(b"a = " + b"[" * 5000, "not TOML", id="deep"),
        pytest.param(b"#" * 1_000_001, "past the limit", id="large"),
    ],
)
def test_a_wrong_setting_names_its_cause(tmp_path, content, message):
    with pytest.raises(BadInput, match=f"base's pyproject.toml: .*{message}"):
        read(tmp_path, content)


@settings(derandomize=True, max_examples=300)
@given(st.dictionaries(st.sampled_from(list(gate_settings.readers(GateSettings))), VALUES, max_size=2))
def test_any_table_gives_usable_limits_or_a_refusal(table):
    found = GateSettings()
    with contextlib.suppress(BadInput):
        found = gate_settings.parse(table)
    assert min(*limits(found, NAME), found.budget, found.timeout) > 0
