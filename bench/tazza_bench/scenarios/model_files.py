"""The cases of `tazza versus --files`."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from tazza_bench.core.scenario import Scenario
from tazza_bench.scenarios.inference import Inference
from tazza_gate.system.errors import BadInput


def cases(paths: Sequence[Path]) -> dict[str, Scenario]:
    """A case for each model's file, by title. An .npz file of its name gives its inputs, and so their shapes."""
    titles = [path.stem for path in paths]
    titles = titles if len(set(titles)) == len(titles) else list(map(str, paths))
    return {title: _case(path) for title, path in zip(titles, paths, strict=True)}


def _case(path: Path) -> Scenario:
    import numpy as np

    if not path.is_file():
        raise BadInput(f"{path} is no file; --files takes .onnx files")
    if not (inputs := path.with_suffix(".npz")).exists():
        return Inference(str(path), 1)
    try:
        with np.load(inputs) as arrays:
            shapes = [f"{name}={'x'.join(map(str, x.shape))}" for name, x in arrays.items() if x.ndim]
    except (OSError, ValueError, TypeError, EOFError, AttributeError, zipfile.BadZipFile, zlib.error) as error:
        raise BadInput(f"{inputs} cannot be read: {error!s:.200}. Save the arrays by name with numpy.savez") from None
    return Inference(str(path), 1, ",".join(shapes), inputs=str(inputs))
