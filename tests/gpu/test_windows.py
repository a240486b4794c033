"""Pooling and convolution with seeded random windows. A GPU has other kernels for each layout, padding and width."""

import numpy as np
import pytest

from support.devices import on_gpu_and_cpu
from support.nets import assert_close, inputs_like, run
from support.operator_graphs import evaluate
from tazza import ops
from tazza.autodiff import backpropagate
from tazza.ops.window import Window

DRAWS = 25
KINDS = {name: name for name in ("average", "average_with_pads", "maximum", "convolution")}


def drawn(kind, order, rng):
    """A function, and the shapes of its inputs."""

    def images(n, channels, height, width):
        return (n, channels, height, width) if order == "NCHW" else (n, height, width, channels)

    kernel, stride = (tuple(rng.integers(1, most + 1, 2).tolist()) for most in (4, 3))
    pads = tuple(int(rng.integers(size)) for size in kernel * 2)
    pads = pads if rng.random() < 0.3 else tuple(size // 2 for size in kernel * 2)
    dilation = (1, 1) if rng.random() < 0.8 else (2, 1)
    window, channels = Window(kernel, stride, pads, dilation), int(rng.choice([1, 3, 8, 36]))
    x = images(int(rng.integers(1, 4)), channels, *rng.integers(8, 14, 2).tolist())
    if kind == "convolution":
        groups = int(rng.choice([1, channels]))
        w = images(groups * int(rng.integers(1, 5)), channels // groups, *kernel)
        return lambda x, w: ops.conv(x, w, None, window, groups, order), [x, w]
    if kind == "maximum":
        return lambda x: ops.max_pool(x, window, order), [x]
    return lambda x: ops.average_pool(x, window, order, kind == "average_with_pads"), [x]


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@on_gpu_and_cpu("kind", KINDS, KINDS)
def test_a_window_and_its_gradients_match_the_reference(device, kind, order):
    rng = np.random.default_rng(0)
    for _ in range(3 if device == "cpu" else DRAWS):
        function, shapes = drawn(kind, order, rng)
        arrays = [rng.standard_normal(shape, "float32") for shape in shapes]
        arrays.append(rng.standard_normal(function(*inputs_like(arrays)).shape, "float32"))
        *xs, seed = inputs_like(arrays)
        ys = [y := function(*xs), *backpropagate([(y, seed)], xs)]
        found, _ = run(ys, arrays, f"pytorch/{device}")
        for pair in zip(found, evaluate([*xs, seed], ys, arrays), strict=True):
            assert_close(*pair)
