"""Moves elementwise operators before the reshape that follows a product or a norm, so that they can fuse with it."""

import math
from collections.abc import Sequence

from tazza.ir import Net, Node, Uses, Value, rewrite
from tazza.ops.elementwise import Elementwise
from tazza.ops.shape import Reshape, reshape
from tazza.ops.update import UpdateRule
from tazza.passes.views import unreshaped


def work_on_matrices(net: Net) -> Net:
    """`f(reshape(matrix), y)` becomes `reshape(f(matrix, reshape(y)))`, where the reshape keeps the last axis."""

    def rule(node: Node, uses: Uses) -> Sequence[Value] | None:
        shape = node.types[0].shape
        if not isinstance(node.op, Elementwise) or isinstance(node.op, UpdateRule) or len(shape) < 3:
            return None
        whole = [x for x in node.inputs if x.shape == shape]
        matrix = next((y for y in map(unreshaped, whole) if y.shape[1:] == shape[-1:]), None)
        if matrix is None or not all(x in whole or math.prod(x.shape[:-1]) == 1 for x in node.inputs):
            return None
        if any(isinstance(x.node.op, Elementwise) and uses[x] == 1 for x in whole):
            return None  # the reshape would come between two operators that fuse as they are
        operands = [reshape(unreshaped(x), matrix.shape if x in whole else x.shape[-1:]) for x in node.inputs]
        return [reshape(y, shape) for y in node.op.apply(*operands)]

    return rewrite(net, rule) if any(isinstance(node.op, Reshape) for node in net.nodes) else net
