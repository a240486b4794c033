"""Writes Caffe2 models byte by byte, without the protobuf library and without the reader's schema."""

import json
from pathlib import Path

import numpy as np

MODELS = Path(__file__).parents[1] / "data" / "models"


def varint(number):
    number, written = number % 2**64, b""
    while number > 127:
        number, written = number >> 7, written + bytes([number & 127 | 128])
    return written + bytes([number])


def field(number, content):
    content = content.encode() if isinstance(content, str) else content
    return varint(number << 3 | 2) + varint(len(content)) + content


def argument(name, value, packed=False):
    match value:
        case np.ndarray() if packed:
            body = field(5, value.astype("<f4").tobytes())
        case np.ndarray():
            floats = np.empty(value.size, [("tag", "u1"), ("value", "<f4")])
            floats["tag"], floats["value"] = 0x2D, value.ravel()
            body = floats.tobytes()
        case list() | tuple():
            body = b"".join(b"\x30" + varint(each) for each in value)
        case float():
            body = b"\x15" + np.array(value, "<f4").tobytes()
        case int():
            body = b"\x18" + varint(value)
        case _:
            body = field(4, value)
    return field(5, field(1, name) + body)


def op(type, inputs, outputs, packed=False, **arguments):
    """Blobs are named in one string, with spaces between them."""
    blobs = [field(number, name) for number, names in ((1, inputs), (2, outputs)) for name in names.split()]
    given = [argument(name, value, packed) for name, value in arguments.items()]
    return field(2, b"".join([*blobs, field(4, type), *given]))


def fill(name, array, packed=False):
    return op("GivenTensorFill", "", name, packed, shape=array.shape, values=array)


def save(folder, predict, init=(), outputs="y", **shapes):
    """`shapes` are those of the inputs."""
    lists = [field(7, name) for name in shapes] + [field(8, name) for name in outputs.split()]
    (folder / "predict_net.pb").write_bytes(b"".join([*predict, *lists]))
    (folder / "init_net.pb").write_bytes(b"".join([field(1, "init"), *init]))
    (folder / "value_info.json").write_text(json.dumps({name: [1, shape] for name, shape in shapes.items()}))
    return folder
