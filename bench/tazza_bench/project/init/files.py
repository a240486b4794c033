"""The text of each file that a project gets."""

import itertools
import json
import re
import shlex
from collections.abc import Sequence
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tazza_bench.project import tracked
from tazza_bench.project.declared import PLUGIN
from tazza_bench.project.init import measured
from tazza_bench.project.init.measured import is_inert
from tazza_bench.project.init.repository import SOURCE, ProjectFacts
from tazza_gate.checkout import asv_config

GATE_WORKFLOWS = ("performance.yml", "performance-comment.yml")
NIGHTLY_WORKFLOWS = ("nightly.yml", "nightly-runner.yml")
PAGES_WORKFLOW = "nightly-pages.yml"
ASV = "asv.conf.json"
ASV_PLUGIN = "tazza_bench.asv_plugin"


class NightlyPaths(NamedTuple):
    """asv's configuration, and the folders that it names."""

    config: str = ASV
    results: str = ".asv/results"
    html: str = ".asv/html"


OWN_NIGHTLY = NightlyPaths()


def planned(project: ProjectFacts, requirement: str, python: str, pages: bool) -> dict[str, str]:
    """The text of every file that the project needs, by path from the top of the repository."""
    folder, files = suite_folder(project), {SOURCE: _filled("tazza-requirements.txt", SOURCE=requirement)}
    files[tracked.FILE] = _filled("pyproject.toml.in", PATHS=json.dumps(pytest_paths(project), ensure_ascii=False))
    paths, has_submodules = () if project.pytest_args else selection(project), ".gitmodules" in project.files
    is_asvs_alone = bool(project.asv) and project.asv[0].makes_own_environment(python) and not pytest_paths(project)
    installs = measured.commands(project, needs_plugin(project))
    files |= workflows(python, installs, paths, nightly(project), has_submodules, not is_asvs_alone, pages)
    if example := example_file(project):
        files[example] = _filled("starter.py.in")
    if not project.package and (example or project.scenarios) and _holds_only_scenarios(project, folder):
        files[f"{folder}/__init__.py"] = '"""This file makes pytest put the project\'s folder on the path."""\n'
    if needs_plugin(project) and not project.plugin_obstacle:
        files[conftest(project)] = _filled("conftest.py.in")
    if not project.asv:
        files[ASV] = _asv_configuration(project)
        files[".asv/.gitignore"] = "*\n!/.gitignore\n"
    return files


def workflows(
    python: str,
    installs: Sequence[str],
    paths: Sequence[str],
    night: NightlyPaths | None = OWN_NIGHTLY,
    has_submodules: bool = False,
    night_installs: bool = False,
    pages: bool = False,
) -> dict[str, str]:
    """The GitHub workflows, by path. `installs` are the commands that fill the measured environment.

    The nightly's workflow runs those too if `night_installs`. It need not where asv makes the environment.
    """
    step = _filled("measured-step.yml.in", INSTALL=f"\n{' ' * 10}".join(installs or ["# The suite needs no package."]))
    values = {"PYTHON": python, "MEASURED": step, "NIGHTMEASURED": step * night_installs}
    values["SELECTION"] = json.dumps(shlex.join(paths), ensure_ascii=False)
    values["ARGUMENTS"] = f" -- {shlex.join(paths)}" if paths else ""
    values["SUBMODULES"] = f"\n{' ' * 10}submodules: recursive" if has_submodules else ""
    values |= {name.upper(): path for name, path in night._asdict().items()} if night else {}
    names = (*GATE_WORKFLOWS, *NIGHTLY_WORKFLOWS, *[PAGES_WORKFLOW] * pages) if night else GATE_WORKFLOWS
    return {f".github/workflows/{name}": _filled(name, **values) for name in names}


def nightly(project: ProjectFacts) -> NightlyPaths | None:
    """What the nightly runs on, or None if it would fail."""
    if not project.asv:
        return OWN_NIGHTLY
    setup = project.asv[0]
    paths = NightlyPaths(setup.file, setup.path(setup.config.results_dir), setup.path(setup.config.html_dir))
    return None if project.asv_obstacle else paths


def suite_folder(project: ProjectFacts) -> str:
    """The folder for tazza's files. asv imports every file of its own, so an older setup's folder is left alone."""
    free = [x for x in tracked.FOLDERS if not any(PurePosixPath(each.folder).is_relative_to(x) for each in project.asv)]
    holding = (folder for folder in free if any(each.startswith(f"{folder}/") for each in project.scenarios))
    earlier = (folder for folder in free if mentions(project.root / folder / "conftest.py", PLUGIN.encode()))
    return next(itertools.chain(earlier, holding, free), tracked.FOLDERS[0])


def needs_plugin(project: ProjectFacts) -> bool:
    """Whether the project has scenarios or models. Other benchmarks need neither the plugin nor tazza."""
    return bool(project.scenarios or project.has_models or example_file(project))


def conftest(project: ProjectFacts) -> str:
    return f"{suite_folder(project)}/conftest.py"


def example_file(project: ProjectFacts) -> str | None:
    """The path of the example scenario, or None if the project has benchmarks of its own.

    It is still named once it has been written, so that a second run lists the same files.
    """
    name = f"{suite_folder(project)}/test_starter.py"
    others = [*project.pytest.files, *project.scenarios, *(module for each in project.asv for module in each.modules)]
    return name if name in project.scenarios or not (others or project.has_models) else None


def pytest_paths(project: ProjectFacts) -> list[str]:
    """The paths in which pytest finds all benchmarks. tazza's own folder is there for those that are added later."""
    own = [suite_folder(project)] if needs_plugin(project) else []
    found = {*own, *project.pytest.paths, *(PurePosixPath(file).parts[0] for file in project.scenarios)}
    outermost = (each for each in found if found.isdisjoint(map(str, PurePosixPath(each).parents)))
    return sorted(filter(is_inert, outermost))


def selection(project: ProjectFacts) -> list[str]:
    """The paths to give the gate. On its command line they also select among asv's suites, so those are named too."""
    paths = pytest_paths(project)
    if paths == project.pytest.testpaths and not project.has_models:
        return []
    folders = {each.folder for each in project.asv if each.modules and paths and is_inert(each.folder)}
    return sorted({*paths, *folders})


def mentions(file: Path, *words: bytes) -> bool:
    return file.is_file() and any(word in file.read_bytes() for word in words)


def _holds_only_scenarios(project: ProjectFacts, folder: str) -> bool:
    """Whether the folder can become a package. In one, other tests could not import their neighbours by bare names."""
    names = {f"{folder}/{each.name}" for each in (project.root / folder).glob("*.py")}
    return names <= {*project.scenarios, f"{folder}/__init__.py", conftest(project)}


def _asv_configuration(project: ProjectFacts) -> str:
    """Configure asv to measure as the gate does. It names the suite's paths if the gate's settings cannot."""
    settings: dict[str, object] = {
        "version": 1,
        "project": project.name,
        "repo": ".",
        "branches": ["HEAD"],
        "plugins": [f".{ASV_PLUGIN}"],  # without the dot, asv would look only among its own
        "environment_type": asv_config.GATES_ENVIRONMENT,
        **{f"{name}_dir": f".asv/{name}" for name in ("env", "results", "html")},
    }
    if (project.root / tracked.FILE).exists() and not project.pytest_args and (paths := selection(project)):
        settings["pytest_args"] = paths
    return json.dumps(settings, indent=4) + "\n"


def _filled(template: str, **values: str) -> str:
    text = (resources.files(__package__) / "templates" / template).read_text("utf-8")
    return re.sub("@([A-Z]+)@", lambda match: values[match[1]], text)
