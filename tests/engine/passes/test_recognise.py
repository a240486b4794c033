"""Each spelling of a transformer's operators is found, each near miss is left, and both agree with ONNX Runtime."""

import re
from collections import Counter

import numpy as np
import pytest

import tazza
from support.nets import assert_close, workspace_on
from support.onnx_runs import ours, random_feeds, saved, theirs
from tazza import ops
from tazza.backends.cpu.lowering.pipeline import lower
from tazza.ops.elementwise import if_less
from tazza.ops.shape import broadcast_to
from tazza.passes.recognise import recognise
from tazza.passes.simplify import expand, simplify

WHOLE = "Attention", "Gelu", "LayerNorm", "RMSNorm", "Rotary", "Silu", "SwiGlu"
LOWEST = "-3.4028234e38"


def model(inputs, body, outputs="y", opset=20):
    """ONNX's text, in which calls may nest, a number stands for a float constant, and `[1, 2]` for one of integers."""
    nodes, lists = [], []

    def named(expression):
        nodes.append(f"t{len(nodes)} = {expression}")
        return f"t{len(nodes) - 1}"

    def operand(text):
        if text.startswith("@"):
            return named(f"Constant<value_ints={lists[int(text[1:])]}>()")
        if text == "-inf":
            return named(f"Log({operand('0')})")
        return named(f"Constant<value_float={float(text):.9e}>()") if re.match(r"[-\d]", text) else text

    def call(match):
        return named(f"{match[1]}({', '.join(operand(x.strip()) for x in match[2].split(','))})")

    for line in re.split(r"[;\n]", body.strip()):
        targets, expression = line.split(" = ", 1)
        expression = re.sub(r"(?<!=)\[[^]]*]", lambda match: lists.append(match[0]) or f"@{len(lists) - 1}", expression)
        while "(" in expression:
            expression = re.sub(r"(\w+(?:<[^>]*>)?)\(([^()]*)\)", call, expression, count=1)
        nodes[-1] = f"{targets} = {nodes[-1].split(' = ', 1)[1]}"
    read = [
        f"{type} {name}" for type, name in re.findall(r"(\w+\[[^]]*]) (\w+)", inputs) if re.search(rf"\b{name}\b", body)
    ]
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    return f"{header} g({', '.join(read)}) => ({outputs}) {{ {' '.join(nodes)} }}"


def checked(text, folder, backends=(), **given):
    """Count the operators of the recognised net, after comparing its results with ONNX Runtime's."""
    path = saved(text, folder)
    net = tazza.load_model(path)
    feeds = random_feeds(net) | given
    found, expected = recognise(simplify(expand(net))), theirs(path, feeds)
    with np.errstate(all="ignore"):
        runs = [ours(found, feeds, "reference"), *[ours(net, feeds, backend) for backend in backends]]
    for results, _ in runs:
        for name, wanted in expected.items():
            scale = np.abs(wanted[np.isfinite(wanted)]).max()
            np.testing.assert_allclose(results[name], wanted, rtol=0, atol=2e-6 * scale, equal_nan=True, strict=True)
    return Counter(node.op.label for node in found.nodes if node.inputs and node.op.label != "Reshape")


def whole(operators):
    return sorted(name for name in operators.elements() if name in WHOLE)


ROWS = "float[2,6,6] x, float[6] w, float[6] b, float[6,1] column, float[2,6,6] other"
CUBIC = "Add(x, Mul(Pow(x, 3), 0.044715))"
MEAN = "ReduceMean(x, [-1])"
CENTRED = f"c = Sub(x, {MEAN}); v = ReduceMean(Pow(c, 2), [-1])"
SQUARES = "ReduceMean(Mul(x, x), [2])"

SPELLINGS = {
    "y = Mul(Mul(x, Add(Erf(Div(x, 1.4142135)), 1)), 0.5)": ["Gelu"],
    "y = Mul(Add(0.5, Mul(0.5, Erf(Mul(0.70710678, x)))), x)": ["Gelu"],
    "h = Div(x, 2); y = Add(h, Mul(h, Erf(Mul(x, 0.70710678))))": ["Gelu"],
    f"y = Mul(Mul(x, 0.5), Add(Tanh(Mul({CUBIC}, 0.79788456)), 1))": ["Gelu"],
    "y = Mul(Mul(x, 0.5), Add(1, Tanh(Mul(Mul(x, 0.79788456), Add(1, Mul(Mul(x, 0.044715), x))))))": ["Gelu"],
    "y = Mul(Sigmoid(x), x)": ["Silu"],
    "y = Mul(other, Mul(x, Sigmoid(x)))": ["SwiGlu"],
    f"{CENTRED}; y = Add(Mul(Div(c, Sqrt(Add(v, 0.1))), w), b)": ["LayerNorm"],
    f"{CENTRED}; y = Add(b, Div(Mul(w, c), Sqrt(Add(0.1, v))))": ["LayerNorm"],
    f"{CENTRED}; y = Mul(Pow(Add(v, 0.1), -0.5), c)": ["LayerNorm"],
    f"y = Mul(w, Mul(x, Reciprocal(Sqrt(Add({SQUARES}, 0.1)))))": ["RMSNorm"],
    "y = Div(x, Sqrt(Add(Mul(ReduceSumSquare(x, [2]), 0.16666667), 0.1)))": ["RMSNorm"],
    "y = Div(x, Sqrt(Add(ReduceMean(Mul(x, x), [1, 2]), 0.1)))": ["RMSNorm"],
    f"{CENTRED}; n = Div(c, Sqrt(Add(v, 0.1))); y, z = Split<num_outputs=2>(Add(Mul(n, w), b))": ["LayerNorm"],
}


@pytest.mark.parametrize(("body", "expected"), SPELLINGS.items())
def test_a_spelling_becomes_one_operator(body, expected, tmp_path):
    operators = checked(model(ROWS, body), tmp_path)
    assert sorted((operators - Counter(BroadcastTo=2, Split=1)).elements()) == expected


NEAR_MISSES = {
    "y = Mul(Mul(x, Add(Erf(Div(x, 1.4141)), 1)), 0.5)": [],
    "y = Mul(Mul(x, Add(Erf(Div(x, 1.4142135)), 1)), 0.5001)": [],
    "y = Mul(Mul(other, Add(Erf(Div(x, 1.4142135)), 1)), 0.5)": [],
    "y = Mul(Mul(x, Add(Erf(Div(Clip(x, -9, 1), 1.4142135)), 1)), 0.5)": [],
    f"y = Mul(Mul(x, 0.5), Add(Tanh(Mul({CUBIC.replace('3', '2')}, 0.79788456)), 1))": [],
    f"y = Mul(Mul(x, 0.5), Add(Tanh(Mul({CUBIC.replace('715', '')}, 0.79788456)), 1))": [],
    "y = Mul(x, Sigmoid(Mul(x, 1.702)))": [],
    "y = Mul(w, Mul(x, Sigmoid(x)))": ["Silu"],
    "y = Div(x, Sqrt(Add(ReduceMean(Mul(x, x), [1]), 0.1)))": [],
    "y = Div(x, Sqrt(Add(Reshape(ReduceMean(Mul(x, x), [2]), [2, 1, 6]), 0.1)))": [],
    "y = Div(x, Sqrt(Add(Div(ReduceSumSquare(x, [2]), 5), 0.1)))": [],
    "y = Div(x, Sqrt(Add(ReduceMean(Pow(x, 4), [2]), 0.1)))": [],
    "y = Div(x, Sqrt(Add(ReduceMean(Abs(Mul(x, other)), [2]), 0.1)))": [],
    f"y = Div(x, Add(Sqrt({SQUARES}), 0.1))": [],
    f"y = Div(other, Sqrt(Add({SQUARES}, 0.1)))": [],
    f"y = Div(Sqrt(Add({SQUARES}, 0.1)), x)": [],
    f"y = Mul(x, Sqrt(Add({SQUARES}, 0.1)))": [],
    f"y = Mul(x, Pow(Add({SQUARES}, 0.1), -0.4))": [],
    f"y = Mul(column, Div(x, Sqrt(Add({SQUARES}, 0.1))))": ["RMSNorm"],
    f"y = Add(Mul(Div(x, Sqrt(Add({SQUARES}, 0.1))), w), b)": ["RMSNorm"],
    f"{CENTRED}; y = Div(x, Sqrt(Add(v, 0.1)))": [],
    f"{CENTRED.replace('-1', '1', 1)}; y = Div(c, Sqrt(Add(v, 0.1)))": ["RMSNorm"],
    f"{CENTRED.replace('(x, [', '(other, [')}; y = Div(c, Sqrt(Add(v, 0.1)))": ["RMSNorm"],
    f"{CENTRED}; y = Mul(Add(Div(c, Sqrt(Add(v, 0.1))), b), w)": ["LayerNorm"],
    f"{CENTRED}; y = Mul(Mul(Div(c, Sqrt(Add(v, 0.1))), b), w)": ["LayerNorm"],
    f"{CENTRED}; y = Add(Add(Div(c, Sqrt(Add(v, 0.1))), v), c)": ["LayerNorm"],
}


@pytest.mark.parametrize(("body", "expected"), NEAR_MISSES.items())
def test_a_near_miss_keeps_its_meaning(body, expected, tmp_path):
    assert whole(checked(model(ROWS, body), tmp_path)) == expected


TURNED = "float[2,3,8,8] x, float[2,3,8,8] other, float[8,8] c, float[2,1,8,8] s, float[8,4] c4, float[8,4] s4"
HALVES = "a = Slice(x, [0], [4], [3]); b = Slice(x, [4], [8], [3])"
ALTERNATE = "a = Slice(x, [0], [8], [3], [2]); b = Slice(x, [1], [8], [3], [2])"
ROTATED = "y = Add(Mul(x, c), Mul(Concat<axis=3>(Neg(b), a), s))"
ZIPPED = "Reshape(Concat<axis=4>(Unsqueeze(Neg(b), [4]), Unsqueeze(a, [4])), [2, 3, 8, 8])"
BY_HALVES = "y = Concat<axis=3>(Sub(Mul(a, c4), Mul(b, s4)), Add(Mul(b, c4), Mul(s4, a)))"
PARTIAL = """p, rest = Split<axis=3>(x, [4, 4])
    a, b = Split<axis=3, num_outputs=2>(p)
    y = Concat<axis=3>(Add(Mul(p, c4), Mul(Concat<axis=3>(Neg(b), a), s4)), rest)"""


@pytest.mark.parametrize(
    "body",
    [
        f"{HALVES}; {ROTATED}",
        "a, b = Split<axis=3, num_outputs=2>(x); y = Add(Mul(s, Concat<axis=-1>(Mul(-1, b), a)), Mul(c, x))",
        f"{ALTERNATE}; y = Add(Mul(x, c), Mul({ZIPPED}, s))",
        f"{HALVES}; {BY_HALVES}",
        PARTIAL,
    ],
)
def test_a_rotary_embedding_becomes_one_operator(body, tmp_path):
    assert checked(model(TURNED, body), tmp_path) - Counter(BroadcastTo=2) == Counter(Rotary=1)


@pytest.mark.parametrize(
    "body",
    [
        f"{HALVES}; {ROTATED.replace('Neg(b), a', 'b, Neg(a)')}",
        f"{HALVES}; {ROTATED.replace('Neg(b), a', 'Neg(a), b')}",
        f"{HALVES}; {ROTATED.replace('Neg(b)', 'Mul(b, -2)')}",
        f"{HALVES}; {ROTATED.replace('Mul(x', 'Mul(other')}",
        f"{HALVES.replace('[3]', '[2]')}; {ROTATED.replace('axis=3', 'axis=2')}",
        f"{HALVES.replace('[4], [8]', '[3], [7]')}; {ROTATED}",
        f"{ALTERNATE}; {ROTATED}",
        f"{HALVES}; y = Add(Mul(x, c), Mul({ZIPPED}, s))",
        f"{HALVES}; {BY_HALVES.replace('Mul(b, c4), Mul(s4, a)', 'Mul(a, c4), Mul(s4, b)')}",
    ],
)
def test_another_pairing_of_features_is_no_rotary_embedding(body, tmp_path):
    assert not whole(checked(model(TURNED, body), tmp_path))


def test_turned_features_that_are_joined_with_others_keep_those(tmp_path):
    operators = checked(model(TURNED, PARTIAL.replace("s4)), rest", "s4)), Slice(x, [2], [6], [3])")), tmp_path)
    assert (operators["Rotary"], operators["Concat"]) == (1, 1)


HEADS = """float[2,5,4,8] q0, float[2,5,4,8] k0, float[2,5,4,8] v0, float[2,5,2,8] k2, float[2,5,2,8] v2,
    float[2,5,96] qkv, bool[2,1,5,5] seen, float[4,5,5] bias"""
FIRST = "Transpose<perm=[0,2,1,3]>"
SWAP = "Transpose<perm=[0,1,3,2]>"
QKV = f"q = {FIRST}(q0); k = Transpose<perm=[0,2,3,1]>(k0); v = {FIRST}(v0)"
SCORES = "Div(MatMul(q, k), 2.828)"
GUARDED = "Where(IsNaN(p), 0, p)"
SEEN = np.tri(5, dtype=bool) & np.array([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]], bool)[:, None, None]  # padded on the left


def attending(scores, operands=QKV, weights="p", outputs="y"):
    return model(HEADS, f"{operands}; s = {scores}; p = Softmax(s); y = {FIRST}(MatMul({weights}, v))", outputs)


def repeated(name):
    return f"Reshape(Expand(Unsqueeze({FIRST}({name}), [2]), [2, 2, 2, 5, 8]), [2, 4, 5, 8])"


GROUPED = f"q = {FIRST}(q0); k = {SWAP}({repeated('k2')}); v = {repeated('v2')}"
FUSED = f"""a = Transpose<perm=[2,0,3,1,4]>(Reshape(qkv, [2, 5, 3, 4, 8]))
    q, b, v = Split<num_outputs=3>(a); k = Transpose<perm=[0,1,2,4,3]>(b)
    y = {FIRST}(Squeeze(MatMul(Softmax(MatMul(q, k)), v), [0]))"""


@pytest.mark.parametrize(
    "text",
    [
        attending(SCORES),
        attending("MatMul(Mul(q, 0.6), Mul(0.6, k))", weights=GUARDED),
        attending(f"Mul(Add(bias, {SCORES}), -0.5)"),
        attending(f"Sub(Add({SCORES}, bias), Where(seen, 0, 20))"),
        attending(SCORES, GROUPED),
        attending(
            SCORES,
            f"q = {FIRST}(q0); k = {SWAP}({FIRST}(Slice(k0, [0], [1], [2]))); v = {FIRST}(Slice(v0, [0], [1], [2]))",
        ),
        model(HEADS, FUSED),
        model(
            HEADS,
            'p = Softmax(Einsum<equation="bqhd,bkhd-bhqk">(q0, k0)); y = Einsum<equation="bhqk,bkhd-bqhd">(p, v0)',
        ).replace("-b", "->b"),
    ],
    ids=["plain", "split scale", "scaled bias", "two terms", "grouped", "one key head", "one projection", "einsum"],
)
def test_attention_reads_its_projections_without_copies(text, tmp_path):
    operators = checked(text, tmp_path, ["cpu", "pytorch"], seen=SEEN)
    assert operators["Attention"] == 1
    assert not {"Transpose", "BroadcastTo", "Softmax", "BatchedMatMul"} & set(operators)


@pytest.mark.parametrize("weights", ["p", GUARDED, "Where(Slice(seen, [0], [1], [3]), p, 0)"])
@pytest.mark.parametrize(
    "scores",
    [
        f"Add({SCORES}, Where(seen, 0, {LOWEST}))",
        f"Add({SCORES}, Where(seen, 0, -inf))",
        f"Add({SCORES}, Where(seen, 0, -1e9))",
        f"Where(seen, Add({SCORES}, bias), {LOWEST})",
        f"Where(Not(seen), -1e9, {SCORES})",
        f"Add(Where(seen, {SCORES}, {LOWEST}), Where(seen, 0, {LOWEST}))",
    ],
)
def test_a_row_that_sees_no_key_is_uniform_or_zero_or_nan_as_in_the_file(scores, weights, tmp_path):
    operators = checked(attending(scores, weights=weights), tmp_path, ["cpu", "pytorch"], seen=SEEN)
    assert operators["Attention"] == 1


@pytest.mark.parametrize(
    "text",
    [
        attending(SCORES).replace("Softmax", "Softmax<axis=2>"),
        attending(SCORES).replace("Softmax", "LogSoftmax"),
        attending(SCORES).replace("Softmax", "Softmax<axis=2>").replace('"": 20', '"": 12'),
        attending(f"Where(seen, {SCORES}, -3)"),
        attending(f"Where(seen, {SCORES}, -10000)"),
        attending(f"Where(seen, {SCORES}, bias)"),
        attending(f"Mul(Where(seen, {SCORES}, {LOWEST}), -0.5)"),
        attending(f"Mul({SCORES}, bias)"),
        attending(f"Sub(bias, Tanh({SCORES}))"),
        attending(f"{SWAP}({SCORES})"),
        attending(SCORES, weights=f"{SWAP}(p)"),
        attending(SCORES, weights="Where(seen, p, 0)"),
        attending(f"Where(seen, {SCORES}, -inf)", weights="Where(IsNaN(p), 1, p)"),
        attending(SCORES, outputs="y, p"),
        attending(SCORES, outputs="y, s"),
    ],
    ids=lambda text: "",
)
def test_what_only_resembles_attention_stays_explicit(text, tmp_path):
    assert not whole(checked(text, tmp_path, seen=SEEN))


def test_heads_that_are_tiled_and_not_repeated_keep_their_order(tmp_path):
    tiled = re.sub(r"\[2\]\)", "[1])", GROUPED)
    assert checked(attending(SCORES, tiled), tmp_path)["Attention"] == 1


def test_past_keys_are_read_where_they_were_joined(tmp_path):
    inputs = "float[2,1,4,8] q0, float[2,2,1,8] k0, float[2,2,1,8] v0, float[2,2,6,8] past_k, float[2,2,6,8] past_v"
    keys, values = (f"Reshape(Expand(Unsqueeze({x}, [2]), [2, 2, 2, 7, 8]), [2, 4, 7, 8])" for x in "kv")
    body = f"""k = Concat<axis=2>(past_k, k0); v = Concat<axis=2>(past_v, v0)
        y = {FIRST}(MatMul(Softmax(MatMul({FIRST}(q0), {SWAP}({keys}))), {values}))"""
    assert checked(model(inputs, body, "y, k, v"), tmp_path, ["cpu", "pytorch"]) == Counter(Concat=2, Attention=1)


STANDARD = """float[2,5,32] q, float[2,5,16] k, float[2,5,16] v, bool[2,1,5,5] seen, float[32] w,
    float[2,5,4] c, float[2,5,4] s, float[2,5,2] c2, float[2,5,2] s2"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, v)", "Attention"),
        ("y = Attention<q_num_heads=4, kv_num_heads=2, scale=0.3>(q, k, v, seen)", "Attention"),
        ("y = RMSNormalization(q, w)", "RMSNorm"),
        ("y = RotaryEmbedding<num_heads=4>(q, c, s)", "Rotary"),
        ("y = RotaryEmbedding<num_heads=4, interleaved=1, rotary_embedding_dim=4>(q, c2, s2)", "Rotary"),
        ('y = Gelu<approximate="tanh">(q)', "Gelu"),
    ],
)
def test_the_standards_own_nodes_run_whole(body, expected, tmp_path):
    operators = checked(model(STANDARD, body, opset=23), tmp_path, ["cpu", "pytorch"], seen=SEEN)
    assert whole(operators) == [expected]
    assert not {"Transpose", "Concat", "Split", "Slice"} & set(operators)


@pytest.mark.parametrize("backend", ["cpu", "pytorch"])
def test_fusion_can_be_turned_off_and_a_barrier_stops_it(backend):
    q, k, v = (tazza.input(name, (2, 3, 5, 8)) for name in "qkv")
    probabilities = ops.softmax(ops.matmul(q, k, transpose_b=True), -1)

    def is_fused(weights, **options):
        return "Attention" in workspace_on(backend).compile(tazza.Net({"y": weights @ v}), **options).operators

    assert is_fused(probabilities)
    assert not is_fused(probabilities, fuse=False)
    assert not is_fused(ops.barrier(probabilities))


def random_attention(rng):
    """Attention with small sizes, many of them equal or 1, each operand in any layout, and masks that broadcast."""
    names = iter(range(100))

    def stored(*shape):
        order = rng.permutation(len(shape)).tolist()
        x = tazza.input(str(next(names)), [shape[axis] for axis in order])
        return ops.transpose(x, np.argsort(order).tolist())

    def partly(*shape):
        return stored(*[size if rng.random() < 0.6 else 1 for size in shape])

    def shared(tokens, dim):
        repeats = broadcast_to(partly(batch, groups, 1, tokens, dim), (batch, groups, group, tokens, dim))
        return ops.reshape(repeats, (batch, groups * group, tokens, dim))

    batch, groups, group, queries, keys, dim, width = rng.integers([2, 1, 1, 1, 1, 1, 1], 4).tolist()
    shape = batch, groups * group, queries, keys
    scores = stored(*shape[:3], dim) * 0.7 @ ops.transpose(shared(keys, dim), (0, 1, 3, 2))
    for step in rng.integers(0, 4, rng.integers(0, 4)):
        term = partly(*shape)
        scores = [scores + term, scores / 3, if_less(term, 0.5, scores, -1e35), scores - term][step]
    return ops.softmax(scores, -1) @ shared(keys, width)


def test_attention_of_any_small_shape_and_layout_keeps_its_result():
    rng, recognised = np.random.default_rng(0), 0
    for _ in range(100):
        net = tazza.Net({"y": random_attention(rng)})
        found, feeds = recognise(simplify(net)), random_feeds(net)
        assert_close(ours(found, feeds, "reference")[0]["y"], ours(net, feeds, "reference")[0]["y"], 2e-6)
        recognised += any(node.op.label == "Attention" for node in found.nodes)
    assert recognised == 100


def test_a_sequence_keeps_its_channels_last_from_one_convolution_to_the_next(tmp_path):
    body = """c = Conv<pads=[1,1]>(x, w); h = Mul(Mul(c, Add(Erf(Div(c, 1.4142135)), 1)), 0.5)
        y = Transpose<perm=[0,2,1]>(Gelu(Conv<strides=[2]>(Mul(h, gains), w)))"""
    path = saved(model("float[2,4,9] x, float[4,4,3] w, float[4,1] gains", body), tmp_path)
    net = tazza.load_model(path)
    feeds = random_feeds(net)
    assert_close(ours(net, feeds, "reference")[0]["y"], theirs(path, feeds)["y"])
    moved = [node.inputs[0].shape for node in lower(net, fuse=True, hoist=True).nodes if node.op.label == "Transpose"]
    assert [shape for shape in moved if shape[0] == 2] == [(2, 4, 1, 9)]  # of the batch's tensors, only the input
