"""Makes pytest's items for a project's own scenarios and models."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tazza_bench.core.checks import WrongResult
from tazza_bench.core.scenario import Scenario, Size
from tazza_bench.project import discovery, tracked
from tazza_bench.project.declared import Declared, require_distinct
from tazza_bench.pytest_support import parallel
from tazza_gate.system.errors import BadInput

SIZE = pytest.StashKey[Size]()
DECLARED = pytest.StashKey[dict[str, type[Declared]]]()


def marks(case: Scenario) -> list[pytest.MarkDecorator]:
    """A pool's threads wait for each other, so a neighbour that delays one of them delays the step."""
    executors = {getattr(case, name, None) for name in ("net_type", "proto_type")}
    is_pooled = getattr(case, "is_pooled", False) or not executors <= {None, "serial"}
    return [getattr(pytest.mark, parallel.MARKER)] if is_pooled else []


def item(parent: pytest.Collector, case: Scenario) -> pytest.Function:
    """It runs in its project's folder, from which the paths of its files start."""

    def test(benchmark: object, tazza_timer: Callable[[Scenario], None], monkeypatch: pytest.MonkeyPatch) -> None:
        import tazza

        monkeypatch.chdir(tracked.project_root(parent.path.parent))
        try:
            return tazza_timer(case)
        except (tazza.TazzaError, BadInput, WrongResult) as error:
            reason = str(error)
        pytest.fail(reason, pytrace=False)

    if function := getattr(type(case), "function", None):  # for its marks, and to show its lines in a failure
        vars(test).update(pytestmark=getattr(function, "pytestmark", []), place_as=function)
    made = pytest.Function.from_parent(parent, name=f"test_{case.name}[{case.case_name}]", callobj=test)
    for mark in marks(case):
        made.add_marker(mark)
    return made


def items(parent: pytest.Collector, kind: type[Declared]) -> list[pytest.Function]:
    """None in a file that only imports the scenario."""
    try:
        require_distinct(kind, parent.config.stash.setdefault(DECLARED, {}).setdefault(kind.name, kind))
    except BadInput as error:
        raise parent.CollectError(str(error)) from None
    return [item(parent, case) for case in kind.cases(parent.config.stash[SIZE]) if kind.file == parent.path.resolve()]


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
