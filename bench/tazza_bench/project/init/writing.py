"""Writes the files that a repository lacks, and says what is left for its owner to do."""

import importlib.util
import os
import platform
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tazza_bench.project import tracked
from tazza_bench.project.declared import PLUGIN
from tazza_bench.project.init import files, source
from tazza_bench.project.init.repository import ProjectFacts, examine
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_text
from tazza_gate.system.git import Repository


class Outcome(NamedTuple):
    files: list[str]  # all that the repository needs, by path from its top
    written: list[str]  # those of them that were missing
    next_steps: list[str]
    warnings: list[str]


def set_up(folder: Path, given_source: str | None) -> Outcome:
    """Set up the repository around `folder`. No file that exists is changed.

    `given_source` is where CI is to get tazza, if that is not where this one came from.
    """
    try:
        repository = Repository.around(folder)
    except BadInput as error:
        raise BadInput(f"{str(error).partition(';')[0]}; run this in your repository, or after `git init`") from None
    if (root := repository.root) != (nearest := tracked.project_root(folder.resolve())):
        inner = nearest.relative_to(root).as_posix()
        raise BadInput(
            f"init sets up only the top of a repository, and this project is in {inner}/.\n"
            "  `tazza gate` works here without it. In CI, run that in this folder, or use tazza's action with\n"
            f"  `working-directory: {inner}`. For the nightly too, keep the benchmarks in {root}, and run init there."
        )
    project, is_named = examine(repository), os.path.lexists(root / files.SOURCE)
    origin = ""
    if given_source is not None or not is_named:
        origin = source.requirement(source.installed() if given_source is None else given_source, root)
    plan = files.planned(project, origin, platform.python_version().rpartition(".")[0])
    new = [name for name in plan if not os.path.lexists(root / name)]
    for name in new:  # first all the folders, so that an obstacle leaves no half of a setup
        try:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"cannot make the folder of {name}: {error.strerror}; move what is in its way") from None
    for name in new:
        write_text(root / name, plan[name])
    steps, warnings = _steps(project, tracked.FILE in new), _warnings(project, origin, plan, new)
    return Outcome(list(plan), new, list(steps), list(warnings))


def _steps(project: ProjectFacts, has_new_settings: bool) -> Iterator[str]:
    paths = "" if project.pytest_args or has_new_settings else f" -- {shlex.join(files.selection(project))}"
    if example := files.example_file(project):
        yield f"Make {example} time your own code. `tazza list` shows it, and `tazza run` times it."
    yield f"Commit the files. Then, on a branch with a change: tazza gate{paths}"
    if not importlib.util.find_spec("asv"):
        yield f"Install asv, from the top of the repository: pip install -r {files.SOURCE}"
    yield f"Measure the history, and draw its dashboard: tazza nightly{paths}"
    yield "On GitHub, set the source of Pages to GitHub Actions, and push. Comments start once this is merged."


def _warnings(project: ProjectFacts, origin: str, plan: dict[str, str], new: list[str]) -> Iterator[str]:
    named = (
        (project.root / files.SOURCE).read_text("utf-8", "replace") if files.SOURCE not in new else plan[files.SOURCE]
    )
    if origin and origin not in named.splitlines():
        yield f"{files.SOURCE} was left, so --source had no effect; to use it, make its line:\n  {origin}"
    elif "file://" in named:
        yield (
            f"{files.SOURCE} names a path on this machine. asv can use it here, but on GitHub it will fail.\n"
            "  Delete that file and run `tazza init --source git+https://HOST/PATH@COMMIT` with an address of tazza,\n"
            "  or commit tazza's wheel to this repository and give its path as --source."
        )
    for name in sorted(plan.keys() - new):
        if name.endswith(".yml") and not _mentions(project.root / name, b"tazza", b"nightly-runner.yml"):
            yield f"{name} is not tazza's, so that workflow is missing; rename yours, and run `tazza init` again"
    if files.has_own_asv(project):
        yield f"{project.asv_file} was there already, so the nightly times its benchmarks, and no scenario or model"
    elif not files.needs_plugin(project):
        yield (
            "the gate times your pytest-benchmark tests, but the nightly fails without a scenario or a model.\n"
            "  Add one to benchmarks/ (see docs/writing-scenarios.md in tazza), or delete the two nightly workflows."
        )
    conftest = files.conftest(project)
    if files.needs_plugin(project) and not (project.has_plugin or _mentions(project.root / conftest, PLUGIN.encode())):
        fix = f"{project.plugin_obstacle}; change that, and run `tazza init` again"
        if conftest in plan:
            fix = f"add this to {conftest}:\n\n" + plan[conftest].partition("\n\n")[2].strip()
        yield f"pytest lacks tazza's options, and the gate will not see a model that pyproject.toml lists.\n  {fix}"


def _mentions(file: Path, *words: bytes) -> bool:
    return file.is_file() and any(word in file.read_bytes() for word in words)
