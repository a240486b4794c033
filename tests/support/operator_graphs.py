"""A row of the operator table as a graph, and what the graph should give."""

import numpy as np

import tazza
from support.nets import inputs_like
from support.operator_rows import Draw
from tazza.autodiff import backpropagate, dense
from tazza.ir import Function, as_tuple


def graph(row, sizes, dtype):
    """Input values, their arrays, the outputs, and the gradient of each float input for seeds that are inputs too."""
    draw = Draw(sizes)
    function, *arrays = row.build(draw, *sizes)
    arrays = [np.asarray(array, dtype if array.dtype.kind == "f" else None) for array in arrays]
    xs = inputs_like(arrays)
    ys = as_tuple(function(*xs))
    if not row.differentiable:
        return xs, arrays, ys, {}
    seeds = [np.asarray(draw(*y.shape), dtype) for y in ys]
    seed_values = inputs_like([*arrays, *seeds])[len(arrays) :]
    found = backpropagate(list(zip(ys, seed_values, strict=True)), xs)
    gradients = {k: dense(g) if g else tazza.ops.mul(xs[k], 0) for k, g in enumerate(found) if xs[k].type.is_float}
    return [*xs, *seed_values], [*arrays, *seeds], ys, gradients


def evaluate(xs, ys, arrays):
    """By the operators' references alone, without passes, plan or backend."""
    with np.errstate(divide="ignore"):  # the log of an empty sum
        return Function(tuple(xs), tuple(ys)).evaluate(*arrays)
