"""A loop over the first axis of some sequences, as one operator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tazza.autodiff import backpropagate, dense
from tazza.errors import ShapeError
from tazza.ir import Array, Function, Net, Node, Op, TensorType, Value, layer, placeholder, substitute, trace
from tazza.ops.elementwise import Add
from tazza.ops.shape import zeros

Step = Callable[[Sequence[Value], Sequence[Value]], tuple[Sequence[Value], Sequence[Value]]]


@dataclass(frozen=True)
class Scan(Op):
    """Inputs: the first value of each carry, the sequences, and values that every step shares.

    The body takes the same, with one slice per sequence. It gives the next carries, then values to be stacked.
    Outputs: the last carries, then the stacks.
    """

    body: Function
    carries: int
    sequences: int
    length: int
    reverse: bool

    @property
    def times(self) -> range:
        return range(self.length)[:: -1 if self.reverse else 1]

    @property
    def step_net(self) -> Net:
        """One step, with the carries as updates."""
        stacked = {str(k): y for k, y in enumerate(self.body.results[self.carries :])}
        return Net(stacked, dict(zip(self.body.arguments[: self.carries], self.body.results, strict=False)))

    def groups(self, inputs: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value], Sequence[Value]]:
        """Carries, sequences and shared values."""
        end = self.carries + self.sequences
        return inputs[: self.carries], inputs[self.carries : end], inputs[end:]

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        stacks = [y.type.with_shape(self.length, *y.shape) for y in self.body.results[self.carries :]]
        return [*inputs[: self.carries], *stacks]

    def reference(self, *inputs: Array) -> list[Array]:
        carries, end = inputs[: self.carries], self.carries + self.sequences
        stacks = [np.empty((self.length, *y.shape), y.dtype) for y in self.body.results[self.carries :]]
        for t in self.times:
            results = self.body.evaluate(*carries, *[x[t, ...] for x in inputs[self.carries : end]], *inputs[end:])
            carries = tuple(results[: self.carries])
            for stack, result in zip(stacks, results[self.carries :], strict=True):
                stack[t] = result
        return [*carries, *stacks]

    def gradient(self, node: Node, *dys: Value | None) -> list[Value | None]:
        """A loop the other way, which reads the stacked values of this one and sums the shared values' gradients."""
        arguments, results, count = self.body.arguments, self.body.results, self.carries
        carries, slices, shared = self.groups(arguments)
        _, sequences, outside = self.groups(node.inputs)
        flowing = [k for k, x in enumerate(carries) if x.type.is_float]
        incoming = {k: dy for k, dy in enumerate(dys) if k >= count and dy}
        seeds = {k: placeholder(results[k].type) for k in [*flowing, *incoming]}
        found = backpropagate([(results[k], seed) for k, seed in seeds.items()], arguments)
        within = {x: dense(dx) for x, dx in zip(arguments, found, strict=True) if dx}
        for k in flowing:
            within.setdefault(carries[k], zeros(carries[k].type))
        summed, stacked = [x for x in shared if x in within], [x for x in slices if x in within]

        read = dict(zip(results[count:], node.outputs[count:], strict=True))
        read |= zip(slices, sequences, strict=True)
        read |= {seeds[k]: dy for k, dy in incoming.items()}

        def step(state: Sequence[Value], now: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            known = dict(zip([*read, *shared], [*now, *outside], strict=True))
            known |= zip([seeds[k] for k in flowing], state, strict=False)
            dx = dict(zip(within, substitute(within.values(), known), strict=True))
            sums = []
            for total, x in zip(state[len(flowing) :], summed, strict=True):
                with layer(*dx[x].node.layers):
                    sums.append(Add()(total, dx[x]))
            return [*[dx[carries[k]] for k in flowing], *sums], [dx[x] for x in stacked]

        first = [dys[k] or zeros(carries[k].type) for k in flowing]
        for x in summed:
            with layer(*within[x].node.layers):
                first.append(zeros(x.type))
        last, stacks = scan(step, first, list(read.values()), reverse=not self.reverse)
        result = dict(zip([*[carries[k] for k in flowing], *summed, *stacked], [*last, *stacks], strict=True))
        return [result.get(x) for x in arguments]

    def flops(self, *inputs: TensorType) -> int:
        return self.length * self.body.flops

    def may_overwrite(self, node: Node, output: int) -> tuple[int, ...]:
        return (output,) if output < self.carries else ()


def scan(
    step: Step, carries: Sequence[Value], sequences: Sequence[Value], *, reverse: bool = False
) -> tuple[Sequence[Value], Sequence[Value]]:
    """Run `step(carries, slices) -> (next carries, outputs)` along the sequences: the last carries and the stacks."""
    lengths = {x.shape[0] if x.shape else None for x in sequences}
    if len(lengths) != 1 or (length := lengths.pop()) is None:
        raise ShapeError(f"scan needs sequences of one length, not {[list(x.shape) for x in sequences]}")
    count = len(carries)
    traced, shared = trace_step(step, carries, sequences)
    # The gradient may need any value of a step, so all are stacked. Compiling drops the stacks that nobody reads.
    kept = [*traced.arguments[:count], *[y for node in traced.nodes for y in node.outputs]]
    stacked = set(traced.results[count:])
    body = Function(traced.arguments, (*traced.results, *[y for y in kept if y not in stacked]))
    outputs = Scan(body, count, len(sequences), length, reverse).apply(*carries, *sequences, *shared)
    return outputs[:count], outputs[count : len(traced.results)]


def trace_step(step: Step, carries: Sequence[Value], sequences: Sequence[Value]) -> tuple[Function, list[Value]]:
    """The body of a loop, and the values that its steps share."""

    def body(*arguments: Value) -> list[Value]:
        following, outputs = step(arguments[: len(carries)], arguments[len(carries) :])
        if [x.type for x in following] != [x.type for x in carries]:
            raise ShapeError(f"scan: a step must give carries like {list(carries)}, not {list(following)}")
        return [*following, *outputs]

    return trace(body, [*[x.type for x in carries], *[x.type.with_shape(*x.shape[1:]) for x in sequences]])
