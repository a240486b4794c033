"""The commands that fill the measured environment. The project's own versions replace those that tazza asks for."""

import importlib.metadata
import shlex
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement

from tazza_bench.project.init import needs
from tazza_bench.project.init.repository import SOURCE, ProjectFacts

PIP = "python -m pip install --quiet"
GATES_BIN = '"$RUNNER_TEMP/tazza/bin'  # uv goes there, since the suite does not need it

# Of tazza's own requirements, those that the measured process imports:
FOR_SCENARIOS = {
    "msgspec",
    "numpy",
    "packaging",
    "platformdirs",
    "psutil",
    "pytest",
    "pytest-benchmark",
    "threadpoolctl",
}
FOR_MODELS = {"onnx", "protobuf", "scipy"}
FOR_ENGINE = {"llvmlite", "numba", "protobuf", "scipy"}


def commands(project: ProjectFacts, needs_tazza: bool) -> list[str]:
    """Lines for a shell, in the top folder of the repository and with the environment active."""
    found = needs.find(project)
    own = list(_with_uv(found) if "uv.lock" in project.files else _with_pip(project, found))
    # After tazza itself, each `pip install` would complain of the requirements that were left out.
    return [*_pip(for_tazza(project)), *own, *_pip(["--no-deps", "-r", SOURCE])] if needs_tazza else own


def for_tazza(project: ProjectFacts) -> list[str]:
    names = FOR_SCENARIOS | (FOR_MODELS if project.has_models else set())
    names |= FOR_ENGINE if needs.uses_engine(project) else set()
    declared = map(Requirement, importlib.metadata.requires("tazza") or ())
    return sorted({f"{each.name}{each.specifier}" for each in declared if each.name in names})


def is_inert(word: str) -> bool:
    """Whether a word stays as it is in a workflow."""
    return "${{" not in word and word.isprintable()


def _with_pip(project: ProjectFacts, found: needs.Needs) -> Iterator[str]:
    words = [*(word for each in found.lists for word in each.arguments), *found.others]
    extras = ",".join(sorted({each.extra for each in found.lists if each.extra}))
    if "--group" in words:
        yield from _pip(["--upgrade", "pip"])  # the option came with pip 25.1
    yield from _pip(words)
    own = [f"{project.package}[{extras}]" if extras else project.package] if project.package else project.dependencies
    yield from _pip(own)


def _with_uv(found: needs.Needs) -> Iterator[str]:
    """The lock's versions, from the indexes and sources that it names. `--inexact` keeps what pip has installed."""
    unlocked = [word for each in found.lists if not each.for_uv for word in each.arguments]
    yield from _pip([*unlocked, *found.others])
    chosen = shlex.join(filter(is_inert, (each.for_uv for each in found.lists if each.for_uv)))
    yield f'{GATES_BIN}/pip" install --quiet uv'
    sync = '--locked --inexact --no-editable --no-default-groups --active --python "$VIRTUAL_ENV"'
    yield f'{GATES_BIN}/uv" sync --quiet {sync} {chosen}'.rstrip()


def _pip(words: Sequence[str]) -> list[str]:
    return [f"{PIP} {shlex.join(words)}"] if words and all(map(is_inert, words)) else []
