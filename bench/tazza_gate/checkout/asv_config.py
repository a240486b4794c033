"""Finds a side's asv suites from their configurations."""

import contextlib
import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Annotated, TypeVar

import msgspec

from tazza_gate.checkout.side import Side
from tazza_gate.system.errors import BadInput

STANDARD_NAMES = ("asv.conf.json", "asv.conf.jsonc")
OTHER_NAMES = ("asv*.conf*.json", "asv*.conf*.jsonc")  # such as asv.ci.conf.json. They count where no standard one is
MAX_FILE_BYTES = 100_000  # ten times asv's own template, with all of its comments
MIRROR = re.compile(rb"(?m)^(from|import) tazza_bench(\.asv\b| import asv\b)")
OWN_BENCHMARK = re.compile(rb"(?im)^\s*def (time|timeraw|peakmem|mem|track)")
ANY_BENCHMARK = re.compile(rb"\b(time|timeraw|mem|peakmem|track)_|\bdef (Time|Timeraw|Mem|PeakMem|Track)[A-Z_]")
GATES_ENVIRONMENT = "tazza"  # the `environment_type` of tazza's plugin for asv, which needs no `benchmark_dir`
OWN_VARIABLES = re.compile(r"PYTHON.*|PATH|TMPDIR|PWD")  # the gate sets these for each side

Schema = TypeVar("Schema")


class _Config(msgspec.Struct):
    """The keys that matter to the gate, with asv's defaults."""

    project: str = "project"
    repo: str | None = None
    repo_subdir: str | None = None
    benchmark_dir: str | None = None
    environment_type: str | None = None
    default_benchmark_timeout: Annotated[float, msgspec.Meta(ge=0)] | None = None
    launch_method: str | None = None
    matrix: dict[str, object] | None = None

    @property
    def has_suite(self) -> bool:
        return self.benchmark_dir is not None or self.environment_type != GATES_ENVIRONMENT


@dataclass(frozen=True)
class AsvSuite:
    """Its paths are from the repository's root."""

    config: str
    folder: str
    package: str = "."  # the folder of the project that it measures
    timeout: float | None = None  # for the benchmarks that have none of their own
    spawns: bool = False  # its processes must not be forked
    variables: dict[str, str] = field(default_factory=dict)  # of the environment
    mirrors: tuple[str, ...] = ()  # its modules that only give asv the scenarios that pytest has


@dataclass
class Found:
    suites: dict[str, AsvSuite] = field(default_factory=dict)  # by folder
    unusable: dict[str, str] = field(default_factory=dict)  # why, by configuration


def find(side: Side, expected: Found | None = None, any_depth: bool = False) -> Found:
    """The suites of the project that the gate was run in. A configuration that `expected` has must be usable.

    One that lies deep may be a test's data or another project's, so it must point at this project, or have `any_depth`.
    """
    if side.asv_config:
        return _given(side, side.asv_config)
    found, known = Found(), {suite.config for suite in expected.suites.values()} if expected else set()
    project = PurePosixPath(side.project.relative_to(side.tree))
    for file in configurations(side.files):
        is_near = project in file.parents[:2]
        try:
            config = read(side.tree / file, _Config)
            is_own = config.repo is not None and _inside(side, file.parent / config.repo) in (".", str(project))
            package = _inside(side, PurePosixPath(config.repo_subdir or ".")) or "."
            is_own = is_own or any_depth or _has_module(side.tree / package, config.project)
            if config.has_suite and (is_near or (is_own and (project in file.parents or package == str(project)))):
                suite = _suite(side, file, config, package)
                if _has_own_modules(side, suite):
                    found.suites.setdefault(suite.folder, suite)
        except BadInput as error:
            if is_near or str(file) in known:
                found.unusable[str(file)] = str(error)
    return found


def check(path: Path) -> None:
    """Raise BadInput if the gate cannot read a configuration."""
    read(path, _Config)


def _given(side: Side, path: Path) -> Found:
    """The suite of a configuration in the work tree. A commit from before its folder was made has none."""
    config, file = read(path, _Config), PurePosixPath(path.relative_to(side.work_tree))
    with contextlib.suppress(BadInput):
        suite = _suite(side, file, config, _inside(side, PurePosixPath(config.repo_subdir or ".")) or ".")
        if config.has_suite and _has_own_modules(side, suite):
            return Found({suite.folder: suite})
    return Found()


def configurations(files: list[str]) -> list[PurePosixPath]:
    """Those files that are named as asv's configurations, the nearest to the root first."""
    paths = sorted((PurePosixPath(file) for file in files if ".conf" in file), key=lambda x: (len(x.parts), x))
    standard = [path for path in paths if path.name in STANDARD_NAMES]
    homes = {path.parent for path in standard}
    others = [x for x in paths if x.parent not in homes and any(fnmatchcase(x.name, name) for name in OTHER_NAMES)]
    return standard + others


def read(path: Path, schema: type[Schema]) -> Schema:
    """The keys of a configuration that `schema` has."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"it is past the limit of {MAX_FILE_BYTES:,} bytes")
        return msgspec.convert(_parse(path.read_bytes()), schema)
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise BadInput(f"it cannot be read: {str(error).replace('<string>:', 'line '):.200}") from None


@functools.lru_cache(maxsize=8)  # json5 is slow, and the sides mostly have the same file
def _parse(content: bytes) -> object:
    import json5

    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    return json5.loads(content.decode(encoding, errors="replace"))


def _suite(side: Side, file: PurePosixPath, config: _Config, package: str) -> AsvSuite:
    written = ("benchmarks" if config.benchmark_dir is None else config.benchmark_dir).replace("\\", "/")
    folder = _inside(side, file.parent / written)
    if folder is None or not (side.tree / folder).is_dir():
        raise BadInput(f"its `benchmark_dir`, {written!r:.100}, is no folder of the repository")
    modules = [each for each in side.files if each.endswith(".py") and PurePosixPath(each).is_relative_to(folder)]
    return AsvSuite(
        str(file),
        folder,
        package,
        config.default_benchmark_timeout,
        spawns=config.launch_method == "spawn",
        variables={"ASV_PROJECT": config.project, **_variables(config, side.scratch.variables)},
        mirrors=tuple(x for x in modules if is_mirror(side.tree / x)),
    )


def _has_module(project: Path, name: str) -> bool:
    stem = name.lower().replace("-", "_")
    paths = (f"{home}{stem}{end}" for home in ("", "src/") for end in (".py", "/__init__.py"))
    return stem.isidentifier() and any(os.path.isfile(project / each) for each in paths)


def may_hold_benchmarks(module: Path) -> bool:
    """Whether a module's source shows a benchmark for asv: one of its own, or tazza's scenarios."""
    source = module.read_bytes() if module.is_file() else b""
    return bool(ANY_BENCHMARK.search(source) or MIRROR.search(source))


def is_mirror(module: Path) -> bool:
    source = module.read_bytes() if module.is_file() else b""
    return bool(MIRROR.search(source) and not OWN_BENCHMARK.search(source))


def _has_own_modules(side: Side, suite: AsvSuite) -> bool:
    """Whether a suite is more than a mirror of the project's scenarios."""
    inside = (PurePosixPath(file) for file in side.files if file.endswith(".py") and file not in suite.mirrors)
    return not suite.mirrors or any(x.is_relative_to(suite.folder) and x.name != "__init__.py" for x in inside)


def _variables(config: _Config, chosen: Mapping[str, str]) -> dict[str, str]:
    """The first value of each variable in the matrix, but for those that the gate's caller has `chosen`."""
    found = {}
    for table in ((config.matrix or {}).get(key) for key in ("env", "env_nobuild")):
        for name, values in table.items() if isinstance(table, dict) else ():
            first = next(iter(values), None) if isinstance(values, list) else values
            if first is not None and name not in chosen and not OWN_VARIABLES.fullmatch(name):
                found[name] = str(first)
    return found


def _inside(side: Side, path: PurePosixPath) -> str | None:
    """A path from the repository's root, without its links and dots; or None if it leads out of the repository."""
    if "\0" in str(path):
        return None
    resolved = Path(os.path.realpath(side.counterpart(Path(path)) or side.tree / path))
    return resolved.relative_to(side.tree).as_posix() if resolved.is_relative_to(side.tree) else None
