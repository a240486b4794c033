"""A model's file, and the tensors in it or beside it."""

import math
import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, external_data_helper, numpy_helper

from tazza.atomic import write_atomically
from tazza.errors import ModelError
from tazza.formats.onnx import limits, wire
from tazza.formats.onnx.limits import Unsupported, check_size, shown
from tazza.ir import Array

MIN_EXTERNAL_BYTES = 1024  # runtimes want shapes and axes within the model
MIN_MAPPED_BYTES = 64 * 1024  # a larger weight gets pages of its own, since the heap would not give freed ones back

DTYPES: dict[int, np.dtype[Any]] = {
    TensorProto.FLOAT: np.dtype("float32"),
    TensorProto.DOUBLE: np.dtype("float64"),
    TensorProto.INT32: np.dtype("int32"),
    TensorProto.INT64: np.dtype("int64"),
    TensorProto.BOOL: np.dtype("bool"),
}


def dtype_of(number: int) -> np.dtype[Any]:
    if number not in TensorProto.DataType.values() or number == TensorProto.UNDEFINED:
        raise ModelError(f"{number} is not one of ONNX's element types")
    if number not in DTYPES:
        raise Unsupported(f"of {TensorProto.DataType.Name(number).lower()}")
    return DTYPES[number]


def parse(path: Path) -> onnx.ModelProto:
    """Read a model. The data of its weights stays in the file, where `Tensors` finds it."""
    if not path.is_file():
        raise ModelError("this is not a file" if path.exists() else "there is no such file")
    size = path.stat().st_size
    if size > limits.MAX_FILE_BYTES:
        raise ModelError("the file is past ONNX's limit of 2 GiB; save its weights as external data")
    if not size:
        raise ModelError("the file is empty; export or download the model again")
    model = onnx.ModelProto()
    with path.open("rb") as file:
        if file.peek().startswith(b"version https://git-lfs"):
            raise ModelError("this is a Git LFS pointer, not the model; fetch it with `git lfs pull`")
        try:
            model.ParseFromString(wire.without_weights(file, size))
        except (DecodeError, UnicodeDecodeError):
            model.Clear()
    if not (model.graph.output and model.opset_import and _holds_only_text(model)):
        raise ModelError("this is not an ONNX model, or it is truncated or damaged; export or download it again")
    return model


def write(model: onnx.ModelProto, path: Path) -> None:
    """Write the model atomically, after its weights if they need a file of their own."""
    weights = f"{path.name}.data"
    nbytes = sum(math.prod(tensor.dims) * DTYPES[tensor.data_type].itemsize for tensor in model.graph.initializer)
    if nbytes > 0.99 * limits.MAX_FILE_BYTES:  # the rest is left for the nodes
        with write_atomically(path.with_name(weights)) as file:
            for tensor in model.graph.initializer:
                if len(data := tensor.raw_data) >= MIN_EXTERNAL_BYTES:
                    external_data_helper.set_external_data(tensor, weights, file.tell(), file.write(data))
                    tensor.ClearField("raw_data")
    with write_atomically(path) as file:
        file.write(model.SerializeToString())


def _holds_only_text(message: Message) -> bool:
    """protobuf gives bytes for a string that is not UTF-8."""
    if isinstance(message, TensorProto):  # listing its fields would copy its data
        return isinstance(message.name, str) and all(map(_holds_only_text, message.external_data))
    for field, value in message.ListFields():
        if field.type == field.TYPE_STRING:
            if not isinstance(value, str) and not all(isinstance(each, str) for each in value):
                return False
        elif field.type == field.TYPE_MESSAGE:
            parts = [value] if isinstance(value, Message) else value
            if not all(map(_holds_only_text, parts)):
                return False
    return True


class Tensors:
    """Reads the tensors of the model at `path`, checking each one's size before any memory is taken."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, path.parent
        # A model hub's cache links a model and its data to files that lie side by side elsewhere.
        self.homes = path.parent.resolve(), path.resolve().parent
        self.total_bytes = 0
        self._versions = {path: _version(path)}  # of each file, before it was first read

    def read(self, tensor: TensorProto) -> Array:
        what, dtype, shape = f"the tensor {shown(tensor.name)}", dtype_of(tensor.data_type), tuple(tensor.dims)
        check_size(what, shape, dtype.itemsize)
        self.total_bytes += math.prod(shape) * dtype.itemsize
        if self.total_bytes > limits.MAX_WEIGHT_BYTES:
            raise ModelError(f"the weights are past the limit of {limits.MAX_WEIGHT_BYTES // limits.GIB} GiB")
        try:
            array = self._data(what, tensor, dtype).reshape(shape)
        except (ValueError, OverflowError):
            raise ModelError(f"{what} does not hold the data that its shape {list(shape)} needs") from None
        return np.asarray(array.view(np.uint8) != 0) if dtype.kind == "b" else array

    def require_unchanged(self) -> None:
        """Refuse a model whose parts may have come from two versions of it."""
        for path, version in self._versions.items():
            if _version(path) != version:
                raise ModelError(f"{shown(path.name)} changed while it was read; load the model again")

    def weight_file(self, tensor: TensorProto) -> Path:
        """The file that holds a tensor's external data."""
        what, location = f"the tensor {shown(tensor.name)}", _entries(tensor).get("location", "")
        path = Path(os.path.realpath(self.folder / location))
        climbs = os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir
        if climbs or not any(map(path.is_relative_to, self.homes)):
            raise ModelError(f"{what} is kept in {shown(location)}, outside the model's folder; move it inside")
        if not path.is_file():
            raise ModelError(f"the weight file {shown(location)} is missing; put it beside the model")
        return path

    def _data(self, what: str, tensor: TensorProto, dtype: np.dtype[Any]) -> Array:
        entries, nbytes = _entries(tensor), math.prod(tensor.dims) * dtype.itemsize
        if tensor.data_location == TensorProto.EXTERNAL:
            path = self.weight_file(tensor)
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", nbytes))
        elif wire.LEFT_IN_FILE in entries:
            path, (offset, length) = self.path, map(int, entries[wire.LEFT_IN_FILE].split())
        else:
            return numpy_helper.to_array(tensor)
        if offset < 0 or length != nbytes:
            raise ValueError
        self._versions.setdefault(path, _version(path))
        if (data := _read_bytes(path, offset, nbytes)) is None:
            name = entries.get("location", path.name)
            raise ModelError(f"the weight file {shown(name)} ends before {what} does; download it again")
        return np.frombuffer(data, dtype)


def _read_bytes(path: Path, offset: int, count: int) -> bytearray | mmap.mmap | None:
    """Copy part of a file, or give None if it ends too soon. A mapping of the file would follow its later changes."""
    if offset + count > path.stat().st_size:
        return None
    data = bytearray(count) if count < MIN_MAPPED_BYTES else mmap.mmap(-1, count, mmap.MAP_PRIVATE)
    with path.open("rb") as file:
        file.seek(offset)
        return data if file.readinto(data) == count else None


def _version(path: Path) -> tuple[int, ...] | None:
    """What changes when a file is written, replaced or deleted."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}
