"""A net: everything that one step computes."""

from collections.abc import Mapping
from types import MappingProxyType

from tazza.errors import ShapeError, UsageError
from tazza.ir.graph import Value, ancestors
from tazza.ir.sources import Input, Parameter


class Net:
    """Named outputs, and the next value of each parameter that changes. Whatever neither needs drops out.

    Within a step, every operator sees the parameters as they were before it.
    """

    def __init__(self, outputs: Mapping[str, Value], updates: Mapping[Value, Value] | None = None) -> None:
        self.outputs: Mapping[str, Value] = MappingProxyType(dict(outputs))
        self.updates: Mapping[Value, Value] = MappingProxyType(dict(updates or {}))
        for value in (*self.outputs.values(), *self.updates, *self.updates.values()):
            if not isinstance(value, Value):
                hint = "call .dense() on it" if hasattr(value, "dense") else "wrap it in tazza.constant"
                raise UsageError(f"a net is made of values, not of a {type(value).__name__}; {hint}")
        for target, value in self.updates.items():
            if not isinstance(target.node.op, Parameter):
                raise UsageError(f"only a parameter can be updated, not {target}")
            if target.type != value.type:
                raise ShapeError(f"{target.node.op.name!r} is {target.type} but its update is {value.type}")
        self.nodes = tuple(ancestors([*self.outputs.values(), *self.updates, *self.updates.values()]))
        self.inputs: Mapping[str, Value] = self._named(Input)
        self.parameters: Mapping[str, Value] = self._named(Parameter)

    def _named(self, kind: type[Input | Parameter]) -> Mapping[str, Value]:
        found: dict[str, Value] = {}
        for node in self.nodes:
            if isinstance(node.op, kind):
                if node.op.name in found:
                    raise UsageError(f"{node.op.name!r} is declared twice; reuse the first value or rename one")
                found[node.op.name] = node.output
        return MappingProxyType(found)

    @property
    def trained(self) -> Mapping[str, Value]:
        """The weights and biases."""
        return {
            name: x for name, x in self.parameters.items() if isinstance(op := x.node.op, Parameter) and op.is_trained
        }

    def __str__(self) -> str:
        numbers = {node: number for number, node in enumerate(self.nodes)}

        def show(value: Value) -> str:
            name = getattr(value.node.op, "name", f"%{numbers[value.node]}")
            return f"{name}.{value.index}" if len(value.node.types) > 1 else name

        lines = [
            f"{', '.join(f'{show(y)}: {y.type}' for y in node.outputs)} = "
            f"{node.op.label}({', '.join(map(show, node.inputs))})"
            for node in self.nodes
        ]
        lines += [f"update {show(target)} = {show(value)}" for target, value in self.updates.items()]
        lines += [f"output {name} = {show(value)}" for name, value in self.outputs.items()]
        return "\n".join(lines)
