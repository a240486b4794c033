"""A build is repeated whenever anything could change it, and otherwise never."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from support.wheels import unpack, wheel
from tazza_gate.checkout import build, interpreter, prepare
from tazza_gate.checkout.builder import inputs
from tazza_gate.checkout.builder import wheel as unpacking
from tazza_gate.result import Origin
from tazza_gate.settings import GateSettings
from tazza_gate.system.errors import Broken
from tazza_gate.system.git import Repository
from tazza_gate.system.scratch import Scratch

# Like a compiler's, its output depends on a tool and holds the path of the sources.
BACKEND = """
import os, zipfile

def get_requires_for_build_wheel(config_settings):
    return open("further.txt").read().split()

def build_wheel(folder, config_settings):
    import tool
    if tool.VERSION in open("refused.txt").read().split():
        open("leftover", "w").close()
        raise SystemExit("cannot use tool " + tool.VERSION)
    with open(os.environ["BUILD_LOG"], "a") as log:
        log.write(".")
    with open("generated.py", "w") as file:
        file.write(f"HOME = {os.getcwd()!r}")
    os.symlink(os.path.abspath("lib.py"), "link")
    os.unlink("consumed.txt")
    with zipfile.ZipFile(os.path.join(folder, "lib-1-py3-none-any.whl"), "w") as wheel:
        wheel.writestr("built.py", f"TOOL = {tool.VERSION!r}; HOME = {os.getcwd()!r}")
    return "lib-1-py3-none-any.whl"
"""
PACKAGE = '[build-system]\nrequires = {}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
FILES = {"pyproject.toml": PACKAGE.format(["tool"]), "backend.py": BACKEND}
FILES |= dict.fromkeys(["lib.py", "further.txt", "refused.txt", "consumed.txt"], "")


class Builds:
    def __init__(self, checkouts):
        self.checkouts, self.toy, self.log = checkouts, checkouts.toy, checkouts.toy.outside / "log"
        self.python = interpreter.describe(str(checkouts.prefix), Scratch(self.toy.outside))
        self.newest, self.installs = "1", 0
        self.commit = self.toy.commit(FILES)

    def tool(self, version):
        return wheel(self.checkouts.wheels, "tool", version, {"tool.py": f"VERSION = {version!r}"})

    def install_at_hand(self, version):
        for old in self.checkouts.site.glob("tool-*"):
            shutil.rmtree(old)
        self.checkouts.install(self.tool(version))

    def pip_install(self, arguments, target, *_, **__):
        self.installs += 1
        unpack(self.tool("1" if "tool<2" in arguments else self.newest), target)
        return True, ""

    def export(self, name, label, scratch=None):
        scratch = scratch or Scratch(Path(tempfile.mkdtemp(dir=self.toy.outside)))
        with mock.patch.object(interpreter, "choose", return_value=self.python):
            origin = Origin(label, self.commit)
            return prepare.export(name, origin, None, self.toy.root, Repository(self.toy.root), scratch)

    def run(self):
        """Builds the commit and the work tree. Gives the number of builds, and each side's version of the tool."""
        self.log.write_text("")
        base = self.export("base", "main")
        self.sides = base, self.export("head", prepare.WORK_TREE, base.scratch)
        prepare.build(*self.sides, GateSettings())
        return len(self.log.read_text()), *(constants(side.site / "built.py")["TOOL"] for side in self.sides)


def constants(file):
    exec(file.read_text(), found := {})
    return found


@pytest.fixture
def builds(checkouts, monkeypatch, tmp_path):
    made = Builds(checkouts)
    (programs := tmp_path / "programs").mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    (programs / "env").symlink_to(shutil.which("env"))
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setenv("BUILD_LOG", str(made.log))
    monkeypatch.setenv("TAZZA_BUILD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(build, "pip_install", made.pip_install)
    return made


@pytest.mark.slow
def test_each_side_gets_a_build_as_if_it_had_made_it(builds, toy):
    builds.install_at_hand("1")
    for count in (1, 0):  # identical sides, and then the cache
        assert builds.run() == (count, "1", "1")
        for side in builds.sides:
            assert constants(side.site / "built.py")["HOME"] == str(side.tree)
            assert constants(side.tree / "generated.py")["HOME"] == str(side.tree)
            assert (side.tree / "link").readlink() == side.tree / "lib.py"
            assert not (side.tree / "consumed.txt").exists()
    toy.write({"lib.py": "# changed"})
    assert builds.run() == (1, "1", "1")
    builds.install_at_hand("2")
    assert builds.run() == (2, "2", "2")
    assert builds.installs == 0


@pytest.mark.slow
@pytest.mark.parametrize("asking", ["pyproject.toml", "further.txt"])
def test_a_new_release_of_a_tool_reaches_both_sides_or_neither(builds, toy, asking):
    def needs(line):
        files = {"pyproject.toml": PACKAGE.format([]), "further.txt": line}
        return files if asking == "further.txt" else {asking: PACKAGE.format([line])}

    builds.commit = toy.commit(needs("tool"))
    assert (builds.run(), builds.installs) == ((1, "1", "1"), 1)
    builds.newest = "2"
    toy.write({"lib.py": "# changed"})
    assert (builds.run(), builds.installs) == ((1, "1", "1"), 1)
    toy.write(needs("tool>=1"))
    assert builds.run() == (2, "2", "2")
    toy.write(needs("tool<2"))  # now the tool is the change
    assert builds.run() == (1, "2", "1")


@pytest.mark.slow
def test_tools_that_fail_one_side_serve_neither(builds, toy):
    builds.install_at_hand("1")
    builds.newest = "2"
    toy.write({"refused.txt": "1"})
    assert builds.run()[1:] == ("2", "2")
    assert not (builds.sides[1].tree / "leftover").exists()
    toy.write({"refused.txt": "1 2"})
    with pytest.raises(Broken, match=r"(?s)head did not build.*cannot use tool 2"):
        builds.run()


@pytest.mark.slow
def test_a_build_may_need_a_package_of_the_environment_beside_one_that_it_asks_for(builds, toy):
    builds.checkouts.install(wheel(builds.checkouts.wheels, "undeclared", "1", {"undeclared.py": ""}))
    files = {"pyproject.toml": PACKAGE.format([]), "further.txt": "tool", "backend.py": f"import undeclared{BACKEND}"}
    builds.commit = toy.commit({**files, "json.py": "raise SystemExit('not the standard library')"})
    assert builds.run() == (1, "1", "1")


@pytest.mark.parametrize(
    ("table", "message"),
    [("[build-system]\nrequires = 1", r"\[build-system\].*cannot be read"), (PACKAGE.format(["a b"]), "requirement")],
)
def test_a_wrong_build_system_is_named(builds, toy, table, message):
    toy.write({"pyproject.toml": table})
    with pytest.raises(Broken, match=f"(?s)head did not build.*{message}"):
        builds.run()


@pytest.mark.slow
def test_every_change_of_the_sources_changes_the_key(builds, toy):
    (outside := toy.outside / "header.h").write_text("1")
    changes = [
        lambda: toy.write({"lib.py": "#"}),
        lambda: toy.write({"notes/README.md": ""}),
        lambda: (toy.root / "notes/README.md").rename(toy.root / "README.md"),
        lambda: (toy.root / "lib.py").chmod(0o755),
        lambda: (toy.root / "header.h").symlink_to(outside),
        lambda: outside.write_text("2"),
        lambda: toy.git("tag", "v1"),
        lambda: setattr(builds, "commit", toy.commit({})),
    ]
    keys = [inputs.of_sources(builds.export("base", "main"))]
    assert inputs.of_sources(builds.export("head", prepare.WORK_TREE)) == keys[0]
    for change in changes:
        change()
        keys.append(inputs.of_sources(builds.export("head", prepare.WORK_TREE)))
    assert len(set(keys)) == len(keys)


def test_crates_that_are_not_locked_are_built_in_each_gate(builds, toy):
    for file, count in (("Cargo.toml", 2), ("Cargo.lock", 1)):
        toy.write({file: ""})
        assert len({inputs.of_sources(builds.export("head", prepare.WORK_TREE)) for _ in range(2)}) == count


def test_only_variables_that_are_known_to_be_harmless_leave_the_key_as_it_is(builds, monkeypatch, tmp_path):
    side = builds.export("base", "main")
    (include := tmp_path / "include").mkdir()
    (real := tmp_path / "real compiler").write_text("#!/bin/sh\necho 1")
    real.chmod(0o755)
    (wrapper := tmp_path / "wrapper").write_text(f'#!/bin/sh\nexec "{real}"')
    wrapper.chmod(0o755)

    def key():
        return inputs.of_sources(side), inputs.of_surroundings(side)

    keys = [key()]
    for name in ("GITHUB_RUN_ID", "GITHUB_SHA", "CI_JOB_ID", "BUILD_NUMBER", "SHLVL", "OLDPWD", "SSH_TTY"):
        monkeypatch.setenv(name, "17")
    assert key() == keys[0]
    for change in [
        lambda: monkeypatch.setenv("SHOP_NO_EXTENSIONS", "1"),
        lambda: monkeypatch.setenv("CI_DEBUG_BUILD", "1"),
        lambda: monkeypatch.setenv("CFLAGS", f"-O1 -I{include}"),
        lambda: (include / "fast.h").write_text(""),
        lambda: monkeypatch.setenv("CC", str(wrapper)),
        lambda: real.write_text("#!/bin/sh\necho 2"),
        lambda: (tmp_path / "programs/swig").write_text("1"),
        lambda: (tmp_path / "programs/swig").write_text("2"),
    ]:
        change()
        keys.append(key())
    assert len(set(keys)) == len(keys)


@pytest.mark.slow
def test_a_wheel_is_unpacked_as_pip_does_it(checkouts, tmp_path):
    files = {
        "shop/__init__.py": "class Main:\n    run = lambda: print('ran')",
        "shop-1.data/platlib/shop/fast.py": "",
        "shop-1.data/data/share/notes.txt": "",
        "shop-1.data/scripts/old": "#!python\nprint('old')",
    }
    built = wheel(tmp_path, "shop", "1", files, entry_points="[console_scripts]\nnew = shop:Main.run [extra]")
    python = interpreter.describe(str(checkouts.prefix), Scratch(tmp_path))
    assert build.pip_install([str(built)], tmp_path / "pip", python, Scratch(tmp_path))[0]
    unpacking.unpack(built, tmp_path / "ours")

    def names(site):
        found = (each for each in site.rglob("*") if each.is_file() and each.parent.suffix != ".dist-info")
        return {each.relative_to(site) for each in found}

    assert names(tmp_path / "ours") == names(tmp_path / "pip")
    assert all(os.access(each, os.X_OK) for each in tmp_path.glob("ours/bin/*"))
    script = [python.program, tmp_path / "ours/bin/new"]
    assert subprocess.check_output(script, env={"PYTHONPATH": str(tmp_path / "ours")}) == b"ran\n"
