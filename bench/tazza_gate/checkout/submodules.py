"""Names the submodules that could not be exported, because the user's clone has not initialised them."""

import contextlib
from collections.abc import Iterator

from tazza_gate.checkout.side import Side
from tazza_gate.result import Result
from tazza_gate.system.errors import Broken
from tazza_gate.system.text import first_few

COMMAND = "git submodule update --init --recursive"
FIX = f"In GitHub Actions, set `submodules: recursive`. Elsewhere, run:\n{COMMAND}"


@contextlib.contextmanager
def naming_missing(base: Side, head: Side, result: Result) -> Iterator[None]:
    """Surround the comparison of two sides, and name their missing submodules in its result, however it ends.

    If head adds such a submodule or moves it to another commit, the change cannot be measured, and the gate is broken.
    """
    missing = head.missing_submodules
    if changed := sorted(path for path, commit in missing.items() if base.missing_submodules.get(path) != commit):
        raise Broken(f"head changes the submodule {first_few(changed)}, which is not initialised. {FIX}")
    try:
        yield
    finally:
        if missing:
            _name_unchanged(first_few(sorted(missing)), result)
        if removed := base.missing_submodules.keys() - missing.keys():
            _name_removed(first_few(sorted(removed)), result)


def _name_unchanged(names: str, result: Result) -> None:
    problem = f"the submodule {names} is not initialised, so both sides lack it"
    if result.verdict == "broken":
        result.errors.append(f"{problem}. {FIX}")
    else:
        result.warnings.append(f"{problem}; run `{COMMAND}`")


def _name_removed(names: str, result: Result) -> None:
    """Name the submodules that only base has. It is an error if base then could not run a benchmark."""
    problem = f"base lacks its submodule {names}, which the work tree does not have"
    if any(each.verdict in ("new", "failed") for each in result.benchmarks):
        result.errors.append(f"{problem}. Check base out, and name both commits after running:\n{COMMAND}")
    else:
        result.warnings.append(problem)
