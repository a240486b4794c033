"""Which files make up the models that a project lists."""

import contextlib
import mmap
import os
from collections.abc import Collection
from pathlib import Path

from tazza_gate import settings
from tazza_gate.checkout.side import Side
from tazza_gate.system.errors import BadInput


def among(files: Collection[str], side: Side) -> set[str]:
    """Those of some files that are a model of a side's, or hold its weights."""
    with contextlib.suppress(BadInput):  # the plugin that collects the models reports it
        listed = settings.read_models(side.project / settings.FILE) if files else []
        models = {Path(os.path.normpath(side.project / each.path.replace("\\", "/"))) for each in listed}
        return {file for file in files if any(_is_part(side.tree / file, model) for model in models)}
    return set()


def _is_part(file: Path, model: Path) -> bool:
    if file.is_relative_to(model):
        return True
    if model.suffix.lower() == ".xml":
        return file == model.with_suffix(".bin")
    return file.is_relative_to(model.parent) and _holds(model, os.fsencode(file.relative_to(model.parent)))


def _holds(model: Path, text: bytes) -> bool:
    """An ONNX file holds the path of its external data as plain text."""
    with (
        contextlib.suppress(OSError, ValueError),
        model.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(text) >= 0
    return False
