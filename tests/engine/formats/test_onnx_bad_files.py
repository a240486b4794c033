"""Files that cannot be run get one short error."""

import contextlib
import os
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tazza
from support.onnx_runs import ours, random_feeds, saved
from support.processes import ROOT, python
from tazza.formats.onnx import limits

EXPORTS = ROOT / "tests/data/onnx"
GOOD = (EXPORTS / "resnet_script14.onnx").read_bytes()


def refusal(path, **options):
    with pytest.raises(tazza.ModelError) as caught:
        tazza.load_model(path, **options)
    assert str(caught.value).startswith(f"{path}: ")
    assert str(caught.value).isprintable()
    return str(caught.value)


def test_one_error_lists_everything_that_is_not_supported(tmp_path):
    model = """g (float[N,T,4] x, uint8[2] bytes, int64[2] sizes, float[1,1,2,2,2] volume) => (float[] y) {
        [first] a = Det(x)
        b = Det(a)
        c = local.Mystery(b)
        d = LSTM<input_forget=1, direction="sideways">(c, c, c)
        e = Cast<to=1>(bytes)
        f = Reshape(sizes, sizes)
        h = Conv(volume, volume)
        i = Cast<to=10>(sizes)
        j = Relu<surprise=1>(d)
        k = If(j) <then_branch = t () => (float[] p) { p = Acos(x) },
                   else_branch = e () => (float[] q) { q = local.Inner(x) }>
        y = Sum(e, f, h, i, k)
        dead = Atan(x)
    }
    <domain: "local", opset_import: ["": 20]> Inner (x) => (y) { y = Asin(x) }"""
    listed = refusal(saved(model, tmp_path)).partition("not supported: ")[2].partition(". Export")[0]
    assert listed.split("; ") == [
        "Acos ('p')",
        "Asin ('q/y')",
        "Cast of float16 ('i')",
        "Conv on volumes ('h')",
        "Det ('first' and 1 more)",
        "LSTM with direction='sideways' and input_forget=1 ('d')",
        "Relu with the attribute 'surprise' ('j')",
        "Reshape with a size or setting that depends on the inputs' values ('f')",
        "inputs of uint8 ('bytes')",
        "local.Mystery ('c')",
    ]


@pytest.mark.parametrize(("opset", "message"), [(6, r"Add of opset 6"), (10**6, "newer than the installed onnx")])
def test_opsets_out_of_range(opset, message, tmp_path):
    model = f'<ir_version: 3, opset_import: ["": {opset}]> g (float[2] x) => (float[] y) {{ y = Add(x, x) }}'
    assert message in refusal(saved(model, tmp_path))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "the file is empty"),
        (GOOD[: len(GOOD) // 2], "truncated"),
        (GOOD[:-4], "truncated"),  # between two fields
        (b"<!DOCTYPE html><title>Not found</title>", "not an ONNX model"),
        ((EXPORTS / "lstm.npz").read_bytes(), "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (GOOD.replace(b"images", b"im\xffges"), "damaged"),
    ],
    ids=["empty", "half", "no opset", "page", "zip", "pointer", "not text"],
)
def test_files_that_are_not_models(data, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(data)
    assert message in refusal(tmp_path / "model.onnx")


def test_a_pipe_or_a_huge_file_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe.onnx")
    assert "not a file" in refusal(tmp_path / "pipe.onnx")
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(2**31)
    assert "limit of 2 GiB" in refusal(tmp_path / "huge.onnx")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Add(x, y) y = Relu(a)", "has a cycle"),
        ("y = Add(x, y)", "has a cycle"),
        ("y = Relu(x) a = Relu(b) b = Relu(a)", "has a cycle"),
        ("y = Relu(x) y = Tanh(x)", "'y' is assigned twice"),
        ("y = Add(x, w)", "reads 'w', which the file lacks"),
        ("a = Relu(x)", "nothing in the file computes the output 'y'"),
        ("y = Add(x)", "cannot have 1 inputs"),
        ("y = Concat(x, x)", "attribute axis is missing"),
        ("y = Softmax<axis=1.5>(x)", "attribute axis has the wrong type"),
        ("y = Softmax<axis=4>(x)", "the Softmax node 'y': axis 4 does not exist"),
        ("y = ReduceSum<keepdims=2>(x)", "ReduceSum with keepdims=2"),
        ("y = Scan<num_scan_inputs=99, body = b (float a) => (float a) {}>(x)", "cannot scan 99 of its 1 inputs"),
        ("y = DepthToSpace<blocksize=2>(x)", "do not suit it"),
    ],
)
def test_graphs_that_break_the_standard(nodes, message, tmp_path):
    assert message in refusal(saved(f"g (float[2] x) => (float[] y) {{ {nodes} }}", tmp_path))


def test_names_from_the_file_stay_inert(tmp_path):
    model = onnx.parser.parse_model('<opset_import: ["": 20]> g (float[2] x) => (float[] y) { y = Relu(x) }')
    model.graph.node[0].op_type, model.graph.node[0].name = "\x1b[2J", "a\nb" * 10_000
    assert len(refusal(saved(model, tmp_path))) < 500


def with_tensor(folder, dims=(2,), **entries):
    tensor = TensorProto(name="w", dims=dims, data_type=TensorProto.FLOAT, raw_data=bytes(8))
    for key, value in entries.items():
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key=key, value=str(value))
    graph = helper.make_graph([], "g", [], [helper.make_empty_tensor_value_info("w")], [tensor])
    return saved(helper.make_model(graph), folder)


@pytest.fixture
def folder(tmp_path):
    """A model's folder, with three floats in a file within it and in one outside."""
    (tmp_path / "model/weights").mkdir(parents=True)
    for path in ("model/weights/data", "outside"):
        np.array([1, 2, 3], "f").tofile(tmp_path / path)
    (tmp_path / "model/link").symlink_to(tmp_path / "outside")
    os.mkfifo(tmp_path / "model/pipe")
    return tmp_path / "model"


def test_external_data_is_read_from_its_offset(folder):
    net = tazza.load_model(with_tensor(folder, location="weights/data", offset=4, length=8))
    assert ours(net, {}, "reference")[0]["w"].tolist() == [2, 3]


def test_a_model_and_its_data_may_both_be_links_into_one_folder(folder):
    snapshot = folder.parent / "snapshot"
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(with_tensor(folder, location="data"))
    (snapshot / "data").symlink_to(folder / "weights/data")
    assert ours(tazza.load_model(snapshot / "model.onnx"), {}, "reference")[0]["w"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside"}, "outside the model's folder"),
        ({"location": "weights/../../outside"}, "outside the model's folder"),
        ({"location": "{}/outside"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "gone"}, "the weight file 'gone' is missing"),
        ({"location": "pipe"}, "is missing"),
        ({"offset": 0}, "is missing"),
        ({"location": "weights/data", "offset": 8}, "ends before the tensor 'w' does"),
        ({"location": "weights/data", "offset": -4}, "does not hold the data"),
        ({"location": "weights/data", "length": "eight"}, "does not hold the data"),
        ({"location": "a\0b"}, "does not hold the data"),
    ],
)
def test_bad_external_data(entries, message, folder):
    assert message in refusal(with_tensor(folder, **{k: str(v).format(folder.parent) for k, v in entries.items()}))


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ((3,), "does not hold the data"),
        ((2**30,), "does not hold the data"),
        ((2**40, 2**40), "limit of 16 GiB"),
        ((0, 2**62), "limit of 16 GiB"),
        ((-2, -1), "negative size"),
        ((1,) * 17, "limit of 16"),
    ],
)
def test_declared_sizes(dims, message, tmp_path):
    assert message in refusal(with_tensor(tmp_path, dims))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = ConstantOfShape(big)", "limit of 16 GiB"),
        ("a = ConstantOfShape(large) y = Neg(a)", "limit of 2 GiB"),
        ("y = Expand(x, big)", "limit of 16 GiB"),
        ("y = Tile(x, big)", "limit of 16 GiB"),
        ("y = Range(one, many, one)", "limit of 2 GiB"),
        ("y = OneHot(big, many, big)", "limit of 2 GiB"),
        ("y = Resize(x, , , big)", "limit of 16 GiB"),
        ("y = Resize(x, , , long)", "limit of 2 GiB"),
        ('p = Concat<axis=0>(long, long) y = Pad<mode="wrap">(x, p)', "limit of 2 GiB"),
    ],
)
def test_sizes_that_only_folding_shows_take_no_memory(nodes, message, tmp_path):
    constants = "int64[2] big = {200000, 200000}, int64[2] large = {40000, 40000}, int64[2] long = {1, 900000000}"
    path = saved(
        f"g (float[1,1] x) => (float[] y) <{constants}, int64 one = {{1}}, int64 many = {{9000000000}}> {{ {nodes} }}",
        tmp_path,
    )
    tracemalloc.start()
    try:
        assert message in refusal(path)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_inputs_and_all_the_weights_have_limits_too(tmp_path, monkeypatch):
    assert "limit of 16 GiB" in refusal(saved("g (float[99999,99999] x) => (float[] x) {}", tmp_path))
    assert "limit of 16 GiB" in refusal(EXPORTS / "resnet_script17_fixed.onnx", batch_size=10**9)
    monkeypatch.setattr(limits, "MAX_WEIGHT_BYTES", 1000)
    assert "the weights are past the limit" in refusal(EXPORTS / "resnet_script14.onnx")


def functions(bodies):
    declared = [
        f'<domain: "local", opset_import: ["": 20]> F{k} (x) => (y) {{ {body} }}' for k, body in enumerate(bodies)
    ]
    return "g (float[2] x) => (float[] y) { y = local.F0(x) }" + " ".join(declared)


def test_functions_may_not_recur_or_multiply_without_end(tmp_path):
    assert "form a cycle" in refusal(saved(functions(["y = local.F1(x)", "y = local.F0(x)"]), tmp_path))
    doubling = [f"a = local.F{k}(x) y = local.F{k}(a)" for k in range(1, 30)]
    assert "limit of 100,000 nodes" in refusal(saved(functions([*doubling, "y = Relu(x)"]), tmp_path))


def test_without_the_onnx_package_the_error_names_the_extra():
    script = "import sys; sys.modules['onnx'] = None; import tazza; tazza.load_model(sys.argv[1])"
    assert "UsageError: ONNX models need the onnx package" in python("-c", script, EXPORTS / "lstm_dynamo.onnx").stderr


def mutate_bytes(data, rng):
    data = bytearray(data)
    for at in rng.integers(len(data), size=rng.integers(1, 4)):
        data[at : at + rng.choice([1, 1, 1, 0, 5])] = rng.bytes(rng.choice([1, 1, 1, 0]))
    return bytes(data)


def mutate_graph(data, rng):
    """Changes that keep the file readable, and so reach the converters."""

    def pick(items):
        return items[rng.integers(len(items))]

    model = onnx.load_model_from_string(data)
    graph, number = model.graph, pick([0, 1, -1, 2, 3, -5, 1000, 2**31, 2**62, -(2**63)])
    node, other, change = pick(graph.node), pick(graph.node), rng.integers(6)
    lists = [each.ints for each in node.attribute if each.ints] + [each.dims for each in graph.initializer[:1]]
    tensors = [*graph.initializer, *[each.t for node in graph.node for each in node.attribute]]
    integers = [tensor for tensor in tensors if tensor.data_type == TensorProto.INT64 and tensor.raw_data]
    if change == 0:
        node.op_type = other.op_type
    elif change == 1 and node.input:
        node.input[rng.integers(len(node.input))] = pick(["", *other.input])
    elif change == 2 and node.attribute:
        pick(node.attribute).i = number
    elif change == 3 and any(lists):
        chosen = pick([each for each in lists if each])
        chosen[rng.integers(len(chosen))] = number
    elif change == 4 and integers:
        tensor = pick(integers)
        tensor.raw_data = np.int64(number).tobytes() + tensor.raw_data[8:]
    else:
        node.attribute.extend(other.attribute[:1])
        node.input.extend(other.input[: rng.integers(2)])
    return model.SerializeToString()


@pytest.mark.slow
@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_graph])
@pytest.mark.parametrize("name", ["resnet_dynamo", "mobilenet_script17_fixed", "lstm_script14", "bert_script17_fixed"])
def test_a_mutated_model_runs_or_is_refused(name, mutate, tmp_path):
    good, path, ran = (EXPORTS / f"{name}.onnx").read_bytes(), tmp_path / "model.onnx", []
    for seed in range(40):
        path.write_bytes(mutate(good, np.random.default_rng(seed)))
        with contextlib.suppress(tazza.TazzaError):
            net = tazza.load_model(path, batch_size=3)
            workspace = tazza.Workspace("reference", memory_limit=10**7)
            ran.append(ours(net, random_feeds(net), workspace=workspace))
    assert 0 < len(ran) < 40
