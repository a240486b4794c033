"""A tiny text encoder as an ONNX file, in several precisions, with its meaning in NumPy."""

import numpy as np
import onnx
from onnx import numpy_helper

ROWS, WIDTH = 50, 32
HEADER = '<ir_version: 10, opset_import: ["": 20]> net (int64[batch,length] ids, int64[batch,length] mask)'
MASKED = "m = Cast<to = 1>(mask) u = Unsqueeze(m, last) y = Mul(r, u)"
BODIES = {
    "float32": "e = Gather(table, ids) p = MatMul(e, w) s = Add(p, b) r = Relu(s)",
    "float16": "e = Gather(table, ids) p = MatMul(e, w) s = Add(p, b) h = Relu(s) r = Cast<to = 1>(h)",
    "int8": """e = Gather(table, ids) q, scale, zero = DynamicQuantizeLinear(e) i = MatMulInteger(q, w, zero)
        f = Cast<to = 1>(i) both = Mul(scale, step) p = Mul(f, both) s = Add(p, b) r = Relu(s)""",
}
BIAS = "blocks.0.dense.bias"
MODULES = {"e": "embed", "p": "blocks.0.dense", "s": "blocks.0.dense", "r": "blocks.0.act"}

_rng = np.random.default_rng(0)
TABLE, W, B = (_rng.standard_normal(shape, np.float32) for shape in [(ROWS, WIDTH), (WIDTH, WIDTH), WIDTH])


def encoder(path, kind="float32", **saving):
    """Write it as PyTorch's exporter would, with numbered nodes and the modules in their metadata."""
    model = onnx.parser.parse_model(f"{HEADER} => (float[batch,length,{WIDTH}] y) {{ {BODIES[kind]} {MASKED} }}")
    weights = {"table": TABLE, "w": W, BIAS: B}
    if kind == "int8":
        weights |= {"step": (step := np.abs(W).max() / np.float32(63)), "w": np.round(W / step).astype(np.int8)}
    if kind == "float16":
        weights = {name: array.astype(np.float16) for name, array in weights.items()}
    for name, array in {**weights, "last": np.array([2])}.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    for number, node in enumerate(model.graph.node):
        node.name = f"node_{node.op_type}_{number}"
        node.input[:] = [BIAS if name == "b" else name for name in node.input]
        scopes = ["", *filter(None, [MODULES.get(node.output[0])]), node.op_type.lower()]
        if kind != "int8" or node.output[0] not in ("q", "i", "f", "both", "p"):  # a quantiser's own nodes have none
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
    onnx.save(model, path, **saving)
    return path


def expected(ids, mask):
    return np.maximum(TABLE[ids] @ W + B, 0) * mask[..., None]
