"""ONNX models, in and out. The onnx package is optional and slow to import, so it is loaded on first use."""

import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from tazza.errors import ModelError, UsageError
from tazza.ir import Array, Net

if TYPE_CHECKING:
    from onnx import ModelProto


class Workspace(Protocol):
    def compile(self, net: Net) -> object: ...

    def read(self, name: str) -> Array: ...


def read(
    path: str | os.PathLike[str],
    batch_size: int | None = None,
    outputs: Sequence[str] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> Net:
    """What `tazza.load_model` does for an .onnx file."""
    _require_onnx()
    from tazza.formats.onnx.reader import read_net

    try:
        return read_net(Path(path), batch_size, outputs, shapes or {})
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error.__cause__


def export(net: Net, read: Callable[[str], Array]) -> "ModelProto":
    """`read(name)` gives a parameter's array."""
    _require_onnx()
    from tazza.formats.onnx.writer import model_of

    return model_of(net, read)


def save_model(net: Net, path: str | os.PathLike[str], workspace: Workspace) -> None:
    """Write an inference net as an ONNX file, with the weights that it has in `workspace`.

    Inputs, outputs, weights and layers keep their names. Weights of 2 GiB or more go to `path` + ".data".
    """
    _require_onnx()
    from tazza.formats.onnx.files import write

    workspace.compile(Net({}, {x: x for x in net.parameters.values()}))  # creates those that no program has yet
    try:
        write(export(net, workspace.read), Path(path))
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror or error}") from None


def _require_onnx() -> None:
    if not importlib.util.find_spec("onnx"):
        raise UsageError("ONNX models need the onnx package; install it with: pip install onnx")
