"""Loads and checks a project's asv configuration, and runs asv's commands on it."""

import contextlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from tazza_gate.nightly import asv_internals
from tazza_gate.nightly.asv_internals import AsvConfig, AsvEnvironment, AsvMachine
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_json
from tazza_gate.system.git import UNSHALLOW, Repository
from tazza_gate.system.scratch import Scratch

FILES = ("asv.conf.json", "asv.conf.jsonc")
MAX_FILE_BYTES = 100_000  # ten times asv's own template, with all of its comments
KEY_TYPES = {str: ("project", "repo", "benchmark_dir", "env_dir", "results_dir", "html_dir"), list: ("branches",)}


@dataclass(frozen=True)
class AsvProject:
    config: Path
    name: str
    repository: Repository
    branch: str
    results_dir: Path
    html_dir: Path
    env_dir: Path
    commit_url: str
    environments: list[AsvEnvironment]

    def asv(self, scratch: Scratch, machine: AsvMachine | None, *words: str, **folders: Path) -> tuple[bool, str]:
        """Run `asv WORDS`, with `folders` in place of the configuration's. Return its success and its last output."""
        settings = {key: str(path) for key, path in {"repo": self.repository.root, **folders}.items()}
        machine_file = scratch.folder / "machines.json"
        write_json(machine_file, {"version": 1, **({machine["machine"]: machine} if machine else {})})
        command = asv_internals.command(
            self.config, {**settings, "branches": [self.branch]}, machine_file, [*words, "--no-pull"]
        )
        return scratch.run(command, None, variables={"TMPDIR": str(scratch.folder)})  # a killed asv leaves files there


def load(folder: Path, config: Path | None) -> AsvProject:
    """Load `config`, or else the configuration in `folder` or above it. Raise BadInput if a night cannot use it."""
    asv_internals.require()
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
            project = _read(config, repository)
    except BadInput:
        raise
    except Exception as error:  # asv checks no types, so a wrong one can raise anything
        raise BadInput(f"asv cannot use {config}: {error!s:.300}; see asv's reference for asv.conf.json") from None
    _check_environments(project)
    _check_html_dir(project)
    return project


def _find(folder: Path) -> Path:
    for parent in (folder, *folder.parents):
        if found := next((parent / name for name in FILES if os.path.isfile(parent / name)), None):
            return found
    raise BadInput(f"there is no {FILES[0]} in this folder or above it; run the nightly in a clone, or give --config")


def _read(config: Path, repository: Repository) -> AsvProject:
    try:
        settings = asv_internals.read_config(config)
    except TypeError:
        raise BadInput(f'asv cannot use {config}: it should be an object with "version": 1') from None
    _check_types(config, settings)
    if is_another_project(settings.repo, repository):
        raise BadInput(
            f"the nightly measures the clone that holds {config}, but its `repo` is {settings.repo:.200}; "
            'keep the configuration in that project, with "repo": "."'
        )
    return AsvProject(
        config,
        settings.project,
        repository,
        branch=settings.branches[0] or "HEAD",
        results_dir=Path(settings.results_dir).resolve(),
        html_dir=Path(settings.html_dir).resolve(),
        env_dir=Path(settings.env_dir).resolve(),
        commit_url=str(settings.show_commit_url),
        environments=asv_internals.environments(config),
    )


def _check_types(config: Path, settings: AsvConfig) -> None:
    for kind, keys in KEY_TYPES.items():
        for key in keys:
            if not (isinstance(value := getattr(settings, key), kind) and value):
                wanted = "a list of names" if kind is list else "text"
                raise BadInput(f"asv cannot use {config}: `{key}` should be {wanted}, not {json.dumps(value):.40}")


def is_another_project(repo: str, repository: Repository) -> bool:
    """Whether asv's `repo` names something other than this clone.

    An address counts as this project's if it ends as a remote's does, which allows for forks and mirrors.
    """

    def last_part(address: str) -> str:
        return re.split("[/:]", address.rstrip("/"))[-1].removesuffix(".git").lower()

    if os.path.isdir(repo):
        return Repository(Path(repo)).try_git("rev-parse", "--show-toplevel") != str(repository.root)
    remotes = [repository.git("remote", "get-url", "--", remote) for remote in repository.git("remote").split()]
    return last_part(repo) not in (*map(last_part, remotes), repository.root.name.lower())


def _check_environments(project: AsvProject) -> None:
    config = project.config
    if not project.environments:
        raise BadInput(f"asv finds no environment for {config}; check `pythons`, or run: pip install virtualenv")
    if not all(environment.can_install_project for environment in project.environments):
        raise BadInput(f'an existing environment cannot change commits; set environment_type "virtualenv" in {config}')


def _check_html_dir(project: AsvProject) -> None:
    html_dir, repository = project.html_dir, project.repository
    kept = (repository.root, project.config, project.results_dir, project.env_dir)
    if any(path.is_relative_to(html_dir) for path in kept) or html_dir.is_relative_to(project.results_dir):
        raise BadInput(f"`asv publish` empties html_dir, so give it a folder of its own in {project.config}")
    if os.path.exists(html_dir) and not html_dir.is_dir():
        raise BadInput(f"html_dir should be a folder, but {html_dir} is a file; choose another")
    if repository.try_git("ls-files", "--", f":(literal){html_dir}"):
        raise BadInput(f"html_dir is written each night, but git tracks files in {html_dir}; choose another")
