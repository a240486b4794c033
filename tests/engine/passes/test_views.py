"""A view holds the same elements as the chain of operators that it stands for."""

import numpy as np

import tazza
from support.nets import run
from tazza import ops
from tazza.ir import ancestors
from tazza.ops.shape import broadcast_to
from tazza.passes.simplify import simplify
from tazza.passes.views import View


def random_shape(size, rng):
    shape = []
    for _ in range(3):
        shape.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return (*shape, size)


def test_any_chain_of_reshapes_transposes_and_broadcasts_keeps_its_elements():
    rng, array = np.random.default_rng(0), np.arange(24, dtype="f")
    for _ in range(150):
        x, expected = tazza.input("0", array.shape), array
        for _ in range(3):
            shape, axes = random_shape(expected.size, rng), rng.permutation(4).tolist()
            wider = tuple(2 if size == 1 and rng.random() < 0.2 else size for size in shape)
            x = ops.transpose(broadcast_to(ops.reshape(x, shape), wider), axes)
            expected = np.broadcast_to(expected.reshape(shape), wider).transpose(axes)
        view = View.behind(x)
        compact = broadcast_to(View.value(*view.compact(x.shape)), x.shape)
        simpler = simplify(tazza.Net({"y": x})).outputs["y"]
        for found in run([view.value(x.shape), compact, simpler], [array], "reference")[0]:
            np.testing.assert_array_equal(found, expected)


def test_transposes_cancel_across_a_reshape():
    x = tazza.input("x", (2, 5, 3, 4))
    heads = ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (2, 3, 1, 20))
    y = ops.transpose(ops.reshape(heads, (1, 2, 3, 5, 4)), (0, 1, 3, 2, 4))
    simpler = simplify(tazza.Net({"y": y})).outputs["y"]
    assert [node.op.label for node in ancestors([simpler])] == ["Input", "Reshape"]
