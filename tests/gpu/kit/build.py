"""Builds the GPU kit: one folder that verifies this repository's HEAD on a machine without a network."""

import argparse
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
MOST_BYTES = 30_000_000  # small enough to copy through a login node, or to attach to a job
# What the other machine must have. llvmlite comes with Numba, and mpmath with torch.
ASSUMED = {"jinja2", "llvmlite", "numba", "numpy", "protobuf", "psutil", "rich", "scipy", "threadpoolctl"}
FOR_TESTS = ["editables", "hypothesis"]  # the first is hatchling's, for an editable install
PLATFORMS = ["manylinux_2_28_x86_64", "manylinux_2_17_x86_64", "manylinux2014_x86_64"]


def requirements() -> list[str]:
    """What the kit brings: all that builds, runs and tests tazza, apart from what is assumed."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = [*project["build-system"]["requires"], *project["project"]["dependencies"], *FOR_TESTS]
    return [each for each in wanted if Requirement(each).name not in ASSUMED]


def build(kit: Path, python_version: str) -> None:
    if kit.exists() and any(kit.iterdir()) and not (kit / "tazza.bundle").exists():
        sys.exit(f"{kit} holds other files; name a new folder")
    if subprocess.run(["git", "diff", "--quiet", "HEAD"], cwd=ROOT).returncode:
        print("warning: the kit holds HEAD, without your uncommitted changes", file=sys.stderr)
    shutil.rmtree(kit / "wheels", ignore_errors=True)
    kit.mkdir(parents=True, exist_ok=True)
    subprocess.run(["git", "bundle", "create", "--quiet", kit.resolve() / "tazza.bundle", "HEAD"], cwd=ROOT, check=True)
    shutil.copy(HERE / "run.py", kit)
    target = [f"--python-version={python_version}", *[f"--platform={each}" for each in PLATFORMS]]
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", f"--dest={kit / 'wheels'}"]
    subprocess.run([*download, *target, *requirements()], check=True)
    size = sum(file.stat().st_size for file in [kit / "tazza.bundle", *kit.glob("wheels/*")])
    if size > MOST_BYTES:
        sys.exit(f"the kit has {size / 1e6:.0f} MB, over its limit of {MOST_BYTES / 1e6:.0f} MB")
    print(f"{kit} has {size / 1e6:.0f} MB. Copy it to the machine, and there: python3 {kit.name}/run.py")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python-version", default="3.12", help="the other machine's (3.12)")
    options = parser.parse_args()
    build(options.folder, options.python_version)
