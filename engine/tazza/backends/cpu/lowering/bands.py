"""Chains of convolutions that run a band of rows at a time, so that what lies between them stays in the cache."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tazza.backends.cpu.compiler.tile import LINE_FLOATS
from tazza.backends.cpu.lowering.blocking import CACHED_FLOATS
from tazza.backends.cpu.lowering.filters import PackedConv, has_strips, has_tiles
from tazza.ir import Array, Net, Node, Op, TensorType, Uses, Value, as_tuple, rewrite
from tazza.ops.elementwise import Elementwise
from tazza.ops.window import Window
from tazza.passes.convolution import POINT

LEAST_FLOATS = CACHED_FLOATS  # a tensor that is no larger stays in the cache as it is
MOST_WEIGHTS = CACHED_FLOATS  # in a chain, since each band reads them all
BAND_FLOATS = CACHED_FLOATS  # for one thread's bands of all the tensors in a chain
MOST_FLOATS = 16 * BAND_FLOATS  # for those of all threads
PREVIOUS = -1


class Stage(NamedTuple):
    """An operator of a chain. Each of its `sources` is the place of an input of the chain, or `PREVIOUS`."""

    op: Op
    sources: tuple[int, ...]
    result: TensorType

    def operands(self, inputs: Sequence[Any], previous: Any) -> list[Any]:
        return [previous if source == PREVIOUS else inputs[source] for source in self.sources]


class Link(NamedTuple):
    """A convolution, and the elementwise stages that then work in place on its result."""

    conv: PackedConv
    stages: list[Stage]

    @property
    def window(self) -> Window:
        return self.conv.fused.conv.window

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stages[0].result.shape

    def has_strips(self, inputs: Sequence[Any]) -> bool:
        """Whether the convolution goes by strips, given the inputs of the chain."""
        return has_strips(self.conv, inputs[self.stages[0].sources[1]].shape, self.shape)

    def reads(self, rows: range) -> range:
        """The rows of the input, pads included, that these rows of the result see."""
        window = self.window
        first, last = (row * window.stride[0] - window.pads[0] for row in (rows.start, rows.stop - 1))
        return range(first, last + (window.kernel[0] - 1) * window.dilation[0] + 1)

    def floats(self, rows: int) -> int:
        """The memory for so many rows of the result, in whole cache lines."""
        return -(-rows * self.shape[2] * self.shape[3] // LINE_FLOATS) * LINE_FLOATS


@dataclass(frozen=True)
class Banded(Op):
    """Operators that each read the one before. The second output is memory for their bands, and means nothing."""

    stages: tuple[Stage, ...]

    @property
    def label(self) -> str:
        return "+".join(stage.op.label for stage in self.stages)

    @property
    def links(self) -> list[Link]:
        links: list[Link] = []
        for stage in self.stages:
            if isinstance(stage.op, PackedConv):
                links.append(Link(stage.op, []))
            links[-1].stages.append(stage)
        return links

    def held_rows(self, band: int) -> list[int]:
        """For each link but the last, the rows of its result that a band of so many rows of the chain's needs."""
        held = [band]
        for link, earlier in itertools.pairwise(reversed(self.links)):
            held.insert(0, min(len(link.reads(range(held[0]))), earlier.shape[1]))
        return held[:-1]

    def held_floats(self, band: int) -> int:
        return sum(map(Link.floats, self.links, self.held_rows(band)))

    def whole_floats(self) -> int:
        """The memory that the links' results would take without bands."""
        return sum(link.floats(link.shape[0] * link.shape[1]) for link in self.links[:-1])

    def infer(self, *inputs: TensorType) -> tuple[TensorType, TensorType]:
        y = self.stages[-1].result
        return y, y.with_shape(max(min(self.whole_floats(), MOST_FLOATS), self.held_floats(1)))

    def reference(self, *inputs: Array) -> tuple[Array, Array]:
        y: Any = None
        for stage in self.stages:
            (y,) = as_tuple(stage.op.reference(*stage.operands(inputs, y)))
        return y, np.zeros(self.infer()[1].shape, y.dtype)

    def flops(self, *inputs: TensorType) -> int:
        results = [None, *[stage.result for stage in self.stages]]
        return sum(stage.op.flops(*stage.operands(inputs, y)) for stage, y in zip(self.stages, results, strict=False))

    def may_overwrite(self, node: Node, output: int) -> tuple[int, ...]:
        """The last convolution's addend, unless another stage reads it too."""
        addend = self.links[-1].stages[0].sources[3:]
        readers = [node.inputs[k] for stage in self.stages for k in stage.sources if k != PREVIOUS]
        return addend if addend and not output and readers.count(node.inputs[addend[0]]) == 1 else ()


def fuse_bands(net: Net) -> Net:
    """Join each operator to the chain that only it reads, if the tensor between them is too large for the cache."""

    def rule(node: Node, uses: Uses) -> Value | None:
        for y in _streamed_inputs(node):
            if uses[y] == node.inputs.count(y) and (stages := _stages_of(y.node)) and _is_worth_joining(y, node):
                inputs = [*y.node.inputs, *[x for x in node.inputs if x != y]]
                sources = tuple(PREVIOUS if x == y else inputs.index(x) for x in node.inputs)
                chain = Banded((*stages, Stage(node.op, sources, node.output.type)))
                if sum(inputs[link.stages[0].sources[1]].type.size for link in chain.links) <= MOST_WEIGHTS:
                    return chain(*inputs)
        return None

    return rewrite(net, rule)


def _streamed_inputs(node: Node) -> list[Value]:
    """The inputs that a node could read from a band."""
    match node.op, node.inputs:
        case PackedConv(fused, method=method), (x, *others) if x not in others:
            window = fused.conv.window
            return [x] if (method, window) == ("direct", POINT) or (method == "depthwise" and has_tiles(window)) else []
        case Elementwise(), inputs if len(node.types) == 1:
            return [x for x in inputs if x.type == node.output.type]
    return []


def _stages_of(node: Node) -> tuple[Stage, ...]:
    """The stages of a chain that ends with this node, or none if it cannot begin one."""
    match node.op:
        case Banded(stages):
            return stages
        case PackedConv(fused, method=method) as op:
            is_tiled = method == "depthwise" and has_tiles(fused.conv.window)
            if is_tiled or has_strips(op, node.inputs[1].shape, node.output.shape):
                return (Stage(op, tuple(range(len(node.inputs))), node.output.type),)
    return ()


def _is_worth_joining(y: Value, reader: Node) -> bool:
    """A chain must end somewhere, and that costs least before a layer that widens. There, one image is the measure."""
    widens = reader.output.type.size > y.type.size
    return reader.output.type.size > 0 and y.type.size > LEAST_FLOATS * (y.shape[0] if widens else 1)
