"""Turns the parameters of a project's scenario into flags, cases and their names."""

import difflib
import inspect
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tazza_bench.core.options import SWITCHES, VALUES
from tazza_bench.core.scenario import Flag
from tazza_gate.system.errors import BadInput

Value = bool | int | float | str
Grid = Mapping[str, Value | Iterable[Value]]
Values = tuple[tuple[str, Value], ...]  # of one case, in the order of the parameters

WORKSPACE = "workspace"
TAKEN = {"help", "json", "trace", "all", *(name[2:].replace("-", "_") for name in (*VALUES, *SWITCHES))}
MAX_CASES = 1000  # more would take a night to run, and comes from a slip
WORD = re.compile(r"[\w./+-]{0,100}")  # pytest and asv both spell these alike
EXAMPLE = '{"rows": [100, 1000]}'


def lists(grid: object) -> dict[str, list[Any]]:
    """Check the cases that `@scenario` was given, and give each parameter's values as a list."""
    if not isinstance(grid, Mapping):
        raise BadInput(f"give the cases like {EXAMPLE}, not as {grid!r:.40}")
    found = {}
    for name, given in grid.items():
        is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
        values = itertools.islice(given, MAX_CASES + 1) if is_many else [given]
        found[str(name)] = [_plain(each) for each in values]
        if not found[str(name)]:
            raise BadInput(f"the cases give {name} no value; list at least one")
        if isinstance(given, set | frozenset):
            raise BadInput(f"the values of {name} are a set, whose order varies; use a list")
    return found


def flags(function: Callable[..., Any], *grids: Mapping[str, list[Any]]) -> list[Flag]:
    """A flag for each of a function's parameters.

    One without a default takes the first value that the cases give it.
    """
    parameters = {name: each for name, each in inspect.signature(function).parameters.items() if name != WORKSPACE}
    for name in (name for grid in grids for name in grid if name not in parameters):
        close = difflib.get_close_matches(name, parameters, 1)
        fix = f"did you mean {close[0]}?" if close else "add it to the function"
        raise BadInput(f"the cases name {name!r:.40}, which is not one of its parameters; {fix}")
    return [_flag(each, [value for grid in grids for value in grid.get(name, ())]) for name, each in parameters.items()]


def combinations(declared: Iterable[Flag], grid: Mapping[str, list[Any]]) -> list[Values]:
    """The values of each case: every combination of those in the grid, with defaults for the rest."""
    axes = [[(each.name, each.type(value)) for value in grid.get(each.name, [each.default])] for each in declared]
    if math.prod(map(len, axes)) > MAX_CASES:
        raise BadInput(f"its values make over {MAX_CASES:,} cases; list fewer")
    return list(itertools.product(*axes))


def case_name(values: Values) -> str:
    """A case's name, which shows defaults too. Otherwise a new default would put other work under an old name."""

    def spelled(name: str, value: Value) -> str:
        if isinstance(value, bool):
            return name if value else f"no_{name}"
        return f"{name}_{value}" if isinstance(value, str) or name[-1].isdigit() else f"{name}{value}"

    return "-".join(itertools.starmap(spelled, values)) or "default"


def _flag(parameter: inspect.Parameter, listed: list[Any]) -> Flag:
    name = parameter.name
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise BadInput(f"{parameter} cannot become a flag; use plain, named parameters")
    if name in TAKEN:
        raise BadInput(f"--{name} is one of tazza's own flags; rename the parameter, as in my_{name}")
    values = listed if parameter.default is parameter.empty else [_plain(parameter.default), *listed]
    if not values:
        raise BadInput(f"{name} has no value; give it a default or list it in the cases, since fixtures do not apply")
    for value in values:
        if not isinstance(value, Value):
            fix = "use an int, a float, a bool or a word, and build the rest inside the function"
            raise BadInput(f"{name} cannot be {value!r:.40}; {fix}")
        if isinstance(value, str) and not WORD.fullmatch(value):
            raise BadInput(f"{value!r:.40} cannot be in a case's name; use up to 100 letters, digits and _ . / + -")
    kinds = set(map(type, values))
    if kinds == {int, float} or (kinds == {int} and parameter.annotation in (float, "float")):
        kinds = {float}
    if len(kinds) > 1 or not kinds <= {bool, int, float, str}:
        raise BadInput(f"{name} has values of {', '.join(sorted(each.__name__ for each in kinds))}; use one plain type")
    (kind,) = kinds
    return Flag(name, kind, (), kind(values[0]), "", name, -math.inf, math.inf)


def _plain(value: Any) -> Any:
    """Python's own number for one of NumPy's."""
    return value.item() if getattr(value, "shape", None) == () else value
