"""Attention: a product, any scales and masks, a softmax, perhaps a guard for masked rows, and a second product."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tazza import ops
from tazza.ir import Node, Op, Shape, Uses, Value, ancestors, constant
from tazza.ops.elementary import IfEqual, if_equal
from tazza.ops.elementwise import Add, IfLess, Mul, Sub
from tazza.ops.linalg import BatchedMatMul
from tazza.ops.probability import Softmax
from tazza.ops.shape import BroadcastTo, Reshape, Transpose, reshape, sum_to, transpose
from tazza.passes.recognise.matching import as_read, number, scaling
from tazza.passes.views import View, unreshaped

SWALLOWS = -1e30  # adding a score to this or less changes nothing, so adding it is the same as filling it in
HIDES = -1e9  # a score that is replaced by this or less has no weight beside any that a model computes
MAX_STEPS = 8  # between the first product and the softmax
HEADS_FIRST = 0, 2, 1, 3


class _Step(NamedTuple):
    """An elementwise operator on the scores, which None stands for. Applied to zeros, the steps give the mask."""

    op: Op
    operands: tuple[View | float | None, ...]


@dataclass(frozen=True)
class _Scores:
    """`scale * product + mask`, with the steps that make the mask."""

    product: Node
    scale: float = 1.0
    steps: tuple[_Step, ...] = ()
    reads: tuple[Value, ...] = ()  # the operands of the nodes that these steps replace, other than the scores


def attention(node: Node, uses: Uses) -> Value | None:
    """Replace the second product, and all that leads to it from the queries, keys and values."""
    if not isinstance(node.op, BatchedMatMul) or not all(x.type.size for x in node.inputs):
        return None
    probabilities = node.inputs[0]
    unguarded = _without_nan_guard(probabilities)
    inner, row_guard, conditions = _without_row_guard(unguarded or probabilities)
    softmax = unreshaped(inner).node
    if softmax.op != Softmax() or softmax.types[0].shape[1] != probabilities.shape[2]:
        return None
    scores = _scores(softmax.inputs[0], MAX_STEPS)
    if not scores or scores.product.types[0] != probabilities.type or not scores.product.inputs[0].type.size:
        return None
    if not _is_private(probabilities, {*scores.product.inputs, *scores.reads, *conditions}, uses):
        return None  # the scores would be computed twice
    steps = _added_masks(scores.steps)
    (q, q_factor), (k, k_factor) = _operand(scores.product, 0), _operand(scores.product, 1)
    scale = scores.scale * q_factor * k_factor
    if steps is None or not 1e-30 < abs(scale) < 1e30:
        return None
    v = View.behind(node.inputs[1])
    if scores.product.op != BatchedMatMul(transpose_b=True):
        k = k.transposed(scores.product.inputs[1].shape, (0, 2, 1))
    if node.op.transpose_b:
        v = v.transposed(node.inputs[1].shape, (0, 2, 1))
    masks = [each for step in steps for each in step.operands if isinstance(each, View)]
    shape, (queries, keys, values) = _cheapest_heads(probabilities.shape, q, k, v, masks)

    mask = _mask(steps, shape, None)
    if mask and not unguarded:
        mask = _nan_where_all_hidden(mask)
    if row_guard:
        mask = _mask([row_guard], shape, mask)
    y = ops.attention(queries, keys, values, mask, scale=scale)
    return reshape(transpose(y, HEADS_FIRST), node.output.shape)


def _without_nan_guard(y: Value) -> Value | None:
    """If `y` is `where(isnan(x), 0, x)`, give `x`."""
    match unreshaped(y).node:
        case Node(IfEqual(), (is_nan, false, x, zero)) if number(false) == number(zero) == 0:
            match unreshaped(is_nan).node:
                case Node(IfEqual(), (a, b, no, yes)) if (number(no), number(yes)) == (0, 1) and a == b:
                    is_whole = x.type.size == is_nan.type.size == y.type.size
                    return x if is_whole and unreshaped(a) == unreshaped(x) else None
    return None


def _without_row_guard(y: Value) -> tuple[Value, _Step | None, Sequence[Value]]:
    """If `y` is `x` with some rows zeroed, give `x`, the step that hides those rows' keys, and its operands."""
    node = unreshaped(y).node
    if isinstance(node.op, IfEqual | IfLess):
        a, b, *branches = node.inputs
        for x, zero in (branches, branches[::-1]):
            softmax = unreshaped(x)
            if number(zero) == 0 and softmax.node.op == Softmax() and x.type.size == y.type.size:
                tests = as_read(a, node), as_read(b, node)
                if all(test.compact(softmax.shape)[1][1] == 1 for test in tests):
                    return (
                        x,
                        _Step(node.op, (*tests, *[None if each == x else -math.inf for each in branches])),
                        (a, b, zero),
                    )
    return y, None, ()


def _scores(y: Value, most_steps: int) -> _Scores | None:
    """Follow `y` back to a product."""
    node = unreshaped(y).node
    if isinstance(node.op, BatchedMatMul):
        return _Scores(node)
    for x, factor, step in _readings(node) if most_steps else ():
        if x.type.size == y.type.size and (found := _scores(x, most_steps - 1)):
            reads = tuple(each for each in node.inputs if each != x)
            return _Scores(found.product, found.scale * factor, (*found.steps, step), found.reads + reads)
    return None


def _readings(node: Node) -> list[tuple[Value, float, _Step]]:
    """Each operand that could be the scores, with the factor that the node gives it, and the step on the mask."""
    if found := scaling(node):
        return [(*found, _Step(Mul(), (None, found[1])))]
    match node:
        case Node(Add(), (a, b)):
            return [(x, 1, _Step(Add(), (None, as_read(term, node)))) for x, term in ((a, b), (b, a))]
        case Node(Sub(), (x, term)):
            return [(x, 1, _Step(Sub(), (None, as_read(term, node))))]
        case Node(IfEqual() | IfLess(), (a, b, then, otherwise)):
            tests = as_read(a, node), as_read(b, node)
            options = (then, (None, number(otherwise))), (otherwise, (number(then), None))
            return [(x, 1, _Step(node.op, tests + branches)) for x, branches in options if branches != (None, None)]
    return []


def _added_masks(steps: Sequence[_Step]) -> Sequence[_Step] | None:
    """The steps for a mask that is added to the scores, or None if they replace a score by one that still counts."""
    is_only_mask = sum(step.op != Mul() for step in steps) == 1
    factor, found = 1.0, []
    for step in reversed(steps):
        numbers = [each for each in step.operands if isinstance(each, float)]
        if step.op == Mul():
            factor *= numbers[0]
        elif numbers and not numbers[0] * factor <= SWALLOWS:
            if not (is_only_mask and numbers[0] * factor <= HIDES and factor >= 1e-6):
                return None
            step = _Step(step.op, tuple(SWALLOWS / factor if isinstance(x, float) else x for x in step.operands))
        found.append(step)
    return found[::-1]


def _is_private(y: Value, inputs: set[Value], uses: Uses) -> bool:
    """Whether `y` has one reader, and nothing else reads a value between these inputs and it."""
    inside = [node for node in ancestors([y], stop=inputs) if number(node.output) is None]
    reads = Counter([y, *[x for node in inside for x in node.inputs]])
    return all(uses[node.output] == reads[node.output] for node in inside)


def _operand(product: Node, position: int) -> tuple[View, float]:
    """An operand of the first product, as a view and a constant factor."""
    x, total, chain = product.inputs[position], 1.0, []
    while (found := scaling(x.node)) or isinstance(x.node.op, Reshape | Transpose | BroadcastTo):
        chain.append(x.node)
        x, factor = found or (x.node.inputs[0], 1)
        total *= factor
    view = View.whole(x)
    for node in reversed(chain):
        view = view.after(node)
    return view, total


def _cheapest_heads(scores: Shape, q: View, k: View, v: View, masks: Sequence[View]) -> tuple[Shape, list[Value]]:
    """Divide the matrices into a batch and heads so that the least is copied. Give the scores' shape, and q, k, v.

    Projections have their heads side by side. Keys from a cache have them apart, and each head then counts as a sample.
    """
    count, queries, keys = scores
    group = math.gcd(*[x.repeats((count, x.size // count), 0) for x in (k, v)])
    k, v = (x.compact((count // group, group, x.size // count), [1])[0] for x in (k, v))
    options = []
    for heads in range(group, count + 1, group):
        if count % heads:
            continue
        shape, operands = (count // heads, heads, queries, keys), []
        for x, own, tokens in ((q, heads, queries), (k, heads // group, keys), (v, heads // group, keys)):
            dim = x.size // (shape[0] * own * tokens)
            operands.append((x.transposed((shape[0], own, tokens, dim), HEADS_FIRST), (shape[0], tokens, own, dim)))
        result = operands[0][0]  # which is usually wanted in the order of the queries
        copies = [result, *[view for view, _ in operands], *[mask.compact(shape)[0] for mask in masks]]
        originals = [q, q, k, v, *masks]
        cost = sum(x.size for x, was in zip(copies, originals, strict=True) if x != View.whole(was.source))
        options.append((cost, shape, operands))
    _, shape, operands = min(reversed(options), key=lambda option: option[0])
    return shape, [view.value(sizes) for view, sizes in operands]


def _mask(steps: Sequence[_Step], shape: Shape, mask: Value | None) -> Value | None:
    """Apply the steps to a mask, in which None is zeros. Each value is as small as broadcasting allows."""
    for op, operands in steps:
        if not mask and op == Mul():
            continue
        values = [
            View.value(*x.compact(shape)) if isinstance(x, View) else mask or constant(0) if x is None else constant(x)
            for x in operands
        ]
        mask = values[1] if not mask and op == Add() else op(*values)
    return mask


def _nan_where_all_hidden(mask: Value) -> Value:
    """A softmax of nothing but minus infinity is NaN, where the attention operator would give zeros."""
    seen = sum_to(if_equal(mask, -math.inf, 0, 1), (*mask.shape[:-1], 1))
    return if_equal(seen, 0, math.nan, mask)
