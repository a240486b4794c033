"""What an operator's converter is given, and the table of converters."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tazza.errors import ModelError
from tazza.formats.onnx.files import Tensors
from tazza.formats.onnx.known import Known
from tazza.formats.onnx.limits import MAX_NODES
from tazza.ir import Array, Value
from tazza.ops.checks import resolve_axis


@dataclass(frozen=True)
class Call:
    """One node of an ONNX graph, without its inputs."""

    name: str  # of its first output
    output_count: int
    attributes: Mapping[str, Any]  # with the defaults of its opset
    opset: int
    known: Known
    tensors: Tensors
    subgraph: Callable[[Any, Sequence[Value]], list[Value]]  # the outputs of a graph for these inputs

    def __call__(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def axis(self, x: Value, name: str = "axis") -> int:
        return resolve_axis(self(name, 0), len(x.shape))

    def numbers(self, x: Value | None, attribute: str = "") -> list[Any]:
        """A list that must be known now. Older opsets give it as an attribute. It is empty if it is not given."""
        if x and x.type.size > MAX_NODES:
            raise ModelError(f"a list of {x.type.size:,} sizes or axes is past the limit of {MAX_NODES:,}")
        return list(self.known.array(x).ravel().tolist() if x else self(attribute, []))

    def number(self, x: Value) -> Any:
        (only,) = self.numbers(x)
        return only

    def count_to(self, stop: int) -> Array:
        """`arange`, within the limit on computed constants, with room for a few arrays that follow from it."""
        self.known.spend(32 * max(stop, 0))
        return np.arange(max(stop, 0))

    def constant(self, array: ArrayLike, dtype: DTypeLike = "int64") -> Value:
        return self.known.computed(self.name, np.asarray(array, dtype))


# `convert(call, *inputs)` gives the outputs. An input that is left out is None, and so is an output that we lack.
Convert = TypeVar("Convert", bound=Callable[..., Value | Sequence[Value | None]])
Choices = Container[Any] | Callable[[Any], bool]


# Runtimes disagree on what a number other than 0 or 1 means in these.
FLAGS = frozenset(
    ["allowzero", "antialias", "ceil_mode", "count_include_pad", "detect_negative", "detect_positive",
     "exclude_outside", "exclusive", "fmod", "keepdims", "layout", "linear_before_reset", "noop_with_empty_axes",
     "reverse", "select_last_index", "transA", "transB", "upper"]
)  # fmt: skip


class Converter(NamedTuple):
    convert: Callable[..., Value | Sequence[Value | None]]
    choices: Mapping[str, Choices]

    def accepts(self, attribute: str, value: Any) -> bool:
        choices = self.choices.get(attribute, (0, 1) if attribute in FLAGS else None)
        return choices is None or (choices(value) if callable(choices) else value in choices)


CONVERTERS: dict[str, Converter] = {}


def converts(*types: str, **choices: Choices) -> Callable[[Convert], Convert]:
    """Register a converter. The keywords give the values that it takes for some attributes."""

    def register(convert: Convert) -> Convert:
        CONVERTERS.update(dict.fromkeys(types, Converter(convert, choices)))
        return convert

    return register


def resolve_axes(axes: Sequence[int], rank: int) -> list[int]:
    resolved = [resolve_axis(axis, rank) for axis in axes]
    if len(set(resolved)) < len(resolved):
        raise ModelError(f"the axes {list(axes)} name a dimension twice")
    return resolved
