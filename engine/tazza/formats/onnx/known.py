"""The values that are known before a model runs: its stored tensors, and whatever follows from constants alone."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tazza.errors import ModelError
from tazza.formats.onnx import limits
from tazza.formats.onnx.limits import Unsupported
from tazza.ir import Array, Constant, Node, Value, ancestors, constant, parameter
from tazza.nn.init import given
from tazza.ops.embedding import Indexed
from tazza.ops.slicing import Slice
from tazza.ops.window import ImageOp
from tazza.recurrent.cell import Gated
from tazza.recurrent.scan import Scan

MAX_CONSTANT_INTEGERS = 1024
TOO_COSTLY = ImageOp, Gated, Scan  # their tensors' sizes say too little of their work


class Known:
    """Single numbers and short lists of integers become constants, and anything larger a parameter.

    Work on weights is never folded. It stays in the net, where a backend hoists it and redoes it when they change.
    """

    def __init__(self) -> None:
        self._weights: dict[Value, Array] = {}
        self._fixed: dict[Value, Array] = {}
        self._names: Counter[str] = Counter()
        self._spent_bytes = 0

    def stored(self, name: str, array: Array) -> Value:
        """A tensor from the file."""
        if _is_small(array):
            return constant(array, array.dtype)
        while self._names[name]:  # subgraphs and functions may repeat a name
            self._names[name] += 1
            name = f"{name}#{self._names[name]}"
        self._names[name] = 1
        is_weight = array.dtype.kind == "f"
        value = parameter(name, array.shape, given(array), "weight" if is_weight else "state", array.dtype)
        (self._weights if is_weight else self._fixed)[value] = array
        return value

    def computed(self, name: str, array: Array) -> Value:
        """Its contents are part of its name, since one model at two batch sizes may share a workspace."""
        if _is_small(array):
            return constant(array, array.dtype)
        distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        digest = hashlib.sha256(repr([array.shape, distinct.shape, array.dtype.name]).encode() + distinct.tobytes())
        name = f"{name}@{digest.hexdigest()[:12]}"
        self._names[name] += 1
        name += f"#{self._names[name]}" * (self._names[name] > 1)
        value = parameter(name, array.shape, given(array), "state", array.dtype)
        self._fixed[value] = array
        return value

    def fixed(self, x: Value) -> Array | None:
        """The array of a value that can never change."""
        return op.reference() if isinstance(op := x.node.op, Constant) else self._fixed.get(x)

    def array(self, x: Value) -> Array:
        """The array of a value that a shape depends on. It may follow from the weights, but not from the inputs."""
        arrays: dict[Value, Array] = {}
        for node in ancestors([x]):
            if node.inputs and not isinstance(node.op, TOO_COSTLY):
                arrays |= self._evaluate(node, [arrays[each] for each in node.inputs])
            elif (array := self._weights.get(node.output, self.fixed(node.output))) is not None:
                arrays[node.output] = array
            else:
                raise Unsupported("with a size or setting that depends on the inputs' values")
        return arrays[x]

    def fold(self, name: str, values: Sequence[Value], since: int) -> list[Value]:
        """`values`, with the nodes made from serial `since` on worked out wherever they read only fixed values."""
        arrays: dict[Value, Array] = {}
        new: dict[Value, Value] = {}

        def settled(x: Value) -> Value:
            if x in arrays and x not in new:
                new[x] = self.computed(name, arrays[x])
            return new.get(x, x)

        for node in ancestors(values, since):
            found = [array for x in node.inputs if (array := arrays.get(x, self.fixed(x))) is not None]
            if found and len(found) == len(node.inputs) and not isinstance(node.op, TOO_COSTLY):
                arrays |= self._evaluate(node, found)
            elif (inputs := tuple(map(settled, node.inputs))) != node.inputs:
                new.update(zip(node.outputs, node.op.apply(*inputs), strict=True))
        return list(map(settled, values))

    def spend(self, nbytes: int) -> None:
        """To be called before that much memory is touched."""
        self._spent_bytes += nbytes
        if self._spent_bytes > limits.MAX_FOLDED_BYTES:
            limit = f"{limits.MAX_FOLDED_BYTES // limits.GIB} GiB"
            raise ModelError(f"the constants that the model computes are past the limit of {limit}")

    def _evaluate(self, node: Node, arrays: Sequence[Array]) -> dict[Value, Array]:
        read_bytes = 0 if isinstance(node.op, Slice | Indexed) else sum(x.nbytes for x in arrays)
        self.spend(max(read_bytes, sum(type.nbytes for type in node.types), node.flops // 16))
        with np.errstate(all="ignore"):
            return node.evaluate(*arrays)


def _is_small(array: Array) -> bool:
    return array.size <= (1 if array.dtype.kind == "f" else MAX_CONSTANT_INTEGERS)
