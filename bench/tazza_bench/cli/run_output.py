"""What `tazza run` and `tazza profile` print."""

import contextlib
import functools
import io
import logging
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tazza_bench.core.messages import EngineMessages
from tazza_bench.core.record import rate, where
from tazza_bench.machine import gpu_timing
from tazza_bench.running.events import QUIET_SECONDS, Progress, RankLayout, RunResult, Scaling, Start
from tazza_bench.running.percentiles import PERCENTS, steps_needed
from tazza_gate.system.files import write_json
from tazza_gate.system.units import scaled

if TYPE_CHECKING:
    from tazza_bench.profiling.profile import Profile

NARROWEST = 60  # columns; a profile's figures alone take nearly that many


def show_note(note: str) -> None:
    print(f"tazza: note: {note}", file=sys.stderr)


def show_profile(profile: "Profile", every_row: bool = False) -> None:
    from tazza_bench.profiling import terminal
    from tazza_gate.system.console import Console

    console = Console()
    console.show((line, "") for line in terminal.lines(profile, max(console.width, NARROWEST), every_row))


@dataclass(frozen=True)
class Printer:
    """Prints the events of a run, and writes its result to the file of --json."""

    json: Path | None

    @contextlib.contextmanager
    def preparing(self) -> Iterator[None]:
        """Show the engine's messages, such as what it compiles, and say so if preparing takes long."""
        stream = sys.stderr or io.StringIO()  # None if it was closed
        write = functools.partial(print, end="", file=stream, flush=True)
        reminder = threading.Timer(QUIET_SECONDS, logging.getLogger("tazza").info, ["still preparing the workload"])
        with EngineMessages(write, stream.isatty, "tazza: {}\n").shown():
            try:
                reminder.start()
                yield
            finally:
                reminder.cancel()

    def started(self, start: Start) -> None:
        for note in start.notes:
            show_note(note)
        case, ranks = f"{start.scenario.name}[{start.scenario.case_name}]", start.ranks
        threads = start.workload.known_threads
        place = f"{where(start.target, threads)}, {start.machine}" if start.scenario.follows_target else start.machine
        if runtime := start.workload.runtime:
            place = f"{runtime.name} {runtime.version}, {start.target.device}, {threads} thread(s), {start.machine}"
        if ranks:
            print(f"{case} on {ranks.count} rank(s) over {ranks.library}, on {ranks.machines} machine(s)")
        print(f"Each rank: {place}" if ranks else f"{case} on {place}", flush=True)

    def progressed(self, progress: Progress) -> None:
        speed = rate(progress.items_per_second, progress.unit)
        loss = "" if progress.loss is None else f", loss {progress.loss:.4g}"
        left = f", about {_duration(progress.seconds_left)} left" if progress.seconds_left >= 1 else ""
        print(f"  step {progress.steps_done:,} of {progress.steps:,}: {speed}{loss}{left}", flush=True)

    def profiled(self, profile: "Profile") -> None:
        show_profile(profile)
        print()

    def finished(self, result: RunResult) -> None:
        if result.scaling and result.start.ranks:
            print(*_scaling_lines(result.scaling, result.start.ranks, result.start.workload.unit), sep="\n")
        print(*_result_lines(result), sep="\n", flush=True)
        if self.json:
            write_json(self.json, result.to_json())


def _result_lines(result: RunResult) -> Iterator[str]:
    workload, median, losses = result.start.workload, result.median_seconds, result.losses
    batches = f" of {workload.batches} batches" if workload.batches > 1 else ""
    flops = f", {scaled(workload.flops / median, 'FLOP/s')}" if workload.flops else ""
    yield f"Median step{batches}: {scaled(median, 's')}, {rate(workload.items / median, workload.unit)}{flops}"
    if line := _percentiles_line(result):
        yield line
    if (clocks := result.clocks) and clocks["sm_mhz"]:
        yield "GPU clocks: {sm_mhz:.0f} of at most {max_sm_mhz} MHz, and {memory_mhz:.0f} MHz for memory".format(
            **clocks
        )
    yield from (f"Warning: {warning}" for warning in (gpu_timing.warnings(clocks) if clocks else ()))
    if losses:
        yield f"Loss: {losses[0]:.4g} at the first step, and {losses[-1]:.4g} at the last, counting the warm-up"
    memory = "GPU memory" if result.start.target.is_gpu and workload.programs else "memory"
    if framework := workload.framework:
        memory, threads = "memory in tensors", f", {framework.threads} thread(s)" * bool(framework.threads)
        yield f"It ran on {framework.name} {framework.version}, {framework.device}{threads}"
    peak = "" if workload.peak_bytes is None else f"Peak {memory}: {scaled(workload.peak_bytes, 'B')}. "
    yield peak + ("The result was checked." if workload.check else "The result was not checked: give Step a `check`.")
    value, unit = result.metric
    yield f"Over all {result.steps:,} step(s): {f'{value:,.0f}' if value >= 1000 else f'{value:.4g}'} {unit}"


def _percentiles_line(result: RunResult) -> str:
    """The percentiles that the run has the samples for, and what the next one would take."""
    if result.calls > 1:
        return f"No percentiles: so quick a step is timed in groups of {result.calls:,}"
    known = result.percentile_seconds
    figures = ", ".join(f"{percent}th {scaled(seconds, 's')}" for percent, seconds in known.items())
    lacking = [f" (the {each}th takes {steps_needed(each)} steps)" for each in PERCENTS if each not in known]
    return figures and f"Percentiles of a step: {figures}{''.join(lacking[:1])}"


def _duration(seconds: float) -> str:
    """An estimate, in a unit that does not make it look exact."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _scaling_lines(scaling: Scaling, ranks: RankLayout, unit: str) -> Iterator[str]:
    seconds, speed = scaled(scaling.single_median_seconds, "s"), rate(scaling.single_items_per_second, unit)
    yield f"Median step of rank 0 alone: {seconds}, {speed}"
    spread = f"from only {scaling.turns} turn(s)"
    if quartiles := scaling.efficiency_quartiles:
        spread = f"half of the {scaling.turns} turns gave {quartiles[0]:.0%} to {quartiles[1]:.0%}"
    yield f"Scaling efficiency{' on shared cores' * ranks.share_cores}: {scaling.efficiency:.0%} ({spread})"
    if ranks.share_cores:
        yield "  The ranks' threads outnumber the physical cores, so this does not show how training scales."
