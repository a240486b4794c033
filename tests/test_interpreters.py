"""The install tests find a Python that runs without the shell around it, wherever pyenv has put it."""

import os
import sys

import pytest

from support.interpreters import find_python

REAL = os.path.realpath(sys.executable)
WORKING, BROKEN = f'exec "{REAL}" "$@"', "exit 127"


@pytest.mark.parametrize(
    ("scripts", "found"),
    [
        ({"shims": WORKING}, REAL),
        ({"shims": BROKEN, "later": WORKING}, REAL),
        ({"shims": BROKEN, "versions/3.99.1/bin": WORKING}, REAL),
        ({"shims": BROKEN, "versions/3.990.1/bin": WORKING}, None),
    ],
    ids=["a shim", "behind a broken shim", "not selected in pyenv", "another version"],
)
def test_a_shim_leads_to_the_real_interpreter(scripts, found, tmp_path, monkeypatch):
    for folder, command in scripts.items():
        (tmp_path / folder).mkdir(parents=True)
        (script := tmp_path / folder / "python3.99").write_text(f"#!/bin/sh\n{command}\n")
        script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'shims'}{os.pathsep}{tmp_path / 'later'}")
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))
    assert find_python("3.99") == found
