"""A wheel and a git URL, each installed into an empty environment that is then made read-only."""

import json
import os
import re
import shutil
import subprocess
import tarfile
import zipfile
from email import message_from_bytes

import pytest

from support.interpreters import find_python
from support.processes import ROOT, python
from support.toy import Toy, library

pytestmark = [pytest.mark.network, pytest.mark.slow]

OLDEST, *_, NEWEST = re.findall(r"Python :: (3\.\d+)", (ROOT / "pyproject.toml").read_text())
PACKAGES = ("engine/tazza/", "bench/tazza_bench/", "bench/tazza_gate/")
# Permissions bind root only once it has given up this capability.
BOUND_BY_PERMISSIONS = [shutil.which("setpriv") or "setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)


@pytest.fixture
def source(tmp_path):
    """The work tree as a repository of its own, with litter that no distribution may pick up."""
    (tmp_path / "source").mkdir()
    copy = Toy(tmp_path / "source")
    names = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT, text=True).split("\0")
    copy.files = {name for name in names if (ROOT / name).is_file()}
    for name in copy.files:
        (copy.root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy.root / name)
    copy.commit({})
    copy.write({"result.json": "{}", "engine/tazza/__pycache__/errors.pyc": ""})
    return copy


def test_the_distributions_hold_just_the_product_and_the_wheel_works_on_the_oldest_python(source, tmp_path):
    interpreter = require_python(OLDEST)
    built = python("-m", "build", "--outdir", tmp_path, source.root, cwd=tmp_path)  # the wheel, from the sdist
    assert built.returncode == 0, built.stdout + built.stderr
    [sdist], [wheel] = tmp_path.glob("*.tar.gz"), tmp_path.glob("*-py3-none-any.whl")
    with tarfile.open(sdist) as archive:
        wanted = {name for name in source.files if name.startswith((*PACKAGES, "docs/"))}
        wanted |= {".gitignore", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml"}
        assert {name.partition("/")[2] for name in archive.getnames()} == wanted
    with zipfile.ZipFile(wheel) as archive:
        names = {re.sub(r"tazza-.*\.dist-info/", "", name): name for name in archive.namelist()}
        metadata = message_from_bytes(archive.read(names["METADATA"]))
    wanted = {name.partition("/")[2] for name in source.files if name.startswith(PACKAGES)}
    assert names.keys() == wanted | {"METADATA", "RECORD", "WHEEL", "entry_points.txt", "licenses/LICENSE"}
    assert names.keys() >= {"tazza/py.typed", "tazza_bench/py.typed", "tazza_gate/py.typed"}
    assert (metadata["License-Expression"], metadata["Requires-Python"]) == ("MIT", f">={OLDEST}")
    install_and_use(interpreter, wheel, tmp_path, os.environ.get("TAZZA_CACHE_DIR"))


def test_a_git_url_works_on_the_newest_python_which_compiles_its_own_kernels(source, tmp_path):
    install_and_use(require_python(NEWEST), f"git+{source.root.as_uri()}", tmp_path, None)


def require_python(version):
    """The path of that Python. Without one, a contributor gets a skip, and CI a failure."""
    give_up = pytest.fail if os.environ.get("TAZZA_REQUIRE_PYTHONS") else pytest.skip
    return find_python(version) or give_up(f"needs python{version}, on PATH or in pyenv")


def install_and_use(interpreter, requirement, folder, kernel_cache):
    environment, tools = folder / "environment", folder / "tools"
    tools.mkdir()
    (tools / "git").symlink_to(shutil.which("git"))
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYT", "TAZZA", "VIRTUAL"))}
    variables |= {
        "PATH": f"{environment / 'bin'}{os.pathsep}{tools}",  # without a compiler
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),  # compiling only what is imported halves the time
        "TAZZA_CACHE_DIR": kernel_cache or str(folder / "cache"),
    }

    def run(*command, cwd=folder, code=0, **more):
        done = subprocess.run(command, cwd=cwd, env=variables | more, capture_output=True, text=True, timeout=900)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def tazza(words, **options):
        return run(*BOUND_BY_PERMISSIONS, "tazza", *words.split(), **options)

    run(interpreter, "-m", "venv", environment)
    run("pip", "install", "--no-compile", "--only-binary", ":all:", requirement)
    installed = {path.name.partition("-")[0] for path in environment.glob("lib/*/site-packages/*.dist-info")}
    assert installed & {"tazza", "torch", "onnx", "asv"} == {"tazza"}
    subprocess.run(["chmod", "-R", "a-w", environment], check=True)
    try:
        attempt = "import tazza_gate; open(tazza_gate.__path__[0] + '/new', 'w')"
        assert f"Permission denied: '{environment}" in run(*BOUND_BY_PERMISSIONS, "python", "-c", attempt, code=1)

        shown = tazza("suite --size smoke -k test_embedding", cwd=environment)  # a folder that is read-only, too
        assert re.search(r"\d passed, \d+ deselected in", shown), shown
        tazza("run dispatch --operators 3 --steps 2 --json run.json")
        saved = json.loads((folder / "run.json").read_text())
        assert saved["backend"] == "cpu"
        assert f"/python{saved['machine']['python'].rpartition('.')[0]}" in interpreter

        (toy := Toy(folder)).begin()
        toy.commit({"lib.py": library(0.012)})
        assert "+20.0%" in tazza("gate", cwd=toy.root, code=1, **toy.variables)
    finally:
        subprocess.run(["chmod", "-R", "u+w", environment], check=True)  # or it could not be deleted
