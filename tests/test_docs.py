"""The docs' examples run, and their links and commands exist."""

import re
import shlex

import pytest

import tazza
from support import ROOT, python
from tazza.models.catalogue import ZOO
from tazza_bench import tracked
from tazza_bench.cli import command_line
from tazza_bench.scenarios import SCENARIOS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_engines_example_learns():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/engine.md").read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    assert names["program"].fetch("loss") < 0.01


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags_exist(page):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\(([^)#]+)", text) if not (page.parent / link).exists()] == []
    flags = {flag.name for kind in SCENARIOS.values() for flag in kind.flags()}
    assert set(re.findall(r"--([a-z]+_[a-z_]+)", text)) <= flags


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_is_understood(page):
    """Most need a GPU, a user's files or minutes. The examples of a user's own scenarios run in their own tests."""
    blocks = "".join(page.read_text().split("```")[1::2])
    for line in re.findall(
        r"^(?:\.venv/bin/)?tazza (?=[a-z])(?!suite|\w+ ranking|\w+ projection)(.*)", blocks, re.MULTILINE
    ):
        assert command_line().parse_args(shlex.split(line.partition(" -- ")[0], comments=True)).command


def test_the_readmes_scenario_runs(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/test_readme.py").write_text(example)
    child = python("-m", "tazza_bench", "run", "sorting", cwd=tmp_path)
    assert (child.returncode, "The result was checked." in child.stdout) == (0, True), child.stderr


def test_the_models_page_is_true(tmp_path, monkeypatch):
    text, names = (ROOT / "docs/models.md").read_text(), {}
    monkeypatch.chdir(ROOT)
    exec(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[0], names)
    assert names["probabilities"].sum(1) == pytest.approx([1] * 4)
    (tmp_path / "pyproject.toml").write_text(re.findall(r"```toml\n(.*?)```", text, re.DOTALL)[0])
    assert len(tracked.cases(tmp_path / "pyproject.toml", "pr")) == 3
    for name in ZOO:
        net = tazza.models.zoo(name)
        values, flops = sum(p.type.size for p in net.trained.values()), sum(node.flops for node in net.nodes)
        assert f"| `{name}` | {values:,} | {flops / 1e9:.2f} |" in text
