"""Writes the files that a repository lacks, and says what is left for its owner to do."""

import importlib.util
import json
import os
import platform
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tazza_bench.project import tracked
from tazza_bench.project.declared import PLUGIN
from tazza_bench.project.init import files, source
from tazza_bench.project.init.repository import SOURCE, ProjectFacts, examine
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_text
from tazza_gate.system.git import Repository
from tazza_gate.system.text import first_few

WORKFLOWS = ".github/workflows"
PAGES_MEAN = (
    "each night will replace this repository's whole Pages site, such as its documentation, with the dashboard.\n"
    "  That site is public even if the repository is private, and shows benchmarks' names and commits' subjects."
)


class Outcome(NamedTuple):
    files: list[str]  # all that the repository needs, by path from its top
    written: list[str]  # those of them that were missing
    next_steps: list[str]
    warnings: list[str]


def set_up(folder: Path, given_source: str | None, pages: bool = False) -> Outcome:
    """Set up the repository around `folder`. No file that exists is changed.

    `given_source` is where CI is to get tazza, if that is not where this one came from. With `pages`, the
    dashboard is published to GitHub Pages.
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
    python = platform.python_version().rpartition(".")[0]
    project, is_named = examine(repository), os.path.lexists(root / SOURCE)
    origin = ""
    if given_source is not None or not is_named:
        origin = source.requirement(source.installed() if given_source is None else given_source, root)
    plan = files.planned(project, origin, python, pages)
    if pages and project.asv_obstacle:
        raise BadInput(
            f"--pages needs the nightly, which would fail with {project.asv[0].file}: {project.asv_obstacle}"
        )
    new = [name for name in plan if not os.path.lexists(root / name)]
    for name in new:  # first all the folders, so that an obstacle leaves no half of a setup
        try:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"cannot make the folder of {name}: {error.strerror}; move what is in its way") from None
    for name in new:
        write_text(root / name, plan[name])
    steps, warnings = _steps(project, tracked.FILE in new, pages), _warnings(project, origin, plan, new)
    return Outcome(list(plan), new, list(steps), list(warnings))


def _steps(project: ProjectFacts, has_new_settings: bool, pages: bool) -> Iterator[str]:
    selected = [] if project.pytest_args or has_new_settings else files.selection(project)
    paths = f" -- {shlex.join(selected)}" if selected else ""
    if example := files.example_file(project):
        yield f"Make {example} time your own code. `tazza list` shows it, and `tazza run` times it."
    else:
        yield f"With the environment of your benchmarks active, see what is gated: tazza gate --list{paths}"
    yield f"Commit the files. Then, on a branch with a change: tazza gate{paths}"
    if selected:
        setting = f"pytest_args = {json.dumps(files.pytest_paths(project), ensure_ascii=False)}"
        yield f"So that a plain `tazza gate` selects the same, add to [tool.tazza.gate] in {tracked.FILE}: {setting}"
    if not (night := files.nightly(project)):
        yield "Push to GitHub. Comments start once this is merged."
        return
    if not importlib.util.find_spec("asv"):
        yield f"Install asv, from the top of the repository: pip install -r {SOURCE}"
    config = "" if night.config == files.ASV else f" --config {night.config}"
    yield f"Measure the last commits, and draw their dashboard: tazza nightly{config}{paths if project.asv else ''}"
    yield "Push to GitHub. Comments and nights start once this is merged."
    if pages:
        yield "In the repository's settings on GitHub, set the source of Pages to GitHub Actions."
    elif not (project.root / WORKFLOWS / files.PAGES_WORKFLOW).exists():
        yield "Each night leaves dashboard.html on the branch `results`. `tazza init --pages` would make it public."


def _warnings(project: ProjectFacts, origin: str, plan: dict[str, str], new: list[str]) -> Iterator[str]:
    named = (project.root / SOURCE).read_text("utf-8", "replace") if SOURCE not in new else plan[SOURCE]
    if origin and origin not in named.splitlines():
        yield f"{SOURCE} was left, so --source had no effect; to use it, make its line:\n  {origin}"
    elif "file://" in named:
        yield (
            f"{SOURCE} names a path on this machine, so on GitHub it will fail.\n"
            "  Delete that file and run `tazza init --source git+https://HOST/PATH@COMMIT` with an address of tazza,\n"
            "  or commit tazza's wheel to this repository and give its path as --source."
        )
    for name in sorted(plan.keys() - new):
        if name.endswith(".yml") and not files.mentions(project.root / name, b"tazza", b"nightly-runner.yml"):
            yield f"{name} is not tazza's, so that workflow is missing; rename yours, and run `tazza init` again"
    if project.asv_obstacle:
        yield f"no nightly was set up, since it would fail with {project.asv[0].file}: {project.asv_obstacle}"
    if files.mentions(project.root / WORKFLOWS / "nightly-runner.yml", b"deploy-pages"):
        fix = "delete nightly.yml and nightly-runner.yml there, and run `tazza init` again"
        yield f"with {WORKFLOWS}/nightly-runner.yml as it is, {PAGES_MEAN}\n  For the present workflows, {fix}."
    elif (pages := f"{WORKFLOWS}/{files.PAGES_WORKFLOW}") in new:
        yield f"{PAGES_MEAN}\n  If you do not want that, delete {pages}."
    if folder := source.folder_taken_for_package(origin, project):
        yield f"setuptools may take {folder}/ for a package and refuse to build; keep the wheel in .github/ instead"
    yield from _left_out(project, new)
    conftest = files.conftest(project)
    has_plugin = project.has_plugin or files.mentions(project.root / conftest, PLUGIN.encode())
    if files.needs_plugin(project) and not has_plugin:
        fix = f"{project.plugin_obstacle}; change that, and run `tazza init` again"
        if conftest in plan:
            fix = f"add this to {conftest}:\n\n" + plan[conftest].partition("\n\n")[2].strip()
        yield f"pytest lacks tazza's options, and the gate will not see a model that pyproject.toml lists.\n  {fix}"


def _left_out(project: ProjectFacts, new: list[str]) -> Iterator[str]:
    """Warn of benchmarks that the settings or the workflow of an earlier day do not select."""
    named = [project.root / each for each in project.pytest_args if (project.root / each).exists()]
    holders = [*project.pytest.files, *project.scenarios]
    if named and (missed := [x for x in holders if not any(map((project.root / x).is_relative_to, named))]):
        yield f"`pytest_args` in {tracked.FILE} leaves out {first_few(missed)}, so the gate does too"
    workflow = f"{WORKFLOWS}/performance.yml"
    if workflow not in new and (project.root / workflow).is_file():
        given = re.search(r"INPUT_PYTEST_ARGS: (.*\w.*)", (project.root / workflow).read_text("utf-8", "replace"))
        if given and (missed := [each for each in files.selection(project) if each not in given[1]]):
            yield f"{workflow} leaves out {first_few(missed)}; delete it, and run `tazza init` again"
