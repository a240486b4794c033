"""What a repository already has. Nothing in it is run."""

import re
from dataclasses import dataclass
from pathlib import Path

from tazza_bench.core import options
from tazza_bench.project import discovery, tracked
from tazza_bench.project.declared import PLUGIN
from tazza_bench.project.init import asv_setup, pytest_suite
from tazza_bench.project.init.asv_setup import AsvSetup
from tazza_bench.project.init.pytest_suite import PytestSuite
from tazza_gate import settings
from tazza_gate.checkout.build import is_package
from tazza_gate.checkout.side import INSTALLED
from tazza_gate.system import toml
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository

REQUIREMENTS = "requirements.txt"
SOURCE = ".github/tazza-requirements.txt"


@dataclass(frozen=True)
class ProjectFacts:
    """What decides which files a repository gets."""

    root: Path
    name: str
    files: list[str]  # all that git does not ignore
    package: str | None  # the folder to build, as pip is given it
    dependencies: list[str]  # pip's arguments, for a project that is not built
    pytest: PytestSuite
    asv: list[AsvSetup]  # without the one that tazza writes
    scenarios: list[str]  # the files that declare some
    runtimes: frozenset[str]  # of its models
    has_plugin: bool  # in the `addopts` of its pyproject.toml
    plugin_obstacle: str | None  # why a conftest.py that loads the plugin would break its tests
    pytest_args: tuple[str, ...]  # of the gate's settings
    asv_obstacle: str | None  # why the nightly's workflow would fail with the first of `asv`

    @property
    def has_models(self) -> bool:
        return bool(self.runtimes)


def examine(repository: Repository) -> ProjectFacts:
    """Read the repository's settings and look through its files."""
    root = repository.root
    file = root / tracked.FILE
    rules, runtimes = settings.read(file, "the project"), frozenset(x.runtime for x in tracked.cases(file, "nightly"))
    document = toml.load(file)
    project = toml.table(document, "project")
    listed = project.get("dependencies", [])
    if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
        raise BadInput(f"{file}: the dependencies in [project] must be a list of strings")
    names = repository.git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    names = sorted({name for name in names if name and not any(map(name.count, INSTALLED))})
    sources, asv = [name for name in names if name.endswith(".py")], asv_setup.find(repository, names, SOURCE)
    packages = [".", *(f"./{each.config.repo_subdir}" for each in asv if each.config.repo_subdir)]
    return ProjectFacts(
        root,
        str(project.get("name") or root.name),
        names,
        next((each for each in packages if is_package(root / each)), None),
        listed or (["-r", REQUIREMENTS] if (root / REQUIREMENTS).is_file() else []),
        pytest_suite.find(root, sources),
        asv,
        [each.relative_to(root).as_posix() for each in discovery.files(root)],
        runtimes,
        PLUGIN in str(toml.table(document, "tool", "pytest")),
        next(filter(None, (_plugin_obstacle(root, name) for name in sources)), None),
        rules.pytest_args,
        asv[0].nightly_obstacle(repository) if asv else None,
    )


def _plugin_obstacle(root: Path, name: str) -> str | None:
    try:
        source = (root / name).read_text("utf-8", "replace") if "test" in name else ""
    except OSError:
        return None
    if re.search(r"^\s*(from|import) conftest\b", source, re.MULTILINE):
        return f"{name} imports `conftest` by that name, and would get the wrong one"
    if "/" not in name:  # the plugin comes after this conftest.py, and yields to its options
        return None
    added = re.findall(r"""addoption\(\s*(?:["']-\w["'],\s*)?["'](--[\w-]+)""", source)
    clash = next((each for each in added if each.replace("_", "-") in options.PYTEST_NAMES), None)
    return clash and f"{name} adds the option {clash}, which tazza's plugin has too"
