"""A parameter that is kept only in its packed form behaves as any other."""

import gc
import tracemalloc

import numpy as np
import psutil
import pytest

import tazza
from support.nets import assert_close
from tazza import nn, ops
from tazza.backends.memory import HUGE_PAGE, allocate
from tazza.ir import CopyOf, Parameter
from tazza.ops.norm import fixed_batch_norm


def convolution(kernel, groups=1):
    def layer(x, w):
        statistics = [tazza.constant(np.linspace(0.5, 2, w.shape[0]))] * 4
        return fixed_batch_norm(ops.conv(x, w, None, ops.Window.square(kernel, pad=1), groups), *statistics)

    return layer


LAYERS = {
    "dense": (ops.dense, (3, 37), (190, 37)),
    "matmul": (ops.matmul, (3, 37), (37, 190)),
    "conv": (convolution(2), (1, 21, 3, 3), (94, 21, 2, 2)),
    "winograd": (convolution(3), (1, 70, 8, 8), (190, 70, 3, 3)),
    "grouped": (convolution(1, groups=2), (1, 280, 1, 1), (126, 140, 1, 1)),
}


@pytest.fixture(params=LAYERS)
def case(request):
    layer, x, w = LAYERS[request.param]
    w = tazza.parameter("w", w, nn.init.gaussian())
    return tazza.Net({"y": layer(tazza.input("x", x), w)}), w


def result(program, net):
    program.feed(x=np.random.default_rng(0).normal(size=net.inputs["x"].shape))
    program.run()
    return program.fetch("y")


def test_an_inference_program_holds_its_weights_once(case):
    net, w = case
    workspace = tazza.Workspace()
    programs = [workspace.compile(net), workspace.compile(net, "pool")]
    assert programs[0].peak_bytes <= workspace.peak_bytes < 2 * w.type.nbytes


def test_every_bit_that_is_written_is_read_back(case):
    net, w = case
    workspace = tazza.Workspace()
    workspace.compile(net)
    bits = np.random.default_rng(0).integers(2**32, size=w.shape[::-1], dtype="uint32").T
    workspace.write("w", bits.view("f"))
    workspace.read("w")[...] = 0
    assert (workspace.read("w").view("uint32") == bits).all()
    for wrong in (bits.ravel(), bits * 1j):
        with pytest.raises(tazza.ShapeError, match="'w'"):
            workspace.write("w", wrong)


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_uses_agrees_with_the_reference_backend(case, seed):
    net, w = case
    rng, sides = np.random.default_rng(seed), [(tazza.Workspace(backend), []) for backend in ("cpu", "reference")]
    twin = Parameter(w.type, "twin", CopyOf("w"))()
    for action in ["compile", *rng.choice(["compile", "unhoisted", "train", "write", "reset", "drop", "copy"], 9)]:
        values = rng.normal(size=w.shape)
        for workspace, programs in sides:
            match action:
                case "compile" | "unhoisted":
                    programs.append(workspace.compile(net, hoist=action == "compile"))
                case "train":
                    workspace.compile(tazza.Net({}, {w: ops.mul(w, -2)})).run()
                case "write":
                    workspace.write("w", values)
                case "reset":
                    workspace.reset()
                case "drop":
                    del programs[:1]
                case "copy":
                    workspace.compile(tazza.Net({"y": twin}))
        found, expected = ([result(program, net) for program in programs] for _, programs in sides)
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
        for name in ("w", "twin") if action == "copy" else ("w",):
            assert np.array_equal(*[workspace.read(name) for workspace, _ in sides])


def test_a_weight_with_two_readers_or_a_partner_stays_whole():
    x, (a, b, c) = tazza.input("x", (2, 4)), (tazza.parameter(name, (4, 4), nn.init.gaussian()) for name in "abc")
    net = tazza.Net({"y": ops.dense(ops.matmul(ops.dense(x, a), a), ops.concat([b, c]))})
    found = []
    for workspace in (tazza.Workspace(), tazza.Workspace("reference")):
        program = workspace.compile(net)
        for name in "abc":
            workspace.write(name, -workspace.read(name).T)
            found.append(result(program, net))
    assert_close(found[:3], found[3:])


def test_unpacking_counts_against_the_memory_limit():
    w = tazza.parameter("w", (256, 256), nn.init.gaussian())
    net, workspace = tazza.Net({"y": ops.dense(tazza.input("x", (1, 256)), w)}), tazza.Workspace(memory_limit=400_000)
    before = result(program := workspace.compile(net), net)
    with pytest.raises(tazza.LimitError):
        workspace.compile(tazza.Net({}, {w: ops.mul(w, 2)}))
    assert (result(program, net) == before).all()


def test_a_large_block_starts_on_a_huge_page_and_its_spare_bytes_take_no_memory():
    for _ in range(3):  # by then, the heap would serve it
        before = psutil.Process().memory_info().rss
        blocks = [allocate(HUGE_PAGE + 8) for _ in range(8)]
        for block in blocks:
            assert (block.ctypes.data % HUGE_PAGE, block.nbytes, block.any()) == (0, HUGE_PAGE + 8, False)
            block[...] = 1
        assert psutil.Process().memory_info().rss - before < 9 * HUGE_PAGE
        del blocks, block
    with pytest.raises(MemoryError):
        allocate(2**60)


def test_setting_up_holds_no_more_than_one_weight_twice():
    model, y = nn.Model(), tazza.input("x", (1, 512))
    for k in range(16):
        y = model.dense(f"fc{k}", y, 512)
    net = model.net({"y": y})
    result((workspace := tazza.Workspace()).compile(net), net)  # loads the kernels
    gc.collect()
    tracemalloc.start()
    try:
        (workspace := tazza.Workspace()).compile(tazza.Net({}))  # its thread's scratch memory
        before = tracemalloc.get_traced_memory()[0]
        result(workspace.compile(net), net)
        assert tracemalloc.get_traced_memory()[1] - before < 19 * 4 * 512 * 512
    finally:
        tracemalloc.stop()
