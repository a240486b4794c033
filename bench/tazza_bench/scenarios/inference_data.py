"""Inputs for any model."""

import io
import math
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import tazza
from tazza.errors import require_choice
from tazza_gate.system.errors import BadInput

if TYPE_CHECKING:
    from tazza_bench.runtimes.outline import Input

Arrays = Mapping[str, Any]
Inputs = Mapping[str, "tazza.Value | Input"]

MAX_HEADER_BYTES = 10_000  # NumPy's own limit for the header of an .npy file


def seeded_inputs(net: tazza.Net, rng: np.random.Generator) -> Arrays:
    rows = _table_rows(net)
    return drawn(net.inputs, {name: rows[x] for name, x in net.inputs.items() if x in rows}, rng)


def drawn(declared: Inputs, rows: Mapping[str, int], rng: np.random.Generator) -> Arrays:
    """Standard-normal floats, uniform bytes, and indices that cover their `rows`. Masks and other integers are ones."""
    inputs = {}
    for name, x in declared.items():
        is_bytes = x.dtype in (np.int8, np.uint8)
        if "mask" in name.lower() or not (name in rows or is_bytes or x.dtype.kind == "f"):
            inputs[name] = np.ones(x.shape, x.dtype)
        elif name in rows or is_bytes:
            inputs[name] = rng.integers(max(rows.get(name, 256), 1), size=x.shape).astype(x.dtype)
        else:
            inputs[name] = rng.standard_normal(x.shape, np.promote_types(x.dtype, np.float32)).astype(
                x.dtype, copy=False
            )
    return inputs


def saved_inputs(declared: Inputs, file: str | None) -> Arrays:
    """The arrays of an .npz file, each broadcast to its input's shape, so that one sample can fill a batch."""
    if file is None:
        return {}
    inputs = {}
    try:
        with zipfile.ZipFile(os.path.expanduser(file)) as archive:
            for entry in archive.infolist():
                require_choice("input", name := entry.filename.removesuffix(".npy"), declared)
                if entry.file_size > 8 * math.prod((x := declared[name]).shape) + MAX_HEADER_BYTES:
                    raise ValueError(f"{name!r} is larger than the input, which is {x.dtype}{list(x.shape)}")
                array = np.lib.format.read_array(io.BytesIO(archive.read(entry)))
                inputs[name] = np.broadcast_to(array, x.shape).astype(x.dtype, casting="same_kind")
    except (OSError, ValueError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise BadInput(f"--inputs {file!r:.80}: {error!s:.200}. Save the arrays by name with numpy.savez") from None
    return inputs


def _table_rows(net: tazza.Net) -> dict[tazza.Value, int]:
    """For each value that integer indices are made from, the rows of the smallest table that they look up."""
    rows: dict[tazza.Value, int] = {}
    for node in reversed(net.nodes):
        if node.op.label == "Gather":
            sources, sizes = [node.inputs[1]], [node.inputs[0].shape[0]]
        else:
            sources = [x for x in node.inputs if x.dtype.kind == "i" or (x.type.is_float and node.op.label == "Cast")]
            sizes = [rows[y] for y in node.outputs if y in rows]
        for x in sources if sizes else ():
            rows[x] = min(*sizes, rows.get(x, sizes[0]))
    return rows
