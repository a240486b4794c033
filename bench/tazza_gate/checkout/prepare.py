"""Gets the two sides ready to run: exports them, reads their settings and builds them."""

from collections.abc import Sequence
from pathlib import Path

from tazza_gate import settings
from tazza_gate.checkout import formats, interpreter, suite
from tazza_gate.checkout.build import is_package
from tazza_gate.checkout.builder import both_sides as builder
from tazza_gate.checkout.side import Side
from tazza_gate.result import Origin
from tazza_gate.settings import GateSettings
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository
from tazza_gate.system.scratch import Scratch

WORK_TREE = "work tree"


def export(
    name: str, origin: Origin, python: str | None, folder: Path, repository: Repository, scratch: Scratch
) -> Side:
    """Copy one side's files to the scratch folder, and choose its interpreter. The gate was run in `folder`."""
    assert origin.commit
    start = folder.resolve().relative_to(repository.root)
    chosen = interpreter.choose(python, _home_of_environment(repository.root, start), scratch, needs_pytest=False)
    side = Side(name, chosen, repository.root, scratch, start)
    side.missing_submodules = repository.export(None if origin.label == WORK_TREE else origin.commit, side.tree)
    side.list_files()
    repository.link_history(origin.commit, side.tree)
    return side


def require_pytest(side: Side, python: str | None, sides: Sequence[Side]) -> None:
    """Give a side an interpreter that can run pytest, once its files have shown that it needs one.

    An environment without pytest-benchmark has no tazza either, so it cannot run the scenarios of any of the `sides`.
    """
    home = _home_of_environment(side.work_tree, side.start)
    if not python and "pytest-benchmark" not in side.python.facts.packages and any(map(formats.uses_tazza, sides)):
        side.python = interpreter.choose(None, home, side.scratch, needs_plugin=True)
    else:
        side.python = interpreter.with_pytest(side.python, python, home, side.scratch)


def _home_of_environment(root: Path, start: Path) -> Path:
    return root / next((each for each in (start, *start.parents) if (root / each / ".venv").is_dir()), start)


def gate_settings(base: Side, head: Side, warnings: list[str]) -> GateSettings:
    """Base's settings, so that a change cannot loosen its own gate. Head's are checked, since they apply next."""
    proposed = settings.read(head.project / "pyproject.toml", "head")
    try:
        current = settings.read(base.project / "pyproject.toml", "base")
    except BadInput as error:
        warnings.append(f"the default settings were used, because of {error}")
        return GateSettings()
    if proposed != current:
        warnings.append("head changes [tool.tazza.gate]; base's settings were used, and head's apply once merged")
    return current


def build(base: Side, head: Side, chosen: GateSettings) -> None:
    """Note the files that the sides differ in, and build both at once."""
    base.differing = head.differing = suite.differing(base, head)
    if packages := [side for side in (head, base) if chosen.build and is_package(side.package)]:
        builder.build(packages)
    for side in (head, base):
        side.find_paths(chosen.source_paths)
