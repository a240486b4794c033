"""Finds a repository's own asv setups, and tells whether the nightly's workflow can run one."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import msgspec

from tazza_gate.checkout import asv_config
from tazza_gate.nightly.project import is_another_project
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository

PLAIN_PATH = re.compile(r"\w[\w./-]*|\.\w[\w./-]*", re.ASCII)  # which needs no quoting in a workflow


class Config(msgspec.Struct):
    """The keys that decide what is written, with asv's defaults."""

    repo: str = ""
    repo_subdir: str | None = None
    benchmark_dir: str = "benchmarks"
    results_dir: str = "results"
    html_dir: str = "html"
    environment_type: str | None = None
    pythons: list[str] | None = None
    branches: list[str | None] | None = None
    matrix: dict[str, object] | None = None


@dataclass(frozen=True)
class AsvSetup:
    """Its paths are from the top of the repository."""

    file: str
    config: Config
    modules: list[str]  # in its folder of benchmarks; none if they hold no benchmark

    def path(self, written: str) -> str:
        return os.path.normpath(PurePosixPath(self.file).parent / written.replace("\\", "/"))

    @property
    def folder(self) -> str:
        return self.path(self.config.benchmark_dir)

    def makes_own_environment(self, python: str) -> bool:
        """Whether asv can make its environment in the nightly's workflow, which has only the version `python`."""
        has_python = not self.config.pythons or python in self.config.pythons
        return bool(self.modules) and self.config.environment_type == "virtualenv" and has_python

    def nightly_obstacle(self, repository: Repository) -> str | None:
        """Why the nightly's workflow would fail with this setup."""
        config, folders = self.config, [self.path(self.config.results_dir), self.path(self.config.html_dir)]
        is_local = (repository.root / self.path(config.repo)).is_dir()
        if not (repository.root / self.folder).is_dir():
            return f"there is no folder {self.folder}/, which is its `benchmark_dir`"
        if not config.repo or is_another_project(
            str(repository.root / self.path(config.repo)) if is_local else config.repo, repository
        ):
            return "its `repo` is not this repository"
        if (branch := (config.branches or [None])[0]) and not repository.find(branch):
            return f"there is no branch {branch:.40}, which is the first of its `branches`"
        if not all(map(PLAIN_PATH.fullmatch, [self.file, *folders])):
            return "its own path, `results_dir` and `html_dir` must be plain paths inside the repository"
        if repository.try_git("ls-files", "--", *folders):
            return "git tracks files in its `results_dir` or `html_dir`"
        return None

    def matrix_requirements(self) -> Iterator[tuple[str, str]]:
        """The name and the first version of each package in the matrix. `pip+` is left on a name."""
        matrix = self.config.matrix or {}
        table = matrix.get("req", {key: value for key, value in matrix.items() if key not in ("env", "env_nobuild")})
        for name, versions in table.items() if isinstance(table, dict) else ():
            if (first := next(iter(versions), "") if isinstance(versions, list) else versions) is not None:
                yield name, str(first)


def find(repository: Repository, files: list[str], own_mark: str) -> list[AsvSetup]:
    """The setups that the gate would run, the nearest first. A configuration that has `own_mark` in it is tazza's."""
    found, root = [], repository.root
    for file in asv_config.configurations([each for each in files if (root / each).is_file()]):
        is_near = len(file.parts) <= 2  # one that lies deeper may be a test's data
        try:
            config = asv_config.read(root / file, Config)
        except BadInput as error:
            if is_near:
                raise BadInput(f"{file}: {error}; mend that, since the gate needs it too") from None
            continue
        setup = AsvSetup(str(file), config, [])
        is_tazzas = config.environment_type == asv_config.GATES_ENVIRONMENT
        is_tazzas |= own_mark.encode() in (root / file).read_bytes()
        if (is_near or setup.path(config.repo) == ".") and not is_tazzas:
            found.append(AsvSetup(str(file), config, _modules(repository, files, setup.folder)))
    return found


def _modules(repository: Repository, files: Sequence[str], folder: str) -> list[str]:
    inside = [each for each in files if each.endswith(".py") and PurePosixPath(each).is_relative_to(folder)]
    return inside if any(asv_config.may_hold_benchmarks(repository.root / each) for each in inside) else []
