"""Operators, their applications (nodes) and their results (values)."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np

from tazza.errors import ShapeError, UsageError
from tazza.ir.types import Array, Shape, TensorType

_serials = itertools.count()
_layers: ContextVar[tuple[str, ...]] = ContextVar("layers", default=())


class layer:
    """`with layer("conv1"):` names the operators made inside, as a profile shows them.

    The innermost names count. Without any, those of the surrounding block stay.
    """

    __slots__ = ("_before", "_names")

    def __init__(self, *names: str) -> None:
        self._names = names or _layers.get()

    def __enter__(self) -> None:
        self._before = _layers.set(self._names)

    def __exit__(self, *_: object) -> None:
        _layers.reset(self._before)


def outside_layers() -> layer:
    """A block in which nodes get no names, whatever surrounds it."""
    block = layer()
    block._names = ()
    return block


class Op:
    """An operator. Subclasses are frozen dataclasses whose fields are the operator's attributes.

    `infer` and `reference` take one argument per input and return one result, or a tuple for several outputs.
    """

    rearranges: ClassVar[bool] = False  # whether it only moves, repeats or views elements

    def infer(self, *args: Any, **kwargs: Any) -> Any:
        """The output types for these input types."""
        raise NotImplementedError

    def reference(self, *args: Any, **kwargs: Any) -> Any:
        """What the operator means, in NumPy."""
        raise NotImplementedError

    def gradient(self, *args: Any, **kwargs: Any) -> Any:
        """`gradient(node, *output_gradients)`: a gradient or None per input. An unused output's gradient is None."""
        raise UsageError(f"{self.label} has no gradient; wrap its result in stop_gradient")

    def expand(self, *args: Any, **kwargs: Any) -> Any:
        """The same result from simpler operators, or None for a primitive."""
        return None

    def flops(self, *args: Any, **kwargs: Any) -> int:
        """Floating-point operations in matrix products and convolutions, two per multiply-add."""
        return 0

    def view_offsets(self, first: TensorType) -> Sequence[int] | None:
        """Where each output starts within the first input, in bytes, if the outputs are mere views of it."""
        return None

    def may_overwrite(self, node: "Node", output: int) -> Sequence[int]:
        """Positions of the inputs that may share their memory with this output."""
        return ()

    @property
    def label(self) -> str:
        return type(self).__name__

    def error(self, problem: str) -> ShapeError:
        return ShapeError(f"{self.label}: {problem}")

    def apply(self, *inputs: "Value") -> tuple["Value", ...]:
        """Add a node to the graph. Types are inferred at once, so a shape error points at the caller's line."""
        try:
            types = [x.node.types[x.index] for x in inputs]
        except AttributeError:
            raise UsageError(f"{self.label} takes values; wrap arrays and numbers in tazza.constant") from None
        inferred = self.infer(*types)
        return Node(self, inputs, (inferred,) if type(inferred) is TensorType else tuple(inferred)).outputs

    def __call__(self, *inputs: "Value") -> "Value":
        return self.apply(*inputs)[0]


class Node:
    """One application of an operator.

    A node is younger than its inputs, so `serial` is a topological order. It holds no reference to its outputs:
    a graph has no cycles and is freed without the garbage collector. `layers` names the user's layers behind it.
    """

    __slots__ = ("inputs", "layers", "op", "serial", "types")
    __match_args__ = ("op", "inputs")

    def __init__(
        self, op: Op, inputs: tuple["Value", ...], types: tuple[TensorType, ...], layers: tuple[str, ...] = ()
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.types = types
        self.serial = next(_serials)
        self.layers = layers or _layers.get()

    @property
    def outputs(self) -> tuple["Value", ...]:
        if len(self.types) == 1:
            return (Value(self, 0),)
        return tuple([Value(self, index) for index in range(len(self.types))])

    @property
    def output(self) -> "Value":
        return Value(self, 0)

    @property
    def view_offsets(self) -> Sequence[int] | None:
        return self.op.view_offsets(self.inputs[0].type) if self.inputs else None

    @property
    def flops(self) -> int:
        return self.op.flops(*[x.type for x in self.inputs])

    def evaluate(self, *arrays: Array) -> dict["Value", Array]:
        """The operator's reference on these inputs, with each output in its own element type."""
        results = as_tuple(self.op.reference(*arrays))
        return {y: np.asarray(result, y.dtype) for y, result in zip(self.outputs, results, strict=True)}


# What Python's operators do to values. They add operators of `tazza.ops`, which lies above this module and fills it in.
OPERATORS: dict[str, Callable[[Any, Any], "Value"]] = {}


def _operator(name: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda x, other: OPERATORS[name](other, x) if reflected else OPERATORS[name](x, other)


@dataclass(slots=True, unsafe_hash=True, repr=False)
class Value:
    """A tensor in a graph: one output of one node, assigned once.

    It takes `+ - * / @ **`, unary minus and NumPy's basic indexing. `==` says whether two are the same value of the
    graph, and every value is true: neither looks at the elements, which exist only when a program runs.
    """

    node: Node
    index: int

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __getitem__ = _operator("index")
    __iter__ = None  # or Python would iterate by indexing, and a value would pass for a list of values
    __array_ufunc__ = None  # makes a NumPy operand on the left defer to the value

    def __neg__(self) -> "Value":
        return self * -1

    @property
    def type(self) -> TensorType:
        return self.node.types[self.index]

    @property
    def shape(self) -> Shape:
        return self.node.types[self.index].shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.node.types[self.index].dtype

    def __repr__(self) -> str:
        return f"<{self.node.op.label} {self.type}>"


def ancestors(values: Iterable[Value], since: int = 0, stop: Container[Value] = ()) -> list[Node]:
    """The nodes that `values` need, oldest first, without those before serial `since` or behind `stop`."""
    found: set[Node] = set()
    stack = list(values)
    while stack:
        value = stack.pop()
        node = value.node
        if node not in found and node.serial >= since and value not in stop:
            found.add(node)
            stack.extend(node.inputs)
    return sorted(found, key=attrgetter("serial"))


Readers = defaultdict[Value, list[Node | None]]


def readers_of(nodes: Iterable[Node], results: Iterable[Value]) -> Readers:
    """For each value, the nodes that read it, and None if it is among the graph's `results`."""
    readers: Readers = defaultdict(list, {y: [None] for y in results})
    for node in nodes:
        for x in node.inputs:
            readers[x].append(node)
    return readers


def as_tuple(result: Any) -> tuple[Any, ...]:
    """The results of an operator's method, whether it has one output or several."""
    return tuple(result) if isinstance(result, tuple | list) else (result,)
