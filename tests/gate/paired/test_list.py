"""`tazza gate --list`, and what the gate can refuse before it builds."""

import json
import re
from types import SimpleNamespace

import pytest

from support.toy import BENCHMARK, library
from support.wheels import environment
from tazza_bench.cli import main

pytestmark = pytest.mark.slow

PACKAGE = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import os, zipfile

def build_wheel(folder, config_settings):
    open(os.environ["BUILT"], "w").close()
    open("shop/sizes.py", "w").write("SIZES = [1, 2]")
    zipfile.ZipFile(os.path.join(folder, "shop-1-py3-none-any.whl"), "w").close()
    return "shop-1-py3-none-any.whl"
"""
NEEDS_BUILD = """
import pytest
from shop.sizes import SIZES

@pytest.mark.parametrize("size", SIZES)
def test_sized(benchmark, size): benchmark(int)

def test_plain(): pass
"""
PROJECT = {"pyproject.toml": PACKAGE, "backend.py": BACKEND, "shop/__init__.py": "", ".gitignore": "sizes.py"}


@pytest.fixture
def gate(toy, monkeypatch, capsys):
    for name, value in {**toy.variables, "BUILT": str(toy.outside / "built")}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(toy.root)

    def run(*arguments):
        code, (out, err) = main(["gate", *map(str, arguments)]), capsys.readouterr()
        names = [line for line in out.splitlines() if not line.startswith("#")]
        return SimpleNamespace(code=code, out=out, err=err, names=names, has_built=(toy.outside / "built").exists())

    return run


def test_it_lists_every_format_and_leaves_reports_alone(toy, gate):
    asv = "def time_it(text): raise SystemExit\ntime_it.params = ['a', 'b']"
    files = {"asv.conf.json": '{"repo": "."}', "benchmarks/__init__.py": "", "benchmarks/text.py": asv}
    marked = "import pytest\n@pytest.mark.benchmark\ndef test_whole(): raise SystemExit"
    toy.commit({**PROJECT, **files, "lib.py": library(), "test_speed.py": BENCHMARK, "test_\x1b[2J.py": marked})
    (report := toy.outside / "old.json").write_text("{}")
    found = gate("--list", "--json", report)
    assert (found.code, found.has_built, report.read_text()) == (0, False, "{}"), found.err
    pytests = [r"test_\x1b[2J.py::test_whole", "test_speed.py::test_work"]
    assert found.names == [*pytests, "text.time_it('a')", "text.time_it('b')"]
    assert "# Formats: CodSpeed: 1, pytest-benchmark: 1, asv (asv.conf.json): 2\n" in found.out
    assert re.search(r"(?s)# Python: /.*# 4 benchmarks. Estimated time: \d+ s to \d+ s, after the builds", found.out)


def test_a_suite_that_needs_its_build_is_listed_from_what_there_is(toy, gate):
    skipping = "import pytest\npytest.importorskip('shop.sizes')\ndef test_c(benchmark): benchmark(int)"
    toy.commit({**PROJECT, "test_c.py": skipping, "test_speed.py": NEEDS_BUILD})
    whole = ["test_c.py::test_c", "test_speed.py::test_sized[1]", "test_speed.py::test_sized[2]"]
    found = gate("--list")
    assert (found.code, found.names, found.has_built) == (0, [whole[0], "test_speed.py::test_sized"], False), found.err
    assert "lack their parameters" in found.err
    assert "At least 2 benchmarks." in found.out

    (installed := environment(toy.outside / "env") / "shop").mkdir()
    (installed / "sizes.py").write_text("SIZES = [1, 2]")
    found = gate("--list", "--python", toy.outside / "env")
    assert (found.names, "your installed copy" in found.err, found.has_built) == (whole, True, False)

    assert gate("HEAD").has_built
    (toy.outside / "built").unlink()
    found = gate("--list")
    assert (found.names, found.err, found.has_built) == (whole, "", False)


def test_names_from_the_sources_start_at_the_top_of_the_repository(toy, gate, monkeypatch):
    toy.commit({f"inner/{name}": text for name, text in {**PROJECT, "test_speed.py": NEEDS_BUILD}.items()})
    monkeypatch.chdir(toy.root / "inner")
    assert gate("--list").names == ["inner/test_speed.py::test_sized"]


def test_an_option_that_the_projects_own_plugin_may_add_waits_for_the_build(toy, gate):
    toy.commit({**PROJECT, "test_speed.py": NEEDS_BUILD})
    assert gate("HEAD", "--", "--sizes", "1", "2").has_built


def test_without_a_suite_or_with_a_wrong_path_nothing_is_built(toy, gate):
    toy.commit({**PROJECT, "test_plain.py": "import shop.sizes"})
    found = gate("--list")
    assert (found.code, found.names, "no benchmark was selected" in found.err) == (3, [], True)
    found = gate("HEAD", "--json", report := toy.outside / "result.json")
    assert (found.code, found.has_built) == (3, False)
    assert "no benchmark was selected" in json.loads(report.read_text())["errors"][0]
    toy.commit({"test_speed.py": NEEDS_BUILD})
    found = gate("HEAD", "--", "test_sped.py")
    assert (found.code, found.has_built, "test_sped.py" in found.out) == (3, False, True)
