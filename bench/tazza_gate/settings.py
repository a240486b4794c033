"""`[tool.tazza]` in a project's pyproject.toml: its schema and its loader.

A table is a dataclass. Each field is one key, annotated with the function that checks and converts its value.
"""

import difflib
import re
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, TypeVar

from tazza_gate.metrics import FIRST_CALL, MEMORY, TYPICAL_CALL, Metric
from tazza_gate.patterns import matches
from tazza_gate.system import toml
from tazza_gate.system.errors import BadInput
from tazza_gate.system.units import parse_share

FILE = "pyproject.toml"
FORMAT = 1
KEYS = ("format", "gate", "models")  # of [tool.tazza]
GATE_TABLE, MODELS_TABLE = "[tool.tazza.gate]", "[[tool.tazza.models]]"
SUITE_FORMATS = ("pytest", "asv")
MAX_SECONDS = 1_000_000  # over eleven days; much larger timeouts overflow the system's timers

Schema = TypeVar("Schema")
Reader = Callable[[Any], Any]
ModelSize = Literal["smoke", "pr", "nightly"]
RuntimeName = Literal["tazza", "onnxruntime", "openvino"]


def seconds(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= MAX_SECONDS:
        raise BadInput(f"expected a number of seconds, above 0 and up to {MAX_SECONDS:,}, not {value!r:.40}")
    return float(value)


def _of_type(kind: type, description: str) -> Reader:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise BadInput(f"expected {description}, not {value!r:.40}")
        return value

    return check


def _shares(value: Any) -> dict[str, float]:
    table = _of_type(dict, 'a table such as {"test_parse*" = "10%"}')(value)
    return {pattern: parse_share(share) for pattern, share in table.items()}


def _words(value: Any) -> tuple[str, ...]:
    words = tuple(map(_of_type(str, "a string"), _of_type(list, "a list of strings")(value)))
    if any("\0" in word for word in words):
        raise BadInput("a string holds a null character")
    return words


def _paths(value: Any) -> tuple[str, ...]:
    for path in map(PurePosixPath, _words(value)):
        if path.is_absolute() or ".." in path.parts:
            raise BadInput(f"expected a path inside the project, not {str(path)!r:.40}")
    return _words(value)


def regex(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise BadInput(f"{text!r:.40} is no regular expression ({error}); put a backslash before a bracket") from None
    return text


def _regexes(value: Any) -> tuple[str, ...]:
    return tuple(map(regex, _words([value] if isinstance(value, str) else value)))


def _formats(value: Any) -> tuple[str, ...]:
    if not _is_list_of(value, SUITE_FORMATS.__contains__):
        raise BadInput(f'expected a list of "pytest", "asv" or both, not {value!r:.40}')
    return tuple(value)


def _like(example: str, is_valid: Callable[[Any], object]) -> Reader:
    def check(value: Any) -> Any:
        if not is_valid(value):
            raise BadInput(f"must be like {example}, not {value!r:.40}")
        return value

    return check


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_whole(value: object) -> bool:
    return type(value) is int


def _is_list_of(value: object, is_valid: Callable[[Any], bool]) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_valid, value))


def _are_shapes(value: object) -> bool:
    def is_length(length: Any) -> bool:
        return length == "N" or (_is_whole(length) and length > 0)

    return isinstance(value, dict) and all(_is_list_of(shape, is_length) for shape in value.values())


@dataclass(frozen=True)
class Model:
    """One of `[[tool.tazza.models]]`. Where a key is None, the `inference` scenario's default holds."""

    path: Annotated[str, _like('"models/mine.onnx"', lambda value: _is_text(value) and value.strip())]
    batch_size: Annotated[
        int | list[int], _like("1 or [1, 16]", lambda value: _is_whole(value) or _is_list_of(value, _is_whole))
    ] = 1
    shapes: Annotated[Mapping[str, list[int | str]], _like('{ ids = ["N", 128] }', _are_shapes)] = field(
        default_factory=dict
    )
    inputs: Annotated[str | None, _like('"models/sample.npz"', _is_text)] = None
    net_type: Annotated[str | None, _like('"serial" or "pool"', _is_text)] = None
    num_workers: Annotated[int | None, _like("2", _is_whole)] = None
    size: Annotated[ModelSize, _like('"smoke", "pr" or "nightly"', typing.get_args(ModelSize).__contains__)] = "pr"
    runtime: Annotated[
        RuntimeName, _like('"tazza", "onnxruntime" or "openvino"', typing.get_args(RuntimeName).__contains__)
    ] = "tazza"
    tolerance: Annotated[float | None, parse_share] = None


@dataclass(frozen=True)
class GateSettings:
    """`[tool.tazza.gate]`. In the thresholds by pattern, the last pattern that matches wins."""

    threshold: Annotated[float, parse_share] = TYPICAL_CALL.default_threshold
    memory_threshold: Annotated[float, parse_share] = MEMORY.default_threshold
    first_call_threshold: Annotated[float, parse_share] = FIRST_CALL.default_threshold
    thresholds: Annotated[Mapping[str, float], _shares] = field(default_factory=dict)
    memory_thresholds: Annotated[Mapping[str, float], _shares] = field(default_factory=dict)
    first_call_thresholds: Annotated[Mapping[str, float], _shares] = field(default_factory=dict)
    budget: Annotated[float, seconds] = 600
    timeout: Annotated[float, seconds] = 120
    build: Annotated[bool, _of_type(bool, "true or false")] = True
    formats: Annotated[tuple[str, ...], _formats] = SUITE_FORMATS
    bench: Annotated[tuple[str, ...], _regexes] = ()
    pytest_args: Annotated[tuple[str, ...], _words] = ()
    source_paths: Annotated[tuple[str, ...], _paths] = ()
    benchmark_paths: Annotated[tuple[str, ...] | None, _paths] = None

    def threshold_of(self, metric: Metric, name: str) -> float:
        """A benchmark's threshold for a metric: from the table under the plural of its key, or else the key's own."""
        by_pattern: Mapping[str, float] = getattr(self, f"{metric.setting}s", {})
        matching = [threshold for pattern, threshold in by_pattern.items() if matches(pattern, name)]
        return matching[-1] if matching else float(getattr(self, metric.setting))


def read(path: Path, owner: str) -> GateSettings:
    """The gate's settings in a pyproject.toml. `owner` says in an error whose file that is."""
    try:
        return parse(_of_type(dict, f"a table for {GATE_TABLE}")(settings(path).get("gate", {})))
    except BadInput as error:
        raise BadInput(f"{owner}'s {FILE}: {error}") from None


def parse(table: toml.Table) -> GateSettings:
    return _convert(table, GateSettings, GATE_TABLE, "{key} in {name}: {problem}")


def read_models(path: Path) -> list[Model]:
    """The models that a pyproject.toml lists. The caller names the file in front of an error."""
    entries, models = settings(path).get("models", []), []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise BadInput(f"start each model with the line {MODELS_TABLE}, in double brackets")
    for number, entry in enumerate(entries, 1):
        try:
            models.append(_convert(entry | {"path": entry.get("path", "")}, Model, "it", "{key} {problem}"))
        except BadInput as error:
            raise BadInput(f"model {number} of {MODELS_TABLE}: {error}") from None
    return models


def settings(path: Path) -> toml.Table:
    """All of `[tool.tazza]`, with its format and its own keys checked."""
    table = toml.load(path)
    for key in ("tool", "tazza"):
        table = _of_type(dict, "a table for [tool.tazza]")(table.get(key, {}))
    if type(number := table.get("format", FORMAT)) is not int or number < 1:
        raise BadInput(f"format in [tool.tazza] must be a whole number such as {FORMAT}, not {number!r:.40}")
    if number > FORMAT:
        raise BadInput(f"[tool.tazza] has format {number}, and this tazza reads up to {FORMAT}; upgrade tazza")
    for spelling in table:
        if spelling.replace("-", "_") in readers(GateSettings):
            raise BadInput(f"{spelling} is a setting of the gate; move it under {GATE_TABLE}")
        _known_key(spelling, KEYS, "[tool.tazza]")
    return table


def readers(schema: type) -> dict[str, Reader]:
    """Each key of a table, with the function that checks and converts its value."""
    return {key: hint.__metadata__[0] for key, hint in typing.get_type_hints(schema, include_extras=True).items()}


def _convert(table: toml.Table, schema: type[Schema], name: str, wording: str) -> Schema:
    values, known = {}, readers(schema)
    for spelling, value in table.items():
        key = _known_key(spelling, known, name)
        try:
            values[key] = known[key](value)
        except BadInput as error:
            raise BadInput(wording.format(key=spelling, name=name, problem=error)) from None
    return schema(**values)


def _known_key(spelling: str, keys: Collection[str], table: str) -> str:
    """Refuse an unknown key, so that a slip cannot leave a setting without effect. Hyphens stand for underscores."""
    if (key := spelling.replace("-", "_")) not in keys:
        close = difflib.get_close_matches(key, keys, 1)
        fix = f"did you mean {close[0]}?" if close else f"it knows {', '.join(keys)}"
        raise BadInput(f"{table} has no setting {spelling!r:.40}; {fix}")
    return key
