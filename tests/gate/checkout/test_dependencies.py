"""Each side gets its own version of a distribution that the sides differ in and that its code loads."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement

from support.toy import BENCHMARK, HURRIED, library
from support.wheels import environment, unpack, wheel
from tazza_gate.checkout import build
from tazza_gate.checkout.dependencies import locks, requirements_file, tables
from tazza_gate.checkout.dependencies.both_sides import run_with_own_versions
from tazza_gate.checkout.dependencies.files import File
from tazza_gate.checkout.dependencies.requirement import Kind
from tazza_gate.result import Dependency, Origin, Result
from tazza_gate.system.errors import BadInput, Broken

SHOW = "import dep\nprint(dep.VERSION)"
OPTIONAL = "try:\n    import dep\nexcept ImportError:\n    print('without')\nelse:\n    print(dep.VERSION)"
PROJECT = '[project]\nname = "app"\n'


def release(checkouts, version, name="dep", module=None, requires=(), code=""):
    files = {f"{module or name}/__init__.py": f"VERSION = {version!r}\n{code}"}
    return wheel(checkouts.wheels, name, version, files, requires)


@pytest.fixture
def downloads(checkouts, monkeypatch):
    """Stands in for pip, which takes a second to start, and lists what it was asked for. The user has dep 1.0."""
    asked = []

    def pip_install(arguments, target, *_):
        wanted = Requirement(Path(arguments[-1].removeprefix("--requirement=")).read_text().partition(" --")[0])
        asked.append(wanted.name)
        checkouts.pip_options = arguments[:-1]
        files = checkouts.wheels.glob(f"{wanted.name.replace('-', '_')}-*")
        found = [each for each in sorted(files) if each.name.split("-")[1] in wanted.specifier]
        if found:
            unpack(found[-1], target)
        return bool(found), "no such version"

    monkeypatch.setattr(build, "pip_install", pip_install)
    checkouts.install(release(checkouts, "1.0"))
    release(checkouts, "2.0")
    return asked


def outputs(checkouts, base, head, main=SHOW):
    """What each side prints once it has its versions. A listing.py runs first, as the listing of a suite does."""
    sides, printed = checkouts.prepare({"main.py": main, **base}, head), []
    checkouts.result = Result("paired", Origin("base"), Origin("head"))

    def compare():
        for side in sides:
            if "listing.py" in side.files and (error := checkouts.run(side, "listing.py")):
                raise Broken(error)
            side.end_listing()
        printed[:] = map(checkouts.run, sides)

    run_with_own_versions(compare, *sides, checkouts.result, tell=lambda _: None)
    return printed


def listed(checkouts, base, head, main=SHOW):
    return outputs(checkouts, {"requirements.txt": base}, {"requirements.txt": head}, main)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "beside"),
    [
        ("pyproject.toml", PROJECT + 'dependencies = ["Dep == V"]', {}),
        ("pyproject.toml", PROJECT + 'optional-dependencies = { fast = ["dep~=V"], all = ["app[fast]"] }', {}),
        ("pyproject.toml", '[dependency-groups]\nbench = ["dep==V", { include-group = "a" }]', {}),
        ("pyproject.toml", '[tool.poetry.dependencies]\npython = "^3.9"\ndep = "^V"\nodd = ">1 <2"', {}),
        ("pyproject.toml", '[tool.poetry.group.bench.dependencies]\ndep = { version = "V" }', {}),
        ("pyproject.toml", '[tool.hatch.envs.bench]\ndependencies = ["dep==V"]', {}),
        ("Pipfile", '[packages]\ndep = "==V"\nother = "*"\napp = { path = ".", editable = true }', {}),
        ("setup.cfg", "[options]\ninstall_requires =\n    dep==V  # why", {}),
        ("benchmarks/requirements-dev.txt", "dep==V", {}),
        ("ci/pins", "dep==V", {"requirements.txt": "-r requirements/a.txt", "requirements/a.txt": "-c ../ci/pins"}),
        ("constraints.txt", "dep==V", {"requirements.txt": "dep"}),
        ("requirements.txt", "dep==V", {"poetry.lock": '[[package]]\nname = "dep"\nversion = "1.0"'}),
        ("uv.lock", '[[package]]\nname = "dep"\nversion = "V"\nsource = { registry = "wheels" }', {}),
        ("poetry.lock", '[[package]]\nname = "dep"\nversion = "V"\nmarkers = { main = "os_name != \'nt\'" }', {}),
        ("pdm.lock", '[[package]]\nname = "dep"\nversion = "V"', {"requirements.txt": "dep>=1"}),
        ("pylock.dev.toml", '[[packages]]\nname = "dep"\nversion = "V"\nmarker = "\'a\' in dependency_groups"', {}),
        ("Pipfile.lock", json.dumps({"_meta": {}, "develop": {"dep": {"version": "==V"}}}), {}),
    ],
    ids=range(17),
)
def test_a_bump_in_any_file_gives_each_side_its_version(checkouts, downloads, name, text, beside):
    base, head = ({name: text.replace("V", version)} for version in ("1.0", "2.0"))
    assert outputs(checkouts, base | beside, head) == ["1.0", "2.0"]
    assert (checkouts.result.dependencies, downloads) == ([Dependency("dep", "1.0", "2.0")], ["dep"])


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        ("dep==2.0", "dep==1.0", ["2.0", "1.0"]),
        ("dep>=1", "dep>=2", ["1.0", "2.0"]),
        ("dep<2", "dep<3", ["1.0", "2.0"]),
        ("dep", "dep<2", ["2.0", "1.0"]),
        ("dep<4", "dep<3", ["1.0", "1.0"]),
        ("dep>=0.5", "dep>=0.9", ["1.0", "1.0"]),
        ("dep==1.0", "dep==1.0\ndep==2.0; python_version < '3'", ["1.0", "1.0"]),
    ],
)
def test_a_range_gets_the_users_version_unless_it_alone_allows_a_newer(checkouts, downloads, base, head, expected):
    assert listed(checkouts, base, head) == expected


def test_both_versions_lie_alike_and_the_users_environment_stays_as_it_was(checkouts, downloads):
    before = {each: each.read_bytes() for each in checkouts.site.rglob("*.py")}
    base, head = listed(checkouts, "dep==1.0", "dep==2.0", "import dep\nprint(dep.__file__)")
    assert base.replace("/base/", "/head/") == head
    assert {each: each.read_bytes() for each in checkouts.site.rglob("*.py")} == before


def test_what_no_benchmark_loads_is_not_fetched(checkouts, downloads):
    checkouts.install(release(checkouts, "1.0", "shared"), release(checkouts, "1.0", "idle"))
    pins = "shared=={0}\nidle=={0}\nabsent=={0}\npytest==9.{0}\ndep==1.0".format
    main = f"import pytest\ntry:\n    import unrelated_thing\nexcept ImportError:\n    pass\n{SHOW}"
    base = {"poetry.lock": '[[package]]\nname = "sphinx"\nversion = "1"', "examples/requirements.txt": "dep==1.0"}
    head = {"poetry.lock": base["poetry.lock"].replace("1", "2"), "examples/requirements.txt": "dep==2.0"}
    found = outputs(checkouts, base | {"requirements.txt": pins(1)}, head | {"requirements.txt": pins(2)}, main)
    assert (found, downloads) == (["1.0", "1.0"], [])


@pytest.mark.parametrize(
    ("listing", "fetched"), [("import dep", []), ("from dep import VERSION as V\nassert V == '{}'", ["dep"])]
)
def test_what_only_other_tests_import_is_not_fetched_unless_they_fail_without(checkouts, downloads, listing, fetched):
    base, head = ({"requirements.txt": f"dep=={each}", "listing.py": listing.format(each)} for each in ("1.0", "2.0"))
    assert (outputs(checkouts, base, head, "print(1)"), downloads) == (["1", "1"], fetched)


def test_a_distribution_that_is_only_a_program_counts_when_that_is_started(checkouts, downloads):
    def program(version):
        return {"bin/tool": f"#!/bin/sh\necho {version}"}

    checkouts.install(wheel(checkouts.wheels, "tool", "1.0", {}))
    with (checkouts.site / "tool-1.0.dist-info/RECORD").open("a") as record:
        record.write("../../../bin/tool,,\n")
    unpack(wheel(checkouts.wheels, "other", "1.0", program("1.0")), checkouts.prefix)
    wheel(checkouts.wheels, "tool", "2.0", program("2.0"))
    main = "import subprocess, sys\nsubprocess.run(['tool'])\nsubprocess.run(sys.prefix + '/bin/tool', env={})"
    assert listed(checkouts, "tool==1.0", "tool==2.0", main) == ["1.0\n1.0", "2.0\n2.0"]


def test_what_pytest_loads_too_counts_if_the_project_imports_it(checkouts, downloads):
    checkouts.install(release(checkouts, "1.0", "shared"))
    release(checkouts, "2.0", "shared")
    assert listed(checkouts, "shared==1.0", "shared==2.0", "import pytest, shared\nprint(shared.VERSION)") == [
        "1.0",
        "2.0",
    ]


def test_a_distribution_that_only_a_child_with_no_environment_loads_counts(checkouts, downloads):
    main = f"import subprocess, sys\nsubprocess.run([sys.executable, '-I', '-c', {SHOW!r}], env={{}})"
    assert listed(checkouts, "dep==1.0", "dep==2.0", main) == ["1.0", "2.0"]


@pytest.mark.parametrize("module", ["outer", "absent"], ids=["package", "only metadata"])
def test_a_version_brings_what_it_needs(checkouts, downloads, module):
    files = {"outer.py": "import dep"} if module == "outer" else {}
    checkouts.install(wheel(checkouts.wheels, "outer", "1.0", files, ["dep<2"]))
    wheel(checkouts.wheels, "outer", "2.0", files, ["dep>=2", "more[x]", "never; os_name == 'nt'", "no; extra == 'a'"])
    release(checkouts, "1.0", "more", requires=["most; extra == 'x'"])
    release(checkouts, "1.0", "most")
    assert listed(checkouts, "outer==1.0", "outer==2.0", "import outer\n" * bool(files) + SHOW) == ["1.0", "2.0"]
    assert downloads == ["outer", "dep", "more", "most"]


def test_a_namespace_is_shared_with_the_users_packages(checkouts, downloads):
    checkouts.install(release(checkouts, "1.0", "a", "space/a"), release(checkouts, "1.0", "b", "space/b"))
    checkouts.install(release(checkouts, "1.0", "c", "space/c"))
    release(checkouts, "2.0", "a", "space/a")
    main = "from space import a, b\nprint(a.VERSION, b.VERSION)"
    assert listed(checkouts, "a==1.0\nc==1.0", "a==2.0\nc==2.0", main) == ["1.0 1.0", "2.0 1.0"]


def test_a_new_dependency_is_found_under_another_name(checkouts, downloads):
    release(checkouts, "3.0", "py-thing", "other")
    head = {"requirements.txt": "dep\nunobtainable\npy-thing", "main.py": "import other\nprint(other.VERSION)"}
    assert outputs(checkouts, {"requirements.txt": "dep"}, head) == ["1.0", "3.0"]
    assert checkouts.result.dependencies == [Dependency("py-thing", None, "3.0")]


def test_a_fork_stands_in_for_the_distribution_that_it_replaces(checkouts, downloads):
    release(checkouts, "7.0", "dep-fork", "dep")
    assert listed(checkouts, "dep", "dep-fork") == ["1.0", "7.0"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("main", "expected"),
    [
        (OPTIONAL, "without"),
        ("import importlib.util\nprint(importlib.util.find_spec('dep') and '1.0')", "None"),
        (SHOW, "1.0"),
        (OPTIONAL.replace("print('without')", "raise SystemExit('install it')"), "1.0"),
    ],
    ids=range(4),
)
def test_a_dropped_dependency_is_gone_unless_the_code_cannot_do_without(checkouts, downloads, main, expected):
    assert listed(checkouts, "pytest\ndep", "pytest", main) == ["1.0", expected]


def test_a_dropped_line_hides_nothing_that_is_still_required(checkouts, downloads):
    checkouts.install(release(checkouts, "1.0", "outer", requires=["dep"]))
    assert listed(checkouts, "outer\ndep", "outer", OPTIONAL) == ["1.0", "1.0"]


def test_a_dropped_extra_takes_its_dependencies_along(checkouts, downloads):
    checkouts.install(release(checkouts, "1.0", "outer", requires=["dep; extra == 'fast'"], code=OPTIONAL))
    assert listed(checkouts, "outer[fast]", "outer", "import outer") == ["1.0", "without"]


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ({"requirements.txt": "dep==9"}, r"(?s)head needs dep==9 \(from requirements.txt\).*no such version"),
        ({"requirements.txt": "dep==1.0\nlost", "main.py": "import found"}, "head needs lost"),
        ({"requirements.txt": "dep=2.0"}, "requirements.txt has the line 'dep=2.0'"),
        ({"uv.lock": "<<<<<<< ours"}, "uv.lock has changed, but .* not TOML"),
        ({"pdm.lock": '[[package]]\nname = ""'}, "pdm.lock has changed, but .*name is invalid"),
        ({"Pipfile.lock": '{"default": {"dep": 2}}'}, "Pipfile.lock has changed, but .*Expected `object`"),
    ],
    ids=range(6),
)
def test_a_version_that_cannot_be_had_breaks_the_gate(checkouts, downloads, head, message):
    with pytest.raises(Broken, match=message):
        outputs(checkouts, {"requirements.txt": "dep==1.0"}, head)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "option"),
    [
        ("pyproject.toml", '[tool.uv]\nfind-links = ["wheels"]', "--find-links=WHEELS"),
        ("uv.toml", '[[index]]\nurl = "wheels"\ndefault = true', "--index-url=WHEELS"),
        ("pyproject.toml", '[[tool.pdm.source]]\nurl = "wheels"', "--extra-index-url=WHEELS"),
        ("pylock.toml", '[[packages]]\nname="dep"\nversion="2.0"\nsdist.path="wheels/a"', "--find-links=WHEELS/a"),
        ("UV_FIND_LINKS", "wheels", "--find-links=WHEELS"),
    ],
    ids=range(5),
)
def test_pip_is_told_where_other_tools_look(checkouts, downloads, monkeypatch, name, text, option):
    if name.isupper():
        monkeypatch.setenv(name, text)
    head = {"requirements.txt": "dep==2.0", "wheels/a": "", name: text}
    assert outputs(checkouts, {"requirements.txt": "dep==1.0"}, head) == ["1.0", "2.0"]
    (export,) = checkouts.toy.outside.glob("scratch/head/tree/*/wheels")
    assert checkouts.pip_options == [option.replace("WHEELS", export.as_uri())]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line", ['-f "my wheels"\ndep==2.0 \\\n --hash=sha256:{digest}', "./my wheels/{name}"], ids=range(2)
)
def test_pip_installs_from_where_a_requirements_file_says(checkouts, toy, monkeypatch, line):
    checkouts.install(release(checkouts, "1.0"))
    checkouts.wheels = toy.root / "my wheels"
    file = release(checkouts, "2.0")
    (constraints := toy.outside / "constraints.txt").write_text("dep==1.0")
    monkeypatch.setenv("PIP_CONSTRAINT", str(constraints))
    head = line.format(digest=hashlib.sha256(file.read_bytes()).hexdigest(), name=file.name)
    assert listed(checkouts, "dep==1.0", head) == ["1.0", "2.0"]


@pytest.mark.slow
def test_a_file_with_another_hash_is_refused(checkouts):
    checkouts.install(release(checkouts, "1.0"))
    release(checkouts, "2.0")
    with pytest.raises(Broken, match="DO NOT MATCH THE HASHES"):
        listed(checkouts, "dep==1.0", f"-f {checkouts.wheels}\ndep==2.0 --hash=sha256:{'0' * 64}")


def read(tmp_path, content):
    (path := tmp_path / "requirements.txt").write_bytes(content)
    return requirements_file.read(File(path, tmp_path, tmp_path, {}), Kind.REQUIRED, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_requirements_file_reads_the_same_however_it_was_saved(tmp_path, encoding, ending):
    lines = [
        "Some_Dep[Fast] >= 1, <2  # café",
        "--extra-index-url=https://example.invalid/simple --pre",
        "-e .[dev]",
        "-r requirements.txt",
        "b==1 ; os_name != 'nt' \\",
        "\t--hash=sha256:aa \\",
        "    --hash sha256:bb",
        "    # via a",
        "-e git+https://user:secret@example.invalid/c.git@v1#egg=see",
        "git+ssh://git@example.invalid/d.git@v2",
    ]
    found = read(tmp_path, ending.join(lines).encode(encoding))
    assert list(map(str, found.requirements)) == ["some-dep<2,>=1", "b==1", "see from c.git@v1", "d from d.git@v2"]
    assert (found.requirements[0].extras, found.requirements[1].hashes) == ({"fast"}, ("sha256:aa", "sha256:bb"))
    assert found.pip_options == ["--extra-index-url=https://example.invalid/simple", "--pre"]


PIECES = [
    "a",
    "==1",
    " ",
    "\n",
    "\\",
    ";",
    "@",
    "[",
    "]",
    "-r",
    "-f",
    "-e",
    "/",
    "://",
    "#",
    "'",
    "\0",
    ".whl",
    "~",
    "é",
]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8))
def test_no_line_hides_the_pin_before_it(tmp_path_factory, pieces):
    with contextlib.suppress(BadInput):
        found = read(tmp_path_factory.getbasetemp(), ("dep==1\n" + "".join(pieces)).encode())
        assert str(found.requirements[0]) == "dep==1"


def test_a_table_gives_ranges_and_archives_as_pip_reads_them(tmp_path):
    written = {"a": "^1.2.3", "b": "^0.2.3", "c": "^0.0.3", "d": "~1.2.3", "e": "~1", "f": "~=1.2", "g": "1.*"}
    written |= {"h": "^1 || ^2", "i": {"version": "1.0", "python": "<3"}, "j": {"path": "../j"}}
    tools = {"poetry": {"dependencies": written}, "uv": {"sources": {"k": {"path": "k-1.whl"}}}}
    found = tables.of_pyproject(File(tmp_path / "pyproject.toml", tmp_path, tmp_path, {}), {"tool": tools})
    ranges = "a==1.*,>=1.2.3 b==0.2.*,>=0.2.3 c==0.0.3.*,>=0.0.3 d==1.2.*,>=1.2.3 e==1.*,>=1 f~=1.2 g==1.*"
    assert [*map(str, found)] == [*ranges.split(), "h", "i", "k from k-1.whl"]


def test_a_lock_gives_the_version_for_this_python_and_the_commit_of_a_repository(tmp_path):
    (path := tmp_path / "uv.lock").write_text("""
        package = [
            { name = "a", version = "1", source = { registry = "x" }, resolution-markers = ["python_version < '3.9'"] },
            { name = "a", version = "2", source = { registry = "x" }, resolution-markers = ["python_version > '3.9'"] },
            { name = "b", version = "1", source = { git = "https://git.invalid/b?subdirectory=py&rev=main#c0ffee" } },
            { name = "app", source = { editable = "." } },
        ]
    """)
    found = locks.read(File(path, tmp_path, tmp_path, {"python_version": "3.8"}))
    assert [each.url or str(each) for each in found] == ["a==1", "git+https://git.invalid/b@c0ffee#subdirectory=py"]


@pytest.fixture
def slow_release(toy):
    """An environment with dep 1.0 and speedups, and an index that also has 2.0, which is twice as slow."""
    site = environment(toy.outside / "env")
    old, _ = (wheel(toy.outside / "wheels", "dep", f"{n}.0", {"dep.py": library(n / 100)}) for n in (1, 2))
    for each in (old, wheel(old.parent, "speedups", "1.0", {"speedups.py": ""})):
        unpack(each, site)
    toy.variables.update(VIRTUAL_ENV=str(toy.outside / "env"), PIP_NO_INDEX="1", PIP_FIND_LINKS=str(old.parent))


@pytest.mark.slow
def test_the_gate_catches_a_bump_and_a_dropped_dependency_that_only_the_timed_call_loads(toy, slow_release):
    lazy = """
        def work():
            import dep
            try:
                import speedups
            except ImportError:
                dep.work()
            return dep.work()
    """
    toy.begin({"lib.py": lazy, "requirements.txt": "dep==1.0\nspeedups"})
    toy.write({"requirements.txt": "dep==2.0", "test_speed.py": BENCHMARK + BENCHMARK.replace("t_work", "t_added")})
    found = toy.gate()
    assert (found.code, found.verdicts) == (1, {"test_work": "slower", "test_added": "slower"}), found
    assert found.benchmarks["test_work"]["ratio"] == pytest.approx(4, rel=1e-3)
    assert found.benchmarks["test_added"]["added"]
    assert found.result["dependencies"] == [
        {"name": "dep", "base": "1.0", "head": "2.0"},
        {"name": "speedups", "base": "1.0", "head": None},
    ]


@pytest.mark.slow
def test_bisect_names_the_commit_that_bumped_a_pin(toy, slow_release):
    good = toy.commit({"lib.py": "from dep import work", "test_speed.py": BENCHMARK, "requirements.txt": "dep==1.0"})
    bump = toy.commit({"requirements.txt": "dep==2.0"})
    command = [sys.executable, "-P", "-c", HURRIED, "bisect", good, "HEAD", "--json", toy.outside / "result.json"]
    child = subprocess.run(command, cwd=toy.root, env=os.environ | toy.variables, capture_output=True, text=True)
    assert child.returncode == 1, child.stdout + child.stderr
    assert json.loads((toy.outside / "result.json").read_text())["commit"] == bump
