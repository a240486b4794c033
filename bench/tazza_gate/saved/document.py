"""Loads a JSON file within limits, and gives typed access whose errors say where the fault lies."""

import json
import os
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tazza_gate.history.entries import SECONDS
from tazza_gate.system.errors import BadInput
from tazza_gate.system.text import line

# The limits are far above any real suite's needs, and keep a damaged file from taking all the memory.
MAX_BYTES = 256_000_000  # JSON takes about ten times its size in memory
MAX_BENCHMARKS = 50_000  # beyond real suites; a few short lists of asv's parameters can multiply to billions
MAX_TEXT = 10_000  # characters in a name, which each report repeats
USUAL_BYTES = 100_000  # read first, since to reserve room for the limit takes longer than to parse a small file

WANTED = "name a file from pytest's --benchmark-json or --benchmark-save, or one of asv's results"


@dataclass(slots=True)
class Node:
    """A value and its place in a file. A missing member reads as null, as do the members of null."""

    value: Any
    path: Path
    parent: "Node | None" = None
    key: str | int = ""  # in the parent

    @property
    def place(self) -> str:
        """The way from the top of the file, such as `benchmarks[1].stats`. It is spelled only for a message."""
        above = self.parent.place if self.parent else ""
        return (
            f"{above}[{self.key}]" if isinstance(self.key, int) else f"{above}.{self.key:.120}" if above else self.key
        )

    def child(self, key: str | int, value: Any) -> "Node":
        return Node(value, self.path, self, key)

    def __getitem__(self, key: str) -> "Node":
        return self.child(key, None if self.value is None else self._expect(dict, "an object").get(key))

    def has(self, key: str) -> bool:
        """Say whether this is an object with that member."""
        return isinstance(self.value, dict) and key in self.value

    def members(self) -> dict[str, "Node"]:
        members = self._few(self._expect(dict, "an object"))
        return {Node(key, self.path, key="a name").text(): self.child(key, value) for key, value in members.items()}

    def values(self) -> list[Any]:
        """Return a list's elements as they are."""
        values: list[Any] = self._few(self._expect(list, "a list"))
        return values

    def elements(self) -> list["Node"]:
        return [Node(value, self.path, self, index) for index, value in enumerate(self.values())]

    def text(self) -> str:
        """Return the text, with whatever cannot be seen spelled out."""
        if not 0 < len(self._expect(str, "text")) <= MAX_TEXT:
            raise self.unexpected(f"text of 1 to {MAX_TEXT:,} characters")
        return line(self.value)

    def optional_text(self, *keys: str) -> str | None:
        """Return the description at `keys`. Users' hooks may put anything there, so other content counts as none."""
        value = self.value
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return line(" ".join(str(value)[:200].split())) or None if isinstance(value, str | int | float) else None

    def number(self, low: float = -sys.float_info.max, high: float = sys.float_info.max, what: str = "") -> float:
        if type(self.value) not in (int, float) or not low <= self.value <= high:
            raise self.unexpected(f"{what} from {low:g} to {high:g}" if what else "a finite number")
        return float(self.value)

    def seconds(self) -> float:
        return self.number(*SECONDS, "seconds")

    def count(self) -> int | None:
        return None if self.value is None else int(self.number(1, 1e15, "a count"))

    def distance_to(self, upper: "Node") -> float | None:
        """Return the distance between two quartiles, if both are there. On a coarse clock, the lower may be zero."""
        if self.value is None or upper.value is None:
            return None
        low = self.number(0, SECONDS[1], "seconds")
        return abs(upper.number(low * (1 - 1e-4), SECONDS[1], "seconds") - low)  # equal ones may round apart

    def unexpected(self, wanted: str) -> BadInput:
        names = {dict: "an object", list: "a list", type(None): "missing"}
        found = names.get(type(self.value)) or f"{json.dumps(self.value):.40}"
        return self.fault(f"is {found}, but should be {wanted}")

    def fault(self, problem: str, fix: str = "save the run again") -> BadInput:
        """Make the error for a problem with this value."""
        return BadInput(f"{self.path}: {line(self.place)} {problem}; {fix}")

    def too_many(self) -> BadInput:
        return self.fault(f"has over {MAX_BENCHMARKS:,} entries, which is the limit", "save a part of the suite")

    def _expect(self, kind: type, wanted: str) -> Any:
        if not isinstance(self.value, kind):
            raise self.unexpected(wanted)
        return self.value

    def _few(self, values: Any) -> Any:
        if len(values) > MAX_BENCHMARKS:
            raise self.too_many()
        return values


def load(path: Path) -> Node:
    """Load JSON in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise BadInput(f"{path} has the key {key!r:.120} twice in one object; save the run again")
        return members

    if os.path.isdir(path):
        raise BadInput(f"{path} is a folder; name one of the result files in it")
    content = read_bytes(path, MAX_BYTES, "save the run without its raw samples")
    try:
        return Node(json.loads(content, object_pairs_hook=unique), path)
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply to be a saved run; {WANTED}") from None
    except json.JSONDecodeError as error:
        raise BadInput(f"{path} {_diagnosis(error)}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 or UTF-16 text; unpack it, or save it as UTF-8") from None
    except ValueError:
        raise BadInput(f"{path} holds a number with thousands of digits; save the run again") from None


def read_bytes(path: Path, limit: int, fix: str) -> bytes:
    """Read a file or a pipe of up to `limit` bytes. `fix` is the advice for a larger one."""
    try:
        with path.open("rb") as file:
            content = file.read(min(USUAL_BYTES, limit + 1))
            if len(content) == USUAL_BYTES:
                content += file.read(limit + 1 - USUAL_BYTES)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}; check the path") from None
    if len(content) > limit:
        raise BadInput(f"{path} is over the limit of {limit // 10**6} MB; {fix}")
    return content


def _diagnosis(error: json.JSONDecodeError) -> str:
    """Say why the text is not JSON, and what to do."""
    start = error.doc.lstrip()[:40]
    if not start:
        return "is empty, as when no benchmark ran; run the benchmarks again, without xdist or --benchmark-disable"
    if start.startswith("version https://git-lfs"):
        return "is a Git LFS pointer; run `git lfs pull`"
    if start.startswith("{"):
        return f"is cut short or damaged at line {error.lineno}, column {error.colno}; save the run again"
    return f"is not JSON; {WANTED}"
