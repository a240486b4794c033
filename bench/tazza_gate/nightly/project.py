"""A project as its asv configuration describes it, and asv's commands on it."""

import contextlib
import importlib.util
import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_json
from tazza_gate.system.git import UNSHALLOW, Repository
from tazza_gate.system.scratch import Scratch

FILES = ("asv.conf.json", "asv.conf.jsonc")
MAX_FILE_BYTES = 100_000
KINDS = {str: ("project", "repo", "benchmark_dir", "env_dir", "results_dir", "html_dir"), list: ("branches",)}
LAUNCHER = Path(__file__).with_name("launcher.py")


@dataclass(frozen=True)
class Environment:
    name: str
    folder: Path
    variables: Mapping[str, str]

    @property
    def python(self) -> str | None:
        """Its interpreter, if that can run the paired test, which then sees the libraries that asv measured."""
        return str(self.folder) if any(self.folder.glob("lib/*/site-packages/pytest_benchmark")) else None


@dataclass(frozen=True)
class Project:
    config: Path
    name: str
    repository: Repository
    branch: str
    results: Path
    site: Path
    workshop: Path  # holds the environments
    commit_url: str
    environments: list[Environment]

    def asv(self, room: Scratch, machine: Mapping[str, str], *words: str, **folders: Path) -> tuple[bool, str]:
        """Whether the command succeeded, and the end of its output. `folders` replace those of the configuration."""
        settings = {"repo": str(self.repository.root), **{key: str(path) for key, path in folders.items()}}
        write_json(machines := room.folder / "machines.json", {"version": 1, machine["machine"]: machine})
        command = [sys.executable, "-P", str(LAUNCHER), json.dumps(settings | {"branches": [self.branch]})]
        command += [str(machines), *words, "--no-pull", f"--config={self.config}"]
        return room.run(command, None, variables={"TMPDIR": str(room.folder)})  # a killed asv leaves files there


def load(folder: Path, config: Path | None) -> Project:
    if not importlib.util.find_spec("asv"):
        raise BadInput("the nightly needs asv; run: pip install asv virtualenv")
    config = Path(os.path.abspath(config or _find(folder.resolve())))
    if not os.path.isfile(config):
        raise BadInput(f"there is no file {config}; give --config the path of asv's configuration")
    if config.stat().st_size > MAX_FILE_BYTES:
        raise BadInput(f"{config} is past the limit of {MAX_FILE_BYTES:,} bytes")
    repository = Repository.around(config.parent)
    if repository.is_shallow:
        raise BadInput(f"the nightly needs the whole history, but {UNSHALLOW}")
    try:
        with contextlib.chdir(config.parent):
            project = _described(config, repository)
    except BadInput:
        raise
    except Exception as error:  # asv checks no types, so a wrong one can raise anything
        raise BadInput(f"asv cannot use {config}: {error!s:.300}; see asv's reference for asv.conf.json") from None
    if not project.environments:
        raise BadInput(f"asv finds no environment for {config}; check `pythons`, or run: pip install virtualenv")
    kept = (repository.root, config, project.results, project.workshop)
    if any(each.is_relative_to(project.site) for each in kept) or project.site.is_relative_to(project.results):
        raise BadInput(f"html_dir is replaced each night, so give it a folder of its own in {config}")
    if repository.try_git("ls-files", "--", f":(literal){project.site}"):
        raise BadInput(f"html_dir is replaced each night, but git tracks files in {project.site}; choose another")
    return project


def _find(folder: Path) -> Path:
    for each in (folder, *folder.parents):
        if found := next((each / name for name in FILES if os.path.isfile(each / name)), None):
            return found
    raise BadInput(f"there is no {FILES[0]} in this folder or above it; run the nightly in a clone, or give --config")


def _is_another(repo: str, repository: Repository) -> bool:
    """An address counts as this project's if it ends as a remote's does, which allows for forks and mirrors."""
    if os.path.isdir(repo):
        return Repository(Path(repo)).try_git("rev-parse", "--show-toplevel") != str(repository.root)
    remotes = [repository.git("remote", "get-url", "--", each) for each in repository.git("remote").split()]
    own, *others = (re.split("[/:]", each.rstrip("/"))[-1].removesuffix(".git").lower() for each in (repo, *remotes))
    return own not in (*others, repository.root.name.lower())


def _described(config: Path, repository: Repository) -> Project:
    from asv import environment
    from asv.config import Config
    from asv.plugin_manager import plugin_manager

    try:
        conf: Any = Config.load(str(config))
    except TypeError:
        raise BadInput(f'asv cannot use {config}: it should be an object with "version": 1') from None
    for kind, keys in KINDS.items():
        if wrong := next((key for key in keys if not (isinstance(value := getattr(conf, key), kind) and value)), None):
            wanted = "a list of names" if kind is list else "text"
            raise BadInput(f"asv cannot use {config}: `{wrong}` should be {wanted}, not {json.dumps(value):.40}")
    if _is_another(conf.repo, repository):
        raise BadInput(
            f"the nightly measures the clone that holds {config}, but its `repo` is {conf.repo:.200}; "
            'keep the configuration in that project, with "repo": "."'
        )
    for plugin in conf.plugins:
        plugin_manager.import_plugin(plugin)
    environments = list(environment.get_environments(conf, None, verbose=False))
    if not all(each.can_install_project() for each in environments):
        raise BadInput(f'an existing environment cannot change commits; set environment_type "virtualenv" in {config}')
    results, site, workshop = (Path(each).resolve() for each in (conf.results_dir, conf.html_dir, conf.env_dir))
    return Project(
        config,
        str(conf.project),
        repository,
        conf.branches[0] or "HEAD",
        results,
        site,
        workshop,
        str(conf.show_commit_url),
        [Environment(each.name, workshop / each.dir_name, dict(each.env_vars)) for each in environments],
    )
