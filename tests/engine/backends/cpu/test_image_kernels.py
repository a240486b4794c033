"""The image kernels and passes on seeded shapes, against the operators' references in float64."""

import numpy as np
import pytest

import tazza
from support.guard_pages import guard_tensors
from support.nets import assert_close, compute, inputs_like, run
from tazza import nn, ops
from tazza.autodiff import backpropagate
from tazza.backends.cpu.kernels import bands as band_kernels
from tazza.backends.cpu.kernels import images
from tazza.backends.cpu.lowering import bands, pointwise, row_product
from tazza.backends.cpu.lowering.filters import MAX_WINOGRAD_CHANNELS
from tazza.backends.cpu.runtime import jobs, launch
from tazza.ops.elementwise import Clip
from tazza.ops.norm import BatchNorm, fixed_batch_norm
from tazza.ops.slicing import sliced


@pytest.fixture(autouse=True)
def always_shared(monkeypatch):
    monkeypatch.setattr(launch, "CYCLES_PER_PART", 1)


def check(function, arrays, weights=(), gradients=False, tolerance=1e-5, **options):
    """`function(*inputs, *weights)` on the cpu backend, and its gradients for the inputs. Gives the program."""
    results = []
    for backend, dtype in (("reference", "float64"), ("cpu", "float32")):
        given = [array.astype("f").astype(dtype) for array in arrays]
        xs = inputs_like(given)
        ws = [
            tazza.parameter(f"w{k}", w.shape, nn.init.given(w.astype("f")), dtype=dtype) for k, w in enumerate(weights)
        ]
        y = function(*xs, *ws)
        seed = tazza.constant(np.random.default_rng(0).normal(size=y.shape).astype("f"), dtype)
        results.append(run([y, *(backpropagate([(y, seed)], xs) if gradients else ())], given, backend, **options))
    (expected, _), (found, program) = results
    for each, wanted in zip(found, expected, strict=True):
        assert_close(each, wanted, tolerance)
    assert not program.fallbacks
    return program


def pair(rng, *choices):
    return tuple(rng.choice(choices, 2).tolist())


def random_window(rng, pads_within_kernel):
    kernel = pair(rng, 1, 2, 3, 3, 5)
    pads = [int(rng.integers(size if pads_within_kernel else 4)) for size in kernel * 2]
    window = ops.Window(kernel, pair(rng, 1, 1, 2, 3), tuple(pads), pair(rng, 1, 1, 2))
    return window, [
        (size - 1) * step + int(rng.integers(1, 9)) for size, step in zip(kernel, window.dilation, strict=True)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_any_convolution_and_its_gradients(seed):
    rng = np.random.default_rng(seed)
    window, image = random_window(rng, pads_within_kernel=False)
    window = [window, window, ops.Window.square(3, pad=seed % 3), ops.Window.square(1)][seed % 4]
    groups, inputs, outputs = [(1, 3, 70), (1, 37, 17), (3, 18, 5), (70, 1, 1), (4, 1, 2), (1, 64, 130), (2, 70, 66)][
        seed % 7
    ]
    x, w = (
        rng.normal(size=(rng.integers(1, 4), groups * inputs, *np.add(image, 2))),
        rng.normal(size=(groups * outputs, inputs, *window.kernel)),
    )
    arrays, threads = [x, w, rng.normal(size=len(w))], 1 + seed % 3
    check(lambda *xs: ops.conv(*xs, window, groups), arrays, gradients=True, threads=threads)
    check(lambda *xs: ops.relu(ops.conv(*xs, window, groups)), arrays[:1], arrays[1:], threads=threads)


@pytest.mark.parametrize(("inputs", "outputs", "kernel", "stride"), [(600, 20, 1, 1), (130, 530, 3, 2)])
def test_convolutions_deeper_and_longer_than_a_block(inputs, outputs, kernel, stride):
    rng, window = np.random.default_rng(0), ops.Window.square(kernel, stride, kernel // 2)
    x, w = rng.normal(size=(2, inputs, 23, 25)), rng.normal(size=(outputs, inputs, kernel, kernel))
    addend = rng.normal(size=(2, outputs, *window.output_size(23, 25)))
    check(lambda x, w: ops.conv(x, w, None, window), [x, w], gradients=True, threads=2)
    check(
        lambda x, y, w: ops.relu(ops.add(ops.conv(x, w, None, window), ops.max_pool(y, ops.Window((1, 1))))),
        [x, addend],
        [w],
    )


@pytest.mark.parametrize(("inputs", "outputs", "size", "stride"), [(5, 13, 37, 1), (9, 7, 51, 2), (700, 20, 13, 1)])
def test_a_lone_pointwise_convolution_keeps_its_channels_first(inputs, outputs, size, stride):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(outputs, inputs, 1, 1)), rng.normal(size=outputs)
    x, window = rng.normal(size=(2, inputs, size, size + 1)), ops.Window.square(1, stride)
    assert check(lambda *xs: ops.relu(ops.conv(*xs, window)), [x], weights, threads=3).operators == {"Conv": 1}


@pytest.mark.parametrize(("size", "stride", "pads"), [(9, (1, 1), 1), (4, (2, 1), 1), (140, (1, 1), 0)])
def test_a_small_image_under_a_large_window_is_padded_beforehand(size, stride, pads):
    rng, window = np.random.default_rng(0), ops.Window((7, 5), stride, (3, 1, 2, 4))
    x, w = rng.normal(size=(2, 19, size, size + 1)), rng.normal(size=(21, 19, 7, 5))
    assert check(lambda x, w: ops.relu(ops.conv(x, w, None, window)), [x], [w], threads=2).operators["Pad"] == pads


def kernels_of(monkeypatch):
    """A set that gets the name of each kernel that is bound from now on, within a chain too."""
    names, encode = set(), jobs.encode
    for module in (jobs, band_kernels):
        monkeypatch.setattr(module, "encode", lambda each, job: (names.add(each.kernel.title), encode(each, job)))
    return names


def padded_window(rng, kernel, stride, dilation=(1, 1)):
    """Its pads may be wider than the kernel, so that some outputs see nothing of the image."""
    return ops.Window(kernel, stride, tuple(rng.choice([0, 1, 1, 2, 3, 8], 4).tolist()), dilation)


@pytest.mark.parametrize("seed", range(18))
def test_any_depthwise_tile(seed, monkeypatch):
    guard_tensors(monkeypatch)
    monkeypatch.setattr(images, "FETCHED_FLOATS", 2000)
    rng, kernels, channels = np.random.default_rng(seed), kernels_of(monkeypatch), [21, 3, 16, 150, 64][seed % 5]
    kernel, stride = (int(rng.choice([1, 3, 5])), [3, 5, 7][seed % 3]), (int(rng.choice([1, 2, 4])), 1 + seed % 2)
    window = padded_window(rng, kernel, stride, (1 + seed // 9, 1))
    x, w = rng.normal(size=(2, 9 + seed, kernel[1] + 2 * seed, channels)), rng.normal(size=(channels, *kernel, 1))
    addend = rng.normal(size=(2, *window.output_size(*x.shape[1:3]), channels))

    def function(x, addend, w, bias):
        y = ops.conv(x, w, bias, window, channels, "NHWC")
        return Clip(-2, 3)(ops.add(y, addend)) if seed % 4 else y

    check(function, [x, addend], [w, rng.normal(size=channels)], threads=1 + seed % 3)
    assert "slide_tiles" in kernels


@pytest.mark.parametrize("seed", range(24))
def test_any_strip(seed, monkeypatch):
    guard_tensors(monkeypatch)
    rng, kernels = np.random.default_rng(seed), kernels_of(monkeypatch)
    groups, inputs, outputs = [1, 3, 1, 6][seed % 4], int(rng.integers(2, 7)), 2 + 3 * seed
    kernel = pair(rng, 1, 2, 3, 5) if groups == 1 else (1 + seed % 3, 1)
    window = padded_window(rng, kernel, pair(rng, 1, 2, 3), (1 + seed % 2, 1)) if seed % 5 else ops.Window((1, 1))
    x = rng.normal(size=(1 + seed % 2, 5 + seed, 24 * window.stride[1] + 5 + seed, groups * inputs))
    addend = rng.normal(size=(len(x), *window.output_size(*x.shape[1:3]), groups * outputs))
    weights = [rng.normal(size=(groups * outputs, *window.kernel, inputs)), *rng.normal(size=(2, groups * outputs))]

    def function(x, addend, w, bias, factors):
        y = ops.conv(x, w, bias, window, groups, "NHWC")
        return Clip(-2, 3)(ops.add(ops.mul(y, factors), addend)) if seed % 3 else ops.concat([addend, y], 3)

    check(function, [x, addend], weights, threads=1 + seed // 12)
    assert "convolve_strips" in kernels


@pytest.mark.parametrize("seed", range(24))
def test_any_chain_of_bands(seed, monkeypatch):
    guard_tensors(monkeypatch)
    rng, (narrow, wide) = np.random.default_rng(seed), [(5, 21), (24, 40), (3, 200)][seed % 3]
    monkeypatch.setattr(bands, "LEAST_FLOATS", 0)
    monkeypatch.setattr(band_kernels, "BAND_FLOATS", int(rng.choice([1, 300, 1000, 10**4])) * wide)
    monkeypatch.setattr(band_kernels, "MOST_REPETITION", 0 if seed % 7 == 6 else 99)  # with 0, there are no bands
    stem = padded_window(rng, pair(rng, 1, 2), (2, 1)) if seed % 2 else ops.Window((1, 1))
    first, second = (padded_window(rng, (k, 3), pair(rng, 1, 1, 2), (1 + seed // 12, 1)) for k in pair(rng, 1, 3, 5))
    x, size = rng.normal(size=(2, 55 + seed, 25, narrow)), (55 + seed, 25)
    for window in (stem, first, second):
        size = window.output_size(*size)
    shapes = (wide, *stem.kernel, narrow), (wide, *first.kernel, 1), (wide, *second.kernel, 1), (narrow, 1, 1, wide)

    def function(x, gate, addend, *w):
        y = ops.conv(x, w[0], None, stem, 1, "NHWC")
        y = ops.mul(ops.conv(ops.relu(y), w[1], None, first, wide, "NHWC"), gate)
        y = ops.conv(ops.conv(y, w[2], None, second, wide, "NHWC"), w[3], None, ops.Window((1, 1)), 1, "NHWC")
        return ops.add(y, ops.max_pool(addend, ops.Window((1, 1)), "NHWC"))

    arrays = [x, rng.normal(size=(2, 1, 1, wide)), rng.normal(size=(2, *size, narrow))]
    options = {"threads": [1, 2, 5, 2][seed % 4], "executor": "pool" if seed % 8 == 7 else "serial"}
    program = check(function, arrays, [rng.normal(size=shape) for shape in shapes], **options)
    assert program.operators == {"MaxPool": 1, "Conv+DepthwiseConv+Mul+DepthwiseConv+Conv": 1}


@pytest.mark.parametrize("is_read_again", [False, True])
def test_an_inverted_residual_runs_by_bands_unless_others_read_its_wide_image(is_read_again):
    def function(x, *w):
        x = ops.max_pool(x, ops.Window((1, 1)))  # a temporary, which the block must not overwrite as it goes
        wide = Clip(0, 6)(ops.conv(x, w[0], None, ops.Window((1, 1))))
        y = Clip(0, 6)(ops.conv(wide, w[1], None, ops.Window.square(3, pad=1), 96))
        y = ops.add(ops.conv(y, w[2], None, ops.Window((1, 1))), x)
        return ops.concat([y, wide], 1) if is_read_again else ops.max_pool(y)

    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) for shape in [(96, 16, 1, 1), (96, 1, 3, 3), (16, 96, 1, 1)]]
    program = check(function, [rng.normal(size=(1, 16, 56, 56))], weights, threads=2)
    assert ("Conv+DepthwiseConv+Conv" in program.operators) != is_read_again
    assert program.flops == 2 * 56 * 56 * 96 * (16 + 9 + 16)


@pytest.mark.parametrize(("has_factors", "high", "stride"), [(False, np.inf, 1), (False, 6, 2), (True, np.inf, 2)])
def test_a_large_pointwise_convolution_may_be_a_product_by_the_adder_method(has_factors, high, stride, monkeypatch):
    def function(x, addend, w, bias, factors):
        y = ops.conv(x, w, bias, ops.Window.square(1, stride), 1, "NHWC")
        return Clip(0, high)(ops.add(ops.mul(y, factors) if has_factors else y, addend))

    monkeypatch.setattr(pointwise, "HAS_SPARE_ADDERS", True)
    rng = np.random.default_rng(0)
    arrays = [np.maximum(rng.normal(size=(2, 4 * stride + 1, 5 * stride, 310)), 0), rng.normal(size=(2, 5, 5, 330))]
    weights = [rng.normal(size=(330, 1, 1, 310)) / 8, *rng.normal(size=(2, 330))]
    operators = check(function, arrays, weights, threads=2).operators
    assert (operators["Dense"], operators["Conv"]) == (1, 0)


@pytest.mark.parametrize(("channels", "size"), [(64, 56), (512, 14), (512, 28)])
def test_winograd_stays_within_its_stated_error(channels, size):
    rng = np.random.default_rng(0)
    x, w = np.maximum(rng.normal(size=(1, channels, size, size)), 0), rng.normal(size=(channels // 4, channels, 3, 3))
    program = check(lambda x, w: ops.conv(x, w, None, ops.Window.square(3, pad=1)), [x], [w], tolerance=1e-5)
    assert "WinogradConv" in program.operators


@pytest.mark.parametrize(
    ("inputs", "outputs", "shape"),
    [(70, 70, (2, 29, 30)), (140, 150, (1, 43, 41)), (130, 70, (3, 6, 6)), (MAX_WINOGRAD_CHANNELS, 150, (1, 16, 16))],
    ids=["filters kept", "filters redone", "small tiles", "deepest"],
)
def test_winograd_over_several_blocks_layers_and_panels_with_a_batch_norm(inputs, outputs, shape):
    def function(x, addend, w, *statistics):
        y = fixed_batch_norm(ops.conv(x, w, None, ops.Window.square(3, pad=1)), *statistics)
        return ops.relu(ops.add(y, ops.max_pool(addend, ops.Window((1, 1)))))

    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(shape[0], channels, *shape[1:])) for channels in (inputs, outputs)]
    weights = [rng.normal(size=(outputs, inputs, 3, 3)), *rng.uniform(0.5, 1.5, (4, outputs))]
    assert "WinogradConv" in check(function, arrays, weights, threads=1 + len(arrays[0]) // 2).operators


@pytest.mark.parametrize(("groups", "inputs", "outputs", "size"), [(2, 70, 130, 12), (3, 40, 33, 45)])
def test_winograd_in_groups_and_its_gradient(groups, inputs, outputs, size):
    rng, window = np.random.default_rng(0), ops.Window.square(3, pad=1)
    x, w = rng.normal(size=(1, groups * inputs, size, size)), rng.normal(size=(groups * outputs, inputs, 3, 3))
    program = check(lambda x, w: ops.conv(x, w, None, window, groups), [x], [w], gradients=True, threads=2)
    assert "WinogradConv" in program.operators


@pytest.mark.parametrize("is_read_again", [False, True])
def test_winograd_takes_in_a_halving_pool_that_alone_reads_it(is_read_again):
    def function(x, w, *statistics):
        y = ops.relu(fixed_batch_norm(ops.conv(x, w, None, ops.Window.square(3, pad=1)), *statistics))
        pooled = ops.concat([ops.max_pool(each, ops.Window.square(2, stride=2)) for each in (x, y)], 1)
        return ops.add(pooled, ops.mean(y)) if is_read_again else pooled

    rng = np.random.default_rng(0)
    weights = [rng.normal(size=(70, 40, 3, 3)), *rng.normal(size=(3, 70)), np.ones(70)]
    operators = check(function, [rng.normal(size=(2, 40, 15, 18))], weights, threads=2).operators
    assert (operators["WinogradConv"], operators["MaxPool"]) == (1, 1 + is_read_again)


@pytest.mark.parametrize(("outputs", "threads"), [(5, 1), (59, 1), (59, 3)])
def test_one_row_times_a_large_matrix(outputs, threads, monkeypatch):
    monkeypatch.setattr(row_product, "LEAST_FLOATS", 1)
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(1, 301)), rng.normal(size=(1, outputs))
    weights = rng.normal(size=(outputs, 301)), rng.normal(size=outputs)
    program = check(lambda x, y, *w: ops.relu(ops.add(ops.dense(x, *w), ops.tanh(y))), arrays, weights, threads=threads)
    assert isinstance(program._steps[-1].node.op, row_product.RowDense)


@pytest.mark.parametrize("seed", range(24))
def test_any_pooling_and_its_gradient(seed):
    rng = np.random.default_rng(seed)
    window, image = random_window(rng, pads_within_kernel=True)
    x = rng.integers(-3, 3, (2, [3, 64, 150][seed % 3], *image)) / 2  # with ties
    pools = [ops.max_pool, ops.average_pool, lambda x, window: ops.average_pool(x, window, count_pads=True)]
    check(lambda x: pools[seed // 3 % 3](x, window), [x], gradients=True, threads=1 + seed % 2)


def test_a_nan_survives_pooling_and_a_clamp():
    for at in np.ndindex(2, 2):
        x = np.ones((1, 1, 2, 2), "f")
        x[(0, 0, *at)] = np.nan
        assert np.isnan(compute(ops.max_pool, x)).all()
        assert np.isnan(compute(lambda x: ops.relu(ops.conv(x, x, None, ops.Window((2, 2)))), x)).all()


@pytest.mark.parametrize(("size", "beta"), [(5, 0.75), (3, 0.6), (99, 0.75)])
def test_lrn_and_its_gradient(size, beta):
    x = 3 * np.random.default_rng(0).normal(size=(2, 37, 3, 2))
    check(lambda x: ops.lrn(x, size, 0.4, beta, 1.5), [x], gradients=True, threads=2)


def test_batch_norm_keeps_its_precision_far_from_zero_and_over_many_rows():
    rng = np.random.default_rng(0)
    arrays = [100 + rng.normal(size=(8, 3, 150, 150)), *rng.uniform(0.5, 1.5, (2, 3))]
    ones = np.ones(3)
    check(lambda *xs: BatchNorm(1, 1e-5, 0.9)(*xs), arrays, [ones, ones], gradients=True, tolerance=5e-4, threads=3)


@pytest.mark.parametrize(
    "shapes",
    [[(5, 3, 20), (20,)], [(5, 3, 20), (5, 3, 1)], [(5, 1, 20), (3, 1)], [(2, 3, 4, 9), (3, 1, 9)], [(4, 3), (3,)]],
)
def test_broadcasts(shapes):
    rng = np.random.default_rng(0)
    check(lambda a, b: ops.tanh(ops.sub(a, b)), [rng.normal(size=shape) for shape in shapes], threads=2)


@pytest.mark.parametrize(
    "shape", [(3, 3, 150), (2, 70, 5), (2, 17, 131), (1, 64, 16), (3, 2, 17), (5, 4, 34), (1, 330, 310)]
)
def test_transposes_move_every_bit(shape):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, shape, "int32")
    assert (compute(lambda x: ops.transpose(x, (0, 2, 1)), x, threads=3) == x.swapaxes(1, 2)).all()


def block(x, w, v, scale, bias, mean, variance):
    stem = ops.max_pool(x, ops.Window.square(2))
    y = fixed_batch_norm(ops.conv(stem, w, bias, ops.Window.square(1)), scale, bias, mean, variance)
    y = ops.channel_shuffle(Clip(0, 6)(ops.add(y, stem)), 2)
    branches = [
        ops.relu(ops.conv(y, v, None, ops.Window.square(5, pad=2))),
        ops.average_pool(y, ops.Window.square(3, pad=1)),
    ]
    return ops.average_pool(ops.concat(branches, 1))


@pytest.mark.parametrize("options", [{}, {"fuse": False}, {"hoist": False}, {"executor": "pool", "threads": 2}])
def test_a_block_keeps_its_channels_last_and_needs_no_operator_beside_its_convolutions_and_pools(options):
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=(20, 20, 1, 1)), rng.normal(size=(7, 20, 5, 5)), *rng.uniform(0.5, 1.5, (4, 20))]
    program = check(block, [rng.normal(size=(2, 20, 66, 65))], weights, **options)
    if not options:
        assert program.operators == {"Transpose": 2, "MaxPool": 1, "Conv": 2, "AveragePool": 2}  # input and shuffle


@pytest.mark.parametrize("options", [{}, {"executor": "pool", "threads": 2}])
@pytest.mark.parametrize("read_again", ["never", "activated", "plainly"])
def test_a_dense_block_grows_in_place(options, read_again):
    def squeeze(x, w, *statistics):
        w, *statistics = [sliced(each, int(each is w), range(x.shape[1])) for each in (w, *statistics)]
        return ops.conv(ops.relu(fixed_batch_norm(x, *statistics)), w, None, ops.Window.square(1))

    def function(x, v, w, *statistics):
        stages = [ops.max_pool(x, ops.Window.square(2))]
        for _ in range(3):
            grown = ops.conv(squeeze(stages[-1], w, *statistics), v, None, ops.Window.square(3, pad=1))
            stages.append(ops.concat([stages[-1], grown], 1))
        y, early = squeeze(stages[-1], w, *statistics), stages[1]
        late = {"never": [], "activated": [squeeze(early, w, *statistics[::-1])], "plainly": [early]}
        return ops.concat([y, *late[read_again]], 1)

    rng = np.random.default_rng(0)
    weights = [rng.normal(size=(7, 9, 3, 3)), rng.normal(size=(9, 40, 1, 1)), *rng.uniform(0.5, 1.5, (4, 40))]
    program = check(function, [rng.normal(size=(2, 13, 6, 5))], weights, **options)
    if read_again == "activated":  # the late reader may cost a copy, but no operator
        assert program.operators == {"Transpose": 2, "MaxPool": 1, "Concat": 1, "Conv": 8}


def test_a_result_that_others_read_is_neither_fused_nor_moved():
    def function(x, w):
        y = ops.conv(x, w, None, ops.Window.square(1))
        return ops.concat([ops.relu(y), y, ops.add(y, y), ops.sub(1, ops.conv(y, w, None, ops.Window.square(1))), y], 1)

    rng = np.random.default_rng(0)
    check(function, [rng.normal(size=(1, 8, 8, 8))], [rng.normal(size=(8, 8, 1, 1))], gradients=True)


def test_folded_statistics_follow_a_change_of_the_parameters():
    model = nn.Model(training=False)
    y = model.batch_norm("norm", model.conv("conv", tazza.input("x", (1, 2, 3, 3)), 4, 3), epsilon=0)
    workspace = tazza.Workspace()
    program = workspace.compile(model.net({"y": y}))
    program.feed(x=np.ones((1, 2, 3, 3)))
    program.run()
    before = program.fetch("y")
    workspace.write("norm/variance", np.full(4, 4.0))
    program.run()
    assert_close(program.fetch("y"), before / 2)


def test_batch_norm_survives_an_outlier_in_the_first_pixel():
    x = np.random.default_rng(0).normal(size=(32, 2, 112, 112))
    x[0, :, 0, 0] = 1e4
    check(lambda *xs: ops.mul(BatchNorm(1, 1e-5, 0.9).apply(*xs)[4], 16), [x], [np.ones(2)] * 4, tolerance=1e-3)


@pytest.mark.parametrize("read", [lambda n: ops.cast(ops.cast(n, "bool")), lambda n: ops.div(n, ops.add(n, 1e-8))])
def test_the_zeros_of_a_convolved_mask_stay_exact(read):
    mask = np.ones((1, 32, 32, 32))
    mask[:, :, 9:22, 10:23] = 0
    check(lambda x, w: read(ops.conv(x, w, None, ops.Window.square(3, pad=1))), [mask], [np.ones((32, 32, 3, 3))])
