"""Tells from the two sides' files which suites a gate runs: pytest's, asv's or both."""

import contextlib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from tazza_gate import settings
from tazza_gate.checkout import asv_config
from tazza_gate.checkout.asv_config import AsvSuite, Found
from tazza_gate.checkout.side import Side
from tazza_gate.probe.formats import pytest_sources
from tazza_gate.settings import GateSettings
from tazza_gate.system.errors import BadInput, Broken

# A file that names a plugin shows that there is a suite for pytest, even if it holds none of the benchmarks.
PLUGINS = re.compile(r"\b(?:pytest_benchmark|pytest_codspeed|tazza_bench)\b")
USES_TAZZA = re.compile(r"^\s*(?:from|import) tazza_bench\b", re.MULTILINE)


@dataclass(frozen=True)
class Suites:
    has_pytest: bool = True
    pytest_files: Collection[str] = ()  # that seem to hold its benchmarks. They are looked for only beside asv's
    base_asv: dict[str, AsvSuite] = field(default_factory=dict)  # by folder
    head_asv: dict[str, AsvSuite] = field(default_factory=dict)

    @property
    def asv(self) -> list[AsvSuite]:
        """Those of either side, as head configures them if it has them."""
        return list((self.base_asv | self.head_asv).values())


def find(base: Side, head: Side, chosen: GateSettings, warnings: list[str]) -> Suites:
    """Without an asv suite it is always pytest's. Beside one, pytest runs only if some file has a benchmark for it."""
    if "asv" not in chosen.formats:
        return Suites()
    old, new = _configured(base, head, any_depth=False)
    is_missed = not old.suites and not new.suites and asv_config.configurations(head.files)
    if is_missed and not chosen.pytest_args and not any(pytest_files(head)):  # there is nothing else to gate
        old, new = _configured(base, head, any_depth=True)
        if new.unusable and not new.suites:
            raise _unusable(*next(iter(new.unusable.items())))
    warnings += _problems(old, new)
    if not (every := [*new.suites.values(), *old.suites.values()]):
        return Suites("pytest" in chosen.formats)
    base.asv_package, head.asv_package = next(iter(old.suites.values()), every[0]).package, every[0].package
    mirrors = {file for suite in every for file in suite.mirrors}
    files = {file for side in (base, head) for file in pytest_files(side)} - mirrors
    return Suites("pytest" in chosen.formats and bool(files or chosen.pytest_args), files, old.suites, new.suites)


def _configured(base: Side, head: Side, any_depth: bool) -> tuple[Found, Found]:
    old = asv_config.find(base, any_depth=any_depth)
    return old, asv_config.find(head, old, any_depth)


def _problems(old: Found, new: Found) -> Iterator[str]:
    """Raise for a configuration that head makes unusable. One that base could not use either is only warned of."""
    for config, why in new.unusable.items():
        if config not in old.unusable:
            raise _unusable(config, why)
        yield f"no asv suite was gated from {config}: {why}"
    for folder, suite in old.suites.items():
        if folder not in new.suites:
            yield f"head has no asv configuration for {folder}/, which base's {suite.config} names"


def _unusable(config: str, why: str) -> Broken:
    way_out = 'To gate without asv, set `formats = ["pytest"]` in [tool.tazza.gate]'
    return Broken(f"head's asv suite cannot be found from {config}: {why}. {way_out}")


def pytest_files(side: Side) -> Iterator[str]:
    if _has_models(side):
        yield (side.project / settings.FILE).relative_to(side.tree).as_posix()
    for file in _modules(side):
        if pytest_sources.has_benchmarks(side.tree / file) or PLUGINS.search(pytest_sources.read(side.tree / file)):
            yield file


def uses_tazza(side: Side) -> bool:
    """Whether a side has scenarios or models, which run only where tazza is installed."""
    return _has_models(side) or any(USES_TAZZA.search(pytest_sources.read(side.tree / x)) for x in _modules(side))


def _has_models(side: Side) -> bool:
    with contextlib.suppress(BadInput):
        return bool(settings.read_models(side.project / settings.FILE))
    return False


def _modules(side: Side) -> Iterator[str]:
    project = PurePosixPath(side.project.relative_to(side.tree))
    return (file for file in side.files if file.endswith(".py") and PurePosixPath(file).is_relative_to(project))
