"""However a benchmark starts a child process, the child loads its own side's code, or the gate is broken."""

import shlex

import pytest

from tazza_gate.system.errors import Broken

HOOK = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {file!r}) if name == "lib" else None
sys.meta_path.insert(0, Finder)
"""
CHILDREN = """
    import multiprocessing, os, subprocess, sys, sysconfig

    def show():
        import lib

    if __name__ == "__main__":
        path, scripts = {"PATH": os.environ["PATH"]}, sysconfig.get_path("scripts")
        os.symlink(scripts, "link")
        for command, variables in [
            ([sys.executable, "-c", "import lib"], {}),
            ([sys.executable, "-m", "lib"], {"PYTHONPATH": "/nowhere"}),
            ([sys.executable, "-I", "-c", "import lib"], None),
            (["python", "-c", "import lib"], path),
            (["sh", "-c", "python3 -E -c 'import lib'"], None),
            (["tool"], path),
            (["tool"], {"PATH": os.path.abspath("link") + ":" + scripts}),
            ([os.path.join(os.path.dirname(sys.executable), "tool")], {}),
            ([os.path.join(scripts, "tool")], {}),
            ([os.path.join(sys.prefix, "bin", "python"), "-c", "import lib"], {}),
        ]:
            subprocess.run(command, env=variables, cwd="/", check=True)
        os.environ.clear()
        child = multiprocessing.get_context("spawn").Process(target=show)
        child.start()
        child.join()
"""


@pytest.mark.slow
@pytest.mark.parametrize("installed", ["copy", "path", "hook"])
def test_every_kind_of_child_loads_its_own_sides_code(checkouts, toy, installed):
    if installed == "copy":
        (checkouts.site / "lib.py").write_text("print('installed')")
    elif installed == "path":
        (checkouts.site / "lib.pth").write_text(str(toy.root / "src"))
    else:
        (checkouts.site / "hook.py").write_text(HOOK.format(file=str(toy.root / "src/lib.py")))
        (checkouts.site / "lib.pth").write_text("import hook")
    python = shlex.quote(str(checkouts.prefix / "bin/python"))
    (tool := checkouts.prefix / "bin/tool").write_text(f"#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\nimport lib")
    tool.chmod(0o755)
    sides = checkouts.prepare({"main.py": CHILDREN, "src/lib.py": "print('old')"}, {"src/lib.py": "print('new')"})
    assert [checkouts.run(side).split() for side in sides] == [["old"] * 11, ["new"] * 11]


def test_a_child_keeps_the_users_packages_prefix_and_sitecustomize(checkouts):
    (checkouts.site / "sitecustomize.py").write_text("ANSWER = 42")
    code = "import sys, sitecustomize, pytest_benchmark; print(sys.prefix, sitecustomize.ANSWER)"
    main = f"{code}\nsys.stdout.flush()\nimport subprocess\nsubprocess.run([sys.executable, '-c', {code!r}], env={{}})"
    base, _ = checkouts.prepare({"main.py": main}, {})
    assert checkouts.run(base).splitlines() == [f"{checkouts.prefix} 42"] * 2


def test_a_child_that_loads_the_work_tree_breaks_the_gate_though_it_is_killed(checkouts, toy):
    code = f"import os, sys; sys.path.insert(0, {str(toy.root)!r}); import lib; os.kill(os.getpid(), 9)"
    main = f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {code!r}], env={{}})"
    base, _ = checkouts.prepare({"main.py": main, "lib.py": ""}, {"lib.py": "slow = True"})
    with pytest.raises(Broken, match=r"base loaded lib from .*not its own commit's code"):
        checkouts.run(base)
    assert not (toy.root / "__pycache__").exists()
