"""What a project asks of its gate: `[tool.tazza.gate]`, and the trailers that accept a slowdown."""

import dataclasses
import difflib
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tazza_gate.system.errors import BadInput
from tazza_gate.system.units import parse_share

FORMAT = 1
KEYS = ("format", "gate", "models")  # of [tool.tazza]
TRAILER = "Accept-Slowdown"
MAX_FILE_BYTES = 1_000_000
MAX_SECONDS = 1_000_000


@dataclass(frozen=True)
class Policy:
    threshold: float = 0.05
    memory_threshold: float = 0.05
    first_call_threshold: float = 0.25
    thresholds: Mapping[str, float] = field(default_factory=dict)  # by pattern; the last that matches wins
    memory_thresholds: Mapping[str, float] = field(default_factory=dict)
    budget: float = 600
    timeout: float = 120
    build: bool = True
    pytest_args: tuple[str, ...] = ()
    source_paths: tuple[str, ...] = ()
    benchmark_paths: tuple[str, ...] | None = None

    def limits(self, name: str) -> tuple[float, float]:
        """A benchmark's thresholds for time and for memory."""

        def pick(default: float, by_pattern: Mapping[str, float]) -> float:
            return next((by_pattern[each] for each in reversed(list(by_pattern)) if matches(each, name)), default)

        return pick(self.threshold, self.thresholds), pick(self.memory_threshold, self.memory_thresholds)


class Acceptance(NamedTuple):
    pattern: str
    reason: str

    @classmethod
    def parse(cls, trailer: str) -> "Acceptance":
        """`PATTERN: reason`. A colon inside a parameter's brackets belongs to the pattern."""
        depth = 0
        for place, letter in enumerate(trailer):
            depth += (letter == "[") - (letter == "]")
            if depth <= 0 and trailer[place : place + 2] == ": ":
                return cls(trailer[:place].strip(), trailer[place + 2 :].strip())
        pattern, _, reason = trailer.partition(": ")
        return cls(pattern.strip(), reason.strip())


def matches(pattern: str, name: str) -> bool:
    """A pattern names a benchmark by any run of its `::` parts, with or without its parameters.

    `*` and `?` are wildcards. Brackets are not, since parameters are written in them.
    """
    plain, bracket, parameters = name.partition("[")
    parts = plain.split("::")
    spans = ["::".join(parts[start:end]) for end in range(1, len(parts) + 1) for start in range(end)]
    whole = ["::".join(parts[start:]) + bracket + parameters for start in range(len(parts))]
    return any(fnmatchcase(each, pattern.replace("[", "[[]")) for each in spans + whole)


def read(path: Path, owner: str) -> Policy:
    try:
        return parse(_of_type(dict, "a table for [tool.tazza.gate]")(settings(path).get("gate", {})))
    except BadInput as error:
        raise BadInput(f"{owner}'s pyproject.toml: {error}") from None


def parse(table: Mapping[str, Any]) -> Policy:
    values = {}
    for spelling, value in table.items():
        key = known_key(spelling, READERS, "[tool.tazza.gate]")
        try:
            values[key] = READERS[key](value)
        except BadInput as error:
            raise BadInput(f"{spelling} in [tool.tazza.gate]: {error}") from None
    return dataclasses.replace(Policy(), **values)


def seconds(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= MAX_SECONDS:
        raise BadInput(f"expected a number of seconds, above 0 and up to {MAX_SECONDS:,}, not {value!r:.40}")
    return float(value)


def settings(path: Path) -> Mapping[str, Any]:
    """All of `[tool.tazza]`."""
    if not path.is_file():
        return {}
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BadInput(f"it is past the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        table: Any = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"it is not TOML in UTF-8 ({error!s:.100})") from None
    for key in ("tool", "tazza"):
        table = _of_type(dict, "a table for [tool.tazza]")(table.get(key, {}))
    if type(number := table.get("format", FORMAT)) is not int or number < 1:
        raise BadInput(f"format in [tool.tazza] must be a whole number such as {FORMAT}, not {number!r:.40}")
    if number > FORMAT:
        raise BadInput(f"[tool.tazza] has format {number}, and this tazza reads up to {FORMAT}; upgrade tazza")
    for spelling in table:
        if spelling.replace("-", "_") in READERS:
            raise BadInput(f"{spelling} is a setting of the gate; move it under [tool.tazza.gate]")
        known_key(spelling, KEYS, "[tool.tazza]")
    return dict(table)


def known_key(spelling: str, keys: Collection[str], table: str) -> str:
    """A slip must not leave a setting without effect. Hyphens stand for underscores."""
    if (key := spelling.replace("-", "_")) not in keys:
        close = difflib.get_close_matches(key, keys, 1)
        fix = f"did you mean {close[0]}?" if close else f"it knows {', '.join(keys)}"
        raise BadInput(f"{table} has no setting {spelling!r:.40}; {fix}")
    return key


def _of_type(kind: type, description: str) -> Callable[[Any], Any]:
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


READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["threshold", "memory_threshold", "first_call_threshold"], parse_share),
    **dict.fromkeys(["thresholds", "memory_thresholds"], _shares),
    **dict.fromkeys(["budget", "timeout"], seconds),
    **dict.fromkeys(["source_paths", "benchmark_paths"], _paths),
    "pytest_args": _words,
    "build": _of_type(bool, "true or false"),
}
