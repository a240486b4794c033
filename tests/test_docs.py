"""The manual's examples run, and whatever it links to or is cited for exists."""

import re
import shlex
import subprocess
import sys
import tomllib

import pytest

import tazza
from support.manual import Reader, blocks, commands, forget
from support.processes import ROOT
from tazza.models.catalogue import ZOO
from tazza_bench.cli import command_line
from tazza_bench.project import declared
from tazza_bench.scenarios import SCENARIOS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Its examples edit the engine, so engine/ops/test_operators.py runs them.
FOLLOWED = [page for page in PAGES if blocks(page) and page.name != "architecture.md"]


@pytest.mark.slow
@pytest.mark.parametrize("page", FOLLOWED, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    reader = Reader(tmp_path.resolve())
    if page.name == "frameworks.md":
        reader.variables["TRACED"] = "1"  # its regression is in memory
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # or an inner pytest would time nothing
    monkeypatch.chdir(reader.root)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(declared, "RUN_SECONDS", 0.01)
    try:
        reader.follow(page)
    finally:
        forget()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_that_are_not_run_are_understood(page, pytestconfig):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for language, _, text in blocks(page):
        assert language in ("sh", "python", "toml", "text", "json", "csv"), text
        run, unrun = commands(text) if language == "sh" else ([], [])
        assert page in FOLLOWED or not run
        for line in unrun:
            match shlex.split(line.rpartition("--no-python -- ")[2].partition(" -- ")[0], comments=True):
                case "tazza", *words:
                    assert command_line().parse_args(words).command
                case "pytest", *words:
                    assert pytestconfig._parser.parse(words).file_or_dir == []
                case "make", *words:
                    subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True)
                case "pip", "install", requirement:
                    assert set(requirement.partition("[")[2].rstrip("]").split(",")) <= extras.keys()
                case _:
                    pytest.fail(f"nothing checks {line}")


def exists(path, anchor):
    if not anchor or not path.exists():
        return path.exists()
    headings = re.findall("^#+ (.*)", "".join(path.read_text().split("```")[::2]), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_files_and_flags_exist(page):
    text = page.read_text()
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text)
    assert ("", "") not in links
    assert [(to, anchor) for to, anchor in links if not exists(page.parent / to if to else page, anchor)] == []
    assert [path for path in re.findall(r"[` ](tests/[\w/.]*\w)", text) if not (ROOT / path).exists()] == []
    flags = {flag.name for kind in SCENARIOS.values() for flag in kind.flags()}
    assert set(re.findall(r"--([a-z]+_[a-z_]+)", text)) <= flags


def test_each_page_that_any_file_mentions_exists_and_each_page_is_linked():
    search = ["git", "grep", "--untracked", "-Iho", r"docs/[A-Za-z0-9_/.#-]*[A-Za-z0-9]"]
    search += ["--", ":!tests/gate"]  # their toy repositories have documents of their own
    mentions = {each.partition("#")[::2] for each in subprocess.check_output(search, cwd=ROOT, text=True).split()}
    assert [(path, anchor) for path, anchor in mentions if not exists(ROOT / path, anchor)] == []
    linked = {(page.parent / to).resolve() for page in PAGES for to in re.findall(r"\]\(([^)#]+)", page.read_text())}
    assert [page for page in PAGES[1:] if page.resolve() not in linked] == []


def test_the_zoos_table_is_true():
    text = (ROOT / "docs/reference/models.md").read_text()
    for name in ZOO:
        net = tazza.models.zoo(name)
        values, flops = sum(p.type.size for p in net.trained.values()), sum(node.flops for node in net.nodes)
        assert f"| `{name}` | {values:,} | {flops / 1e9:.2f} |" in text
