"""Finding the operators of a transformer in the simple ones that exporters write them with.

Each rule looks at what a piece of the graph computes, so one rule serves all its spellings. Whatever differs in an
axis, a constant or an exponent is left as it is.
"""

from collections.abc import Sequence

from tazza.ir import FLOAT32, Net, Node, Rule, Uses, Value, rewrite
from tazza.ops.linalg import BatchedMatMul
from tazza.ops.probability import Softmax
from tazza.passes.narrow import narrow
from tazza.passes.recognise.activations import activation, gated_activation
from tazza.passes.recognise.attention import attention
from tazza.passes.recognise.layout import transpose_later
from tazza.passes.recognise.norms import norm, norm_terms
from tazza.passes.recognise.rotary import partial_rotary, rotary, rotary_by_halves
from tazza.passes.simplify import simplify


def recognise(net: Net) -> Net:
    """Take a simplified net, and give one with its activations, norms, rotary embeddings and attention whole."""
    net = _applied(net, activation, gated_activation, norm, norm_terms, rotary, rotary_by_halves, partial_rotary)
    if {Softmax, BatchedMatMul} <= {type(node.op) for node in net.nodes}:
        net = _applied(net, transpose_later, attention)
    return narrow(net)


def _applied(net: Net, *rules: Rule) -> Net:
    """Replace each node by what the first rule that matches makes of it."""
    changed = False

    def first_match(node: Node, uses: Uses) -> Value | Sequence[Value | None] | None:
        nonlocal changed
        if not node.inputs or node.types[0].dtype != FLOAT32 or not node.types[0].size:
            return None
        found = next(filter(None, (rule(node, uses) for rule in rules)), None)
        changed |= found is not None
        return found

    result = rewrite(net, first_match)
    return simplify(result) if changed else net
