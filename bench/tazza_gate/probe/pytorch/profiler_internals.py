"""What a profile needs of torch's private names: the profiler's raw events, and what some of torch's frames mean.

The public `events()` makes a large object of each event, which takes many times as long as the profiled call.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
import warnings
from types import CodeType
from typing import Any, Callable, Iterator, Literal, NamedTuple

Role = Literal["operator", "node", "region", "wait", "launch", "kernel"]
Meaning = Literal["", "method", "loader", "workers", "compiled", "profiler"]

NODE = "autograd::engine::evaluate_function: "
COMPILED_FUNCTION = "CompiledFunction"  # holds a whole compiled graph, forward or backward
KERNEL = "kernel"  # the name of every C++ function that Inductor compiles
FUNCTION_SCOPE = 0  # of operators and custom autograd functions, as against annotations
NO_OPERATORS = ("profiler::", "torch::autograd::", "aten::is_leaf", "aten::output_nr", "aten::_version")
DRIVER_CALLS = re.compile(r"(cuda|cu|hip)[A-Z]\w+")
WAITS = re.compile(r"(cuda|hip)(\w+Synchronize|Memcpy(Async)?)")
RESUMES = re.compile(r"(?:torch_dynamo_)?resume_in_.*?(?:_at_(\d+))?|<(?:resume|graph break) in .*>")
DTYPES = {"float": "float32", "double": "float64", "c10::Half": "float16", "c10::BFloat16": "bfloat16"}
MOST_SHAPES = 3  # an optimizer's operators take every parameter

# By a function's name, the ends of the files in which it means something.
MEANINGS: dict[str, dict[str, Meaning]] = {
    **{name: {".py": "method"} for name in ("_call_impl", "forward", "step")},
    **{name: {"/data/dataloader.py": "loader"} for name in ("__iter__", "__next__", "__del__")},
    **{name: {"/_dynamo/eval_frame.py": "compiled"} for name in ("compile_wrapper", "_fn")},
    "_get_data": {"/data/dataloader.py": "workers"},
    "_prepare_trace": {"/autograd/profiler.py": "profiler"},
    "__enter__": {"/autograd/profiler_legacy.py": "profiler"},
}


class Event(NamedTuple):
    """An event of the profiler that bears on where time goes. Times are in nanoseconds since the epoch."""

    start: int
    end: int
    role: Role
    name: str
    thread: int
    raw: Any


def is_available(torch: Any) -> bool:
    """Whether this is a real torch, whose profiler is not in use."""
    try:
        return not torch.autograd._profiler_enabled()
    except AttributeError:
        return False


class Profiler:
    """Records from its making until `stop`."""

    def __init__(self, torch: Any, on_gpu: bool, **options: bool) -> None:
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it prints at each start and stop
        device = {"use_device": "cuda"} if _version(torch) >= (2, 4) else {"use_cuda": True}
        options = {"use_kineto": True, "record_shapes": True, **options}
        self.running = torch.autograd.profiler.profile(**options, **(device if on_gpu else {}))
        self.running.__enter__()

    def stop(self) -> list[Any]:
        """The raw events. A second call gives none."""
        running, self.running = self.running, None
        if running is None:
            return []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            running.__exit__(None, None, None)
        return list(running.kineto_results.events())


def events(raw_events: list[Any], on_gpu: bool) -> Iterator[Event]:
    for raw in raw_events:
        name = raw.name()
        role = _role(raw, name, on_gpu)
        if role:
            start = start_of(raw)
            # Before torch 2.3, both figures are rounded down to microseconds.
            length = raw.duration_ns() if hasattr(raw, "duration_ns") else raw.duration_us() * 1000 + 1000
            yield Event(start, start + length, role, name.replace(NODE, ""), raw.start_thread_id(), raw)


def start_of(raw: Any) -> int:
    return int(raw.start_ns() if hasattr(raw, "start_ns") else raw.start_us() * 1000)


def _role(raw: Any, name: str, on_gpu: bool) -> Role | None:
    if on_gpu and raw.device_type().name != "CPU":
        is_annotation = hasattr(raw, "is_user_annotation") and raw.is_user_annotation()
        return None if is_annotation else "kernel"
    if on_gpu and DRIVER_CALLS.fullmatch(name):
        return "wait" if WAITS.fullmatch(name) else "launch"
    if name.startswith(NODE):
        return "node"
    if name.startswith("Torch-Compiled Region"):
        return "region"
    is_operator = "::" in name or name.startswith("triton_") or raw.sequence_nr() >= 0
    if is_operator and raw.scope() == FUNCTION_SCOPE and not name.startswith(NO_OPERATORS):
        return "operator"
    return None


def inputs(raw: Any) -> tuple[list[list[int]], str]:
    """The shapes of an operator's first tensors, and the type of the first of them if that is floating."""
    given = raw.structured_input_shapes() if hasattr(raw, "structured_input_shapes") else raw.shapes()
    shapes = [shape for each in given if each for shape in (each if isinstance(each[0], list) else [each])]
    return shapes[:MOST_SHAPES], next((DTYPES[each] for each in raw.dtypes() if each in DTYPES), "")


def arguments(raw: Any) -> list[Any]:
    """An operator's arguments, with each tensor's shape in its place."""
    return [shape or value for shape, value in zip(raw.shapes(), raw.concrete_inputs())]


def meaning(code: CodeType) -> Meaning:
    """What a function of torch's tells about the code that runs inside it."""
    for end, found in MEANINGS.get(code.co_name, {}).items():
        is_disabling = found == "compiled" and "callback" not in code.co_freevars  # that wrapper has the same name
        if code.co_filename.endswith(end) and not is_disabling:
            return found
    return ""


def break_line(code: CodeType) -> int | None:
    """The line of the graph break after which Dynamo resumes with this code, if it does."""
    found = RESUMES.fullmatch(code.co_name)
    return int(found[1] or code.co_firstlineno) if found else None


def marks_regions(torch: Any) -> bool:
    """Whether each frame that Dynamo has compiled runs inside an event of the role `region`."""
    return _version(torch) >= (2, 3)


def hide_from_dynamo(*functions: Callable[..., Any]) -> None:
    """Dynamo would compile these, as it does any function that is called inside compiled code."""
    with contextlib.suppress(KeyError):
        for function in functions:
            sys.modules["torch._dynamo.eval_frame"].skip_code(function.__code__)


def children(module: Any) -> Iterator[tuple[str, Any]]:
    """A module's children by name. The one that `torch.compile` wraps has the empty name."""
    for name, child in vars(module).get("_modules", {}).items():
        if child is not None:
            yield "" if name == "_orig_mod" else name, child


def class_name(module: Any) -> str:
    module = dict(children(module)).get("", module)
    is_script = type(module).__name__.endswith(("ScriptModule", "TracedModule"))
    return str(module.original_name if is_script else type(module).__name__)


def _version(torch: Any) -> tuple[int, ...]:
    return tuple(int(each) for each in re.findall(r"\d+", torch.__version__)[:2])
