"""The workload of a model on its own runtime. The engine reads no file here."""

import atexit
import shutil
import tempfile
from pathlib import Path

import numpy as np

import tazza
from tazza_bench.core.scenario import NodeTime, Runtime, Workload
from tazza_bench.core.target import Target
from tazza_bench.runtimes import check, ir_file, onnx_file
from tazza_bench.runtimes.outline import Outline
from tazza_bench.runtimes.session import refusals
from tazza_bench.scenarios import inference_data
from tazza_gate.system.errors import BadInput


def outline(source: Path | tazza.Net, runtime: str, batch_size: int | None, shapes: onnx_file.Shapes) -> Outline:
    """Look at a model's file. A net of the engine's, such as one of the zoo, is first written as an ONNX file."""
    if isinstance(source, tazza.Net):
        folder = tempfile.mkdtemp(prefix="tazza-model-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        tazza.save_model(source, path := Path(folder, "model.onnx"), Target("reference").workspace())
        return onnx_file.outline(path, None, {})
    readers = {".onnx": onnx_file.outline} | ({".xml": ir_file.outline} if runtime == "openvino" else {})
    if not source.exists():
        raise BadInput(f"{source} does not exist; give an {' or '.join(readers)} file")
    if source.suffix.lower() not in readers:
        raise BadInput(f"{source} is no {' or '.join(readers)} file; onnxruntime reads .onnx, and openvino also .xml")
    try:
        return readers[source.suffix.lower()](source, batch_size, shapes)
    except tazza.ModelError as error:
        raise BadInput(f"{source}: {error}") from None
    except OSError as error:
        raise BadInput(f"{error.filename or source} cannot be read: {error.strerror or error}") from None


def workload(
    model: Outline,
    runtime: str,
    target: Target,
    rng: np.random.Generator,
    saved: str | None,
    batch_size: int,
    tolerance: float | None,
) -> Workload:
    """Load the model, and run it once. `saved` is the file of `--inputs`."""
    seeded = inference_data.drawn(model.inputs, model.table_rows(), rng)
    given = {**seeded, **inference_data.saved_inputs(model.inputs, saved)}
    inputs = {name: np.asarray(x, order="C") for name, x in given.items()}  # or the runtime copies them in each run
    with refusals(runtime, model.path):
        session = check.SESSIONS[runtime](model.path, inputs, target)
    with refusals(runtime, model.path, "If the inputs do not suit it, give --shapes or --inputs FILE.npz"):
        session.run()
    if tolerance is None:
        tolerance = model.tolerance + target.rounding(len(model.nodes))
    steps = session.profiles(model.nodes)

    def profile() -> list[NodeTime]:
        with refusals(runtime, model.path, "That was under its profiler"):
            return next(steps)

    def check_result() -> None:
        check.check(session.outputs(), runtime, model, inputs, tolerance)

    return Workload(
        session.run,
        None if model.is_random else check_result,
        batch_size,
        "samples",
        peak_bytes=None,
        threads=session.threads,
        runtime=Runtime(runtime, session.version, profile),
    )
