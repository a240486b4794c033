"""Caffe2's NetDef messages, binary or text, as plain Python values."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

from tazza.errors import ModelError
from tazza.formats.caffe2.folder import content_of
from tazza.ir import Array

MAX_BYTES = 2**31 - 1  # protobuf's own limit
MAX_TEXT_BYTES = 2**28
MAX_STRUCTURE_BYTES = 2**23  # of text without its weights: the library reads about 1 MB of it in a second
MAX_OPERATORS = 100_000

# Each field's number, name and type; `*` repeats it. Strings are declared as bytes, since files need not hold UTF-8.
# Numbers from 1000 are not Caffe2's: they serve text files, with names from older versions and with `_weights_apart`.
SCHEMA = {
    "NetDef": "1 name bytes, 2 op OperatorDef*, 3 type bytes, 4 num_workers int32, 5 device_option DeviceOption, "
    "6 arg Argument*, 7 external_input bytes*, 8 external_output bytes*, 9 partition_info PartitionInfo*",
    "OperatorDef": "1 input bytes*, 2 output bytes*, 3 name bytes, 4 type bytes, 5 arg Argument*, "
    "6 device_option DeviceOption, 7 engine bytes, 8 control_input bytes*, 9 is_gradient_op bool, "
    "10 debug_info bytes, 11 domain bytes, 12 op_version int64",
    "Argument": "1 name bytes, 2 f float, 3 i int64, 4 s bytes, 5 floats float*, 6 ints int64*, 7 strings bytes*, "
    "8 n NetDef, 9 nets NetDef*, 1000 tazza_runs uint32*",
    "DeviceOption": "1 device_type int32, 2 device_id int32, 3 random_seed uint32, 4 node_name bytes, "
    "5 numa_node_id int32, 6 extra_info bytes*, 1000 cuda_gpu_id int32, 1001 hip_gpu_id int32",
    "PartitionInfo": "1 name bytes, 2 device_id int32*, 3 extra_info bytes",
}
FLOAT_LINES = re.compile(rb"^(?:[ \t]*+floats: -?[0-9]++\.?[0-9]*+(?:e[-+]?[0-9]++)?\r?\n)++", re.MULTILINE)


class Operator(NamedTuple):
    type: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    arguments: Mapping[str, Any]  # numbers, strings, lists of integers, and arrays of floats
    place: str  # for errors


class NetDef(NamedTuple):
    path: Path
    operators: Sequence[Operator]
    inputs: Sequence[str]
    outputs: Sequence[str]


def read_net(path: Path) -> NetDef:
    try:
        net, runs = _from_text(path) if path.suffix == ".pbtxt" else (_from_binary(path), [])
    except (message.DecodeError, text_format.ParseError, UnicodeError, RecursionError) as error:
        detail = "it is nested too deeply" if isinstance(error, RecursionError) else _gist(error)
        raise ModelError(f"{path} is cut short, damaged, or not a Caffe2 net ({detail}); save it again") from None
    if len(net.op) > MAX_OPERATORS:
        raise ModelError(f"{path} has {len(net.op):,} operators; the limit is {MAX_OPERATORS:,}")
    if not all(op.type and op.output for op in net.op if not op.input):
        raise ModelError(f"{path} is damaged, or not a Caffe2 net (it holds an empty operator); save it again")
    operators = [
        Operator(
            _text(op.type),
            _text(op.name),
            list(map(_text, op.input)),
            list(map(_text, op.output)),
            {_text(each.name): _value(each, runs) for each in op.arg},
            f"{path}: operator {number} ({_text(op.type)!r:.40})",
        )
        for number, op in enumerate(net.op, 1)
    ]
    return NetDef(path, operators, list(map(_text, net.external_input)), list(map(_text, net.external_output)))


@functools.cache
def net_def_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="caffe2.proto", package="caffe2", syntax="proto2")
    for name, fields in SCHEMA.items():
        declared = file.message_type.add(name=name)
        for number, field_name, kind in map(str.split, fields.split(",")):
            field = declared.field.add(name=field_name, number=int(number))
            field.label = field.LABEL_REPEATED if kind.endswith("*") else field.LABEL_OPTIONAL
            if (kind := kind.removesuffix("*")) in SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".caffe2.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if field_name == "floats":
                field.options.packed = True  # both forms are read; this one is written, which `_floats` relies on
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("caffe2.NetDef"))


def _from_binary(path: Path) -> Any:
    net = net_def_class().FromString(content_of(path, MAX_BYTES))
    net.DiscardUnknownFields()
    return net


def _from_text(path: Path) -> tuple[Any, list[Array]]:
    def parse(text: bytes) -> Any:
        if len(text) - text.count(b"\n") > MAX_STRUCTURE_BYTES:
            limit = f"{MAX_STRUCTURE_BYTES:,} bytes of text, not counting weights that stand one to a line"
            raise ModelError(f"{path} is past the limit of {limit}; save the net as a binary .pb file")
        return text_format.Parse(text.decode("utf-8-sig"), net_def_class()())

    content = content_of(path, MAX_TEXT_BYTES)
    structure, runs = _weights_apart(content)
    net = parse(structure)
    if any(each.tazza_runs and each.floats for op in net.op for each in op.arg):  # their order is lost
        return parse(content), []
    return net, runs


def _weights_apart(content: bytes) -> tuple[bytes, list[Array]]:
    """The text with a number in place of each run of floats, and the runs. NumPy reads them many times faster."""
    runs: list[Array] = []

    def set_aside(lines: re.Match[bytes]) -> bytes:
        with np.errstate(over="ignore"):
            runs.append(np.fromstring(lines[0].replace(b"floats:", b""), sep=" ").astype(np.float32))
        return b"tazza_runs: %d" % (len(runs) - 1) + b"\n" * len(runs[-1])  # errors keep their line numbers

    return (content if b"tazza_runs" in content else FLOAT_LINES.sub(set_aside, content)), runs


def _value(argument: Any, runs: Sequence[Array]) -> Any:
    if argument.tazza_runs and runs:
        return np.concatenate([runs[number] for number in argument.tazza_runs])
    if argument.floats:
        return _floats(argument)
    if argument.HasField("s"):
        return _text(argument.s)
    return argument.f if argument.HasField("f") else argument.i if argument.HasField("i") else list(argument.ints)


def _floats(argument: Any) -> Array:
    """Fields are written in the order of their numbers, so the packed floats come last once the rest is cleared."""
    for later in ("ints", "strings", "n", "nets", "tazza_runs"):
        argument.ClearField(later)
    written = argument.SerializeToString()
    return np.frombuffer(written, "<f4", offset=len(written) - 4 * len(argument.floats))


def _text(given: bytes) -> str:
    return given.decode(errors="backslashreplace")


def _gist(error: Exception) -> str:
    return repr(str(error)[:160])[1:-1]
