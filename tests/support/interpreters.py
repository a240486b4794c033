"""Finding other versions of Python. As a script, it exits 1 if the version in its argument cannot be found."""

import os
import subprocess
import sys
from pathlib import Path


def find_python(version):
    """Return the path of a Python of this version that can make environments, from PATH or pyenv, or None.

    Each candidate is asked for its real path, since a shim of pyenv needs bash on PATH, and may not work at all.
    """
    name, pyenv = f"python{version}", Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    for folder in [*os.get_exec_path(), *pyenv.glob(f"versions/{version}.*/bin")]:
        if os.access(candidate := Path(folder, name), os.X_OK):
            ask = [candidate, "-c", "import ensurepip, os, sys; print(os.path.realpath(sys.executable))"]
            answer = subprocess.run(ask, capture_output=True, text=True)
            if answer.returncode == 0:
                return answer.stdout.strip()
    return None


if __name__ == "__main__":
    sys.exit(find_python(sys.argv[1]) is None)
