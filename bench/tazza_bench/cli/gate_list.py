"""Prints what `tazza gate --list` finds. A line that is no benchmark's name starts with `#`, so a pipe can drop it."""

import math
import sys

from tazza_gate.paired.overview import Overview
from tazza_gate.paired.schedule import usual_seconds
from tazza_gate.system import text


def show(found: Overview) -> None:
    formats = ", ".join(f"{name}: {count:,}" for name, count in found.formats.items())
    lines = [f"# Python: {found.python.program} ({found.python.version})", f"# Formats: {formats or 'none'}"]
    lines += [f"\\{name}" if name.startswith("#") else name for name in found.names]
    lines += _estimate(found)
    print(text.escape_workflow_commands("\n".join(map(text.line, lines))), flush=True)
    for warning in found.warnings:
        print(text.escape_workflow_commands(f"tazza: warning: {text.line(warning)}"), file=sys.stderr)


def _estimate(found: Overview) -> list[str]:
    least, most = usual_seconds(count := len(found.names))
    number = f"{'' if found.is_whole else 'At least '}{count:,} benchmark{'s' * (count != 1)}"
    after = ", after the builds" * found.needs_build
    lines = [f"# {number}. Estimated time: {_duration(least)} to {_duration(most)}{after}; slow calls add to that"]
    if most > found.budget:
        lines.append(f"# A wide change may need more than the budget of {found.budget:g} s; see --budget and --shard")
    return lines


def _duration(seconds: float) -> str:
    return f"{math.ceil(seconds)} s" if seconds < 120 else f"{math.ceil(seconds / 60):,} min"
