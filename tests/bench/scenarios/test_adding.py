"""A new scenario takes one file and its line in the list, since nothing outside scenarios/ knows any by name."""

import ast
import importlib.util
import json
import re
from dataclasses import dataclass

import pytest

from support.processes import ROOT
from tazza_bench import asv, scenarios
from tazza_bench.cli import main
from tazza_bench.core.scenario import RunLength, Scenario, Variant, Workload, flag
from tazza_bench.scenarios import SCENARIOS, SWEEP_ONLY
from tazza_bench.scenarios.variants import comparisons
from tazza_bench.versus import sets
from tazza_bench.versus.peers.registry import PEERS
from tazza_gate.history import History, Run, Runner, Series

PACKAGE = ROOT / "bench/tazza_bench"
KINDS = [*SCENARIOS.values(), *SWEEP_ONLY]


def mentions(source):
    """The names of scenarios in the strings of some code, and their classes among its imports."""
    names = "|".join(kind.name for kind in KINDS)
    for node in ast.walk(ast.parse(source.replace('f"fc{k}', 'f"{k}'))):  # that is a layer's name
        if isinstance(node, ast.Constant) and re.fullmatch(rf"(test_)?({names})\[?", str(node.value)):
            yield node.value
        elif isinstance(node, ast.ImportFrom) and node.module.startswith(scenarios.__name__):
            yield from {each.name for each in node.names} & {kind.__name__ for kind in KINDS}


def test_nothing_outside_the_folder_names_a_scenario():
    assert set(mentions("from tazza_bench.scenarios import LSTM\nif name == 'fc': ...")) == {"LSTM", "fc"}
    files = [file for file in PACKAGE.rglob("*.py") if not file.is_relative_to(PACKAGE / "scenarios")]
    found = {(str(file.relative_to(PACKAGE)), name) for file in files for name in mentions(file.read_text())}
    assert found == {("project/tracked.py", "Inference")}  # which makes the cases of a project's models


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_every_declared_peer_has_its_code(kind):
    missing = [name for name, code in kind.peers.items() if not importlib.util.find_spec(f"{PEERS[name].code}.{code}")]
    assert not missing


@dataclass(frozen=True)
class Sorting(Scenario):
    """Sort numbers."""

    name = "sorting"
    revision = 1
    peers = dict.fromkeys(["numpy"], "sorting")

    order: str = flag("rising", "of the result", short="")

    @classmethod
    def chosen(cls, size):
        return [cls("rising"), cls("falling")]

    @classmethod
    def versus_cases(cls):
        return {"sorts": {"A sort": cls()}}

    @property
    def variants(self):
        return [Variant(self.order, "")]

    def prepare(self, target, rng):
        return Workload(lambda: sorted(range(9), reverse=self.order == "falling"), lambda: None, 9, "numbers", 72)

    def run_length(self, workload):
        return RunLength(0, 2, 2)


def test_a_listed_scenario_reaches_every_tool(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(SCENARIOS, "sorting", Sorting)
    assert main(["list", "sorting"]) == main(["run", "sorting", "--order=falling", f"--json={tmp_path / 'r'}"]) == 0
    assert json.loads((tmp_path / "r").read_text())["case"] == "falling"
    with pytest.raises(SystemExit, match="0"):
        main(["versus", "--set=sorts", "sorting", "--help"])
    assert "--order" in capsys.readouterr().out.partition("usage: tazza versus")[2]
    assert sets.workloads("sorts") == {"A sort": Sorting()}
    assert [name for name, peer in PEERS.items() if not peer.obstacle(Sorting())] == ["numpy"]
    assert asv.scenarios("pr", "pr", tmp_path)["sorting"].params == [["rising", "falling"]]
    series = [
        Series(f"pr.sorting.track_seconds('{case}')", "seconds", {}, [0], [1.0]) for case in ("rising", "falling")
    ]
    (comparison,) = comparisons(History([Runner("box", [Run("a" * 40, "2024-03-01")], series)]))
    assert comparison.variants == {"rising": 0, "falling": 1}
