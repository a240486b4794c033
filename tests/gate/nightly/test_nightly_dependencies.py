"""Each commit is measured with the versions that it asks for, with real asv and real pip on hand-made wheels."""

import json
import os
import subprocess
import venv

import pytest

from support.toy import CONFIG, PLUGIN, Toy
from support.wheels import unpack, wheel
from tazza_gate.nightly import dependencies
from tazza_gate.system.scratch import Scratch

# As the borrowed kind of environment, but with a folder of packages of its own.
OWN_PACKAGES = f"""{PLUGIN}
def _setup(self):
    import asv_runner, pathlib, shutil, venv
    venv.create(self._path, symlinks=True)
    (site,) = pathlib.Path(self._path).glob("lib/*/site-packages")
    shutil.copytree(asv_runner.__path__[0], site / "asv_runner")
    os.symlink("python", os.path.join(self._path, "bin/pip"))


Borrowed._setup = _setup
"""
TRACKED = "import dep\n\ndef track_work():\n    return dep.SECONDS\n\ntrack_work.unit = 'seconds'\n"
LOCK = '[[package]]\nname = "dep"\nversion = "{}"\n'


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder := tmp_path / "wheels"))
    return {major: wheel(folder, "dep", f"{major}.0", {"dep.py": f"SECONDS = {major}"}) for major in (1, 2, 3)}


@pytest.mark.slow
def test_asv_measures_each_commit_with_its_own_pin_and_never_with_another(project, wheels):
    config = CONFIG | {"install_command": ["in-dir={conf_dir} python -c pass -r requirements.txt"]}
    files = {"borrowed.py": OWN_PACKAGES, "asv.conf.json": json.dumps(config), "benchmarks/speed.py": TRACKED}
    commits = [project.commit(files | {"requirements.txt": f"dep=={major}.0"}) for major in (1, 2)]
    code, shown, report = project.nightly("--commits=2", "--no-confirm")
    assert (code, report["measured"]) == (0, commits), shown
    values = [json.loads(project.result(each).read_text())["results"]["speed.track_work"][0] for each in commits]
    assert values == [[1], [2]]

    project.commit({"requirements.txt": "dep==9.0"})
    code, shown, report = project.nightly("--no-confirm")
    assert (code, report["measured"]) == (3, []), shown
    reason = "dep==9.0 (from requirements.txt) could not be installed: No matching distribution found for dep==9.0"
    assert reason in report["warnings"][0]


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
