"""The docs' examples run, and their links and commands exist."""

import re

import pytest

from support import ROOT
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
