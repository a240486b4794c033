"""Saved Caffe2 models: those that Caffe2 recorded results for, others' habits, and damaged ones."""

import contextlib
import os
import random
import re
import shutil

import numpy as np
import pytest

import tazza
from support.caffe2_files import MODELS, field, fill, op, save
from support.nets import TARGETS, assert_close, workspace_on
from tazza.formats.caffe2.messages import read_net
from tazza.formats.caffe2.operators import ALIASES, OPERATORS
from tazza.formats.caffe2.reader import TRAINING

NAMES = ["tiny_mlp", "tiny_squeezenet", "tiny_resnet", "tiny_inception"]


def recorded(name):
    with np.load(MODELS / name / "io.npz") as stored:
        return [
            {key.removeprefix(role): array for key, array in stored.items() if key.startswith(role)}
            for role in ("in/", "out/")
        ]


def infer(net, inputs, backend="reference"):
    program = workspace_on(backend).compile(net)
    program.feed(**inputs)
    program.run()
    return {name: program.fetch(name) for name in net.outputs}


def assert_as_recorded(folder, name, batch=1, backend="reference"):
    inputs, expected = (
        {key: array[np.arange(batch) % len(array)] for key, array in arrays.items()} for arrays in recorded(name)
    )
    for key, array in infer(tazza.load_model(folder, batch, list(expected)), inputs, backend).items():
        np.testing.assert_allclose(array, expected[key], rtol=1e-4, atol=1e-5, equal_nan=False, strict=True)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


@pytest.fixture
def mlp(tmp_path):
    return shutil.copytree(MODELS / "tiny_mlp", tmp_path / "mlp")


@pytest.mark.parametrize("backend", TARGETS)
@pytest.mark.parametrize("batch", [1, 7])
@pytest.mark.parametrize("name", NAMES)
def test_a_model_gives_caffe2s_outputs(name, batch, backend):
    assert_as_recorded(MODELS / name, name, batch, backend)


def test_the_files_names_and_batch_are_kept():
    net = tazza.load_model(str(MODELS / "tiny_resnet"))
    assert {name: x.shape for name, x in net.inputs.items()} == {"gpu_0/data": (1, 3, 32, 32)}
    assert list(net.outputs) == ["gpu_0/prob"]
    assert all(node.layers[0].startswith("gpu_0/") for node in net.nodes if node.inputs)
    assert list(tazza.load_model(MODELS / "tiny_mlp").trained) == [f"param_{k}" for k in range(4)]


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: text,
        lambda text: "\ufeff# saved on Windows\n" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " "),
        lambda text: re.sub(r"(floats: -0\.1\d*)\n", r"\1f  # among plain lines\n", text),
        lambda text: text.replace('name: ""', "device_option { device_type: 1 cuda_gpu_id: 0 }"),
    ],
)
def test_text_files_give_the_same_model(spell, mlp):
    for name in ("init_net", "predict_net"):
        (mlp / f"{name}.pb").unlink()
        (mlp / f"{name}.pbtxt").write_bytes(spell((mlp / f"{name}.pbtxt").read_text()).encode())
    assert_as_recorded(mlp, "tiny_mlp")


@pytest.mark.parametrize(
    ("init", "predict"),
    [("exec_net.pb", "predict_net.pb"), ("a_init_net.pb", "a_predict_net.pb"), ("model_init.pb", "model.pb")],
)
def test_the_zoos_other_file_names_are_found(init, predict, mlp):
    for path in mlp.glob("*.pbtxt"):
        path.unlink()
    (mlp / "init_net.pb").rename(mlp / init)
    (mlp / "predict_net.pb").rename(mlp / predict)
    assert_as_recorded(mlp, "tiny_mlp")


def test_shapes_stand_in_for_value_info(mlp):
    (mlp / "value_info.json").unlink()
    with pytest.raises(tazza.ModelError, match=r'give their shapes, or add a value_info.json such as \{"data"'):
        tazza.load_model(mlp)
    assert tazza.load_model(mlp, shapes={"data": (5, 12)}).outputs["prob"].shape[0] == 5


@pytest.mark.parametrize("seed", range(5))
def test_any_arguments_are_read_as_they_were_written(seed, tmp_path):
    rng = np.random.default_rng(seed)
    floats = rng.integers(2**32, size=rng.integers(1, 200), dtype="uint32").view("float32")
    floats = floats[np.isfinite(floats)]
    given = {"i": int(rng.integers(-(2**63), 2**63)), "ints": rng.integers(-999, 999, 9).tolist(), "s": "é/0", "f": 0.5}
    (tmp_path / "net.pb").write_bytes(op("X", "a b", "c", packed=seed % 2, floats=floats, **given))
    lines = "".join(f"floats: {float(each)!r}\n" for each in floats)
    (tmp_path / "net.pbtxt").write_text(f'op {{ type: "X" output: "c" arg {{ name: "floats"\n{lines}}} }}')
    (binary,), (text,) = (read_net(tmp_path / name).operators for name in ("net.pb", "net.pbtxt"))
    assert binary.arguments.pop("floats").tobytes() == text.arguments["floats"].tobytes() == floats.tobytes()
    assert binary[:5] == ("X", "", ["a", "b"], ["c"], given)


def test_a_model_with_channels_last_matches_its_twin(tmp_path):
    x, w, vectors = normal(2, 4, 9, 9), normal(6, 2, 3, 3), np.abs(normal(4, 6))

    def result(order, turn):
        predict = [
            op("NCHW2NHWC" if order == "NHWC" else "Copy", "x", "x"),
            op("Conv", "x w", "x", kernel=3, group=2, legacy_pad=2, stride=2, order=order),
            op("SpatialBN", "x v0 v1 v2 v3", "x", is_test=1, order=order),
            op("PRelu", "x v0", "x", order=order),
            op("Mul", "x v1", "x", broadcast=1, axis_str="C", order=order),
            op("LRN", "x", "z scale", size=3, alpha=0.5, beta=0.75, order=order),
            op("Concat", "x z", "x sizes", order=order),
            op("ChannelShuffle", "x", "x", group=3, kernel=1, order=order),
            op("MaxPool", "x", "x", kernel=2, stride=2, legacy_pad=3, order=order),
            op("NHWC2NCHW" if order == "NHWC" else "Copy", "x", "y"),
        ]
        init = [fill("w", w.transpose(turn)), *[fill(f"v{k}", each) for k, each in enumerate(vectors)]]
        return infer(tazza.load_model(save(tmp_path, predict, init, x=x.shape)), {"x": x})["y"]

    assert_close(result("NHWC", (0, 2, 3, 1)), result("NCHW", (0, 1, 2, 3)))


@pytest.mark.parametrize("reshape", [op("Reshape", "x", "y old", shape=[1, -1]), op("Reshape", "x size", "y old")])
def test_a_reshape_to_the_files_batch_follows_the_new_batch(reshape, tmp_path):
    x, w = normal(4, 2, 3), normal(4, 6)
    init = [fill("w", w), op("GivenTensorInt64Fill", "", "size", shape=[2], values=[1, 6])]
    predict = [reshape, op("Reshape", "w", "flat old", shape=[1, -1]), op("Reshape", "flat old", "w2 old")]
    found = infer(tazza.load_model(save(tmp_path, predict, init, "y flat w2", x=[1, 2, 3]), 4), {"x": x})
    for name, expected in {"y": x.reshape(4, 6), "flat": w.reshape(1, 24), "w2": w}.items():
        assert_close(found[name], expected)


def test_a_reshape_whose_leading_one_is_time_keeps_it(tmp_path):
    folder = save(tmp_path, [op("Reshape", "x", "y old", shape=[1, -1, 4])], [], "y", x=[1, 4])
    assert tazza.load_model(folder, 5).outputs["y"].shape == (1, 5, 4)


X, V, M = normal(2, 3, 1, 4), normal(3), normal(12, 3)
COLUMN = V.reshape(3, 1, 1)


@pytest.mark.parametrize(
    ("predict", "expected"),
    [
        ([op("AffineChannel", "x v v", "y")], X * COLUMN + COLUMN),
        ([op("Cast", "x", "y", to=2)], X.astype("int32")),
        ([op("Clip", "x", "y", min=0.0)], np.maximum(X, 0)),
        ([op("ConstantFill", "v", "y", value=2, dtype=10, extra_shape=[2])], np.full((3, 2), 2)),
        ([op("Shape", "x", "s", axes=[3]), op("ConstantFill", "s", "y", input_as_shape=1)], np.zeros(4)),
        ([op("Div", "x v", "y", broadcast=1, axis=1)], X / COLUMN),
        ([op("Sub", "x v", "y", broadcast=1, axis=1)], X - COLUMN),
        ([op("ExpandDims", "x", "y", dims=[5, 0])], X[None, ..., None]),
        ([op("Squeeze", "x", "y", dims=[2])], X[:, :, 0]),
        ([op("FCTransposed", "x m v", "y")], X.reshape(2, 12) @ M + V),
        ([op("FlattenToVec", "x", "y")], X.ravel()),
        ([op("LeakyRelu", "x", "y")], np.maximum(X, X / 100)),
        ([op("PRelu", "x v", "y")], np.where(X < 0, X * COLUMN, X)),
        ([op("MatMul", "m m", "y", trans_a=1)], M.T @ M),
        ([op("Negative", "x", "n"), op("SumRelu", "n n", "n"), op("Sqrt", "n", "y")], np.maximum(-2 * X, 0) ** 0.5),
        ([op("Split", "x", "a y b", axis=1, add_axis=1)], X[:, 1]),
        ([op("StopGradient", "x", "x"), op("EnsureCPUOutput", "x", "y")], X),
        ([op("MaxPool2D", "x", "y", kernels=[1, 4], use_cudnn="anything")], X.max(3, keepdims=True)),
    ],
)
def test_operators_without_a_recorded_case_follow_their_definitions(predict, expected, tmp_path):
    net = tazza.load_model(save(tmp_path, [op("Copy", "x", "x"), *predict], [fill("v", V), fill("m", M)], x=X.shape))
    assert_close(infer(net, {"x": X} if net.inputs else {})["y"], expected)


def test_listed_outputs_that_inference_leaves_unset_drop_out(tmp_path):
    predict = [op("Dropout", "x", "x mask", is_test=1), op("Concat", "x x", "y sizes")]
    net = tazza.load_model(save(tmp_path, predict, outputs="mask sizes y", x=[1, 2]))
    found = infer(net, {"x": [[1.0, 2.0]]}, "cpu")
    assert {name: array.tolist() for name, array in found.items()} == {"sizes": [2, 2], "y": [[1, 2, 1, 2]]}


def test_one_error_lists_every_unsupported_operator_and_earlier_outputs_need_none(tmp_path):
    predict = [op("Relu", "x", "early"), op("RoIAlign", "early", "a"), op("Dropout", "a", "b"), op("Iter", "b", "y")]
    save(tmp_path, predict, [op("Int8GivenTensorFill", "", "w")], x=[1])
    with pytest.raises(tazza.ModelError, match="Dropout without is_test, Int8GivenTensorFill, Iter, RoIAlign;"):
        tazza.load_model(tmp_path)
    assert list(tazza.load_model(tmp_path, outputs=["early"]).outputs) == ["early"]


@pytest.mark.parametrize(
    ("predict", "message"),
    [
        ([op("Add", "x y", "z"), op("Relu", "z", "y")], "operator 1 .* cyclic"),
        ([op("Mul", "x w", "y")], "nothing makes it; a weight belongs in init_net.pb"),
        ([op("Relu", "x", "z")], "gives 'y' no value"),
        ([op("Relu", "x x", "y")], "cannot take 2 input"),
        ([op("Relu", "x", "")], "no output"),
        ([op("Dropout", "x", "z x", is_test=1), op("Relu", "x", "y")], "no value in inference"),
        ([op("MaxPool", "x", "y", kernel=1.0)], "'kernel' must be a whole number"),
        ([op("MaxPool", "x", "y", kernel=2**40)], "up to 65,535"),
        ([op("MaxPool", "x", "y", kernel=1, order="HWCN")], "NCHW or NHWC"),
        ([op("MaxPool", "x", "y", kernel=3)], r"operator 1 \('MaxPool'\): .* larger than the 2 x 2 image"),
        ([op("Relu", "x", "x"), op("XavierFill", "", "y", shape=[10**6, 10**6])], "past the limit of 2,147,483,647"),
        ([op("Relu", "x", "x"), op("XavierFill", "", "y", shape=[-1])], "negative"),
        ([op("Relu", "x", "x"), op("GivenTensorFill", "", "y", shape=[3], values=normal(2))], "2 values for shape"),
        ([op("Reshape", "x", "y", shape=[1] * 99 + [4])], "100 dimensions"),
        ([op("Shape", "x", "i"), op("Gather", "x i", "y", axis=1)], "not along axis 1"),
        ([op("Reshape", "x x", "y")], "known before the net runs"),
        ([op("Relu", "x", "y")] * 100_001, "the limit is 100,000"),
        ([op("\x1b[2J", "x", "y")], r"'\\x1b\[2J'"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_graph_is_refused(predict, message, tmp_path):
    with pytest.raises(tazza.ModelError, match=message):
        tazza.load_model(save(tmp_path, predict, x=[1, 1, 2, 2]))


def nested(depth):
    return field(6, field(8, nested(depth - 1))) if depth else b""


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("init_net.pb", b"", "is empty"),
        ("init_net.pb", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("init_net.pb", field(1, "no weights"), "nothing makes it"),
        ("predict_net.pb", b"\x89PNG\r\n\x1a\n", "not a Caffe2 net"),
        ("predict_net.pb", b"\x08\x07" + field(7, "a graph"), "no operators"),
        ("predict_net.pb", field(2, b""), "empty operator"),
        ("predict_net.pb", nested(200), "not a Caffe2 net"),
        ("predict_net.pb", op("FC", "data param_0 param_1", "y"), "seems cut short"),
        ("predict_net.pbtxt", b'layer { name: "Caffe" }', "no field named"),
        ("predict_net.pbtxt", b"arg { n { " * 5000, "nested too deeply"),
        ("predict_net.pbtxt", b"\xff\xfe", "not a Caffe2 net"),
        ("predict_net.pbtxt", b"op { arg {\nfloats: 1\nfloats: 2\nfloat: 3 } }", r"\(4:1 "),
        ("predict_net.pbtxt", b" " * (2**23 + 1), "as a binary .pb file"),
        ("value_info.json", b"{", "not JSON"),
        ("value_info.json", b"[" * 100_000, "not JSON"),
        ("value_info.json", b"[]", "should look like"),
        ("value_info.json", b'{"data": [1, 12]}', "should be a data type and positive sizes"),
        ("value_info.json", b'{"data": [6, [1, 12]]}', "data type 6"),
        ("value_info.json", b'{"data": [1, [1, 100000000000]]}', "past the limit"),
        ("value_info.json", b'{"image": [1, [1, 12]]}', "reads none of the inputs"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_file_is_refused(name, content, message, mlp):
    (mlp / name.removesuffix("txt")).unlink()
    (mlp / name).write_bytes(content)
    with pytest.raises(tazza.ModelError, match=message):
        tazza.load_model(mlp)


def test_what_is_not_a_models_folder_is_refused(mlp, tmp_path):
    def refused(path, message):
        with pytest.raises(tazza.ModelError, match=message):
            tazza.load_model(path)

    refused(tmp_path / "nothing", "does not exist")
    refused(tmp_path, "has no predict_net.pb")
    refused(mlp / "predict_net.pb", "give the folder")
    os.truncate(mlp / "init_net.pb", 2**31)
    refused(mlp, "the limit is 2,147,483,647")
    (mlp / "init_net.pb").unlink()
    os.mkfifo(mlp / "init_net.pb")
    refused(mlp, "not a regular file")
    for path in mlp.glob("init_net.*"):
        path.unlink()
    refused(mlp, "has no init_net.pb")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "at least 1"),
        ({"batch_size": 1.5}, "whole numbers"),
        ({"outputs": "prob"}, "a list"),
        ({"outputs": ["logits"]}, "choose from prob, fc_2"),
        ({"shapes": {"image": [1]}}, "choose from data"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(tazza.TazzaError, match=message):
        tazza.load_model(MODELS / "tiny_mlp", **options)


def mutated(content, rng):
    at, span = rng.randrange(len(content)), rng.randrange(1, 30)
    before, rest = content[:at], content[at:]
    changed = before + bytes([rng.choice([rest[0] ^ 1 << rng.randrange(8), rng.randrange(256)])]) + rest[1:]
    return rng.choice([changed] * 6 + [before, before + rest[span:], before + rest[:span] + rest])


@pytest.mark.slow
@pytest.mark.parametrize(
    "file",
    [
        *[f"{name}/predict_net.pb" for name in NAMES],
        *[f"tiny_mlp/{name}" for name in ("init_net.pb", "init_net.pbtxt", "predict_net.pbtxt", "value_info.json")],
    ],
)
def test_a_mutated_file_runs_or_is_refused(file, tmp_path):
    name, file = file.split("/")
    folder, rng, outcomes = shutil.copytree(MODELS / name, tmp_path / name), random.Random(file), set()
    content = (folder / file).read_bytes()
    (folder / file.removesuffix("txt")).unlink()
    for _ in range(int(os.environ.get("TAZZA_MUTATIONS", 120))):
        (folder / file).write_bytes(mutated(content, rng))
        try:
            net = tazza.load_model(folder)
        except tazza.ModelError as error:
            outcomes.add("refused" if str(error).isprintable() and len(str(error)) < 1000 else str(error))
        else:
            found = infer(net, {key: np.ones(x.shape, x.dtype) for key, x in net.inputs.items()})
            outcomes.add("ran" if all(found[key].shape == y.shape for key, y in net.outputs.items()) else "misshapen")
    assert "refused" in outcomes
    assert outcomes <= {"refused", "ran"}


@pytest.mark.parametrize("type", sorted(set(OPERATORS) - set(ALIASES) - TRAINING))
def test_an_operator_with_any_inputs_and_arguments_runs_or_is_refused(type, tmp_path):
    rng, shapes = random.Random(type), {"x": [2, 4, 3, 3], "m": [4, 4], "v": [4], "w": [4, 4, 1, 1], "s": []}
    init = [op("GivenTensorIntFill", "", "i", shape=[4], values=[0, 1, 0, 1]), fill("e", normal(0, 4))]
    numbers = "axis axis_w add_axis broadcast group legacy_pad global_pooling dtype to kernel stride pad size alpha"
    numbers += " beta value min top_k trans_a input_as_shape dilation embedding_size"
    for _ in range(int(os.environ.get("TAZZA_MUTATIONS", 12))):
        given = {name: rng.randrange(-2, 5) for name in rng.sample(numbers.split(), rng.randrange(12))}
        for name in rng.sample(["shape", "axes", "dims", "split", "values", "pads", "extra_shape"], 2):
            given[name] = [rng.randrange(-1, 5) for _ in range(rng.randrange(5))]
        inputs = " ".join(rng.choices([*shapes, "x", "v", "i", "e"], k=rng.choice([0, 1, 1, 1, 2, 2, 3, 5])))
        predict = [op("Copy", "x", "x"), op(type, inputs, rng.choice(["y", "y z"]), is_test=1, **given)]
        with contextlib.suppress(tazza.ModelError, tazza.RangeError):
            net = tazza.load_model(save(tmp_path, predict, init, **shapes))
            found = infer(net, {name: np.ones(x.shape) for name, x in net.inputs.items()})
            assert found["y"].shape == net.outputs["y"].shape


def test_a_net_cut_anywhere_among_its_weighted_layers_is_refused(mlp):
    content = (mlp / "predict_net.pb").read_bytes()
    for length in range(content.rindex(b"FC")):
        (mlp / "predict_net.pb").write_bytes(content[:length])
        with pytest.raises(tazza.ModelError):
            tazza.load_model(mlp)


@pytest.mark.slow
def test_100_megabytes_of_weights_load_in_under_three_seconds(tmp_path):
    w = np.arange(25_000_000, dtype="float32").reshape(5000, 5000)
    save(tmp_path, [op("FC", "x w b", "y")], [fill("w", w), fill("b", w[0])], x=[1, 5000])
    start = os.times().user
    net = tazza.load_model(tmp_path)
    assert os.times().user - start < 3
    assert np.array_equal(net.parameters["w"].node.op.init(w.shape, None), w)
