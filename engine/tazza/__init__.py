"""The engine: describe a net with `ops` and `nn`, compile it in a `Workspace`, and run the `Program`.

The public API is what `__all__` lists here and in `tazza.ops`, `tazza.nn`, `tazza.nn.init` and `tazza.models`.
"""

from tazza import models, nn, ops
from tazza.autodiff import gradients
from tazza.errors import LimitError, ModelError, RangeError, ShapeError, TazzaError, Unavailable, UsageError
from tazza.formats.loading import load_model
from tazza.formats.onnx import save_model
from tazza.ir import Net, Value, constant, input, layer, parameter
from tazza.ops.embedding import SparseGradient
from tazza.runtime.program import Program
from tazza.runtime.queue import InputQueue, QueueClosed
from tazza.runtime.workspace import Workspace

__all__ = [
    "InputQueue",
    "LimitError",
    "ModelError",
    "Net",
    "Program",
    "QueueClosed",
    "RangeError",
    "ShapeError",
    "SparseGradient",
    "TazzaError",
    "Unavailable",
    "UsageError",
    "Value",
    "Workspace",
    "constant",
    "gradients",
    "input",
    "layer",
    "load_model",
    "models",
    "nn",
    "ops",
    "parameter",
    "save_model",
]
