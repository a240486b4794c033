"""Makes pytest's items for a project's own scenarios and models."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tazza_bench.core.checks import WrongResult
from tazza_bench.core.scenario import Scenario
from tazza_bench.project import discovery, tracked
from tazza_bench.project.declared import Declared, require_distinct
from tazza_bench.pytest_support import parallel
from tazza_bench.pytest_support.internals import of_pytest
from tazza_bench.pytest_support.stash import DECLARED, IS_LATE, SIZE
from tazza_gate.system.errors import BadInput


def marks(case: Scenario) -> list[pytest.MarkDecorator]:
    """Mark a case that uses the pool to run alone under xdist: delaying one of a pool's threads delays the step."""
    return [getattr(pytest.mark, parallel.MARKER)] if case.is_pooled else []


def item(parent: pytest.Collector, case: Scenario) -> pytest.Function:
    """The test of one case. It runs in its project's folder, from which the paths of its files start."""

    def test(benchmark: object, tazza_timer: Callable[[Scenario], None], monkeypatch: pytest.MonkeyPatch) -> None:
        import tazza

        monkeypatch.chdir(tracked.project_root(parent.path.parent))
        try:
            return tazza_timer(case)
        except (tazza.TazzaError, BadInput, WrongResult) as error:
            reason = str(error)
        pytest.fail(reason, pytrace=False)

    if isinstance(case, Declared):
        of_pytest.present_as(test, type(case).function)
    made = pytest.Function.from_parent(parent, name=f"test_{case.name}[{case.case_name}]", callobj=test)
    for mark in marks(case):
        made.add_marker(mark)
    return made


def items(parent: pytest.Collector, kind: type[Declared]) -> list[pytest.Function]:
    """The tests of a project's scenario. A file that only imports the scenario gets none."""
    try:
        require_distinct(kind, parent.config.stash.setdefault(DECLARED, {}).setdefault(kind.name, kind))
    except BadInput as error:
        raise parent.CollectError(str(error)) from None
    return [item(parent, case) for case in kind.cases(parent.config.stash[SIZE]) if kind.file == parent.path.resolve()]


def models_collector(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """The collector of the project's models, if pytest has come to the file that stands for them."""
    config = parent.config
    if file_path.name not in (tracked.FILE, "conftest.py"):
        return None
    project = tracked.project_file(config.invocation_params.dir)
    if project and config.stash[IS_LATE] and file_path.parent in tracked.folders(project.parent):
        file_path = project  # pytest had passed that file before this conftest.py loaded the plugin
    if file_path.name != tracked.FILE or not (file_path == project or parent.session.isinitpath(file_path)):
        return None
    name = None if file_path.is_relative_to(config.rootpath) else str(file_path)  # `tazza suite` has its root elsewhere
    return Models.from_parent(parent, path=file_path, nodeid=name)


def implied_paths(config: pytest.Config) -> list[str]:
    """The files with models or scenarios that a run should collect though its paths leave them out.

    Those are the ones outside `testpaths`, and pyproject.toml whenever the run takes `benchmarks/` whole.
    """
    folder = config.invocation_params.dir
    project, root = tracked.project_file(folder), tracked.project_root(folder)
    named = {(folder / each).resolve() for each in config.args}
    is_default, wanted = of_pytest.collects_testpaths(config), []
    if tracked.cases(project, config.stash[SIZE]) and project and (is_default or named & tracked.folders(root)):
        wanted.append(project)
    if is_default and config.getoption("benchmark_only"):
        wanted += [file for file in discovery.files(root) if named.isdisjoint(file.parents)]
    return [str(file) for file in wanted if file not in named]


class Models(pytest.File):
    """The models that a pyproject.toml lists, as benchmarks of the `inference` scenario."""

    def collect(self) -> Iterator[pytest.Function]:
        try:
            cases = tracked.cases(self.path, self.config.stash[SIZE])
        except BadInput as error:
            raise self.CollectError(str(error)) from None
        return (item(self, case) for case in cases)


class OnlyScenarios:
    """The plugin of `tazza suite`, which leaves out a file's other tests, since it loads none of their fixtures."""

    def __init__(self, found: discovery.Found) -> None:
        self.kinds = found.kinds.values()

    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if not (kinds := [kind for kind in self.kinds if kind.file == module_path]):
            return None

        class Scenarios(pytest.File):
            def collect(self) -> Iterator[pytest.Function]:
                return (each for kind in kinds for each in items(self, kind))

        return Scenarios.from_parent(parent, path=module_path, nodeid=str(module_path))  # pytest's root is elsewhere
