"""Taking work on parameters alone, such as packing weights, out of the step."""

import functools
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tazza.ir import Array, Constant, Net, Node, Parameter, Uses, Value, rewrite
from tazza.ops.shape import Lossless
from tazza.recurrent.scan import Scan


@dataclass(frozen=True, kw_only=True)
class Derived(Parameter):
    """A tensor that a program computes from `recipe` before its first step, and again when a parameter in it changes.

    The name is a digest of the recipe, so the programs of a workspace share one copy.
    """

    recipe: Value = field(compare=False, repr=False)

    @property
    def recover(self) -> Callable[[Array], Array]:
        """The function from a tensor that `sole_forms` gave back to its parameter. It holds no part of the graph."""
        node, steps = self.recipe.node, []
        while isinstance(node.op, Lossless):
            steps.append((node.op, node.inputs[0].type))
            node = node.inputs[0].node
        return functools.partial(functools.reduce, lambda array, step: step[0].recover(array, step[1]), steps)


def hoist(net: Net) -> Net:
    """Make `Derived` tensors of whatever depends on parameters that this net never updates, and on nothing fed."""
    recipes: dict[Value, Value] = {}
    names: dict[Value, str] = {}
    weights: set[Value] = set()  # the values that depend on a parameter
    made: dict[str, Value] = {}

    def rule(node: Node, uses: Uses) -> list[Value] | None:
        op = node.op
        if isinstance(op, Constant) or (isinstance(op, Parameter) and node.output not in net.updates):
            recipes[node.output] = node.output
            if isinstance(op, Parameter):
                names[node.output] = op.name
                weights.add(node.output)
            return None
        if isinstance(op, Scan) or not node.inputs or not all(x in recipes for x in node.inputs):
            return None
        digest = hashlib.sha256(repr([op, *[names.get(x, x.node.op) for x in node.inputs]]).encode()).hexdigest()[:24]
        if not any(x in weights for x in node.inputs):  # work on constants alone leaves only with a reader that does
            recipes.update((y, y) for y in node.outputs)
            names.update((y, f"{digest}.{y.index}") for y in node.outputs)
            return None
        outputs = []
        for y, recipe in zip(node.outputs, op.apply(*[recipes[x] for x in node.inputs]), strict=True):
            name = f"derived/{digest}.{y.index}"
            if node.view_offsets is None:  # a view costs nothing where it is
                y = made.setdefault(name, Derived(y.type, name, recipe=recipe)())
            recipes[y], names[y] = recipe, name
            weights.add(y)
            outputs.append(y)
        return None if node.view_offsets is not None else outputs

    return rewrite(net, rule)


def prelude(derived: Iterable[Derived]) -> Net:
    """The net that refreshes these tensors."""
    return Net({}, {op(): op.recipe for op in derived})


def sole_forms(net: Net) -> dict[str, Derived]:
    """The parameters that a hoisted net reads only through one derived tensor, from which they can be recovered."""
    recipes = {op: Net({"": op.recipe}).parameters for node in net.nodes if isinstance(op := node.op, Derived)}
    readers = Counter(name for names in (net.parameters, *recipes.values()) for name in names)
    forms = {}
    for op, names in recipes.items():
        node = op.recipe.node
        while isinstance(node.op, Lossless):
            node = node.inputs[0].node
        if isinstance(node.op, Parameter) and len(names) == readers[node.op.name] == 1:
            forms[node.op.name] = op
    return forms
