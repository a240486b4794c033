"""Where the time of a benchmark's calls goes."""

from __future__ import annotations

import os
from typing import Any

from .calls import Caller
from .messages import Part, Parts

WAITING = "waiting for the work that the call started"


def profile(caller: Caller, calls: int, rounds: int) -> Parts:
    """By the parts that the benchmark names, or else by function."""
    total_calls = calls * rounds
    if run_step := caller.call.parts:
        steps = [run_step() for _ in range(total_calls)]
        return Parts(
            [Part("", str(name), float(spent) / total_calls) for step in steps for name, spent in step.items()]
        )

    import cProfile

    profiler = cProfile.Profile()
    for _ in range(rounds):
        caller.round(calls, around=profiler)
    parts = [Part(*_file_and_name(entry.code), entry.inlinetime / total_calls) for entry in profiler.getstats()]
    ours = os.path.dirname(__file__) + os.sep, cProfile.__file__
    waits = [Part("", WAITING, part.seconds) for part in parts if part.file.startswith(ours) and "wait" in part.name]
    return Parts([part for part in parts if not part.file.startswith(ours) and "_lsprof" not in part.name] + waits)


def _file_and_name(code: Any) -> tuple[str, str]:
    return ("", code) if isinstance(code, str) else (code.co_filename, getattr(code, "co_qualname", code.co_name))
