"""What the workflow must install for a project's own suite, taken from what the project declares."""

import ast
import contextlib
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from packaging.utils import canonicalize_name

from tazza_bench.project.init import pytest_suite
from tazza_bench.project.init.repository import SOURCE, ProjectFacts
from tazza_bench.scenarios.inference import ENGINE
from tazza_gate.checkout.dependencies import declared, requirements_file
from tazza_gate.checkout.dependencies.files import File
from tazza_gate.checkout.dependencies.requirement import Kind
from tazza_gate.probe.formats import pytest_sources
from tazza_gate.system import toml
from tazza_gate.system.errors import BadInput

BENCHMARK, CODSPEED = "pytest-benchmark", "pytest-codspeed"
PURPOSES = ("bench|perf|codspeed", "test")  # in the label of a list, the best first
ENGINE_USE = re.compile(r"\b(import|from) tazza\b|\bworkspace\b")
NAME = re.compile(r"[A-Za-z0-9][\w.-]*")


class RequirementList(NamedTuple):
    """A dependency group, an extra, a requirements file or the like."""

    label: str
    names: set[str]
    arguments: list[str]  # for pip
    extra: str | None = None  # it is then installed with the project, and has no arguments
    for_uv: str = ""  # the option of `uv sync`, if uv's lock holds it


class Needs(NamedTuple):
    lists: list[RequirementList]
    others: list[str]  # requirements that neither those nor the project provide


def find(project: ProjectFacts) -> Needs:
    """What the measured environment needs, apart from the project and tazza."""
    lists, imported = list(_lists(project)), _imported(project)
    chosen = _for_pytest(lists) if project.pytest.files else []
    parts = {canonicalize_name(part) for module in imported for part in module.split(".")}
    chosen += [each for each in lists if each.extra and each.label in parts and _rank(each) == len(PURPOSES)]
    provided = {canonicalize_name(project.name), *_names(project.dependencies), *(x for c in chosen for x in c.names)}

    known = {name for each in lists for name in each.names}
    top_modules = {canonicalize_name(each.partition(".")[0]) for each in imported}
    wanted: dict[str, str] = {name: name for name in sorted(top_modules & known)}
    if project.pytest.files:
        needs_codspeed = project.pytest.needs_codspeed or (CODSPEED in known and BENCHMARK not in provided)
        wanted |= {name: name for name in ("pytest", CODSPEED if needs_codspeed else BENCHMARK)}
    builds = sorted(_build_of(runtime, known | provided) for runtime in project.runtimes - {ENGINE})
    wanted |= {name: name for name in builds}
    wanted |= dict(_of_asv(project, known | top_modules))

    return Needs(chosen, [line for name, line in wanted.items() if name not in provided])


def uses_engine(project: ProjectFacts) -> bool:
    """Whether a model runs on tazza's engine, or a scenario's file imports that or asks for its `workspace`."""
    sources = (pytest_sources.read(project.root / file) for file in project.scenarios)
    return ENGINE in project.runtimes or any(map(ENGINE_USE.search, sources))


def _build_of(runtime: str, declared: Collection[str]) -> str:
    """The distribution of a runtime. ONNX Runtime has several, which would overwrite each other."""
    return next((name for name in (f"{runtime}-gpu", f"{runtime}-openvino") if name in declared), runtime)


def _for_pytest(lists: Collection[RequirementList]) -> list[RequirementList]:
    """The list that the project runs its benchmarks with: one that names their plugin, or else its tests'."""
    naming = [each for each in lists if each.names & {BENCHMARK, CODSPEED}]
    naming = naming or [each for each in lists if "pytest" in each.names and _rank(each) < len(PURPOSES)]
    return sorted(naming, key=lambda each: (_rank(each), len(each.names)))[:1]


def _rank(one: RequirementList) -> int:
    return next((rank for rank, words in enumerate(PURPOSES) if re.search(words, one.label)), len(PURPOSES))


def _of_asv(project: ProjectFacts, on_pypi: Collection[str]) -> Iterator[tuple[str, str]]:
    """The packages in asv's matrices. conda has names of its own, so those count only if the project shows them."""
    for setup in project.asv:
        is_for_pip = setup.config.environment_type in (None, "virtualenv", "uv", "existing")
        for written, version in setup.matrix_requirements():
            name = written.removeprefix("pip+")
            if NAME.fullmatch(name) and (is_for_pip or name != written or canonicalize_name(name) in on_pypi):
                is_version = re.fullmatch(r"\d[\w.*]*", version)
                suffix = "" if is_for_pip or name != written or version.endswith("*") else ".*"  # as conda reads it
                yield canonicalize_name(name), f"{name}=={version}{suffix}" if is_version else name


def _imported(project: ProjectFacts) -> set[str]:
    """The modules that the benchmarks and their conftest.py files import."""
    conftests = {str(folder / "conftest.py") for file in project.pytest.files for folder in PurePosixPath(file).parents}
    files = {
        *project.pytest.files,
        *project.scenarios,
        *conftests,
        *(module for setup in project.asv for module in setup.modules),
    }
    found = set()
    for node in (node for file in files for node in ast.walk(pytest_suite.parse(project.root / file, b"import"))):
        if isinstance(node, ast.Import):
            found |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            found |= {f"{node.module}.{each.name}" for each in node.names}
    return found


def _lists(project: ProjectFacts) -> Iterator[RequirementList]:
    document = toml.load(project.root / "pyproject.toml")
    groups = toml.table(document, "dependency-groups")
    for label in groups:
        yield RequirementList(label, _names(_of_group(groups, label)), ["--group", label], for_uv=f"--group={label}")
    for label, value in toml.table(document, "project", "optional-dependencies").items():
        lines = _texts(value)
        is_built = project.package == "."
        arguments, extra = ([], label) if is_built else (lines, None)
        yield RequirementList(label, _names(lines), arguments, extra, f"--extra={label}")
    lines = _texts(toml.table(document, "tool", "uv").get("dev-dependencies"))
    yield RequirementList("dev", _names(lines), lines, for_uv="--group=dev")
    others = {
        **toml.table(document, "tool", "pdm", "dev-dependencies"),
        **{x: toml.table(env).get("dependencies") for x, env in toml.table(document, "tool", "hatch", "envs").items()},
    }
    poetry = toml.table(document, "tool", "poetry")  # pip cannot read its versions
    others |= {label: list(toml.table(each, "dependencies")) for label, each in toml.table(poetry, "group").items()}
    others["dev-dependencies"] = list(toml.table(poetry, "dev-dependencies"))
    yield from (RequirementList(label, _names(_texts(value)), _texts(value)) for label, value in others.items())
    for file in project.files:
        is_near = file.count("/") <= declared.MAX_DEPTH and declared.OTHER_PURPOSES.isdisjoint(file.split("/"))
        if is_near and declared.REQUIREMENTS_FILE.search(file) and file != SOURCE and "constraint" not in file:
            yield RequirementList(file, _names_in_file(project.root, file), ["-r", file])


def _of_group(groups: toml.Table, label: str) -> Iterator[str]:
    """A group's requirements, with those of the groups that it includes."""
    labels = [label]
    for entries in (groups.get(each) for each in labels):
        yield from _texts(entries)
        included = (toml.table(each).get("include-group") for each in (entries if isinstance(entries, list) else ()))
        labels += [each for each in included if isinstance(each, str) and each not in labels]


def _names_in_file(root: Path, file: str) -> set[str]:
    with contextlib.suppress(BadInput):
        contents = requirements_file.read(File(root / file, root, root, {}), Kind.REQUIRED, root)
        return {each.name for each in contents.requirements if each.kind == Kind.REQUIRED}
    return set()


def _texts(value: object) -> list[str]:
    return [each for each in value if isinstance(each, str) and NAME.match(each)] if isinstance(value, list) else []


def _names(lines: Iterable[str]) -> set[str]:
    return {canonicalize_name(name[0]) for name in map(NAME.match, lines) if name}
