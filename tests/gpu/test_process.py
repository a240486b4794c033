"""A step leaves torch as it found it. Each test has a process of its own, which a failure would spoil."""

import subprocess
import sys

import pytest

PREAMBLE = """
import gc, sys
import numpy as np, pytest, torch
import tazza
from tazza import ops
from tazza.backends.pytorch import calls

device, x = sys.argv[1], tazza.input("x", (1024, 1024))


def step(workspace, y, executor="serial"):
    program = workspace.compile(tazza.Net({"y": y}), executor, workers=2)
    program.feed(x=np.ones(x.shape))
    program.run()
    return program
"""

FAILED_CAPTURE = """
workspace, stream = tazza.Workspace("pytorch", device), torch.cuda.current_stream(device)
earlier = step(workspace, ops.add(x, x)) if sys.argv[3] == "sibling" else None
calls.BINDERS[ops.elementwise.Tanh] = lambda *_: lambda call, x: x.tanh() * x[0, 0].item()
with pytest.raises(Exception) as failure:
    step(workspace, ops.matmul(ops.tanh(ops.softmax(x)), ops.relu(x)), sys.argv[2])
told = failure.type, str(failure.value)
del failure
assert torch.cuda.current_stream(device) == stream
assert torch.randn(3, device=device).isfinite().all()
if earlier:
    earlier.run()
    assert earlier.fetch("y")[0, 0] == 2
assert step(workspace, ops.matmul(x, x), sys.argv[2]).fetch("y")[0, 0] == 1024

used = torch.empty(1 << 30, device=device)
used.record_stream(torch.cuda.Stream(device))  # the allocator keeps such a block while it believes in a capture
del used, earlier, workspace
gc.collect(), torch.cuda.synchronize(device), torch.cuda.empty_cache()
assert torch.cuda.memory_reserved(device) < 1 << 22, torch.cuda.memory_reserved(device)
assert told[0] is tazza.UsageError and "--no-cuda-graph" in told[1], told
"""

# It prints what the libraries are told after each of the user's settings.
USERS_PRECISION = """
backends = torch.backends
leaves = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul, backends.mkldnn.conv
for owner, mode in [(backends, "none"), (backends, "ieee"), (backends, "tf32"), (backends.cudnn, "ieee"),
                    (backends.cudnn, "tf32"), (backends.cudnn, "none"), (backends.cudnn.conv, "none"),
                    (backends, "ieee"), (backends.cudnn, "tf32"), (backends.cudnn, "none"), (backends, "none")]:
    owner.fp32_precision = mode
    print([each.fp32_precision for each in leaves])
    for precision in sys.argv[2:]:
        step(tazza.Workspace("pytorch", device, precision=precision), ops.relu(x))
"""


def output(script, *arguments):
    child = subprocess.run([sys.executable, "-c", PREAMBLE + script, *arguments], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr[-3000:]
    return child.stdout


@pytest.mark.gpu
@pytest.mark.parametrize(("executor", "earlier"), [("serial", "alone"), ("pool", "sibling")])
def test_a_failed_capture_is_one_error_and_the_process_goes_on(gpu, executor, earlier):
    output(FAILED_CAPTURE, gpu, executor, earlier)


@pytest.mark.gpu
def test_the_users_precision_still_reaches_the_libraries_after_a_step(gpu):
    assert output(USERS_PRECISION, gpu, "float32", "tf32") == output(USERS_PRECISION, gpu)
