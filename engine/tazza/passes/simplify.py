"""Passes that every backend wants: composite operators expanded, idle ones dropped, repeated ones merged."""

from tazza.ir import Constant, Net, Node, Op, Uses, Value, rewrite
from tazza.ops.elementwise import Mul
from tazza.ops.shape import BroadcastTo, ReduceSum, Reshape, Split, Transpose, reshape
from tazza.passes.views import View


def expand(net: Net, keep: tuple[type[Op], ...] = ()) -> Net:
    """Replace composite operators by their parts, until none is left but those to `keep`."""
    expanded = False

    def rule(node: Node, uses: Uses) -> Value | None:
        nonlocal expanded
        parts: Value | None = None if isinstance(node.op, keep) else node.op.expand(*node.inputs)
        expanded |= parts is not None
        return parts

    result = rewrite(net, rule)
    return expand(result, keep) if expanded else result


def simplify(net: Net) -> Net:
    """Drop operators that change nothing, and compute each distinct operator once."""
    seen: dict[tuple[Op, tuple[Value, ...]], Node] = {}

    def rule(node: Node, uses: Uses) -> Value | tuple[Value, ...] | None:
        # A broadcast is as cheap to repeat as to copy, and a reader that has its own may overwrite it.
        first = node if isinstance(node.op, BroadcastTo) else seen.setdefault((node.op, node.inputs), node)
        simpler = _simpler(first)
        return first.outputs if simpler is None and first is not node else simpler

    return rewrite(net, rule)


def _simpler(node: Node) -> Value | None:
    match node:
        case Node(Reshape() | Split(), (x,)) if node.types == (x.type,):
            return x
        case Node(Reshape(shape), (Value(Node(Reshape(), (x,))),)):
            return reshape(x, shape)
        case Node(Transpose(axes), (Value(Node(Transpose(earlier), (x,))),)):
            both = Transpose(tuple(earlier[axis] for axis in axes))(x)
            return _simpler(both.node) or both
        case Node(Transpose(axes), (x,)) if (moved := [k for k in axes if x.shape[k] != 1]) == sorted(moved):
            return reshape(x, node.output.shape)
        case Node(Transpose(), (Value(Node(Reshape(), (Value(Node(Transpose())),))) as x,)) if x.type.size:
            view = View.behind(node.output)
            return view.value(node.output.shape) if view.is_whole and view.source.node.serial < node.serial else None
        case Node(ReduceSum(middle, stop), (Value(Node(ReduceSum(start, end), (x,))),)) if end == middle:
            return ReduceSum(start, stop)(x)
        case Node(Mul(), (a, b)):
            for x, factor in ((a, b), (b, a)):
                if isinstance(op := factor.node.op, Constant) and not factor.shape and op.reference() == 1:
                    return x
    return None
