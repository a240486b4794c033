"""What a project needs to write scenarios of its own. docs/writing-scenarios.md has examples."""

from collections.abc import Callable
from typing import Any, overload

from tazza_bench.project.declared import Step, declare
from tazza_bench.project.parameters import Grid

__all__ = ["Step", "scenario"]


@overload
def scenario(cases: Callable[..., Any], /) -> object: ...
@overload
def scenario(
    cases: Grid | None = None, /, *, nightly: Grid | None = None, revision: int = 1
) -> Callable[[Callable[..., Any]], object]: ...
def scenario(cases: Any = None, /, *, nightly: Grid | None = None, revision: int = 1) -> object:
    """Make a scenario of a function that prepares some work, and returns the `Step` to time.

    Its parameters become flags. `cases` gives some of them a list of values, and each combination is a case.
    `nightly` does the same for cases that only the nightly runs. Raise `revision` whenever the timed work changes.
    A parameter named `workspace` gets the engine's, on the backend and the device that were asked for.
    """
    if callable(cases):
        return declare(cases, None, nightly, revision)
    return lambda function: declare(function, cases, nightly, revision)
