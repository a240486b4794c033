"""The docs' examples run, and their links and commands exist."""

import re

import pytest

import tazza
from support import ROOT
from tazza.models.catalogue import ZOO
from tazza_bench import tracked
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
