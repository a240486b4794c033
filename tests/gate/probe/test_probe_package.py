"""The probe runs in other people's environments, so it must stand alone and notice what it lacks there."""

import ast
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest_benchmark.fixture import BenchmarkFixture

from tazza_gate import probe
from tazza_gate.probe.formats import pytest_benchmark_internals as internals
from tazza_gate.probe.messages import Ending, Limits, Listed, Listing, Ready, decode, encode

SOURCES = sorted(Path(probe.__file__).parent.rglob("*.py"))


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.name)
def test_it_is_python_38_and_imports_only_the_standard_library(source):
    nodes = list(ast.walk(ast.parse(source.read_text(), feature_version=(3, 8))))
    imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imported += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    suites_tools = {"pytest", "pytest_benchmark"} if source.parent.name == "formats" else set()
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names | suites_tools


@pytest.mark.parametrize("name", internals.METHODS)
def test_a_method_that_pytest_benchmark_has_renamed_is_named(name, monkeypatch):
    monkeypatch.delattr(BenchmarkFixture, name)
    with pytest.raises(internals.Unsupported, match=f"lacks `{name}`; the gate supports versions"):
        internals.replace_timing(print, print)


@pytest.mark.parametrize("name", internals.ATTRIBUTES)
def test_an_attribute_that_pytest_benchmark_has_renamed_is_named(name):
    with pytest.raises(internals.Unsupported, match=f"lacks `{name}`"):
        internals.Fixture(SimpleNamespace(**dict.fromkeys(set(internals.ATTRIBUTES) - {name}, 1)))


@settings(derandomize=True, max_examples=30)
@given(st.text(), st.floats(0, 1e9))
def test_a_message_arrives_as_it_was_sent_in_one_line(text, seconds):
    listing = Listing({text: Listed(text, text)}, {text: Ending("failed", text)})
    for message in (listing, Ready(Limits(seconds), has_setup=True, uses_gpu=False)):
        assert (decode(encode(message)), encode(message).count(b"\n")) == (message, 1)
