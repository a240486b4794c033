"""Chooses each convolution's algorithm, and lays its filters out as that algorithm reads them.

The layouts are made by ordinary operators, so they are hoisted out of an inference step and redone in a training one.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tazza.backends.cpu.host import LANES
from tazza.backends.cpu.launch import SCRATCH_FLOATS
from tazza.backends.cpu.tile import TILE_COLUMNS, TILE_ROWS
from tazza.ir import Array, Net, Node, Op, Shape, TensorType, Uses, Value, constant, rewrite
from tazza.ops.elementwise import Clip, Div, Elementwise, mul
from tazza.ops.linalg import matmul
from tazza.ops.shape import Cast, concat, flatten, reshape, transpose, zeros
from tazza.ops.window import Pair, Window
from tazza.passes.convolution import Fixed, FusedConv
from tazza.passes.layout import TO_FIRST, TO_LAST

Method = Literal["direct", "depthwise", "winograd2", "winograd4"]

# Winograd's interpolation points, besides infinity. Those for 4 x 4 tiles lose less precision than 1 and 2 would.
NEAR, FAR = 0.625, 1.5
POINTS = {2: (0, 1, -1), 4: (0, NEAR, -NEAR, FAR, -FAR)}

MAX_PATCH_FLOATS = SCRATCH_FLOATS // (2 * TILE_ROWS)  # a larger filter is left to NumPy
MAX_WINOGRAD_CHANNELS = SCRATCH_FLOATS // (36 * 2 * TILE_ROWS) - 2 * TILE_COLUMNS
MAX_PLANES = 2048

# Costs, in multiply-adds of vectors: fetching one weight from memory, and transforming one vector of an image.
FETCH, TRANSFORM = 2.0, 12.0
TRANSPOSE = 16.0  # one vector


@dataclass(frozen=True)
class PackedConv(Op):
    """`fused`, on filters of this shape that `pack_filters` has laid out."""

    fused: FusedConv
    filters: Shape
    method: Method

    @property
    def label(self) -> str:
        return self.method.rstrip("24").replace("direct", "").capitalize() + self.fused.role

    def infer(self, x: TensorType, packed: TensorType, *terms: TensorType) -> TensorType:
        return self.fused.infer(x, packed.with_shape(*self.filters), *terms)

    def reference(self, x: Array, packed: Array, *terms: Array) -> Any:
        outputs, height, width, inputs = self.filters
        if self.method == "depthwise":
            return self.fused.reference(x, packed.T.reshape(self.filters), *terms)
        if self.method != "direct":
            plain = np.tensordot(np.linalg.pinv(winograd_matrix(int(self.method[-1]))), packed, 1).astype(x.dtype)
            packed = plain.swapaxes(0, 1).reshape(1, plain.shape[1], 9 * inputs, plain.shape[3])
        groups, panels, depth, columns = packed.shape
        w = packed.swapaxes(2, 3).reshape(groups, panels * columns, depth)[:, : outputs // groups]
        merged = self.fused.conv.groups // groups
        w = w.reshape(groups, merged, outputs // groups // merged * height * width, merged, inputs)
        return self.fused.reference(x, np.einsum("gmomi->gmoi", w).reshape(self.filters), *terms)

    def flops(self, x: TensorType, packed: TensorType, *_: TensorType) -> int:
        """Those of the direct method, whichever is used."""
        return self.fused.flops(x, packed.with_shape(*self.filters))

    def may_overwrite(self, node: Node, output: int) -> tuple[int, ...]:
        return (3,)


@dataclass(frozen=True)
class PlanarConv(Op):
    """A 1 x 1 convolution with the channels first. Each row of its second input is a filter and then its bias."""

    stride: Pair
    clamp: Clip | None

    @property
    def label(self) -> str:
        return "Conv"

    def infer(self, x: TensorType, w: TensorType) -> TensorType:
        return x.with_shape(x.shape[0], w.shape[0], *Window((1, 1), self.stride).output_size(*x.shape[2:]))

    def reference(self, x: Array, w: Array) -> Any:
        y = np.einsum("oc,ncij->noij", w[:, :-1], x[:, :, :: self.stride[0], :: self.stride[1]]) + w[:, -1:, None]
        return self.clamp.reference(y)[0] if self.clamp else y

    def flops(self, x: TensorType, w: TensorType) -> int:
        return 2 * self.infer(x, w).size * x.shape[1]


def is_pointwise(op: Op) -> bool:
    """Whether it is a convolution that takes each output pixel from all the channels of one input pixel."""
    fused = op.fused if isinstance(op, PackedConv) and op.method == "direct" else op
    if not isinstance(fused, FusedConv):
        return False
    return (fused.conv.window.kernel, any(fused.conv.window.pads), fused.conv.groups) == ((1, 1), False, 1)


def keep_planar(net: Net) -> Net:
    """A lone 1 x 1 convolution can take less time than the transposes on either side of it."""

    def rule(node: Node, uses: Uses) -> Value | None:
        match node:
            case Node(op, (Value(Node(FusedConv() as fused, (Value(Node(before, (x,))) as last, w, bias))) as y,)):
                if (before, op, uses[last], uses[y]) != (TO_LAST, TO_FIRST, 1, 1) or not is_pointwise(fused):
                    return None
                (batch, height, width, outputs), inputs = y.shape, x.shape[1]
                along_pixels = batch * outputs * (inputs + 1) * -(-height * width // LANES)
                along_channels = batch * height * width * inputs * -(-outputs // LANES)
                transposes = (x.type.size + y.type.size) * TRANSPOSE / LANES
                if inputs <= MAX_PLANES and along_pixels < along_channels + transposes:
                    filters = concat([flatten(w), reshape(bias, (outputs, 1))], 1)
                    return PlanarConv(fused.conv.window.stride, fused.clamp)(x, filters)
        return None

    return rewrite(net, rule)


def pack_convolutions(net: Net, fixed: Fixed, winograd: bool) -> Net:
    sharp = _sharply_read(net)
    may_round = (winograd and node not in sharp for node in net.nodes if isinstance(node.op, FusedConv))

    def rule(node: Node, uses: Uses) -> Value | None:
        if not isinstance(fused := node.op, FusedConv):
            return None
        x, w, *terms = node.inputs
        method = _best_method(fused, node.output.shape, w.shape, w in fixed, next(may_round))
        if math.prod(w.shape[1:]) > MAX_PATCH_FLOATS:
            return None
        return PackedConv(fused, w.shape, method)(x, pack_filters(w, fused.conv.groups, method), *terms)

    return rewrite(net, rule)


def _sharply_read(net: Net) -> set[Node]:
    """The nodes whose results are tested or divided by, as a mask's are. Winograd's zeros are not exactly zero."""
    sharp: set[Node] = set()
    for node in reversed(net.nodes):
        if isinstance(node.op, Div):
            sharp.add(node.inputs[1].node)
        is_test = isinstance(node.op, Cast) and not node.output.type.is_float
        if is_test or (node in sharp and (node.op.rearranges or isinstance(node.op, Elementwise))):
            sharp.update(x.node for x in node.inputs)
    return sharp


def pack_filters(w: Value, groups: int, method: Method) -> Value:
    """Direct: `[group, panel, tap and channel, column]`. Winograd: `[point, panel, channel, column]`."""
    if method == "depthwise":
        return transpose(flatten(w))
    w, groups = _widened(w, groups)
    outputs, depth, inputs = w.shape[0] // groups, math.prod(w.shape[1:]), w.shape[3]
    panels = max(-(-outputs // TILE_COLUMNS), 1)
    columns = -(-outputs // (panels * LANES)) * LANES
    plain = transpose(reshape(w, (groups, outputs, depth)), (0, 2, 1))
    if spare := panels * columns - outputs:
        plain = concat([plain, zeros(w.type.with_shape(groups, depth, spare))], axis=2)
    if method == "direct":
        return transpose(reshape(plain, (groups, depth, panels, columns)), (0, 2, 1, 3))
    by_tap = transpose(reshape(plain, (9, inputs, panels, columns)), (0, 2, 1, 3))
    matrix = winograd_matrix(int(method[-1]))
    return reshape(matmul(constant(matrix, w.dtype), flatten(by_tap)), (len(matrix), panels, inputs, columns))


def _widened(w: Value, groups: int) -> tuple[Value, int]:
    """Groups too narrow to fill a vector are merged, with zeros between them."""
    outputs, height, width, inputs = w.shape[0] // groups, *w.shape[1:]
    most = min(LANES // max(outputs, 1), MAX_PATCH_FLOATS // max(height * width * inputs, 1))
    merged = max((count for count in range(1, most + 1) if groups % count == 0), default=1)
    if merged == 1:
        return w, groups
    own = constant(np.eye(merged).reshape(merged, 1, merged, 1), w.dtype)
    spread = mul(reshape(w, (groups // merged, merged, outputs * height * width, 1, inputs)), own)
    return reshape(spread, (w.shape[0], height, width, merged * inputs)), groups // merged


@functools.cache
def winograd_matrix(size: int) -> Array:
    """From the 9 taps of a filter to its values at the points, for tiles of `size` by `size` outputs."""
    points = POINTS[size]
    rows = [[p**power / math.prod(p - q for q in points if q != p) for power in range(3)] for p in points]
    along_one_axis = np.array([*rows, [0, 0, 1]])
    return np.kron(along_one_axis, along_one_axis)


def _best_method(fused: FusedConv, y: Shape, w: Shape, is_fixed: bool, winograd: bool) -> Method:
    (batch, height, width, outputs), inputs, window = y, w[3], fused.conv.window
    if inputs == 1 and fused.conv.groups == outputs:
        return "depthwise"
    is_plain = (window.kernel, window.stride, window.dilation, fused.conv.groups) == ((3, 3), (1, 1), (1, 1), 1)
    if not (winograd and is_plain and 0 < inputs <= MAX_WINOGRAD_CHANNELS):
        return "direct"
    vectors_in, vectors_out = -(-inputs // LANES), -(-outputs // LANES)

    def cost(products: int, rows: int, moved: float) -> float:
        """Fixed weights arrive during the products. Others are first transformed."""
        multiply, fetch = rows * inputs * vectors_out, inputs * outputs * FETCH
        return products * (rows * moved + (math.hypot(multiply, fetch) if is_fixed else multiply + fetch))

    def tiled(size: int) -> float:
        tiles = batch * -(-height // size) * -(-width // size)
        return cost((size + 2) ** 2, tiles, TRANSFORM * (vectors_in + vectors_out))

    direct = cost(9, batch * height * width, 2)
    costs: dict[Method, float] = {"direct": direct, "winograd2": tiled(2), "winograd4": tiled(4)}
    return min(costs, key=costs.__getitem__)
