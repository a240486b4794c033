"""Checks a runtime's result against other code that runs the same file."""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import onnx

from tazza_bench.core.checks import WrongResult, require_alike
from tazza_bench.core.target import Target
from tazza_bench.runtimes import loading, onnx_runtime, open_vino
from tazza_bench.runtimes.outline import Outline
from tazza_bench.runtimes.session import Arrays, Session, refusals
from tazza_gate.system.errors import BadInput

SESSIONS: dict[str, Callable[..., Session]] = {"onnxruntime": onnx_runtime.Session, "openvino": open_vino.Session}
NUMPY_SECONDS = 0.1  # NumPy takes up to some hundred times as long as a plain session, so a slower model is spared it
NUMPY_OPSET = 19  # of older ones it lacks some operators, and gives others their later meaning


def check(found: Arrays, runtime: str, model: Outline, inputs: Arrays, tolerance: float) -> None:
    """Raise WrongResult unless a reference gives the same outputs."""
    if not found:
        raise BadInput(f"{model.path} has no output that is an array of numbers, so its result cannot be checked")
    objections = []
    for title, expected in _references(runtime, model, inputs):
        try:
            return _compare(found, expected, tolerance)
        except WrongResult as error:
            objections.append(f"against {title}, {error}")
    fix = "Give realistic `inputs`; if the model magnifies rounding even then, raise its `tolerance`"
    raise WrongResult(f"{'; '.join(objections)}. {tolerance:.1%} is allowed. {fix}")


def _references(runtime: str, model: Outline, inputs: Arrays) -> Iterator[tuple[str, Arrays]]:
    """The results of the other runtime and of NumPy. If neither can run the model, that of a plain session."""
    other = "openvino" if runtime == "onnxruntime" else "onnxruntime"
    if theirs := _attempt(lambda: SESSIONS[other](model.path, inputs, Target(), is_plain=True).outputs()):
        yield loading.TITLES[other], theirs
    with refusals(runtime, model.path, "That was without its optimisations, to check the result"):
        plain = SESSIONS[runtime](model.path, inputs, Target(), is_plain=True)
        own, start = plain.outputs(), time.process_time()
        plain.run()
    is_quick = time.process_time() - start < NUMPY_SECONDS
    is_needed = is_quick or bool(theirs)  # they have disagreed, so the verdict must not depend on the machine's speed
    if model.is_onnx and is_needed and (outputs := _attempt(lambda: _in_numpy(model, inputs))):
        yield "onnx's reference evaluator", outputs
    elif not theirs:
        yield f"{loading.TITLES[runtime]} without its optimisations", own


def _attempt(run: Callable[[], Arrays]) -> Arrays:
    """The outputs, or none if the reference cannot run the model, as when it is not installed or lacks an operator."""
    with contextlib.suppress(Exception):
        return run()
    return {}


def _in_numpy(model: Outline, inputs: Arrays) -> Arrays:
    from onnx import reference, version_converter

    whole = onnx.load(model.path)
    if any(each.domain in ("", "ai.onnx") and each.version < NUMPY_OPSET for each in whole.opset_import):
        whole = version_converter.convert_version(whole, NUMPY_OPSET)
    evaluator = reference.ReferenceEvaluator(whole)
    with warnings.catch_warnings(action="ignore"):
        return dict(zip(evaluator.output_names, map(np.asarray, evaluator.run(None, dict(inputs))), strict=True))


def _compare(found: Arrays, expected: Arrays, tolerance: float) -> None:
    if not (shared := [name for name in found if name in expected]):
        raise WrongResult("the outputs have other names")
    for name in shared:
        what = f"the output {name!r:.80}"
        if found[name].shape != expected[name].shape:
            raise WrongResult(f"{what} is {list(found[name].shape)}, not {list(expected[name].shape)}")
        if np.isfinite(found[name]).any() and not np.isfinite(expected[name]).any():
            raise WrongResult(f"{what} should have no finite value")  # the next reference may not overflow
        require_alike(what, found[name], expected[name], 0, tolerance)
