"""Inputs for any model."""

import io
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

import tazza
from tazza.errors import require_choice
from tazza_gate.system.errors import BadInput

Arrays = Mapping[str, Any]

MAX_HEADER_BYTES = 10_000  # NumPy's own limit for the header of an .npy file


def seeded_inputs(net: tazza.Net, rng: np.random.Generator) -> Arrays:
    """Standard-normal floats, and integers that cover the tables they index. Masks and other integers are ones."""
    rows, inputs = _table_rows(net), {}
    for name, x in net.inputs.items():
        if "mask" in name.lower() or not (x in rows or x.type.is_float):
            inputs[name] = np.ones(x.shape, x.dtype)
        elif x in rows:
            inputs[name] = rng.integers(max(rows[x], 1), size=x.shape).astype(x.dtype)
        else:
            inputs[name] = rng.standard_normal(x.shape, x.dtype)
    return inputs


def saved_inputs(net: tazza.Net, file: str | None) -> Arrays:
    """The arrays of an .npz file, each broadcast to its input's shape, so that one sample can fill a batch."""
    if file is None:
        return {}
    inputs = {}
    try:
        with zipfile.ZipFile(os.path.expanduser(file)) as archive:
            for entry in archive.infolist():
                require_choice("input", name := entry.filename.removesuffix(".npy"), net.inputs)
                if entry.file_size > 8 * (x := net.inputs[name]).type.size + MAX_HEADER_BYTES:
                    raise ValueError(f"{name!r} is larger than the input, which is {x.type}")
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
