"""Running small nets on a backend, and comparing their results."""

import numpy as np

import tazza
from tazza.autodiff import dense

BACKENDS = ["reference", "cpu", "pytorch"]
TARGETS = [*BACKENDS, "pytorch/ideep"]
EXECUTORS = ["serial", "pool"]


def workspace_on(target, **options):
    """`target` is a backend, or `backend/device`."""
    return tazza.Workspace(*target.split("/"), **options)


def inputs_like(arrays):
    return [tazza.input(str(k), array.shape, array.dtype) for k, array in enumerate(arrays)]


def run(outputs, arrays=(), backend="cpu", executor="serial", threads=1, **options):
    """The values of `outputs`, whose inputs come from `inputs_like(arrays)`, and the program."""
    net = tazza.Net({str(k): dense(y) for k, y in enumerate(outputs)})
    program = workspace_on(backend, threads=threads).compile(net, executor, **options)
    program.feed(**{name: arrays[int(name)] for name in net.inputs})
    program.run()
    return [program.fetch(name) for name in net.outputs], program


def compute(function, *arrays, **options):
    """`function` of some arrays, through the engine."""
    return run([function(*inputs_like(arrays))], arrays, **options)[0][0]


def assert_close(found, expected, tolerance=2e-5):
    """Each error is measured against the largest expected element, or 1."""
    assert np.shape(found) == np.shape(expected)
    scale = np.abs(expected).max(initial=1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=False)
