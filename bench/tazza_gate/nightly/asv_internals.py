"""Everything that tazza takes from asv's Python modules, which are not a public interface.

`require` checks that all of it is there, so that a change in asv is an error with a fix. Run as a program, this has asv
publish its site or prepare an environment; `command` gives its arguments. by_hand.py, a plugin, has the rest.
"""

import contextlib
import importlib.metadata
import importlib.util
import json
import os
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from tazza_gate.checkout import asv_config
from tazza_gate.checkout.build import BUILD_SECONDS
from tazza_gate.settings import SUITE_FORMATS
from tazza_gate.system.errors import BadInput

SUPPORTED = "asv>=0.6.6,<0.7"  # as in the `asv` extra of pyproject.toml
USED = (
    "asv.commands.publish:Publish.run",
    "asv.config:Config.from_json",
    "asv.console:log.enable",
    "asv.environment:Environment._uninstall_project",
    "asv.environment:Environment.can_install_project",
    "asv.environment:Environment.create",
    "asv.environment:Environment.dir_name",
    "asv.environment:Environment.env_vars",
    "asv.environment:Environment.install_project",
    "asv.environment:Environment.installed_commit_hash",
    "asv.environment:Environment.name",
    "asv.environment:Environment.python",
    "asv.environment:Environment.requirements",
    "asv.environment:get_environments",
    "asv.plugin_manager:plugin_manager.import_plugin",
    "asv.repo:get_repo",
    "asv.results:Results.get_all_result_keys",
    "asv.results:Results.get_result_params",
    "asv.results:Results.load",
    "asv.results:get_filename",
)
HAS_DEPENDENCIES_OF = "tazza-commit"  # the file in an environment's folder that names the commit last installed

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
    environment_type: str | None
    pythons: list[str]
    matrix: dict[str, object]
    install_timeout: float


@dataclass(frozen=True)
class AsvEnvironment:
    """Where benchmarks run: in an environment that asv makes, or in the one that the gate chooses."""

    name: str
    folder: Path | None  # None is the gate's
    variables: Mapping[str, str]
    python_version: str | None = None  # as the configuration gives it
    requirements: Mapping[str, str] = field(default_factory=dict)  # of the matrix. An empty version is any
    formats: tuple[str, ...] = SUITE_FORMATS  # of the suites that run there
    is_optional: bool = False  # the configuration does not ask for it
    note: str | None = None  # why it is used, if that may surprise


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
    loaded = _load(path, {})
    return AsvConfig(**{setting.name: getattr(loaded, setting.name) for setting in fields(AsvConfig)})


def environments(path: Path) -> list[AsvEnvironment]:
    """List those of a configuration's environments that this machine can have, without creating them.

    The configuration's folder must be the current one.
    """
    loaded = _load(path, {})
    env_dir = Path(loaded.env_dir).resolve()
    return [
        AsvEnvironment(found.name, None, dict(found.env_vars))
        if found.tool_name == asv_config.GATES_ENVIRONMENT
        else AsvEnvironment(
            found.name, env_dir / found.dir_name, dict(found.env_vars), found.python, found.requirements
        )
        for found in _environments(loaded)
        if found.can_install_project()
    ]


def _load(path: Path, settings: Mapping[str, object]) -> Any:
    """Make asv's `Config`, with `settings` over those of the file, which is read in any encoding, as by the gate."""
    from asv.config import Config

    content = asv_config.read(path, dict[str, object])
    if content.get("version") != Config.api_version:
        raise BadInput(f'it should have "version": {Config.api_version}')
    return Config.from_json({**content, **settings})


def _import_plugins(loaded: Any) -> None:
    from asv.plugin_manager import plugin_manager

    for plugin in loaded.plugins:
        plugin_manager.import_plugin(plugin)


def _environments(loaded: Any) -> list[Any]:
    from asv.environment import EnvironmentUnavailable, get_environments

    _import_plugins(loaded)
    with contextlib.suppress(EnvironmentUnavailable):
        return list(get_environments(loaded, None, verbose=False)) if loaded.environment_type else []
    return []


def result_file(machine: str, commit: str, environment: str) -> Path:
    """Where asv keeps a result, relative to its `results_dir`."""
    from asv.results import get_filename

    return Path(get_filename(machine, commit, environment))


def parameters_in(file: Path) -> dict[str, list[list[str]]] | None:
    """List the labels of each benchmark's parameters in a result file.

    It is None if asv cannot read the file as a result of the machine that its folder is named for.
    """
    from asv.results import Results

    try:
        loaded = Results.load(os.fspath(file), file.parent.name)
        return {name: loaded.get_result_params(name) for name in loaded.get_all_result_keys()}
    except Exception:  # asv checks no types, so damage can raise anything
        return None


def command(config: Path, settings: Mapping[str, object], words: Sequence[str]) -> list[str]:
    """The command for `publish` or `prepare ENVIRONMENT COMMIT`, with `settings` over those of `config`."""
    return [sys.executable, "-P", "-m", __name__, str(config), json.dumps(settings), *words]


def _main(config: str, settings_json: str, action: str, *words: str) -> None:
    from asv.console import log

    log.enable()
    os.chdir(Path(config).parent)
    loaded = _load(Path(config), json.loads(settings_json))
    if action == "publish":
        _publish(loaded)
    else:
        _prepare(loaded, *words)


def _publish(loaded: Any) -> None:
    from asv.commands.publish import Publish

    _import_plugins(loaded)
    Publish.run(loaded, pull=False)


def _prepare(loaded: Any, name: str, commit: str) -> None:
    """Create an environment, and give it what a commit depends on by installing that commit.

    The project itself is then removed. The gate builds each side's own, and this copy could only stand in for both.
    """
    from asv.repo import get_repo

    loaded.install_timeout = max(loaded.install_timeout, BUILD_SECONDS)
    environment = next(each for each in _environments(loaded) if each.name == name)
    environment.create()
    mark = Path(loaded.env_dir, environment.dir_name, HAS_DEPENDENCIES_OF)
    if environment.installed_commit_hash or not mark.exists() or mark.read_text() != commit:
        mark.unlink(missing_ok=True)
        try:
            environment.install_project(loaded, get_repo(loaded), commit)
        finally:
            environment._uninstall_project()
        mark.write_text(commit)


def _unsupported(problem: str) -> BadInput:
    installed = importlib.metadata.version("asv")
    return BadInput(f"asv {installed} {problem}, which the nightly needs; run: pip install '{SUPPORTED}'")


if __name__ == "__main__":
    _main(*sys.argv[1:])
