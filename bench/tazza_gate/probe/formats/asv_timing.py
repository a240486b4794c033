"""Turns asv's `time_` and `timeraw_` benchmarks, with their settings, into calls for the gate to time."""

from __future__ import annotations

import ast
import functools
import os
import sys
import textwrap
import timeit
from typing import Any, Callable

from ..calls import Call
from ..messages import Counts, Limits
from .asv_discovery import Benchmark
from .asv_endings import Ended, failure

# asv's own defaults.
WARM_UP_SECONDS = {"pypy": 1.0, "graalpy": 5.0}.get(sys.implementation.name, 0.1)
SAMPLES = 5  # in one process
SAMPLED_SECONDS = 0.1  # in all of a quick benchmark's samples

RAW_TIMER = """
import sys, timeit
statement, setup, number = eval(sys.stdin.read())
seconds = timeit.timeit(statement, setup, number=number)
with open(sys.argv[1], "w") as file:
    file.write(repr(seconds / number))
"""


def timed_call(benchmark: Benchmark, arguments: tuple[Any, ...], set_up_again: Callable[[], None]) -> Call:
    """The call of a `time_` benchmark that has been set up: a setup may change the settings."""
    has_setup, declared = bool(benchmark.hooks("setup")), int(benchmark.setting("number", 0))
    asked = _asked(benchmark, declared or int(has_setup))
    is_single = asked == Counts(1, 1, 0)
    needs_setup = not is_single and (has_setup or bool(declared and benchmark.hooks("teardown")))
    if needs_setup and isinstance(asked, Counts):
        asked = Counts(asked.rounds * asked.calls, 1, 0)
    timer = benchmark.setting("timer", timeit.default_timer)
    return Call(
        benchmark.function,
        arguments,
        setup=set_up_again if needs_setup else None,
        asked=asked,
        disable_gc=True,
        clock=None if timer is timeit.default_timer else timer,
        ignores_result=True,
    )


def raw_call(benchmark: Benchmark, arguments: tuple[Any, ...]) -> Call:
    """The call of a `timeraw_` benchmark. Its clock moves by the time that the code takes in a new interpreter."""
    number = max(int(benchmark.setting("number", 1)), 1)
    variables = {str(name): str(value) for name, value in benchmark.setting("env", {}).items()}
    source, now = functools.partial(benchmark.function, *arguments), [0.0]

    def run() -> None:
        now[0] += _seconds_in_new_interpreter(source(), number, variables)

    asked = Limits(SAMPLED_SECONDS, least_rounds=1, warm_up_calls=1)  # the first call compiles what is imported
    return Call(run, asked=asked, clock=lambda: now[0], ignores_result=True, parts=dict)  # it cannot be profiled


def _asked(benchmark: Benchmark, number: int) -> Counts | Limits:
    """The calls that asv would make, if a sample has `number` calls. At 0, asv finds a number by trial."""
    seconds = float(benchmark.setting("warmup_time", -1))
    if seconds:
        return Limits(seconds if seconds > 0 else WARM_UP_SECONDS, least_rounds=1, warm_up_calls=sys.maxsize)
    if not number:  # its trial calls are a warm-up
        return Limits(SAMPLED_SECONDS, least_rounds=1, warm_up_calls=1)
    repeat = benchmark.setting("repeat", 0)
    most = repeat[1] if isinstance(repeat, (list, tuple)) else repeat
    return Counts(int(most) or SAMPLES, number, 0)


def _seconds_in_new_interpreter(source: str | tuple[str, str], number: int, variables: dict[str, str]) -> float:
    import subprocess
    import tempfile

    statement, setup = map(_as_asv_reads, source if isinstance(source, tuple) else (source, ""))
    with tempfile.NamedTemporaryFile("r") as answer:
        done = subprocess.run(
            [sys.executable, "-c", RAW_TIMER, answer.name],
            input=ascii((statement, setup, number)).encode(),
            env={**os.environ, **variables},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        if seconds := answer.read():
            return float(seconds)
    output = done.stderr.decode(errors="replace").strip()
    raise Ended(failure(output.rpartition("\n")[2] or f"its code exited with {done.returncode}", output))


def _as_asv_reads(code: str) -> str:
    """asv puts the code between quotes in a script, so its backslashes are read twice."""
    escaped = textwrap.dedent(code).replace('"""', r"\"\"\"")
    return str(ast.literal_eval(f'"""{escaped}\n"""'))
