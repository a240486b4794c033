"""Loads and checks a project's asv configuration, and runs asv's commands on it."""

import contextlib
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from tazza_gate import settings as gate_settings
from tazza_gate.checkout import asv_config
from tazza_gate.checkout.build import is_package
from tazza_gate.nightly import asv_internals, choosing
from tazza_gate.nightly.asv_internals import AsvConfig, AsvEnvironment
from tazza_gate.settings import GateSettings
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import UNSHALLOW, Repository
from tazza_gate.system.scratch import Scratch
from tazza_gate.system.text import first_few

FOLDERS = ("benchmark_dir", "env_dir", "results_dir", "html_dir")
# What each key must be. asv checks none, and fails on a wrong one only when it comes to use it.
KEY_TYPES = {
    "text": (("project", "repo", *FOLDERS), str),
    "a list of names": (("branches",), list[str | None]),
    "a list of versions in quotes": (("pythons",), list[str]),
    "a number of seconds": (("install_timeout",), float),
}


class _OwnKeys(msgspec.Struct):
    """What tazza adds to asv's configuration."""

    pytest_args: tuple[str, ...] = ()  # unless the gate's settings have some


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
    start: Path = Path()  # the folder that the gate runs in, from the repository's root
    settings: GateSettings = field(default_factory=GateSettings)  # the work tree's, which hold for every commit
    python: str | None = None  # of the gate's environment, if the user has named one

    def asv(self, scratch: Scratch, *words: str, **folders: Path) -> tuple[bool, str]:
        """Have asv do WORDS, with `folders` in place of the configuration's. Return its success and its last output."""
        settings = {key: str(path) for key, path in {"repo": self.repository.root, **folders}.items()}
        command = asv_internals.command(self.config, {**settings, "branches": [self.branch]}, words)
        return scratch.run(command, None, variables={"TMPDIR": str(scratch.folder)})  # a killed asv leaves files there


def load(folder: Path, config: Path | None, python: str | None = None, pytest_args: Sequence[str] = ()) -> AsvProject:
    """Load `config`, or else the configuration that is nearest to `folder`. Raise BadInput if a night cannot use it."""
    asv_internals.require()
    config = Path(os.path.abspath(config or _find(folder.resolve())))
    if not os.path.isfile(config):
        raise BadInput(f"there is no file {config}; give --config the path of asv's configuration")
    config = config.parent.resolve() / config.name
    repository = Repository.around(config.parent)
    if repository.is_shallow:
        raise BadInput(f"the nightly needs the whole history, but {UNSHALLOW}")
    with contextlib.chdir(config.parent):
        try:
            read, own = asv_internals.read_config(config), asv_config.read(config, _OwnKeys)
            _check_types(read)
            asv_config.check(config)
            configured = asv_internals.environments(config)
        except BadInput as error:
            raise BadInput(f"asv cannot use {config}: {error}") from None
        except Exception as error:  # asv checks no types, so a wrong one can raise anything
            raise BadInput(f"asv cannot use {config}: {error!s:.300}; see asv's reference for asv.conf.json") from None
        project = _project(config, read, repository)
        suite = Path(read.benchmark_dir.replace("\\", "/")).resolve()
    settings = replace(
        project.settings, pytest_args=(*(pytest_args or project.settings.pytest_args or own.pytest_args),)
    )
    project = replace(project, settings=settings, python=python)
    _check_html_dir(project)
    if read.environment_type != asv_config.GATES_ENVIRONMENT:
        _check_suite(project, suite)
    has_tests = "pytest" in settings.formats and choosing.has_pytest_suite(repository, project.start)
    return replace(project, environments=choosing.choose(configured, read, suite, has_tests, python))


def _find(folder: Path) -> Path:
    """Look in the folder and above it, and then through the repository, as the gate does."""
    root = Repository.around(folder).root
    for parent in (each for each in (folder, *folder.parents) if each.is_relative_to(root)):
        if found := next((parent / name for name in asv_config.STANDARD_NAMES if os.path.isfile(parent / name)), None):
            return found
    files = Repository(root).git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    others = [root / each for each in asv_config.configurations(files) if os.path.isfile(root / each)]
    nearest = [each for each in others if len(each.parts) == len(others[0].parts)]
    if len(nearest) > 1:
        names = first_few([str(each.relative_to(root)) for each in nearest])
        raise BadInput(f"there are several configurations of asv, {names}; choose one with --config")
    if not nearest:
        raise BadInput("there is no asv.conf.json in this repository; run `tazza init` to write one, or give --config")
    return nearest[0]


def _project(config: Path, read: AsvConfig, repository: Repository) -> AsvProject:
    """Describe the project, without its environments. The configuration's folder must be the current one."""
    if is_another_project(read.repo, repository):
        raise BadInput(
            f"the nightly measures the clone that holds {config}, but its `repo` is {read.repo:.200}; "
            'keep the configuration in that project, with "repo": "."'
        )
    start = _start(config, read, repository.root)
    return AsvProject(
        config,
        read.project,
        repository,
        branch=read.branches[0] or "HEAD",
        results_dir=Path(read.results_dir).resolve(),
        html_dir=Path(read.html_dir).resolve(),
        env_dir=Path(read.env_dir).resolve(),
        commit_url=str(read.show_commit_url),
        environments=[],
        start=start.relative_to(repository.root),
        settings=gate_settings.read(start / gate_settings.FILE, "the project"),
    )


def _start(config: Path, read: AsvConfig, root: Path) -> Path:
    """Find the project's folder: the one that asv builds or, if that is no package, the nearest with settings."""
    built = (root / (read.repo_subdir or "")).resolve()
    if not (built.is_dir() and built.is_relative_to(root)):
        raise BadInput(f"`repo_subdir` in {config} is no folder of the repository; give the one with the project")
    if read.repo_subdir or is_package(built):
        return built
    around = (each for each in config.parents if each.is_relative_to(root))
    return next((each for each in around if (each / gate_settings.FILE).is_file()), root)


def _check_types(read: AsvConfig) -> None:
    for wanted, (keys, kind) in KEY_TYPES.items():
        for key in keys:
            with contextlib.suppress(msgspec.ValidationError):
                if msgspec.convert(value := getattr(read, key), kind) and "\\u0000" not in json.dumps(value):
                    continue
            raise BadInput(f"`{key}` should be {wanted}, not {json.dumps(value):.40}")


def _check_suite(project: AsvProject, suite: Path) -> None:
    if not (suite.is_dir() and suite.is_relative_to(project.repository.root)):
        fix = "name the folder of asv's benchmarks, or delete the file and run `tazza init`"
        raise BadInput(f"`benchmark_dir` in {project.config} is no folder of the repository; {fix}")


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


def _check_html_dir(project: AsvProject) -> None:
    html_dir, repository = project.html_dir, project.repository
    kept = (repository.root, project.config, project.results_dir, project.env_dir)
    if any(path.is_relative_to(html_dir) for path in kept) or html_dir.is_relative_to(project.results_dir):
        raise BadInput(f"`asv publish` empties html_dir, so give it a folder of its own in {project.config}")
    if os.path.exists(html_dir) and not html_dir.is_dir():
        raise BadInput(f"html_dir should be a folder, but {html_dir} is a file; choose another")
    if repository.try_git("ls-files", "--", f":(literal){html_dir}"):
        raise BadInput(f"html_dir is written each night, but git tracks files in {html_dir}; choose another")
