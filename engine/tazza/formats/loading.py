"""Opens a model, whatever its format."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tazza.errors import ModelError, UsageError
from tazza.formats import onnx
from tazza.ir import Given, Net, Parameter, tensor_type


def load_model(
    path: str | os.PathLike[str],
    batch_size: int | None = None,
    outputs: Sequence[str] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> Net:
    """An inference net from an .onnx file, or from a folder with Caffe2's init_net and predict_net.

    Inputs, outputs and weights keep the file's names. `batch_size` replaces the file's, `shapes` gives whole shapes
    of inputs by name, and `outputs` names the values to compute in place of the file's own outputs.
    """
    if batch_size is not None and tensor_type([batch_size]).size < 1:
        raise UsageError(f"the batch size must be at least 1, not {batch_size}")
    if isinstance(outputs, str) or (outputs is not None and not outputs):
        raise UsageError(f"outputs must be a list of one or more names, not {outputs!r}")
    batch_size, file = batch_size and int(batch_size), Path(path)
    try:
        if file.is_dir():
            from tazza.formats.caffe2.reader import read

            return _with_movable_weights(read(file, batch_size, outputs, shapes))
        if not file.exists():
            raise ModelError(f"{file} does not exist; give an .onnx file or the folder of a Caffe2 model")
        if file.suffix.lower() == ".onnx":
            return _with_movable_weights(onnx.read(file, batch_size, outputs, shapes))
    except OSError as error:
        raise ModelError(f"{error.filename or file} cannot be read: {error.strerror or error}") from None
    raise ModelError(f"{file} is not an .onnx file; for a Caffe2 model, give the folder that holds both of its nets")


def _with_movable_weights(net: Net) -> Net:
    """Let the file's arrays, which nobody else has, move into a workspace. A broadcast one is smaller where it is."""
    for op in [node.op for node in net.nodes if isinstance(node.op, Parameter)]:
        if isinstance(op.init, Given) and isinstance(array := op.init.values, np.ndarray):
            op.init.can_move = (array.shape, array.dtype) == op.type and all(array.strides)
    return net
