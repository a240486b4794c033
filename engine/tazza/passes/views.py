"""What a chain of reshapes, transposes and broadcasts does as a whole, however it is spelled."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tazza.ir import Node, Shape, Value
from tazza.ops.shape import BroadcastTo, Reshape, Transpose, broadcast_to, reshape, transpose


def unreshaped(x: Value) -> Value:
    while isinstance(x.node.op, Reshape):
        x = x.node.inputs[0]
    return x


class Loop(NamedTuple):
    size: int
    stride: int  # in elements; 0 repeats them


@dataclass(frozen=True)
class View:
    """The elements of `source` in the order in which nested `loops` visit them. It must not be empty.

    A view has no shape, so a reshape does not change it. Two views of one source that are equal hold the same elements.
    """

    source: Value
    loops: tuple[Loop, ...]

    @classmethod
    def whole(cls, x: Value) -> "View":
        return cls(x, _merged([Loop(x.type.size, 1)]))

    @classmethod
    def behind(cls, x: Value) -> "View":
        """`x` as a view of the last value that was computed, and not just rearranged."""
        chain = []
        while isinstance(x.node.op, Reshape | Transpose | BroadcastTo):
            chain.append(x.node)
            x = x.node.inputs[0]
        view = cls.whole(x)
        for node in reversed(chain):
            view = view.after(node)
        return view

    @property
    def size(self) -> int:
        return math.prod(loop.size for loop in self.loops)

    @property
    def is_whole(self) -> bool:
        """Whether it is the source in its own order, which takes no copy."""
        return self == View.whole(self.source)

    def after(self, node: Node) -> "View":
        """The node's result if this is its input. Any operator but a transpose or a broadcast leaves the order."""
        match node.op:
            case Transpose(axes):
                return self.transposed(node.inputs[0].shape, axes)
            case BroadcastTo(shape):
                return self.broadcast(node.inputs[0].shape, shape)
        return self

    def transposed(self, shape: Shape, axes: Sequence[int]) -> "View":
        source, groups = self._by_axis(shape)
        return View(source, _merged(loop for axis in axes for loop in groups[axis]))

    def broadcast(self, shape: Shape, to: Shape) -> "View":
        source, groups = self._by_axis((1,) * (len(to) - len(shape)) + shape)
        filled = [group or [Loop(size, 0)] for group, size in zip(groups, to, strict=True)]
        return View(source, _merged(itertools.chain(*filled)))

    def compact(self, shape: Shape, axes: Iterable[int] | None = None) -> tuple["View", Shape]:
        """The view and its shape with size 1 along each axis that only repeats, or along those among `axes`."""
        source, groups = self._by_axis(shape)
        for axis in range(len(shape)) if axes is None else axes:
            if not any(loop.stride for loop in groups[axis]):
                groups[axis] = []
        sizes = tuple(math.prod(loop.size for loop in group) for group in groups)
        return View(source, _merged(itertools.chain(*groups))), sizes

    def repeats(self, shape: Shape, axis: int) -> int:
        """How many times in a row each slice along this axis occurs."""
        group = self._by_axis(shape)[1][axis]
        return group[-1].size if group and not group[-1].stride else 1

    def value(self, shape: Shape) -> Value:
        """Add the view to the graph, with at most one transpose and one broadcast."""
        moving = [loop for loop in self.loops if loop.stride]
        stored = sorted(moving, key=lambda loop: -loop.stride)
        x = self.source
        if stored != moving:
            x = transpose(reshape(x, [loop.size for loop in stored]), list(map(stored.index, moving)))
        if len(moving) < len(self.loops):
            once = reshape(x, [loop.size if loop.stride else 1 for loop in self.loops])
            x = broadcast_to(once, tuple(loop.size for loop in self.loops))
        return reshape(x, shape)

    def _by_axis(self, shape: Shape) -> tuple[Value, list[list[Loop]]]:
        """A source, and the loops that make up each axis. If an axis cuts across the loops, the source is a copy."""
        rest, groups = list(reversed(self.loops)), []
        for wanted in shape:
            group = []
            while wanted > 1:
                size, stride = rest.pop()
                if size % wanted and wanted % size:
                    return View.whole(self.value(shape))._by_axis(shape)
                if size > wanted:
                    rest.append(Loop(size // wanted, stride))
                    size, stride = wanted, stride * (size // wanted)
                group.append(Loop(size, stride))
                wanted //= size
            groups.append(group)
        return self.source, groups


def _merged(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    """The fewest loops that visit the same elements."""
    merged: list[Loop] = []
    for size, stride in loops:
        if merged and merged[-1].stride == size * stride:
            merged[-1] = Loop(merged[-1].size * size, stride)
        elif size != 1:
            merged.append(Loop(size, stride))
    return tuple(merged)
