"""What the standard's own cases leave out: older opsets, rare settings, functions, sizes and batches."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tazza
from support.nets import BACKENDS
from support.onnx_runs import assert_same, ours, random_feeds, saved, theirs


def model_of(text, opset=20, **weights):
    """`weights` gives the shapes of random initializers. Outputs need no shapes."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "local": 1]> {text}')
    rng = np.random.default_rng(1)
    for name, shape in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.uniform(-1, 1, shape).astype("f"), name))
    return model


def check(model, folder, backends=("reference",), **feeds):
    net = tazza.load_model(saved(model, folder))
    feeds = random_feeds(net) | feeds
    for backend in backends:
        assert_same(ours(net, feeds, backend)[0], theirs(model, feeds))
    return net


OLDER = {
    "softmax over the rest": (9, "y = Softmax<axis=1>(x)"),
    "clip": (9, "y = Clip<min=-0.5>(x)"),
    "slice": (9, "y = Slice<starts=[1, -3], ends=[9, -1], axes=[1, 3]>(x)"),
    "pad": (9, "y = Pad<pads=[0, 0, 1, 2, 0, 1, 0, -1], value=2.5>(x)"),
    "split": (9, "a, y = Split<axis=2, split=[1, 3]>(x)"),
    "squeeze": (9, "a = Unsqueeze<axes=[0, 3]>(x) y = Squeeze<axes=[3]>(a)"),
    "reduce": (9, "y = ReduceSum<axes=[1, 3], keepdims=0>(x)"),
    "upsample": (9, 's = Constant<value=float[4] {1, 1, 2, 1.5}>() y = Upsample<mode="linear">(x, s)'),
    "upsample attribute": (7, "y = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)"),
    "resize": (10, "s = Constant<value=float[4] {1, 1, 0.6, 2.5}>() y = Resize(x, s)"),
    "resize sizes": (
        11,
        "e = Constant<value=float[0] {}>() s = Constant<value=int64[4] {2, 3, 7, 3}>() "
        'y = Resize<mode="linear">(x, e, e, s)',
    ),
    "elu": (9, "y = Elu(x)"),
    "selu": (9, "y = Selu(x)"),
}


@pytest.mark.parametrize(("opset", "nodes"), OLDER.values(), ids=OLDER)
def test_older_definitions(opset, nodes, tmp_path):
    check(model_of(f"g (float[2,3,4,5] x) => (float[] y) {{ {nodes} }}", opset), tmp_path)


@pytest.mark.parametrize("seed", range(60))
def test_random_windows(seed, tmp_path):
    rng, kind = np.random.default_rng(seed), ["Conv", "ConvTranspose", "MaxPool", "AveragePool"][seed % 4]
    rank = rng.integers(1, 3)
    sizes, kernel, strides = (rng.integers(*bounds, rank).tolist() for bounds in [(7, 12), (1, 4), (1, 4)])
    settings = [f"kernel_shape={kernel}", f"strides={strides}"]
    if rng.random() < 0.3 and (kind == "Conv" or all(np.greater_equal(kernel, strides))):
        settings.append(f'auto_pad="{rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}"')
    else:
        settings += [f"pads={rng.integers(0, kernel * 2).tolist()}", f"dilations={rng.integers(1, 3, rank).tolist()}"]
        settings += [f"ceil_mode={rng.integers(2)}"] * ("Pool" in kind)
        settings += [f"output_padding={rng.integers(0, strides).tolist()}"] * (kind == "ConvTranspose")
    settings += {"AveragePool": [f"count_include_pad={rng.integers(2)}"], "MaxPool": []}.get(kind, ["group=2"])
    inputs, weights = ("x", {}) if "Pool" in kind else ("x, w, b", {"w": (4, 2, *kernel), "b": (4,)})
    text = f"g (float{[2, 4, *sizes]} x) => (float[] y) {{ y = {kind}<{', '.join(settings)}>({inputs}) }}"
    check(model_of(text, **weights), tmp_path, BACKENDS)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "gates", "more", "is_fused"),
    [
        ("LSTM", 4, "", True),
        ("LSTM", 4, ", clip=0.4", False),
        ("GRU", 3, ", linear_before_reset=1", False),
        ("RNN", 1, "", False),
    ],
)
def test_recurrent_layers_on_rows_of_different_lengths(kind, gates, more, is_fused, direction, tmp_path):
    count, has_cell = 1 + (direction == "bidirectional"), kind == "LSTM"
    text = f"""g (float[5,3,2] x, int32[3] lengths) => (float[] y, float[] h {", float[] c" * has_cell}) {{
        y, h {", c" * has_cell} = {kind}<hidden_size=4, direction="{direction}"{more}>
            (x, w, r, b, lengths, h0 {", c0" * has_cell})
    }}"""
    shapes = {"w": (4 * gates, 2), "r": (4 * gates, 4), "b": (8 * gates,), "h0": (3, 4), "c0": (3, 4)}
    model = model_of(text, **{name: (count, *shape) for name, shape in shapes.items()})
    net = check(model, tmp_path, BACKENDS, lengths=np.array([5, 1, 3], "int32"))
    assert [node.op.label for node in net.nodes].count("LSTMLayer" if is_fused else "Scan") == count


def test_images_keep_their_channels_last_through_slices_and_pads(tmp_path):
    nodes = (
        "a = Conv(x, w) b = Slice<starts=[1], ends=[3], axes=[1]>(a) c = Pad<pads=[0,1,2,0,0,1,0,1]>(b) y = Conv(c, w)"
    )
    net = check(model_of(f"g (float[2,4,5,6] x) => (float[] y) {{ {nodes} }}", 9, w=(4, 4, 1, 1)), tmp_path, BACKENDS)
    assert tazza.Workspace().compile(net).operators["Transpose"] == 2


def test_functions_subgraphs_and_unsorted_nodes(tmp_path):
    model = model_of(
        """g (float[3,2] x) => (float[] y, float[] z) {
            a = local.Scaled<factor=3.0>(x, w)
            b = local.Scaled(a)
            size = Size(b)
            six = Constant<value_int=6>()
            is_six = Equal(size, six)
            y = If(is_six) <then_branch = t () => (float[] p) { p = Add(b, x) },
                            else_branch = e () => (float[] q) { q = Neg(b) }>
            last, z = Scan<num_scan_inputs=2, scan_input_directions=[1, 0], scan_output_axes=[1],
                           body = s (float[2] t, float[2] u, float[2] v) => (float[2] n, float[2] o) {
                m = Mul(t, u)
                n = Add(m, v)
                o = Sub(n, w)
            }>(w, y, x)
        }
        <domain: "local", opset_import: ["": 20]>
        Scaled <factor: float = 0.5> (x, bias) => (y) {
            k = Constant<value_float: float = @factor>()
            m = Mul(x, k)
            y = Clip(m, , k)
        }""",
        w=(2,),
    )
    net = check(model, tmp_path)
    feeds = random_feeds(net)
    expected, nodes = theirs(model, feeds), list(model.graph.node)[::-1]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    assert_same(ours(tazza.load_model(saved(model, tmp_path)), feeds, "reference")[0], expected)


def test_an_index_out_of_range_is_an_error_even_if_it_would_land_inside_the_tensor(tmp_path):
    net = tazza.load_model(
        saved(model_of("g (float[3,3] x, int64[1,2] i) => (float[] y) { y = GatherND(x, i) }"), tmp_path)
    )
    with pytest.raises(tazza.RangeError, match="index 3"):
        ours(net, {"x": np.ones((3, 3)), "i": [[0, 3]]})


def test_outputs_select_any_value_and_cut_off_the_rest(tmp_path):
    text = "g (float[2] x, float[N,M] unused) => (float[] y) { [add] a = Add(x, w) b = Det(unused) y = Mul(a, b) }"
    path = saved(model_of(text, w=(2,)), tmp_path)
    net = tazza.load_model(path, outputs=["a", "w", "x"])
    assert (list(net.outputs), list(net.inputs), list(net.trained)) == (["a", "w", "x"], ["x"], ["w"])
    assert net.outputs["a"].node.layers == ("add",)
    with pytest.raises(tazza.UsageError, match="unknown value 'z'; choose from y, b, a"):
        tazza.load_model(path, outputs=["z"])


def test_a_weight_can_be_replaced_after_loading(tmp_path):
    text = "g (float[2,2] x) => (float[] y) { t = Transpose(w) n = Neg(t) y = Add(x, n) }"
    workspace = tazza.Workspace()
    _, program = ours(
        tazza.load_model(saved(model_of(text, w=(2, 2)), tmp_path)), {"x": np.zeros((2, 2))}, workspace=workspace
    )
    workspace.write("w", [[1, 2], [3, 4]])
    program.run()
    assert program.fetch("y").tolist() == [[-1, -3], [-2, -4]]


def shapes_of(inputs, folder, **options):
    text = f"g ({inputs}) => (float[] p, float[] q) {{ p = Neg(a) q = Neg(b) }}"
    net = tazza.load_model(saved(model_of(text), folder), **options)
    return net.inputs["a"].shape, net.inputs["b"].shape


@pytest.mark.parametrize(
    ("inputs", "options", "expected"),
    [
        ("float[N,3] a, float[?,2] b", {}, ((1, 3), (1, 2))),
        ("float[N,3] a, float[4,2] b", {"batch_size": 5}, ((5, 3), (4, 2))),
        ("float[steps,batch] a, float[2,batch] b", {"shapes": {"a": (7, 3)}}, ((7, 3), (2, 3))),
        ("float[N,T] a, float[M,T] b", {"shapes": {"b": [2, 9]}}, ((2, 9), (2, 9))),
        ("float[1,T] a, float[1,T] b", {"shapes": {"a": (4, 9)}}, ((4, 9), (4, 9))),
        ("float[2,3] a, float[2] b", {}, ((2, 3), (2,))),
        ("float[2,3] a, float[2] b", {"batch_size": 3}, ((3, 3), (3,))),
        ("float[] a, float[N] b", {"shapes": {"a": (2, 5)}}, ((2, 5), (2,))),
        ("float[N,T] a, float[T] b", {"shapes": {"a": (2, 5)}}, ((2, 5), (5,))),
    ],
)
def test_sizes_of_inputs(inputs, options, expected, tmp_path):
    assert shapes_of(inputs, tmp_path, **options) == expected


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ("float[N,T] a, float[N] b", {}, r"'a' is \['N', 'T'\]; give its full shape"),
        ("float[] a, float[N] b", {}, "no shape for the input 'a'"),
        ("float[N,3] a, float[N] b", {"shapes": {"a": (2, 4)}}, r"cannot have the shape \[2, 4\]"),
        ("float[N,3] a, float[N] b", {"shapes": {"a": (2,)}}, r"cannot have the shape \[2\]"),
        ("float[N,3] a, float[N] b", {"shapes": {"a": (2, 3)}, "batch_size": 4}, "a batch of 2, not 4"),
        ("float[] a, float[N] b", {"shapes": {"a": (2, 3)}, "batch_size": 4}, "a batch of 2, not 4"),
        ("float[1,T] a, float[1,T] b", {"shapes": {"a": (1, 3), "b": (1, 4)}}, "'T' cannot be both 3 and 4"),
        ("float[N] a, float[N] b", {"shapes": {"c": (1,)}}, "unknown input 'c'"),
        ("float a, float b", {"batch_size": 2}, "no input has a batch"),
    ],
)
def test_sizes_that_cannot_be_settled(inputs, options, message, tmp_path):
    with pytest.raises(tazza.TazzaError, match=message):
        shapes_of(inputs, tmp_path, **options)


def ints(name, *values):
    return f"{name} = Constant<value=int64[{len(values)}] {{{', '.join(map(str, values))}}}>()"


# Each gives its nodes for the file's batch size.
SAMPLE_BY_SAMPLE = {
    "flattened": lambda n: f"{ints('s', n, 12)} y = Reshape(x, s)",
    "merged rows": lambda n: (
        f"{ints('s', -1, 4)} {ints('t', n, 3, 4)} a = Reshape(x, s) b = MatMul(a, w) y = Reshape(b, t)"
    ),
    "time first": lambda n: (
        "a = Transpose<perm=[1,0,2]>(x) b = Softmax<axis=0>(a) c = Add(a, b) y = Transpose<perm=[1,0,2]>(c)"
    ),
    "class token": lambda n: f"{ints('s', n, 4, 4)} a = Expand(w, s) y = Concat<axis=1>(a, x)",
    "attention": lambda n: "a = Transpose<perm=[0,2,1]>(x) b = MatMul(x, a) c = Softmax(b) y = MatMul(c, x)",
    "indexing": lambda n: f"{ints('p', 0, 1, 0, 0, 0, 2)} {ints('i', 3, 0)} a = Pad(x, p) y = Gather<axis=2>(a, i)",
    "integers": lambda n: "a = ArgMax<axis=1, keepdims=0>(x) b = Gather(w, a) y = ReduceMax<axes=[2]>(b)",
    "masks": lambda n: f"{ints('s', 2)} a = ArgMin<axis=2>(x) b = Less(a, s) c = Neg(x) y = Where(b, x, c)",
    "transposed convolution": lambda n: "y = ConvTranspose<strides=[2]>(x, k)",
}


@pytest.mark.parametrize(("old", "new"), [(1, 3), (2, 1), (3, 4)])
@pytest.mark.parametrize("name", SAMPLE_BY_SAMPLE)
def test_a_fixed_batch_is_resized(name, old, new, tmp_path):
    at_old, at_new = (
        model_of(f"g (float[{n},3,4] x) => (float[] y) {{ {SAMPLE_BY_SAMPLE[name](n)} }}", 17, w=(4, 4), k=(3, 2, 3))
        for n in (old, new)
    )
    net = tazza.load_model(saved(at_old, tmp_path), batch_size=new)
    feeds = random_feeds(net)
    assert_same(ours(net, feeds, "reference")[0], theirs(at_new, feeds))


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = Softmax<axis=0>(x)", "'y' may not treat each sample on its own"),
        ("t = Transpose(x) y = Add(x, t)", "'y' may not treat each sample on its own"),
        ("y = MatMul(x, x)", "'y' may not treat each sample on its own"),
        ("y = Add(x, w)", "'y' reads a tensor that differs from sample to sample"),
        ("y = Flatten<axis=0>(x)", "'y' has no axis for the batch"),
        ("y = Scan<num_scan_inputs=1, body = b (float[2] a) => (float[2] c) { c = Neg(a) }>(x)", "the loop of 'y'"),
        ("y = Shape(x)", "no input has a batch"),
    ],
)
def test_a_fixed_batch_whose_samples_meet_is_refused(nodes, reason, tmp_path):
    path = saved(model_of(f"g (float[2,2] x) => (float[] y) {{ {nodes} }}", w=(2, 2)), tmp_path)
    assert tazza.load_model(path, batch_size=2).outputs
    with pytest.raises(tazza.ModelError, match=f"fixed at 2 and cannot become 4: .*{reason}.*symbolic batch"):
        tazza.load_model(path, batch_size=4)


@pytest.mark.parametrize("seed", range(40))
def test_resizing_a_random_graph_keeps_the_samples_apart_or_refuses(seed, tmp_path):
    rng, old, shape = np.random.default_rng(seed), 1 + seed % 2, (1 + seed % 2, 4, 3)
    nodes, first = [], shape
    for k in range(4):
        if rng.random() < 0.5:
            order = rng.permutation(3).tolist()
            nodes.append(f"a{k} = Transpose<perm={order}>(v{k})")
            shape = tuple(shape[axis] for axis in order)
        else:
            shape = tuple(rng.permutation(shape).tolist())
            nodes.append(f"{ints(f's{k}', *shape)} a{k} = Reshape(v{k}, s{k})")
        nodes.append(f"b{k} = Softmax<axis={rng.integers(3)}>(a{k}) v{k + 1} = Add(a{k}, b{k})")
    model = model_of(f"g (float{list(first)} v0) => (float[] v4) {{ {' '.join(nodes)} }}")
    try:
        net = tazza.load_model(saved(model, tmp_path), batch_size=2 * old)
    except tazza.ModelError:
        assert old > 1
        return
    x, axis = random_feeds(net)["v0"], shape.index(old)
    halves = [theirs(model, {"v0": x[start:stop]})["v4"] for start, stop in itertools.pairwise([0, old, 2 * old])]
    assert_same(ours(net, {"v0": x}, "reference")[0], {"v4": np.concatenate(halves, axis)})
