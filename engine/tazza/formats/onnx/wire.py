"""Reads a model's file without the data of its weights, of which protobuf would hold two copies while it parses."""

from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, StringStringEntryProto, TensorProto

LEFT_IN_FILE = "tazza: offset and length"  # the key in a weight's `external_data` that says where its data was left

VARINT, LENGTH_PREFIXED = 0, 2  # protobuf's wire types
FIXED_BYTES = {1: 8, 5: 4}  # by wire type
TO_DATA = ModelProto.GRAPH_FIELD_NUMBER, GraphProto.INITIALIZER_FIELD_NUMBER, TensorProto.RAW_DATA_FIELD_NUMBER


def without_weights(file: BinaryIO, stop: int, fields: tuple[int, ...] = TO_DATA) -> bytes:
    """Read the message that ends at `stop`. The data that the nested `fields` lead to is replaced by its place."""
    parts = []
    while (start := file.tell()) < stop:
        number, kind = divmod(_read_varint(file), 8)
        if not number or kind not in (VARINT, LENGTH_PREFIXED, *FIXED_BYTES):
            raise DecodeError
        value = FIXED_BYTES.get(kind) or _read_varint(file)
        end = file.tell() + (0 if kind == VARINT else value)
        if end > stop:
            raise DecodeError
        if (number, kind) != (fields[0], LENGTH_PREFIXED):
            file.seek(start)
            parts.append(file.read(end - start))
        elif fields[1:]:
            inner = without_weights(file, end, fields[1:])
            parts += [_varint(number * 8 + kind), _varint(len(inner)), inner]
        else:
            place = StringStringEntryProto(key=LEFT_IN_FILE, value=f"{file.tell()} {value}")
            parts.append(TensorProto(external_data=[place]).SerializeToString())
            file.seek(end)
    return b"".join(parts)


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise DecodeError


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
