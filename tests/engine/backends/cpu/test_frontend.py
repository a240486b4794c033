"""Where the front end stands in for Numba, a kernel still means what it means in Python."""

import ctypes
import itertools
import math

import numpy as np

from tazza.backends.cpu.compiler.jit import Kernel, inline, not_inline
from tazza.backends.cpu.compiler.primitives import Floats, Ints


@not_inline
def product(x, y):
    return x * y


@inline
def scaled(x, factor=3, shift=0.5):
    return product(x, factor) + shift


def builtins_and_helpers(whole: Ints, real: Floats, y: Floats) -> None:
    a, b, x = whole[0], whole[1], real[0]
    y[0], y[1], y[2], y[3] = min(a, b), max(a, b, 1), min(x, a), max(a, x)
    y[4], y[5], y[6] = max(a > 0, b > 0), int(a / 2), float(a) / 4
    y[7], y[8], y[9] = scaled(a), scaled(x, 2), scaled(shift=b, x=a)


def test_builtins_and_a_helpers_arguments_are_pythons(tmp_path, monkeypatch):
    monkeypatch.setenv("TAZZA_CACHE_DIR", str(tmp_path))  # the cache is not keyed on this file
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(Kernel(builtins_and_helpers).address)
    for a, b, x in itertools.product([-7, 0, 5], [-2, 9], [-7.5, 2.25, math.nan]):
        whole, real, found, expected = np.array([a, b]), np.float32([x]), *np.zeros((2, 10), np.float32)
        run(whole.ctypes.data, real.ctypes.data, found.ctypes.data)
        builtins_and_helpers(whole, real, expected)
        np.testing.assert_array_equal(found, expected)


def test_only_the_helpers_that_ask_for_it_stay_functions():
    module = Kernel(builtins_and_helpers).module()
    defined = {each.name: b" ".join(each.attributes) for each in module.functions if not each.is_declaration}
    assert {"product" in name for name in defined if name != "kernel"} == {True}
    assert all(b'"frame-pointer"="all"' in attributes for attributes in defined.values())
