"""What must be known of a model file to feed it, to judge its result and to name its nodes. It holds no weights."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

Precision = Literal["float32", "float16", "bfloat16", "quantised"]

# For each operator that looks rows up: the places of its tables among its inputs, each with that of its indices.
LOOKUPS = {
    "Gather": [(0, 1)],
    "GatherBlockQuantized": [(0, 1)],
    "EmbedLayerNormalization": [(2, 0), (4, 1), (3, 8)],
    "QEmbedLayerNormalization": [(2, 0), (4, 1)],
}
NO_INDICES = frozenset({"Shape", "ShapeOf", "Size", "Equal", "NotEqual", "Less", "Greater", "ArgMax", "TopK"})
RANDOM = ("Random", "Bernoulli", "Multinomial")  # how such operators' names start
QUANTISES = re.compile(r"Quantize|^Q[A-Z]|^Round$|FakeConvert")  # in the name of an operator that rounds its result
TOLERANCES = {"float32": 1e-3, "float16": 0.03, "bfloat16": 0.1, "quantised": 0.1}  # of an output's norm
MOST_TOLERANCE = 0.5  # a result that is left at zero is off by 1


class Input(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Node(NamedTuple):
    name: str
    layer: str  # its name in a profile
    type: str
    inputs: Sequence[str]  # the names of values
    outputs: Sequence[str]
    rows: Mapping[int, int] = {}  # of the tables that it looks up, by the place of the indices among its inputs


@dataclass(frozen=True)
class Outline:
    """An ONNX file or an OpenVINO IR, with the shapes that it is to run at."""

    path: Path
    inputs: Mapping[str, Input]
    nodes: Sequence[Node]  # each after those that it reads
    precision: Precision  # the lowest that it computes in

    @property
    def is_onnx(self) -> bool:
        return self.path.suffix.lower() == ".onnx"

    @property
    def is_random(self) -> bool:
        return any(node.type.startswith(RANDOM) for node in self.nodes)

    @property
    def tolerance(self) -> float:
        """How far two right results may lie apart.

        Where values are quantised, a last bit moves one by a whole step. That spreads, and the errors add in squares.
        """
        roundings = sum(bool(QUANTISES.search(node.type)) for node in self.nodes if self.precision == "quantised")
        return min(TOLERANCES[self.precision] * math.sqrt(max(roundings, 1)), MOST_TOLERANCE)

    def table_rows(self) -> dict[str, int]:
        """For each integer input that indices are made from, the rows of the smallest table that they look up."""
        rows: dict[str, int] = {}
        for node in reversed(self.nodes):
            if node.rows:
                limits = [(node.inputs[place], count) for place, count in node.rows.items()]
            else:
                counts = [rows[y] for y in node.outputs if y in rows and node.type not in NO_INDICES]
                limits = [(x, count) for x in node.inputs for count in counts]
            for name, count in limits:
                rows[name] = min(count, rows.get(name, count))
        return {name: rows[name] for name, x in self.inputs.items() if name in rows and x.dtype.kind in "iu"}


def lookups(type: str, inputs: int) -> Iterable[tuple[int, int]]:
    """The places of the table and the indices, for each lookup that a node with so many inputs makes."""
    return (places for places in LOOKUPS.get(type, ()) if max(places) < inputs)
