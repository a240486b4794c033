"""Large 1 x 1 convolutions as matrix products, on processors where the adder method makes those faster."""

import math

from tazza.backends.cpu.compiler.processor import HAS_SPARE_ADDERS, LANES
from tazza.backends.cpu.lowering.adders import LEAST_COLUMNS, LEAST_ROWS, AdderDense, MeasuredPack
from tazza.backends.cpu.lowering.blocking import CACHED_FLOATS
from tazza.backends.cpu.lowering.filters import is_pointwise, needing_exact_zeros
from tazza.ir import Net, Node, Uses, Value, rewrite
from tazza.ops.elementwise import Clip, Relu, add, mul
from tazza.ops.linalg import MatMul
from tazza.ops.shape import Concat, flatten, reshape
from tazza.ops.slicing import Slice
from tazza.passes.convolution import Fixed, FusedConv, without_factors
from tazza.passes.fuse import Dense

RELU = Clip(0, math.inf)

# Estimates, in cycles. The method saves a share of the products' time, but passes over its tensors apart from them.
SAVED_PER_PRODUCT = 0.15 / (2 * LANES)
NEAR_PASS, FAR_PASS = 0.25, 2.0  # for each float of a tensor that a cache holds, and of one that is in memory
NEAR_FLOATS = 8 * CACHED_FLOATS


def multiply_by_adders(net: Net, fixed: Fixed) -> Net:
    """Restate the convolutions that gain by it. One that writes into a concatenation stays as it is."""
    joined = [x.node for node in net.nodes if isinstance(node.op, Concat) for x in node.inputs]
    kept = dict.fromkeys([*joined, *needing_exact_zeros(net)])

    def rule(node: Node, uses: Uses) -> Value | None:
        if not isinstance(fused := node.op, FusedConv) or not is_pointwise(fused) or node in kept:
            return None
        return _as_product(fused, node) if node.inputs[1] in fixed and _gains(fused, node) else None

    return rewrite(net, rule, kept) if HAS_SPARE_ADDERS else net


def _gains(fused: FusedConv, node: Node) -> bool:
    """Whether the method is faster. Filters that stay in the cache are left to strips and bands."""
    (x, w, *_), y = node.inputs, node.output
    rows, depth = math.prod(y.shape[:3]), x.shape[3]
    if rows < LEAST_ROWS or y.shape[3] < LEAST_COLUMNS or w.type.size <= CACHED_FLOATS:
        return False
    passes = [rows * depth] * (1 if fused.conv.window.stride == (1, 1) else 2)
    if without_factors(w)[1] or fused.clamp not in (None, RELU):
        passes.append(y.type.size)
    return rows * w.type.size * SAVED_PER_PRODUCT > sum(
        n * (FAR_PASS if n > NEAR_FLOATS else NEAR_PASS) for n in passes
    )


def _as_product(fused: FusedConv, node: Node) -> Value:
    """The product takes in what it can. A batch norm's factors follow it, so that the filters are held only once."""
    (x, w, bias, *addend), shape, (down, along) = node.inputs, node.output.shape, fused.conv.window.stride
    if (down, along) != (1, 1):
        x = Slice(tuple(range(0, size, step) for size, step in zip(x.shape, (1, down, along, 1), strict=True)))(x)
    (plain, factors), terms = without_factors(w), [bias, *[flatten(term, 3) for term in addend]]
    operands, product = [flatten(x, 3), MeasuredPack(transposed=True)(flatten(plain))], MatMul(transpose_b=True)
    clamp = fused.clamp
    if factors:
        y = mul(AdderDense(Dense(product), shape[3])(*operands), reshape(factors, bias.shape))
        for term in terms:
            y = add(y, term)
    else:
        activation, clamp = (Relu(), None) if clamp == RELU else (None, clamp)
        y = AdderDense(Dense(product, True, bool(addend), activation), shape[3])(*operands, *terms)
    return reshape(clamp(y) if clamp else y, shape)
