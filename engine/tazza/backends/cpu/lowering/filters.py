"""Chooses each convolution's algorithm, and lays its filters out as that algorithm reads them.

The layouts are made by ordinary operators, so they are hoisted out of an inference step and redone in a training one.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tazza.backends.cpu.compiler.depthwise_tile import STRIDES, WIDTHS
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import TILE_COLUMNS, TILE_ROWS
from tazza.backends.cpu.lowering.blocking import CACHED_FLOATS
from tazza.backends.cpu.runtime.launch import SCRATCH_FLOATS
from tazza.ir import Array, Net, Node, Op, Shape, TensorType, Uses, Value, constant, rewrite
from tazza.ops.elementwise import Clip, Div, Elementwise, mul
from tazza.ops.pool import MaxPool
from tazza.ops.shape import Cast, concat, flatten, reshape, stack, transpose, zeros
from tazza.ops.slicing import Pad
from tazza.ops.window import Pair, Window
from tazza.passes.convolution import POINT, FusedConv, without_factors
from tazza.passes.layout import TO_FIRST, TO_LAST

Method = Literal["direct", "depthwise", "winograd2", "winograd4"]

MAX_PATCH_FLOATS = SCRATCH_FLOATS // (2 * TILE_ROWS)  # a larger filter is left to NumPy
MAX_WINOGRAD_CHANNELS = SCRATCH_FLOATS // (3 * 36 * TILE_ROWS)  # the least block takes a third of the scratch memory
MIN_WINOGRAD_GROUP = 32  # channels, in and out; in narrower groups the transforms would take most of the time
MAX_PLANES = 2048  # input channels of a planar convolution; a panel of all of them must fit the scratch memory
MAX_STRIP_DEPTH = 192  # a deeper tile hardly notices what it takes to start
MIN_STRIP_PIXELS = 24  # in a row of the result; a strip's last tile takes its full time, however few it has
POOL_2X2 = MaxPool(Window.square(2, stride=2), order="NHWC")

# Estimated costs, in multiply-adds of vectors. They only rank the methods, so an error costs time and nothing else.
FETCH_COST = 2.0  # one weight, from memory
IMAGE_TRANSFORM_COST, FILTER_TRANSFORM_COST = 12.0, 10.0  # one vector, at one point
TRANSPOSE_COST = 16.0  # one vector

PAD_COST = 3  # what a pixel of a padded image costs, in pixels of copied patches


@dataclass(frozen=True)
class PackedConv(Op):
    """`fused`, on filters of this shape that `pack_filters` has laid out.

    The bias may have a second row, with a factor for each filter. That keeps a batch norm out of the packed filters,
    which can then stand for the parameter.
    """

    fused: FusedConv
    filters: Shape
    method: Method
    pools: bool = False  # whether `POOL_2X2` follows

    @property
    def label(self) -> str:
        return {"direct": "", "depthwise": "Depthwise"}.get(self.method, "Winograd") + self.fused.role

    @property
    def tile_size(self) -> int:
        return {"winograd2": 2, "winograd4": 4}[self.method]

    def infer(self, x: TensorType, packed: TensorType, bias: TensorType, *_: TensorType) -> TensorType:
        y = self.fused.infer(x, packed.with_shape(*self.filters), bias.with_shape(bias.shape[-1]))
        return POOL_2X2.infer(y) if self.pools else y

    def reference(self, x: Array, packed: Array, bias: Array, *addend: Array) -> Any:
        bias, factors = bias if bias.ndim == 2 else (bias, np.ones_like(bias))
        y = self.fused.reference(x, self._unpacked(packed) * factors.reshape(-1, 1, 1, 1), bias, *addend)
        return POOL_2X2.reference(y) if self.pools else y

    def _unpacked(self, packed: Array) -> Array:
        outputs, height, width, inputs = self.filters
        if self.method == "depthwise":
            return packed.T.reshape(self.filters)
        if self.method != "direct":
            groups = self.fused.conv.groups
            packed = packed.swapaxes(1, 2).reshape(groups, len(packed) // groups, 9 * inputs, packed.shape[3])
        groups, panels, depth, columns = packed.shape
        w = packed.swapaxes(2, 3).reshape(groups, panels * columns, depth)[:, : outputs // groups]
        merged = self.fused.conv.groups // groups
        w = w.reshape(groups, merged, outputs // groups // merged * height * width, merged, inputs)
        return np.asarray(np.einsum("gmomi->gmoi", w).reshape(self.filters))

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


def has_tiles(window: Window) -> bool:
    """Whether a depthwise convolution with this window has a tile. Any other takes one pixel at a time."""
    return window.kernel[1] in WIDTHS and window.stride[1] in STRIDES and window.dilation[1] == 1


def has_strips(op: PackedConv, packed: Shape, y: Shape) -> bool:
    """Whether a convolution is shallow enough for strips, and its patches lie evenly spaced along long rows."""
    if op.method != "direct" or not 0 < math.prod(packed) <= CACHED_FLOATS:
        return False
    window, (groups, _, depth, _) = op.fused.conv.window, packed
    is_joined = window.kernel[1] == 1 or (groups == 1 and window.dilation[1] == 1)
    return is_joined and depth <= MAX_STRIP_DEPTH and (window == POINT or y[2] >= MIN_STRIP_PIXELS)


def is_pointwise(op: Op) -> bool:
    """Whether it is a convolution that takes each output pixel from all the channels of one input pixel."""
    fused = op.fused if isinstance(op, PackedConv) and op.method == "direct" else op
    if not isinstance(fused, FusedConv):
        return False
    return (fused.conv.window.kernel, any(fused.conv.window.pads), fused.conv.groups) == ((1, 1), False, 1)


def keep_planar(net: Net) -> Net:
    """Keep the channels first in a lone 1 x 1 convolution that costs less than the transposes around it."""

    def rule(node: Node, uses: Uses) -> Value | None:
        match node:
            case Node(op, (Value(Node(FusedConv() as fused, (Value(Node(before, (x,))) as last, w, bias))) as y,)):
                if (before, op, uses[last], uses[y]) != (TO_LAST, TO_FIRST, 1, 1) or not is_pointwise(fused):
                    return None
                (batch, height, width, outputs), inputs = y.shape, x.shape[1]
                along_pixels = batch * outputs * (inputs + 1) * -(-height * width // LANES)
                along_channels = batch * height * width * inputs * -(-outputs // LANES)
                transposes = (x.type.size + y.type.size) * TRANSPOSE_COST / LANES
                if inputs <= MAX_PLANES and along_pixels < along_channels + transposes:
                    filters = concat([flatten(w), reshape(bias, (outputs, 1))], 1)
                    return PlanarConv(fused.conv.window.stride, fused.clamp)(x, filters)
        return None

    return rewrite(net, rule)


def pack_convolutions(net: Net, winograd: bool) -> Net:
    """Replace each convolution with a `PackedConv` of the cheapest method."""
    exact = dict.fromkeys(needing_exact_zeros(net))

    def rule(node: Node, uses: Uses) -> Value | None:
        if node.op == POOL_2X2:
            return _with_pool(node.inputs[0], uses)
        if not isinstance(fused := node.op, FusedConv):
            return None
        x, w, bias, *addend = node.inputs
        if math.prod(w.shape[1:]) > MAX_PATCH_FLOATS:
            return None
        method = _best_method(fused, node.output.shape, w.shape, winograd and node not in exact)
        if method == "direct":
            fused, x = _padded_beforehand(fused, x)
        plain, factors = without_factors(w)
        if factors and method != "depthwise":
            w, bias = plain, stack([bias, reshape(factors, bias.shape)])
        return PackedConv(fused, w.shape, method)(x, pack_filters(w, fused.conv.groups, method), bias, *addend)

    return rewrite(net, rule, exact)


def _padded_beforehand(fused: FusedConv, x: Value) -> tuple[FusedConv, Value]:
    """Pad the image first if that costs less than the kernel's copy of each patch that meets a pad."""
    window, (batch, height, width, channels) = fused.conv.window, x.shape
    top, left, bottom, right = window.pads
    sizes, (rows, columns) = (height + top + bottom, width + left + right), window.output_size(height, width)
    inner = max(rows - (top + bottom) // window.stride[0], 0) * max(columns - (left + right) // window.stride[1], 0)
    is_joined = fused.conv.groups == 1 and window.dilation == (1, 1)  # or every patch is copied anyway
    if not is_joined or (rows * columns - inner) * math.prod(window.kernel) <= PAD_COST * math.prod(sizes):
        return fused, x
    ranges = range(batch), range(top, top + height), range(left, left + width), range(channels)
    unpadded = replace(fused.conv, window=replace(window, pads=(0, 0, 0, 0)))
    return replace(fused, conv=unpadded), Pad(ranges, (batch, *sizes, channels))(x, constant(0, x.dtype))


def _with_pool(y: Value, uses: Uses) -> Value | None:
    """Fuse `POOL_2X2` into a Winograd convolution. Its tiles hold whole windows, so the larger image is not written."""
    match y.node:
        case Node(PackedConv(method="winograd2" | "winograd4", pools=False) as op, (x, w, bias)) if uses[y] == 1:
            return replace(op, pools=True)(x, w, bias)
    return None


def needing_exact_zeros(net: Net) -> set[Node]:
    """Find the nodes whose results are tested or divided by, as a mask's are. Winograd's zeros are not exact."""
    exact: set[Node] = set()
    for node in reversed(net.nodes):
        if isinstance(node.op, Div):
            exact.add(node.inputs[1].node)
        is_test = isinstance(node.op, Cast) and not node.output.type.is_float
        if is_test or (node in exact and (node.op.rearranges or isinstance(node.op, Elementwise))):
            exact.update(x.node for x in node.inputs)
    return exact


def pack_filters(w: Value, groups: int, method: Method) -> Value:
    """Lay filters out for a method.

    Direct: `[group, panel, tap and channel, column]`. Winograd: `[group and panel, channel, tap, column]`.
    """
    if method == "depthwise":
        return transpose(flatten(w))
    if method == "direct":
        w, groups = _merge_narrow_groups(w, groups)
    outputs, depth = w.shape[0] // groups, math.prod(w.shape[1:])
    panels = max(-(-outputs // TILE_COLUMNS), 1)
    columns = -(-outputs // (panels * LANES)) * LANES
    plain = transpose(reshape(w, (groups, outputs, depth)), (0, 2, 1))
    if spare := panels * columns - outputs:
        plain = concat([plain, zeros(w.type.with_shape(groups, depth, spare))], axis=2)
    if method == "direct":
        return transpose(reshape(plain, (groups, depth, panels, columns)), (0, 2, 1, 3))
    by_panel = transpose(reshape(plain, (groups, 9, depth // 9, panels, columns)), (0, 3, 2, 1, 4))
    return reshape(by_panel, (groups * panels, depth // 9, 9, columns))


def _merge_narrow_groups(w: Value, groups: int) -> tuple[Value, int]:
    """Merge groups that are too narrow to fill a vector, with zeros between them."""
    outputs, height, width, inputs = w.shape[0] // groups, *w.shape[1:]
    most = min(LANES // max(outputs, 1), MAX_PATCH_FLOATS // max(height * width * inputs, 1))
    merged = max((count for count in range(1, most + 1) if groups % count == 0), default=1)
    if merged == 1:
        return w, groups
    diagonal = constant(np.eye(merged).reshape(merged, 1, merged, 1), w.dtype)
    spread = mul(reshape(w, (groups // merged, merged, outputs * height * width, 1, inputs)), diagonal)
    return reshape(spread, (w.shape[0], height, width, merged * inputs)), groups // merged


def _best_method(fused: FusedConv, y: Shape, w: Shape, winograd: bool) -> Method:
    """Choose a method by a formula, and never by a trial, so that a case does the same work on every run."""
    (batch, height, width, outputs), inputs, window, groups = y, w[3], fused.conv.window, fused.conv.groups
    if inputs == 1 and groups == outputs:
        return "depthwise"
    is_plain = (window.kernel, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1))
    is_wide = groups == 1 or min(inputs, outputs // groups) >= MIN_WINOGRAD_GROUP
    if not (winograd and is_plain and is_wide and 0 < inputs <= MAX_WINOGRAD_CHANNELS):
        return "direct"
    vectors_in, vectors_out = (groups * -(-count // LANES) for count in (inputs, outputs // groups))

    def cost(products: int, rows: int, moved: float) -> float:
        """Add the cost of moving data to that of the products, which overlap with fetching the weights."""
        multiply, fetch = products * rows * inputs * vectors_out, 9 * inputs * outputs * FETCH_COST
        return products * rows * moved + math.hypot(multiply, fetch)

    def tiled(size: int) -> float:
        points, tiles = (size + 2) ** 2, batch * -(-height // size) * -(-width // size)
        filters = points * inputs * vectors_out * FILTER_TRANSFORM_COST
        return cost(points, tiles, IMAGE_TRANSFORM_COST * (vectors_in + vectors_out)) + filters

    direct = cost(9, batch * height * width, 2)
    costs: dict[Method, float] = {"direct": direct, "winograd2": tiled(2), "winograd4": tiled(4)}
    return min(costs, key=costs.__getitem__)
