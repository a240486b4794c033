"""Running ONNX models here and in ONNX Runtime."""

import numpy as np
import onnx

from support.nets import workspace_on
from tazza_bench.runtimes import loading


def saved(model, folder):
    """The path of a model, which may be given as the text of its graph at opset 20."""
    if isinstance(model, str):
        header = "" if model.lstrip().startswith("<") else '<ir_version: 9, opset_import: ["": 20, "local": 1]>'
        model = onnx.parser.parse_model(header + model)
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def ours(net, feeds, backend="cpu", workspace=None):
    """The outputs by name, and the program."""
    program = (workspace or workspace_on(backend)).compile(net)
    program.feed(**{name: feeds[name] for name in net.inputs})
    program.run()
    return {name: program.fetch(name) for name in net.outputs}, program


def theirs(model, feeds):
    """ONNX Runtime's outputs by name, for a model or its path."""
    onnxruntime = loading.load("onnxruntime")  # only here, since the GPU kit does not bring it
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    results = session.run(None, {x.name: feeds[x.name] for x in session.get_inputs()})
    return {y.name: result for y, result in zip(session.get_outputs(), results, strict=True)}


def assert_same(found, expected, tolerance=2e-5):
    """Each error is measured against the largest element of its output."""
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        assert (found[name].shape, found[name].dtype) == (wanted.shape, wanted.dtype), name
        scale = np.abs(wanted.astype(float)).max(initial=0) * (wanted.dtype.kind == "f")
        np.testing.assert_allclose(found[name], wanted, rtol=0, atol=tolerance * scale, equal_nan=False, err_msg=name)


def random_feeds(net, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: np.asarray(rng.normal(size=x.shape) if x.type.is_float else rng.integers(0, 2, x.shape), x.dtype)
        for name, x in net.inputs.items()
    }
