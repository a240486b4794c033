"""Records the Python frames that tell in which module, optimizer or data loader an operator runs.

Module hooks would not do: they miss a direct call of `forward`, and change what `torch.compile` compiles.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from time import time_ns
from types import CodeType, FrameType, FunctionType
from typing import Any, Callable, Iterator, NamedTuple

from . import profiler_internals as internals

MOST_NOTICED = 2_000_000  # calls and returns in one call of a benchmark. Summing more up would take a minute
TRIAL_CALLS = 100
COMPREHENSIONS = frozenset(["<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>"])
STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
PROBE = os.path.dirname(os.path.dirname(__file__)) + os.sep

os.register_at_fork(after_in_child=lambda: sys.setprofile(None) if Frames.is_recording else None)  # a loader's worker


class Frame(NamedTuple):
    """A call of a function, or of a compiled kernel. Times are on the clock of torch's profiler."""

    start: int
    end: int
    code: CodeType | str | None  # a kernel has only a name, and the whole call of the benchmark nothing
    is_library: bool  # torch's or Python's
    owner: Any  # the module or the optimizer whose method it is
    noticed: int  # calls and returns of any function while it ran, each of which has cost some time


class Frames:
    """Enter it for each call of a benchmark.

    Of a library's functions, it records those that have a meaning, and those that other code calls. A decorator's
    wrapper is passed over.
    """

    is_recording = False

    def __init__(self, torch: Any, give_up: Callable[[], object], clock: Callable[[], int] = time_ns) -> None:
        """`give_up` is called just before the benchmark starts torch's profiler itself, or makes too many calls."""
        self.finished: list[tuple[Any, ...]] = []
        self.calls = 0
        self.earlier: Any = None  # the profile function
        self.was_stopped = False  # during a call
        self.clock, self.notice = clock, self._noticer(torch, give_up, clock)

    def __enter__(self) -> None:
        self.earlier, Frames.is_recording, self.start = sys.getprofile(), True, self.clock()
        sys.setprofile(self.notice)

    def __exit__(self, *error: object) -> None:
        self.was_stopped |= sys.getprofile() is not self.notice
        if hasattr(self.earlier, "enable"):  # cProfile's, which cannot be called from Python
            self.earlier.enable()
        else:
            sys.setprofile(self.earlier)
        Frames.is_recording = False
        self.finished.append((self.start, self.clock(), None, True, None, 0))
        self.calls += 1

    def __iter__(self) -> Iterator[Frame]:
        return map(Frame._make, self.finished)

    def _noticer(self, torch: Any, give_up: Callable[[], object], clock: Any) -> Any:
        """The function for `sys.setprofile`. It runs at every call and return, so it does little."""
        finished, watched, kernel = self.finished, internals.MEANINGS, internals.KERNEL
        owners, folder = (torch.nn.Module, torch.optim.Optimizer), os.path.dirname(torch.__file__) + os.sep
        origins: dict[str, str] = {}  # by file
        stack: list[tuple[Any, ...]] = [(None, 0, None, False, None, 0)]  # a frame or a kernel, then as in `Frame`
        noticed = 0

        def notice(frame: FrameType, event: str, argument: Any) -> None:
            nonlocal noticed
            noticed = noticed + 1 if len(stack) > 1 else 0
            if noticed > MOST_NOTICED:
                give_up()
            elif event == "call":
                code = frame.f_code
                origin = origins.get(code.co_filename) or origins.setdefault(code.co_filename, _origin(frame, folder))
                is_library, name = origin == "library", code.co_name
                meaning = internals.meaning(code) if is_library and name in watched else ""
                if is_library and not meaning and (stack[-1][3] or code.co_flags & inspect.CO_NESTED):
                    return
                if origin == "probe" or name in COMPREHENSIONS:
                    return
                if meaning == "profiler":
                    give_up()
                is_method = (meaning == "method" or not is_library) and code.co_varnames[:1] == ("self",)
                owner = frame.f_locals.get("self") if is_method else None
                owner = owner if issubclass(type(owner), owners) else None
                stack.append((frame, clock(), code, is_library, owner, noticed))
            elif event == "c_call":
                if stack[-1][3] and getattr(argument, "__name__", "") == kernel:
                    for name, value in frame.f_globals.items():
                        if value is argument:
                            stack.append((argument, clock(), name, True, None, noticed))
                            break
            elif stack[-1][0] is (frame if event == "return" else argument):
                _, start, code, is_library, owner, before = stack.pop()
                finished.append((start, clock(), code, is_library, owner, noticed - before))

        internals.hide_from_dynamo(notice, _origin, internals.meaning)
        return notice


class Overhead(NamedTuple):
    """The nanoseconds that `Frames` adds."""

    of_notice: float  # of any call or return
    of_record: float  # further, to a recorded frame and to its caller


@functools.lru_cache(maxsize=None)
def overhead(torch: Any) -> Overhead:
    frames = Frames(torch, bool)

    def nanoseconds(file: str, around: Any) -> float:
        function = FunctionType(_nothing.__code__.replace(co_filename=file), {})
        trials = []
        for _ in range(5):
            with around:
                start = frames.clock()
                for _ in range(TRIAL_CALLS):
                    function()
                trials.append(frames.clock() - start)
        return min(trials) / TRIAL_CALLS

    plain, noticed = nanoseconds(__file__, contextlib.nullcontext()), nanoseconds(__file__, frames)
    return Overhead(max(noticed - plain, 0) / 2, max(nanoseconds("recorded.py", frames) - noticed, 0) / 2)


def _nothing() -> None:
    pass


def _origin(frame: FrameType, torch_folder: str) -> str:
    """Whether a frame's file is the probe's, a library's, or else the benchmark's. Generated code is a library's."""
    file, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
    if file.startswith(PROBE):
        return "probe"
    is_standard = file.startswith(STANDARD_LIBRARY) and "-packages" + os.sep not in file
    is_torchs = package == "torch" or file.startswith(torch_folder)
    return "library" if is_standard or is_torchs or file.startswith("<") else "benchmark"
