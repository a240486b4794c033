"""The text of each file that a project gets."""

import json
import re
import shlex
from collections.abc import Sequence
from importlib import resources
from pathlib import PurePosixPath

from tazza_bench.project import tracked
from tazza_bench.project.init.repository import ProjectFacts

SOURCE = ".github/tazza-requirements.txt"
WORKFLOWS = ("performance.yml", "performance-comment.yml", "nightly.yml", "nightly-runner.yml")
ASV = "asv.conf.json"
PARTS = {
    "calibration": "fixed workloads that tell a slow machine from slow code",
    "pr": "the project's scenarios and models, on each commit",
    "nightly": "the cases that only the nightly has, on the newest commit",
}


def planned(project: ProjectFacts, requirement: str, python: str) -> dict[str, str]:
    """The text of every file that the project needs, by path from the top of the repository."""
    folder, files = suite_folder(project), {SOURCE: _filled("tazza-requirements.txt", SOURCE=requirement)}
    paths = selection(project)
    files[tracked.FILE] = _filled("pyproject.toml.in", PATHS=json.dumps(paths, ensure_ascii=False))
    installs = [["."]] if project.is_package else [project.dependencies] * bool(project.dependencies)
    files |= workflows(python, installs, () if project.pytest_args else paths)
    if example := example_file(project):
        files[example] = _filled("starter.py.in")
    if not project.is_package and (example or project.scenarios) and _holds_only_scenarios(project, folder):
        files[f"{folder}/__init__.py"] = '"""This file makes pytest put the project\'s folder on the path."""\n'
    if needs_plugin(project) and not project.plugin_obstacle:
        files[conftest(project)] = _filled("conftest.py.in")
    files[project.asv_file or ASV] = _asv_configuration(project, f"{folder}/history")
    if not has_own_asv(project):
        files[f"{folder}/history/__init__.py"] = '"""asv\'s benchmark folder. It needs no changes."""\n'
        files |= {f"{folder}/history/{part}.py": _filled("history.py.in", SUBJECT=PARTS[part]) for part in PARTS}
        files[".asv/.gitignore"] = "*\n!/.gitignore\n"
    return files


def workflows(python: str, installs: Sequence[Sequence[str]], paths: Sequence[str]) -> dict[str, str]:
    """The GitHub workflows, by path. Each of `installs` is the arguments of one `pip install`."""
    commands = [f"python -m pip install --quiet {shlex.join(each)}" for each in (["-r", SOURCE], *installs)]
    selected = json.dumps(shlex.join(paths), ensure_ascii=False)
    values = {"PYTHON": python, "INSTALL": f"\n{' ' * 10}".join(commands), "SELECTION": selected}
    values["ARGUMENTS"] = f" -- {shlex.join(paths)}" if paths else ""
    return {f".github/workflows/{name}": _filled(name, **values) for name in WORKFLOWS}


def has_own_asv(project: ProjectFacts) -> bool:
    """Whether asv was set up before tazza came."""
    return bool(project.asv_file) and SOURCE.encode() not in (project.root / str(project.asv_file)).read_bytes()


def suite_folder(project: ProjectFacts) -> str:
    """The folder for tazza's files. asv imports every file of its own, so an older setup's folder is left alone."""
    return tracked.SPARE_FOLDER if has_own_asv(project) else tracked.FOLDER


def needs_plugin(project: ProjectFacts) -> bool:
    """Whether the project has scenarios or models. Plain pytest-benchmark tests need neither the plugin nor tazza."""
    return bool(project.scenarios or project.has_models or example_file(project))


def conftest(project: ProjectFacts) -> str:
    return f"{suite_folder(project)}/conftest.py"


def example_file(project: ProjectFacts) -> str | None:
    """The path of the example scenario, or None if the project has benchmarks of its own.

    It is still named once it has been written, so that a second run lists the same files.
    """
    name = f"{suite_folder(project)}/test_starter.py"
    return (
        name
        if name in project.scenarios or not (project.benchmarks or project.scenarios or project.has_models)
        else None
    )


def selection(project: ProjectFacts) -> list[str]:
    """The top folders that hold benchmarks. The suite's own is there for those that are added later."""
    own = [suite_folder(project)] if needs_plugin(project) or not has_own_asv(project) else []
    found = {PurePosixPath(file).parts[0] for file in (*project.benchmarks, *project.scenarios)}
    return sorted({*own, *(each for each in found if "${{" not in each and each.isprintable())})


def _holds_only_scenarios(project: ProjectFacts, folder: str) -> bool:
    """Whether the folder can become a package. In one, other tests could not import their neighbours by bare names."""
    names = {f"{folder}/{each.name}" for each in (project.root / folder).glob("*.py")}
    return names <= {*project.scenarios, f"{folder}/__init__.py", conftest(project)}


def _asv_configuration(project: ProjectFacts, folder: str) -> str:
    def pip(where: str, *words: str) -> str:
        return f"in-dir={{{where}}} python -m pip install {shlex.join(words)}"

    build, install = [], [pip("conf_dir", "-r", SOURCE)]
    if project.is_package:
        build.append("python -m pip wheel --no-deps --wheel-dir {build_cache_dir} {build_dir}")
        install += [pip("env_dir", "--no-deps", "--force-reinstall", "{wheel_file}"), pip("env_dir", "{wheel_file}")]
    elif project.dependencies:
        install.append(pip("conf_dir", *project.dependencies))
    settings = {
        "version": 1,
        "project": project.name,
        "repo": ".",
        "branches": ["HEAD"],
        "benchmark_dir": folder,
        **{f"{name}_dir": f".asv/{name}" for name in ("env", "results", "html")},
        "environment_type": "virtualenv",
        "launch_method": "spawn",
        "build_command": build,
        "install_command": install,
        "uninstall_command": [],
    }
    return json.dumps(settings, indent=4) + "\n"


def _filled(template: str, **values: str) -> str:
    text = (resources.files(__package__) / "templates" / template).read_text("utf-8")
    return re.sub("@([A-Z]+)@", lambda match: values[match[1]], text)
