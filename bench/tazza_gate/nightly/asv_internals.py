"""Everything that tazza takes from asv's Python modules, which are not a public interface.

`require` checks that all of it is there, so that a change in asv is an error, and never a patch that does nothing.
Run as a program, this is asv's command line with some settings replaced and with each commit's own dependencies;
`command` gives its arguments.
"""

import importlib.metadata
import importlib.util
import json
import os
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from tazza_gate.system.errors import BadInput
from tazza_gate.system.scratch import MARK, Scratch

SUPPORTED = "asv>=0.6.6,<0.7"  # as in the `asv` extra of pyproject.toml
USED = (
    "asv.config:Config.from_json",
    "asv.config:Config.load",
    "asv.environment:Environment.build_env_vars",
    "asv.environment:Environment.can_install_project",
    "asv.environment:Environment.dir_name",
    "asv.environment:Environment.env_vars",
    "asv.environment:Environment.find_executable",
    "asv.environment:Environment.install_project",
    "asv.environment:Environment.name",
    "asv.environment:Environment.requirements",
    "asv.environment:get_environments",
    "asv.machine:MachineCollection.get_machine_file_path",
    "asv.main:main",
    "asv.plugin_manager:plugin_manager.import_plugin",
    "asv.results:Results.load",
    "asv.results:get_filename",
)
CHECKOUT = "project"  # the folder of an environment in which asv checks a commit out

AsvMachine = Mapping[str, object]  # asv's description of a machine, recorded with each result; "machine" is its name


@dataclass(frozen=True)
class AsvConfig:
    """The keys of asv.conf.json that tazza reads or replaces, with asv's defaults. asv does not check their types."""

    project: str
    repo: str
    branches: list[str | None]
    benchmark_dir: str
    env_dir: str
    results_dir: str
    html_dir: str
    show_commit_url: str
    plugins: list[str]
    repo_subdir: str
    build_command: list[str] | str | None
    install_command: list[str] | str | None


@dataclass(frozen=True)
class AsvEnvironment:
    name: str
    folder: Path
    variables: Mapping[str, str]
    can_install_project: bool = True

    @property
    def python(self) -> str | None:
        """Its interpreter, if that can run the paired test, which then sees the libraries that asv measured."""
        return str(self.folder) if any(self.folder.glob("lib/*/site-packages/pytest_benchmark")) else None


def require() -> None:
    """Raise BadInput unless asv is installed and has everything that this module uses."""
    if not importlib.util.find_spec("asv"):
        raise BadInput("the nightly needs asv; run: pip install asv virtualenv")
    for name in USED:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            raise _unsupported(f"has no {name.replace(':', '.')}") from None
    from asv.config import Config

    for setting in fields(AsvConfig):
        if not hasattr(Config(), setting.name):
            raise _unsupported(f"has no setting `{setting.name}`")


def read_config(path: Path) -> AsvConfig:
    from asv.config import Config

    loaded = Config.load(str(path))
    return AsvConfig(**{setting.name: getattr(loaded, setting.name) for setting in fields(AsvConfig)})


def environments(path: Path) -> list[AsvEnvironment]:
    """List a configuration's environments, without creating them. Its folder must be the current one."""
    from asv.config import Config
    from asv.environment import get_environments
    from asv.plugin_manager import plugin_manager

    loaded = Config.load(str(path))
    for plugin in loaded.plugins:
        plugin_manager.import_plugin(plugin)
    env_dir = Path(loaded.env_dir).resolve()
    return [
        AsvEnvironment(found.name, env_dir / found.dir_name, dict(found.env_vars), found.can_install_project())
        for found in get_environments(loaded, None, verbose=False)
    ]


def result_file(machine: str, commit: str, environment: str) -> Path:
    """Where asv keeps a result, relative to its `results_dir`."""
    from asv.results import get_filename

    return Path(get_filename(machine, commit, environment))


def can_load_result(file: Path) -> bool:
    """Whether asv can read the file as a result of the machine that its folder is named for."""
    from asv.results import Results

    try:
        Results.load(os.fspath(file), file.parent.name)
    except Exception:  # asv checks no types, so damage can raise anything
        return False
    return True


def command(config: Path, settings: Mapping[str, object], machine_file: Path, words: Sequence[str]) -> list[str]:
    """The command for `asv WORDS`, with `settings` over those of `config`, and `machine_file` for ~/.asv-machine.json.

    asv has no flag for either. A second configuration would not do, since benchmarks find their project by its folder.
    """
    return [sys.executable, "-P", "-m", __name__, str(config), json.dumps(settings), str(machine_file), *words]


def _run_asv(config: str, settings_json: str, machine_file: str, *words: str) -> None:
    require()
    import asv.main
    from asv.config import Config
    from asv.machine import MachineCollection

    settings, from_json = json.loads(settings_json), Config.from_json
    Config.from_json = lambda given: from_json(given | settings)
    MachineCollection.get_machine_file_path = lambda: machine_file
    # Without the settings, asv would write into the store in place, and empty the user's html_dir.
    loaded = Config.load(config)
    if any(getattr(loaded, key, None) != value for key, value in settings.items()):
        raise _unsupported("does not take its settings from Config.from_json")
    if words[0] == "run":
        _install_dependencies_too(Path(config), Path(settings["repo"]))
    sys.argv[1:] = [*words, f"--config={config}"]
    asv.main.main()


def _install_dependencies_too(config: Path, work_tree: Path) -> None:
    """Make asv follow each installation of a commit with that of its dependencies."""
    from asv.environment import Environment

    from tazza_gate.nightly import dependencies

    install_project, settings, done = Environment.install_project, read_config(config), None

    def install(environment: Any, loaded: object, repository: object, commit: str) -> None:
        nonlocal done
        if done == commit:  # asv installs a commit to list its benchmarks, and again to run them
            install_project(environment, loaded, repository, commit)
            return
        done, os.environ[dependencies.STUBS] = None, ""
        install_project(environment, loaded, repository, commit)
        folder = (config.parent / settings.env_dir).resolve() / environment.dir_name
        if not (folder / CHECKOUT).is_dir():
            raise _unsupported(f"has no checkout in {folder / CHECKOUT}")
        installation = dependencies.Installation(
            commit,
            settings.project,
            work_tree,
            start=Path(settings.repo_subdir or config.parent.resolve().relative_to(work_tree)),
            checkout=folder / CHECKOUT,
            environment=folder,
            python=environment.find_executable("python"),
            fixed=[name.removeprefix("pip+") for name, version in environment.requirements.items() if version],
            commands=f"{settings.build_command} {settings.install_command}",
            variables=environment.build_env_vars,
        )
        stubs = dependencies.install(installation, Scratch(Path(os.environ[MARK])))
        done, os.environ[dependencies.STUBS] = commit, str(stubs or "")

    Environment.install_project = install


def _unsupported(problem: str) -> BadInput:
    installed = importlib.metadata.version("asv")
    return BadInput(f"asv {installed} {problem}, which the nightly needs; run: pip install '{SUPPORTED}'")


if __name__ == "__main__":
    try:
        _run_asv(*sys.argv[1:])
    except BadInput as error:
        sys.exit(str(error))
