"""Matrix products."""

import math
import re
from collections.abc import Container, Sequence

from tazza.errors import ModelError
from tazza.formats.onnx.call import Call, converts
from tazza.formats.onnx.limits import Unsupported
from tazza.formats.onnx.operators.reductions import reduced
from tazza.formats.onnx.operators.tools import combine, move_axis, permuted
from tazza.ir import Node, Value
from tazza.ops.linalg import BatchedMatMul, matmul
from tazza.ops.shape import Transpose, broadcast_shape, broadcast_to, flatten, reshape


def _require_floats(x: Value) -> None:
    if not x.type.is_float:
        raise Unsupported(f"of {x.dtype}")


def _times_matrix(a: Value, b: Value, transpose_b: bool) -> Value:
    y = matmul(flatten(a, -1), b, transpose_b=transpose_b)
    return reshape(y, (*a.shape[:-1], y.shape[1]))


@converts("Gemm")
def _gemm(call: Call, a: Value, b: Value, c: Value | None = None) -> Value:
    _require_floats(a)
    if call("transA") and len(a.shape) > 1:
        a = move_axis(a, -1, len(a.shape) - 2)
    y = _times_matrix(a, b, bool(call("transB")))
    y = y if call("alpha") == 1 else combine("mul", y, call("alpha"))
    if not c or call("beta") == 0:
        return y
    total = combine("add", y, c if call("beta") == 1 else combine("mul", c, call("beta")))
    if total.shape != y.shape:
        raise ModelError(f"{c.type} does not broadcast to the product's {y.type}")
    return total


def _untransposed(b: Value) -> tuple[Value, bool]:
    """`b`, or its transpose if that is made from whole rows. The product's kernel transposes faster than a copy."""
    match b.node:
        case Node(Transpose((*first, last, other)), (source,)) if last == len(b.shape) - 1:
            return permuted(source, (*first, other, last)), True
    return b, False


@converts("MatMul")
def _matmul(call: Call, a: Value, b: Value) -> Value:
    _require_floats(a)
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    right, transposed = _untransposed(b) if columns else (reshape(b, (b.shape[0], 1)), False)
    if len(right.shape) == 2:
        return reshape(_times_matrix(a, right, transposed), (*a.shape[:-1], *columns))
    op, left = BatchedMatMul(transposed), a if len(a.shape) > 1 else reshape(a, (1, a.shape[0]))
    batch = broadcast_shape(op, left.shape[:-2], right.shape[:-2])
    stacks = [
        reshape(broadcast_to(x, (*batch, *x.shape[-2:])), (math.prod(batch), *x.shape[-2:])) for x in (left, right)
    ]
    return reshape(op(*stacks), (*batch, *a.shape[-2:-1], *columns))


def _labels(term: str, spare: int) -> list[str]:
    """A label for each axis. The `spare` axes of an ellipsis are numbered from the right."""
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term):
        raise ModelError("its equation cannot be read")
    before, dots, after = term.partition("...")
    labels = [*before, *map(str, range(spare if dots else 0)[::-1]), *after]
    if len(set(labels)) < len(labels):
        raise Unsupported("with a diagonal")
    return labels


def _grouped(x: Value, labels: Sequence[str], *groups: Sequence[str]) -> Value:
    """`x` with one axis for each group of labels, and summed over all the others."""
    axes = [[labels.index(label) for label in group] for group in groups]
    kept = [axis for group in axes for axis in group]
    summed = [axis for axis in range(len(labels)) if axis not in kept]
    moved = permuted(reduced("add", x, summed), [*kept, *summed])
    return reshape(moved, [math.prod(x.shape[axis] for axis in group) for group in axes])


@converts("Einsum")
def _einsum(call: Call, *xs: Value) -> Value:
    left, arrow, right = call("equation").replace(" ", "").partition("->")
    pairs = zip(left.split(","), xs, strict=True)
    terms = [_labels(term, len(x.shape) - len(term.replace("...", ""))) for term, x in pairs]
    sizes: dict[str, int] = {}
    for term, x in zip(terms, xs, strict=True):
        sizes |= {label: size for label, size in zip(term, x.shape, strict=True) if sizes.get(label, 1) == 1}
    implied = "..." + "".join(sorted(label for label in sizes if left.count(label) == 1))
    wanted = _labels(right if arrow else implied, sum(label.isdigit() for label in sizes))
    y, *others = [broadcast_to(x, tuple(map(sizes.__getitem__, term))) for term, x in zip(terms, xs, strict=True)]
    labels = terms[0]
    for k, x in enumerate(others, 1):
        _require_floats(x)
        theirs, later = terms[k], set(wanted).union(*terms[k + 1 :])
        batch, inner = _among(labels, later & set(theirs)), _among(labels, set(theirs) - later)
        rows, columns = _among(labels, later - set(theirs)), _among(theirs, later - set(labels))
        product = BatchedMatMul(True)(
            _grouped(y, labels, batch, rows, inner), _grouped(x, theirs, batch, columns, inner)
        )
        labels = [*batch, *rows, *columns]
        y = reshape(product, [sizes[label] for label in labels])
    return _grouped(y, labels, *[[label] for label in wanted])


def _among(labels: Sequence[str], chosen: Container[str]) -> list[str]:
    return [label for label in labels if label in chosen]
