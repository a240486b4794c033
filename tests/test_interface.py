"""The public names, commands, flags and variables are those in interface.txt. Run this file to record additions."""

import argparse
import importlib
import inspect
import re
import textwrap
from pathlib import Path

import pytest

from tazza.backends.cpu.compiler import cache
from tazza.recurrent.lstm import LSTMOutputs
from tazza_bench import asv
from tazza_bench.cli import command_line
from tazza_bench.core import options
from tazza_bench.core.target import VARIABLES
from tazza_bench.project.init import files
from tazza_bench.pytest_support import parallel
from tazza_bench.pytest_support.options import declare
from tazza_bench.scenarios import SCENARIOS
from tazza_gate import settings as gate_settings

SNAPSHOT = Path(__file__).with_name("interface.txt")
HEADER = "# What tazza promises to keep. To record additions: python tests/test_interface.py\n"
MODULES = ["tazza", "tazza.ops", "tazza.nn", "tazza.nn.init", "tazza.models", "tazza_bench.api"]  # each by __all__
# Of a public class, only the constructor and these members are public.
MEMBERS = {
    "InputQueue": "close get put",
    "Model": "batch_norm conv dense dropout embedding layer_norm linear lstm_weights net rms_norm tied_linear",
    "Net": "inputs outputs parameters trained updates",
    "Program": "fallbacks feed fetch flops operators peak_bytes run threads",
    "SparseGradient": "dense indices values",
    "Value": "dtype shape",
    "Window": "square",
    "Workspace": "compile peak_bytes read reset resident threads write",
}
HANDED_OUT = {"Optimizer", "Program", "SparseGradient", "Value"}  # users do not construct these


def python_names(module):
    for name in getattr(module, "__all__", ()):
        yield signed(name, value := getattr(module, name))
        for member in MEMBERS.get(name, "").split():
            if hasattr(value, member):
                yield signed(f"{name}.{member}", getattr(value, member))
            elif member in inspect.get_annotations(value) or re.search(rf"self\.{member}\b", inspect.getsource(value)):
                yield f"{name}.{member}"


def signed(name, value):
    """Without annotations, whose spelling depends on the version of Python."""
    if name in HANDED_OUT or not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return name
    given = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
    signature = inspect.Signature([each.replace(annotation=each.empty) for each in given])
    return name + re.sub(r"<function ([\w.<>]+) at \w+>", r"\1", str(signature))


def commands(parser):
    words, inner = [], []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            inner = action.choices.values()
        elif not isinstance(action, argparse._HelpAction):
            names = action.option_strings or [action.dest.upper()]
            words += [*names, *(f"{names[0]}={choice}" for choice in action.choices or ())]
    yield parser.prog, words
    for each in inner:
        yield from commands(each)


def pytest_options():
    words = []

    def add(*names, choices=(), **_):
        words.extend([*names, *(f"{names[0]}={choice}" for choice in choices)])

    declare(add)
    return words


def named_by_init():
    """`tazza init` has written these modules and variables into users' repositories."""
    text = "".join(files.workflows("3", [], []).values()) + files._filled("conftest.py.in") + files.ASV_PLUGIN
    return re.findall(r"tazza_(?:gate|bench)\.[\w.]+|(?:INPUT|TAZZA)_[A-Z_]+", text)


def variables():
    text = "".join(inspect.getsource(each) for each in (options, cache))
    return [*(f"TAZZA_{name.upper()}" for name in VARIABLES), *re.findall(r'environ.get\("(TAZZA_\w+)', text)]


def current():
    found = {f"import {name}": list(python_names(importlib.import_module(name))) for name in MODULES}
    found["import tazza_bench.asv"] = [signed("benchmarks", asv.benchmarks)]
    found["import tazza.nn"].append(f"lstm gives {', '.join(LSTMOutputs._fields)}")
    found |= commands(command_line())
    for name, kind in SCENARIOS.items():
        found[f"tazza run {name}"] += [
            f"--{flag.name}={each}" for flag in kind.flags() for each in flag.choices if each
        ]
    found["pytest"] = pytest_options()
    found |= {
        "pytest's markers": [parallel.MARKER],
        "environment": variables(),
        "named by init's files": named_by_init(),
    }
    found |= {
        "[tool.tazza]": gate_settings.KEYS,
        gate_settings.GATE_TABLE: gate_settings.readers(gate_settings.GateSettings),
        gate_settings.MODELS_TABLE: gate_settings.readers(gate_settings.Model),
    }
    return {(heading, entry) for heading, entries in found.items() for entry in ["", *entries]}


def recorded():
    found = set()
    for section in SNAPSHOT.read_text().split("\n\n")[1:]:
        heading, *lines = map(str.strip, section.splitlines())
        found |= {(heading, entry) for entry in ["", *(lines if is_python(heading) else " ".join(lines).split())]}
    return found


def record(entries):
    sections = []
    for heading in sorted({heading for heading, _ in entries}):
        own = sorted(entry for each, entry in entries if each == heading and entry)
        lines = own if is_python(heading) else textwrap.wrap(" ".join(own), 116, break_on_hyphens=False)
        sections.append("\n    ".join([heading, *lines]) + "\n")
    SNAPSHOT.write_text("\n".join([HEADER, *sections]))


def is_python(heading):
    return heading.startswith("import ")


def removed(before, now):
    """A signature that only gained optional parameters at its end still takes every old call."""

    def extends(old, new):
        gained = new.removeprefix(old[:-1])
        is_optional = all("=" in each or each.startswith("*") for each in gained[:-1].split(", ") if each)
        return old.endswith(")") and gained != new and (old.endswith("()") or gained[0] == ",") and is_optional

    return {(at, old) for at, old in before - now if not any(at == place and extends(old, new) for place, new in now)}


def listed(entries):
    return "".join(f"\n  {heading}  {entry}" for heading, entry in sorted(entries))


def test_nothing_public_is_removed_and_every_addition_is_recorded():
    before, now = recorded(), current()
    if gone := removed(before, now):
        pytest.fail(f"Users rely on these; put them back:{listed(gone)}", pytrace=False)
    if new := now - before:
        pytest.fail(f"If these are to stay for ever, run `python tests/test_interface.py`:{listed(new)}", pytrace=False)


@pytest.mark.parametrize(
    ("old", "new", "is_kept"),
    [
        ("f(x)", "f(x, y=1, *, z=2)", True),
        ("f()", "f(x=1)", True),
        ("f(x)", "f(x, y)", False),
        ("f(x)", "f(xs=1)", False),
        ("f(x=1)", "f(x=10)", False),
        ("f(x, y=1)", "f(x)", False),
        ("--json", "--json=x", False),
    ],
)
def test_only_optional_parameters_may_be_added_to_a_signature(old, new, is_kept):
    assert (not removed({("here", old)}, {("here", new)})) == is_kept


if __name__ == "__main__":
    if gone := removed(recorded(), current()):
        raise SystemExit(f"Users rely on these; put them back:{listed(gone)}")
    record(current())
