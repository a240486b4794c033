"""Helpers that several test modules share."""

import contextlib
import os
import resource
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import tazza
from tazza.autodiff import dense

ROOT = Path(__file__).parents[2]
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


@contextlib.contextmanager
def files_limited_to(nbytes):
    """The system refuses a write past that size, as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, before[1]))
    try:
        with mock.patch.object(sys, "dont_write_bytecode", True):  # Python would keep a .pyc that was cut short
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def python(*arguments, cwd=ROOT, timeout=900, **variables):
    """A child interpreter that does not think it is an xdist worker."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment |= {name: str(value) for name, value in variables.items()}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=timeout, stdin=subprocess.DEVNULL
    )
