"""`tazza doctor`: how fit this machine is for timing, and what to change."""

import argparse
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tazza_bench.cli.parsing import BROKEN, Commands
from tazza_gate.system import text
from tazza_gate.system.files import require_writable, write_json

if TYPE_CHECKING:
    from tazza_bench.machine.doctor.diagnosis import Diagnosis

FORMAT = 1
STYLES = {"ok": "", "warning": "yellow", "broken": "red", "absent": "dim", "unknown": "dim"}


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "doctor",
        help="say how noisy this machine is, which backends work, and what to change",
        description=f"Examines this machine, and changes no setting. It exits {BROKEN} if a backend is broken.",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the checks there")
    parser.set_defaults(command=command)


def command(options: argparse.Namespace) -> int:
    from tazza_bench.machine import description, doctor
    from tazza_gate.system.console import Console

    if options.json:
        require_writable(options.json)
    diagnoses, host = list(doctor.examine()), description.basics()
    heading = "tazza {tazza} on Python {python}, {system} {architecture}, {cpu}".format(**host)
    try:
        if options.json:
            checks = [dataclasses.asdict(each) for each in diagnoses]
            write_json(options.json, {"format": FORMAT, "machine": host, "checks": checks})
    finally:
        Console().show((text.line(line), style) for line, style in [(heading, ""), *_lines(diagnoses)])
    return BROKEN if any(each.status == "broken" for each in diagnoses) else 0


def _lines(diagnoses: Sequence["Diagnosis"]) -> Iterator[tuple[str, str]]:
    width = max(len(each.name) for each in diagnoses)
    yield "", ""
    for each in diagnoses:
        yield f"{each.status:9}{each.name:{width}}  {each.summary}", STYLES[each.status]
        if each.remedy:
            yield f"{'':{9 + width}}  -> {each.remedy}", ""
    warnings, broken, unknown = (sum(f.status == each for f in diagnoses) for each in ("warning", "broken", "unknown"))
    yield "", ""
    yield f"{broken} broken, {warnings} warning(s), {unknown} unknown.", "bold"
