"""Runs a page's examples from top to bottom, as its reader would, in a small repository.

| A block of      | Is                                                                                    |
| python, toml    | Added to the file that its first line names, as `# shop.py`. Other Python is executed |
| sh              | Run line by line. Each must exit 0, or as its comment says: `# exits 1`               |
| anything else   | Output, or data                                                                       |

After a line `# Not run in CI: REASON`, the rest of a block only has its flags parsed.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from support.processes import ROOT
from support.toy import BENCHMARK, HURRIED, SCRIPTED_CLOCK, Toy, library
from tazza_bench.cli import main

NOT_RUN = re.compile(r"^# Not run in CI: \S.*\n", re.MULTILINE)
# The other commands judge timings or start pytest, so each gets a process with the toy's scripted clock.
IN_PROCESS = ("compare", "doctor", "history", "init", "list", "profile", "run", "versus")
HURRIED_TAZZA = [sys.executable, "-P", "-c", HURRIED]
MODELS = {
    "classifier.onnx": "onnx/resnet_script14.onnx",
    "encoder.onnx": "onnx/bert_script14.onnx",
    "ranker": "models/tiny_mlp",
}


def blocks(page):
    """The language of each, the file that it names if any, and its text."""
    return re.findall(r"^```(\w*)\n(?:# ([\w/]+\.(?:py|toml))\b.*\n)?((?:.*\n)*?)```$", page.read_text(), re.MULTILINE)


def commands(text):
    """The lines that run, and those that do not."""
    run, unrun, *_ = *NOT_RUN.split(text.replace("\\\n", ""), maxsplit=1), ""
    return run.splitlines(), unrun.splitlines()


class Reader(Toy):
    """Has a library that got slower between v1.2 and main, a topic branch, a remote, and some models."""

    def __init__(self, folder):
        super().__init__(folder)
        # Each look at this clock takes 10 ms, so code that spends nothing on it has a steady time, too.
        (folder / "clock/sitecustomize.py").write_text(SCRIPTED_CLOCK.replace("1e-9", "0.01"))
        (tazza := folder / "clock/tazza").write_text(f'#!/bin/sh\nexec {shlex.join(HURRIED_TAZZA)} "$@"')
        tazza.chmod(0o755)
        (self.root / "models").mkdir()
        for name, source in MODELS.items():
            (shutil.copy if "." in name else shutil.copytree)(ROOT / "tests/data" / source, self.root / "models" / name)
        suite = {"benchmarks/__init__.py": "", "benchmarks/test_speed.py": BENCHMARK}
        self.git("tag", "v1.2", self.commit({"lib.py": library(0.09), **suite}))
        self.commit({"lib.py": library(0.14)})
        self.git("clone", "--bare", ".", folder / "remote")
        self.git("remote", "add", "--fetch", "origin", folder / "remote")
        self.git("switch", "-c", "topic", "--track", "origin/main")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "GITHUB_"))}
        self.variables = inherited | self.variables
        self.variables |= {f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
        self.variables |= {
            "PATH": os.pathsep.join(map(str, [tazza.parent, Path(sys.executable).parent, os.environ["PATH"]])),
            "PYTHONPATH": os.pathsep.join(map(str, [folder / "clock", ROOT / "engine", ROOT / "bench"])),
            "TAZZA_CACHE_DIR": os.environ.get("TAZZA_CACHE_DIR", os.path.expanduser("~/.cache/tazza")),
            "HOME": str(folder),
            "PYTHONDONTWRITEBYTECODE": "1",  # Python dates it to the second, and two checkouts can fall within one
        }

    def follow(self, page):
        names = {}
        for language, file, text in blocks(page):
            if file:
                with (self.root / file).open("a") as stream:
                    stream.write(text)
            elif language == "python":
                exec(text, names)
            elif language == "sh":
                for line in commands(text)[0]:
                    print("$", line, flush=True)
                    assert self.enter(line) == int((re.findall(r"#.* exits (\d)", line) or [0])[0]), line

    def enter(self, line):
        program, *words = shlex.split(line, comments=True)
        if program == "tazza" and words[0] in IN_PROCESS:
            return main(words)
        return subprocess.run(line, shell=True, env=self.variables, stdin=subprocess.DEVNULL, timeout=600).returncode


def forget():
    """The modules that the examples wrote, and that commands imported into this process."""
    for name in [name for name in sys.modules if name.partition(".")[0] in ("benchmarks", "model", "shop")]:
        del sys.modules[name]
