"""The graph: types, operators, values, nets, and the means to copy and rewrite them."""

from tazza.ir.function import Function, placeholder, trace
from tazza.ir.given import Given
from tazza.ir.graph import Node, Op, Readers, Value, ancestors, as_tuple, layer, readers_of
from tazza.ir.naming import phase
from tazza.ir.net import Net
from tazza.ir.rewrite import Pass, Rule, Uses, rewrite, substitute
from tazza.ir.sources import (
    Constant,
    CopyOf,
    Initializer,
    Input,
    Parameter,
    Role,
    Source,
    constant,
    input,
    parameter,
)
from tazza.ir.types import FLOAT32, INT32, INT64, Array, Shape, TensorType, tensor_type

__all__ = [
    "FLOAT32",
    "INT32",
    "INT64",
    "Array",
    "Constant",
    "CopyOf",
    "Function",
    "Given",
    "Initializer",
    "Input",
    "Net",
    "Node",
    "Op",
    "Parameter",
    "Pass",
    "Readers",
    "Role",
    "Rule",
    "Shape",
    "Source",
    "TensorType",
    "Uses",
    "Value",
    "ancestors",
    "as_tuple",
    "constant",
    "input",
    "layer",
    "parameter",
    "phase",
    "placeholder",
    "readers_of",
    "rewrite",
    "substitute",
    "tensor_type",
    "trace",
]
