"""What the sources say about a change."""

import ast
import textwrap
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tazza_gate.checkout.change import definitions, unused
from tazza_gate.checkout.change.running import RunningCode

PROJECT = {
    "src/pkg/__init__.py": "from . import core",
    "src/pkg/core.py": '"""See README.md and docs/guide.md."""\ndef work():\n    from pkg import late',
    "src/pkg/late.py": "HELP, PROSE = 'https://example.org/docs/', ('.md', '.rst')",
    "src/pkg/cli.py": "",
    "tests/__init__.py": "",
    "tests/test_speed.py": "import pkg\nfrom .helpers import data",
    "tests/helpers.py": "",
    "tests/test_unit.py": "open('README.md')",
    "pyproject.toml": "readme = 'README.md'",
}


def side(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return SimpleNamespace(tree=folder, site=folder, project=folder, files=list(files), paths=[folder / "src", folder])


def is_unused(folder, file, more=()):
    head = side(folder, {file: "", **PROJECT, **dict(more)})
    return unused.find([file], head, RunningCode(head, ["tests/test_speed.py"])) == {file}


@pytest.mark.parametrize(
    "file",
    [
        "README.md",
        "LICENSE",
        "CHANGES.txt",
        "docs/guide.md",
        "docs/conf.py",
        "docs/logo.png",
        "tests/test_unit.py",
        "src/pkg/tests/test_core.py",
        "examples/demo.py",
        ".github/workflows/ci.yml",
        ".gitignore",
        "changelog.d/12.feature",
        "src/pkg/__pycache__/core.cpython-311.pyc",
    ],
)
def test_documents_unit_tests_and_leftovers_are_unused(tmp_path, file):
    assert is_unused(tmp_path, file)


@pytest.mark.parametrize(
    "file",
    [
        "src/pkg/cli.py",
        "src/pkg/page.md",
        "src/pkg/docs/page.md",
        "tests/helpers.py",
        "tests/test_speed.py",
        "pyproject.toml",
        "setup.py",
        "tests/data/input.json",
        "src/doc/mod.rs",
        "examples/fast/speed.c",
        "shop/templates/base.html",
        "uv.lock",
        "native/core.c",
        "CMakeLists.txt",
        "weights.json",
        ".env",
        "history.py",
    ],
)
def test_code_data_pins_and_whatever_lies_in_a_package_are_used(tmp_path, file):
    assert not is_unused(tmp_path, file)


@pytest.mark.parametrize(
    ("file", "reader", "text"),
    [
        ("README.md", "src/pkg/late.py", "(ROOT / 'README.md').read_text()"),
        ("README.md", "src/pkg/late.py", "ROOT.glob('*.md')"),
        ("README.md", "tests/helpers.py", "open(f'{name}.md')"),
        ("LICENSE.txt", "src/pkg/core.py", "find('LICENSE')"),
        ("docs/api/guide.rst", "src/pkg/late.py", "os.walk('../docs')"),
        ("examples/demo.py", "tests/helpers.py", "from examples import demo"),
        ("examples/demo.py", "tests/helpers.py", "import_module('examples.demo')"),
        ("README.md", "src/pkg/late.py", "for name in ('README.md', 'NEWS.md'): read(name)"),
        ("docs/guide.md", "src/pkg/late.py", "for pattern in ('*.md', '*.rst'): find(pattern)"),
        ("user guide.md", "src/pkg/late.py", "open('user guide.md')"),
        ("README.md", "src/pkg/late.py", "syntax of a later Python"),
        ("grammar.md", "setup.py", "generate('grammar.md')"),
        ("README.md", "native/lib.rs", 'include_str!("../README.md")'),
        ("docs/guide.md", "cases.yaml", "input: docs/guide.md"),
    ],
)
def test_a_document_that_the_code_or_the_build_names_is_used(tmp_path, file, reader, text):
    assert not is_unused(tmp_path, file, {reader: text})


def test_a_document_is_used_through_a_link_or_by_a_module_that_is_imported_by_a_computed_name(tmp_path):
    computed = {"src/pkg/late.py": "import_module(name)", "src/pkg/cli.py": "open('README.md')"}
    assert not is_unused(tmp_path / "computed", "README.md", computed)
    head = side(tmp_path, {**PROJECT, "docs/guide.md": ""})
    (tmp_path / "src/pkg/pages").symlink_to("../../docs")
    (tmp_path / "loop").symlink_to("loop")
    head.files += ["src/pkg/pages", "loop"]
    assert not unused.find(["docs/guide.md"], head, RunningCode(head, ["tests/test_speed.py"]))


@pytest.mark.parametrize(
    ("file", "differs"), [("pkg/table.py", True), ("pkg-1.dist-info/METADATA", False), ("pkg/_version.py", False)]
)
def test_what_a_build_makes_of_a_document_is_a_change(tmp_path, file, differs):
    assert unused.builds_differ(side(tmp_path / "a", {file: "1"}), side(tmp_path / "b", {file: "2"})) == differs


LIBRARY = """
LIMIT = 1
TABLE = build()
def build(): return [2]
def flush(): return LIMIT
def put(): flush()
def look_up(): return TABLE
def alone(): return 3
class Vector:
    size = 4
    def __add__(self, other): return 5
    def norm(self): return 6
"""
SUITE = """
from lib import put as store
def vector(): return lib.Vector()
def test_put(): store()
def test_add(vector): vector + vector
@pytest.mark.parametrize("work", [lib.alone, lib.put])
def test_each(work): work()
def test_named(): getattr(lib, "alone")()
"""


def affected(old, new):
    found = definitions.affected(
        *({name: ast.parse(text)} for name, text in (("lib.py", old), ("lib.py", new), ("s.py", SUITE)))
    )
    changed, dependent = ({name for each in part for name in each.functions} for part in found)
    return changed, dependent, found.has_unknown_effect


@pytest.mark.parametrize(
    ("old", "new", "changed", "dependent"),
    [
        ("LIMIT = 1", "\n# a comment\nLIMIT = (1)", "", ""),
        ("LIMIT = 1", "LIMIT = 2", "", "flush put test_put"),
        ("[2]", "[9]", "build", "look_up"),
        ("return 3", "return 9", "alone", "test_named"),
        ("return 3", "'Its docstring.'; return 3", "alone", "test_named"),
        ("return 5", "return 9", "__add__", "vector test_add"),
        ("size = 4", "size = 9", "", "vector test_add"),
        ("class Vector:", "class Vector(Slow):", "", "vector test_add"),
        ("return 6", "return 9", "norm", "vector test_add"),
        ("def flush(): return LIMIT", "", "flush", "put test_put"),
        ("return 3", "global LIMIT; LIMIT = 9", "alone", "flush put test_put test_named"),
        ("def alone", "@checked\ndef alone", "alone", "test_named"),
    ],
)
def test_a_change_is_followed_through_the_names_that_it_binds(old, new, changed, dependent):
    assert affected(LIBRARY, LIBRARY.replace(old, new)) == (set(changed.split()), set(dependent.split()), False)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", "gc.set_threshold(1)"),
        ("", "from slow import *"),
        ("if fast:\n    a = 1", "if not fast:\n    a = 1"),
        ("N = 1\nconfigure(N)", "N = 2\nconfigure(N)"),
        ("", "os.environ['THREADS'] = '1'"),
        ("", "import monkey_patches"),
        pytest.param("", f"N = 0x{'f' * 5000}", id="too long a number"),
        ("def f(): 1\ndef f(): 2", "def f(): 2\ndef f(): 1"),
    ],
)
def test_a_statement_that_is_there_for_its_effect_could_reach_anything(old, new):
    assert affected(old, new)[2]


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.sets(st.integers(0, 7), max_size=2), min_size=8, max_size=8), st.integers(0, 7))
def test_every_function_that_ends_up_calling_the_changed_one_is_found(callees, edited):
    def source(mark):
        return "\n".join(
            textwrap.dedent(f"""
            def f{n}(seen):
                if {n} not in seen:
                    seen.add({n}), {mark * (n == edited)}, {", ".join(f"f{each}(seen)" for each in calls)}
            """)
            for n, calls in enumerate(callees)
        )

    exec(source(1), module := {})
    callers = {f"f{n}" for n in range(8) if module[f"f{n}"](seen := set()) or edited in seen}
    changed, dependent, _ = affected(source(1), source(2))
    assert (changed, changed | dependent) == ({f"f{edited}"}, callers)
