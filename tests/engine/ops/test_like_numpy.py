"""Python's operators on values, products and reductions mean what they mean in NumPy."""

import itertools
import operator

import numpy as np
import pytest

import tazza
from support.nets import assert_close, inputs_like
from support.operator_graphs import evaluate
from support.operator_rows import Draw
from tazza import ops
from tazza.autodiff import backpropagate

draw = Draw(0)
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.matmul]


def assert_like_numpy(ours, theirs, *arrays):
    """The result, and the gradient of each float input against NumPy's finite differences."""
    xs, expected = inputs_like(arrays), np.asarray(theirs(*arrays))
    y = ours(*xs)
    assert (y.shape, y.dtype) == (expected.shape, arrays[0].dtype)
    assert_close(evaluate(xs, [y], arrays)[0], expected, 1e-12)
    if y.type.is_float:
        seed, directions = draw(*y.shape), [draw(*x.shape) for x in xs]
        gradients = evaluate(xs, backpropagate([(y, tazza.constant(seed, y.dtype))], xs), arrays)
        up, down = (theirs(*[x + step * d for x, d in zip(arrays, directions, strict=True)]) for step in (1e-7, -1e-7))
        slope = sum((g * d).sum() for g, d in zip(gradients, directions, strict=True))
        assert slope == pytest.approx((seed * (up - down)).sum() / 2e-7, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("function", ARITHMETIC)
def test_arithmetic_takes_values_arrays_and_numbers_on_either_side(function):
    x, array = draw.positive(3, 3), draw.positive(3)
    assert_like_numpy(function, function, x, array)
    numbers = [] if function is operator.matmul else [2, 0.3, np.float32(1.5), np.int64(3), np.array(0.7)]
    for other in [array, *numbers]:
        for f in (lambda x, other=other: function(x, other), lambda x, other=other: function(other, x)):
            assert_like_numpy(f, f, x)


@pytest.mark.parametrize("exponent", [1, 2, 3, 4, -1, 0.5, -0.5, 0])
def test_powers(exponent):
    x = draw.positive(5) if exponent % 1 else draw(5)
    assert_like_numpy(lambda x: -(x**exponent), lambda x: -(x**exponent), x)


def test_a_power_has_gradients_at_zero():
    xs = inputs_like(arrays := [np.zeros(2), np.array([0.0, 2.0])])
    dx, dexponent = evaluate(xs, tazza.gradients(xs[0] ** xs[1], xs), arrays)
    assert (dx.tolist(), dexponent[1]) == ([0, 0], 0)


def test_the_value_decides_the_element_type():
    x = tazza.input("x", (2,))
    assert {y.dtype for y in (np.float64(2) * x, np.ones(2) + x, x / np.arange(2), x * True)} == {np.dtype("f")}


def test_integers_add_subtract_and_multiply():
    def function(a, b):
        return -(a + 1) * b - np.arange(3, dtype="int32")

    assert_like_numpy(function, function, draw.whole(-9, 9, 2, 3), draw.whole(-9, 9, 2, 1))


def test_a_value_is_still_one_hashable_true_thing():
    x, y = ops.split(tazza.input("x", (0,)), [0, 0])
    assert x
    assert x == x.node.output != y
    assert len({x, y, x.node.output}) == 2
    for misuse in (list, lambda x: x + "1", lambda x: [1] * x, np.exp):
        with pytest.raises(TypeError):
            misuse(x)


def test_indexing():
    rng, x = np.random.default_rng(0), draw(4, 3, 5)
    bounds, steps = [None, None, *range(-6, 7)], [None, None, 1, 2, -1, -3]
    for _ in range(200):
        index = [
            slice(*rng.choice(bounds, 2), rng.choice(steps)) if rng.random() < 0.7 else rng.integers(-3, 3)
            for _ in range(rng.integers(4))
        ]
        for extra in (None, None, ...):
            if rng.random() < 0.3:
                index.insert(rng.integers(len(index) + 1), extra)
        taking = operator.itemgetter(index[0] if len(index) == 1 else tuple(index))
        assert_like_numpy(taking, taking, x)


@pytest.mark.parametrize("rows", [slice(None), slice(1, None), slice(None, None, -1)])
def test_the_gradients_of_slices_add_up_in_any_order(rows):
    columns = [slice(0, 2), slice(2, 4), slice(4, 6), slice(1, 3), slice(3, 1, -1), slice(0, 4, 2)]
    for chosen in itertools.permutations(columns, 3):

        def function(x, chosen=chosen):
            return x[rows, chosen[0]] * x[rows, chosen[1]] ** 2 - x[rows, chosen[2]]

        assert_like_numpy(function, function, draw(3, 6))


def test_slices_that_cover_a_value_have_the_gradient_of_a_split():
    (gradient,) = tazza.gradients(X[..., :1] * X[..., 1:3] + X[..., 3:], [X])
    assert (gradient.node.op.label, len(gradient.node.inputs)) == ("Concat", 3)


def test_products_broadcast():
    rng = np.random.default_rng(0)
    for _ in range(150):
        batch, (m, n, k) = rng.choice([2, 3, 3, 0], 3), rng.choice([1, 2, 4, 5, 0], 3)
        left, right = (np.where(rng.random(3) < 0.6, batch, 1)[rng.integers(4) :] for _ in range(2))
        a, b = (draw(k) if rng.random() < 0.15 else draw(*shape) for shape in [(*left, m, k), (*right, k, n)])
        ta, tb = (x.ndim > 1 and rng.random() < 0.4 for x in (a, b))
        assert_like_numpy(
            lambda a, b, ta=ta, tb=tb: ops.matmul(a, b, transpose_a=ta, transpose_b=tb),
            lambda a, b, ta=ta, tb=tb: (a.mT if ta else a) @ (b.mT if tb else b),
            *(a.mT if ta else a, b.mT if tb else b),
        )


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), (3, 1, 0), (1, 2), (), np.int64(2)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions(axis, keepdims):
    floats, integers = draw(3, 1, 4, 2), draw.whole(-9, 9, 3, 1, 4, 2)
    for ours, theirs in [(ops.total, np.sum), (ops.mean, np.mean), (ops.max, np.max), (ops.min, np.min)]:
        for x in [floats] if ours is ops.mean else [floats, integers]:
            assert_like_numpy(
                lambda x, f=ours: f(x, axis, keepdims), lambda x, f=theirs: f(x, axis, keepdims=keepdims), x
            )


X, WHOLE = tazza.input("x", (2, 3, 4)), tazza.input("whole", (3,), "int32")
REFUSED = {
    "index 3 is out of range for axis 1": lambda: X[0, 3],
    "at most 3 indices": lambda: X[0, 0, 0, 0],
    "one ellipsis": lambda: X[..., 0, ...],
    "step cannot be 0": lambda: X[::0],
    "ops.gather for a tensor": lambda: X[WHOLE],
    r"cannot index a value by \[0, 1\]": lambda: X[[0, 1]],
    "cannot index a value by True": lambda: X[True],
    "cannot index a value by slice": lambda: X[:1.5],
    "0.5 does not fit a value of int32": lambda: WHOLE * 0.5,
    "4294967296 does not fit": lambda: WHOLE + 2**32,
    "Div: expected floats": lambda: WHOLE / 2,
    "different element types": lambda: X + WHOLE,
    "cannot multiply 3 x 4 by 3 x 4": lambda: X @ X,
    r"\[2\] and \[5\] do not broadcast": lambda: X @ np.ones((5, 4, 1)),
    r"multiply by a number with \*": lambda: X @ 2,
    "axis 3 does not exist": lambda: ops.total(X, 3),
    "axis 1.0 does not exist": lambda: ops.mean(X, 1.0),
    "twice": lambda: ops.max(X, (2, -1)),
    "no maximum along an empty axis": lambda: ops.max(X[:0], 0),
    "mean: expected floats": lambda: ops.mean(WHOLE),
    r"the scale must have shape \[4\]": lambda: ops.layer_norm(X, X[0, :, 0]),
    "an axis to normalise along": lambda: ops.rms_norm(X[0, 0, 0]),
    "epsilon must be finite": lambda: ops.layer_norm(X, epsilon=-1),
    "not 'none'": lambda: ops.gelu(X, "none"),
    "cannot turn 3 of 3 features": lambda: ops.rotary(X[..., :3]),
    "3 tokens along axis 1": lambda: ops.rotary(X, WHOLE[:2]),
    "positions must be a whole number": lambda: ops.rotary(X, X),
    "tokens along axis 2 and then features": lambda: ops.rotary(X, axis=-1),
    "axis=-1 for a sequence": lambda: ops.softmax_with_loss(X, tazza.input("labels", (2, 3), "int32")),
    "no embedding named 'tokens'": lambda: tazza.nn.Model().tied_linear("tokens", X),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_mistake_is_named(message):
    with pytest.raises(tazza.TazzaError, match=message):
        REFUSED[message]()
