"""Each commit is measured with the versions that it asks for, with real asv and real pip on hand-made wheels."""

import os
import subprocess
import venv

import pytest

from support.toy import Toy
from support.wheels import unpack, wheel
from tazza_gate.nightly import dependencies
from tazza_gate.system.scratch import Scratch

LOCK = '[[package]]\nname = "dep"\nversion = "{}"\n'


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder := tmp_path / "wheels"))
    return {major: wheel(folder, "dep", f"{major}.0", {"dep.py": f"SECONDS = {major}"}) for major in (1, 2, 3)}


class Installing(Toy):
    """An environment with `dep` 2.0, in which commits are installed as asv's process does it."""

    def __init__(self, folder, wheels):
        super().__init__(folder)
        self.prefix, self.scratch = folder / "env", Scratch(folder / "temporary")
        venv.create(self.prefix, symlinks=True)
        unpack(wheels[2], *self.prefix.glob("lib/*/site-packages"))

    def install(self, files, fixed=(), commands="", folder=None):
        commit, python = self.commit(files), str(self.prefix / "bin/python")
        places = self.root, self.root.relative_to(self.root), self.root, folder or self.prefix
        installation = dependencies.Installation(commit, "toy", *places, python, fixed, commands, {})
        stubs = dependencies.install(installation, self.scratch)
        self.report = dependencies.read_report(self.scratch, installation.environment, commit)
        variables = os.environ | {dependencies.STUBS: str(stubs or "")}
        done = subprocess.run([python, "-c", "import dep; print(dep.SECONDS)"], env=variables, capture_output=True)
        return done.stderr.decode().splitlines()[-1] if done.returncode else int(done.stdout)


@pytest.fixture
def installing(tmp_path, wheels):
    return Installing(tmp_path.resolve(), wheels)


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"poetry.lock": LOCK.format(1)}, {"fixed": ["Dep"]}),
        ({"ci/requirements-min.txt": "dep==1.0", "requirements.txt": "dep>=1"}, {}),
        ({"poetry.lock": LOCK.format(1), "pyproject.toml": "[project]\ndependencies = ['dep==2.0']"}, {}),
        ({"requirements.txt": "dep==1.0", "requirements-ci.txt": "dep==2.0"}, {"commands": "-r requirements-ci.txt"}),
        ({"requirements-dev.txt": "absent==1.0"}, {}),
    ],
    ids=["matrix", "oldest versions", "stale lock", "named file", "not installed"],
)
def test_a_pin_that_is_not_meant_for_the_environment_changes_nothing(installing, files, options):
    assert (installing.install(files, **options), installing.report.problems) == (2, [])


@pytest.mark.slow
def test_a_lock_file_is_followed_and_a_lifted_limit_lets_in_the_newest(installing):
    assert installing.install({"poetry.lock": LOCK.format(1)}) == 1
    assert installing.report.versions == {"dep": "1.0"}
    assert installing.install({"poetry.lock": None, "requirements.txt": "dep<3"}) == 2


@pytest.mark.slow
def test_a_version_that_cannot_be_had_fails_only_its_import_and_only_for_that_commit(installing):
    assert "dep==9 (from poetry.lock) could not be installed" in installing.install({"poetry.lock": LOCK.format(9)})
    assert installing.install({"poetry.lock": LOCK.format(2)}) == 2


def test_packages_that_asv_only_borrows_are_never_changed(installing, tmp_path):
    assert installing.install({"poetry.lock": LOCK.format(1)}, folder=tmp_path / "clock") == 2
    assert "are not asv's to change" in installing.report.problems[0]
