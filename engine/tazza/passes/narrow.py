"""Computing only the rows that a slice keeps, as when a language model needs just its last token's logits."""

import heapq
import math
from collections import Counter
from typing import NamedTuple

from tazza.ir import Net, Node, Uses, Value, layer, rewrite
from tazza.ops.attention import Attention
from tazza.ops.elementwise import Elementwise
from tazza.ops.layer_norm import LayerNorm, RMSNorm
from tazza.ops.linalg import MatMul
from tazza.ops.shape import Reshape, reshape
from tazza.ops.slicing import Slice, sliced
from tazza.passes.simplify import simplify


class _Rows(NamedTuple):
    """Of a value whose elements lie as `[blocks, length, width]`, the rows `kept` of each block."""

    blocks: int
    length: int
    kept: range

    def width(self, x: Value) -> int:
        return x.type.size // (self.blocks * self.length)

    def of(self, x: Value) -> Value:
        return sliced(reshape(x, (self.blocks, self.length, self.width(x))), 1, self.kept)


def narrow(net: Net) -> Net:
    """Move each slice of rows ahead of the work that only it reads and that treats each row on its own."""
    if not any(isinstance(node.op, Slice) and _rows(node) for node in net.nodes):
        return net

    def rule(node: Node, uses: Uses) -> Value | None:
        if not isinstance(node.op, Slice) or not (rows := _rows(node)):
            return None
        region = _region(node.inputs[0], rows, uses)
        if not any(each.flops for each in region):
            return None
        parts: dict[Value, Value] = {}
        for each in reversed(region):
            with layer(*each.layers):
                inputs = [parts.get(x) or rows.of(x) if k in region[each] else x for k, x in enumerate(each.inputs)]
                parts[each.output] = reshape(
                    _narrowed(each, inputs, region[each], rows), (rows.blocks, len(rows.kept), -1)
                )
        return reshape(parts[node.inputs[0]], node.output.shape)

    return simplify(rewrite(net, rule))


def _rows(node: Node) -> _Rows | None:
    """What a slice keeps, if it cuts one axis that is not the last."""
    assert isinstance(node.op, Slice)
    shape, ranges = node.inputs[0].shape, node.op.ranges
    cut = [axis for axis, size in enumerate(shape) if ranges[axis] != range(size)]
    if len(cut) != 1 or cut[0] == len(shape) - 1 or not 0 < node.types[0].size < node.inputs[0].type.size:
        return None
    return _Rows(math.prod(shape[: cut[0]]), shape[cut[0]], ranges[cut[0]])


def _region(y: Value, rows: _Rows, uses: Uses) -> dict[Node, list[int]]:
    """The nodes of which only these rows are read, latest first, each with the positions of its inputs in rows."""
    region: dict[Node, list[int]] = {}
    reads, waiting = Counter([y]), [(-y.node.serial, y.index, y.node)]
    while waiting:
        node = heapq.heappop(waiting)[2]
        is_private = uses[node.output] == reads[node.output] and not any(uses[other] for other in node.outputs[1:])
        if is_private and (positions := _inputs_in_rows(node, rows)):
            region[node] = positions
            for x in [node.inputs[k] for k in positions]:
                if not reads[x]:
                    heapq.heappush(waiting, (-x.node.serial, x.index, x.node))
                reads[x] += 1
    return region


def _inputs_in_rows(node: Node, rows: _Rows) -> list[int]:
    """The positions of the inputs of which each row gives one row of the result. Empty if the rows meet."""
    if not all(x.type.size for x in node.inputs):
        return []
    y = node.output
    match node.op:
        case Reshape():
            return [0]
        case MatMul(transpose_a=False) | LayerNorm() | RMSNorm() if y.shape[0] % (rows.blocks * rows.length) == 0:
            return [0]
        case Elementwise() if len(node.types) == 1:
            whole = [k for k, x in enumerate(node.inputs) if x.type.size == y.type.size]
            vectors = [x for x in node.inputs if x.type.size != y.type.size and x.type.size != 1]
            is_vector = [x.shape[-1] == x.type.size == y.shape[-1] == rows.width(y) for x in vectors]
            return whole if all(is_vector) else []
        case Attention(causal=causal, masked=masked) if y.shape[:2] == rows[:2] and len(node.inputs) == 3 + masked:
            are_last = rows.kept == range(rows.length - len(rows.kept), rows.length)
            return [0] if are_last or not causal else []
    return []


def _narrowed(node: Node, inputs: list[Value], positions: list[int], rows: _Rows) -> Value:
    """The node's work on `inputs`, of which those at the positions are `[blocks, kept rows, width]`."""
    match node.op:
        case Reshape():
            return inputs[0]
        case Elementwise():
            width = rows.width(node.output)
            return node.op(*[reshape(x, (-1, width) if k in positions else (-1,)) for k, x in enumerate(inputs)])
        case Attention():
            q, k, v, *masks = inputs
            masks = [mask if mask.shape[2] == 1 else sliced(mask, 2, rows.kept) for mask in masks]
            return node.op(reshape(q, (*q.shape[:2], *node.inputs[0].shape[2:])), k, v, *masks)
    return node.op(reshape(inputs[0], (-1, node.inputs[0].shape[1])), *inputs[1:])
