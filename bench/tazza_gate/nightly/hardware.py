"""Decides how this machine is described in asv's results, and tells asv's own commands.

asv starts a new graph when any word of the description changes. So an entry that the user has in ~/.asv-machine.json
is used as it stands, and is never written to. To tell such an entry from its own, and a real change of hardware from
another spelling, the nightly keeps what it detected beside the machine's results.
"""

import contextlib
import dataclasses
import os
import platform
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tazza_gate.history import hardware as spelling
from tazza_gate.nightly.asv_internals import AsvMachine
from tazza_gate.saved import document
from tazza_gate.system import machine
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_json

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")  # it names a folder, and is a part of asv's addresses
HARDWARE_KEYS = ("arch", "cpu", "num_cpu", "ram", "gpu")
MACHINE_JSON = "machine.json"  # asv's copy of the description, in the machine's folder of results
LAST_NIGHT = "machine.detected"  # the nightly's, in the same folder. It is JSON, under a suffix that asv passes over
ASV_VERSION = {"version": 1}  # of both of asv's files


Description = dict[str, object]  # as the user may have written it, with keys and numbers of their own


@dataclass(frozen=True)
class _LastNight:
    """What the nightly remembers of the machine."""

    entry: Description  # in ~/.asv-machine.json
    is_own: bool  # the nightly wrote that entry
    detected: dict[str, str]  # on the first night with that entry
    recorded: Description  # with the results


def describe(name: str | None) -> dict[str, str]:
    """Detect this machine, under asv's keys. Details that change from boot to boot are left out."""
    name = _usual_name() if name is None else name
    if not NAME.fullmatch(name) or name == "version" or name.endswith(".json"):
        raise BadInput(f"{name!r:.80} cannot name a machine; give --machine up to 64 letters, digits and `-_.`")
    found = machine.describe()
    gpus = sorted(Counter(found.gpus).items())
    return {
        "machine": name,
        "os": f"{found.system} {'.'.join(found.release.split('.')[:2])}",
        "arch": found.architecture,
        "cpu": found.processor,
        "num_cpu": str(found.cores),
        "ram": f"{float(f'{found.memory_bytes / 1e9:.2g}'):g}GB",
        "gpu": ", ".join(f"{count} x {model}" if count > 1 else model for model, count in gpus) or "none",
    }


def register(detected: dict[str, str], folder: Path, warnings: list[str]) -> AsvMachine:
    """Return the description for tonight's results, and remember it in `folder`, which holds the machine's results.

    If the hardware has changed under an entry of the user's, the results record the change, and the entry stays.
    """
    name, last, stored = detected["machine"], _read_last_night(folder), _read_machine_json(folder)
    try:
        entry, is_own = _update_entry(detected, last, stored)
    except BadInput as error:
        warnings.append(f"asv's own commands will not know this machine: {error}")
        entry, is_own = (last.entry, False) if last and not last.is_own else (_followed(stored, detected), True)

    detected_then = last.detected if last and last.entry == entry and not is_own else detected
    if changed := _changes(detected_then, detected):
        listed = ", ".join(f"{key} is now {value}" for key, value in changed.items())
        warnings.append(f"{name} has changed since you wrote its entry: {listed}; edit ~/.asv-machine.json")
    recorded = {**entry, **changed, "machine": name}
    if last and stored == last.recorded != recorded:
        write_json(folder / MACHINE_JSON, recorded | ASV_VERSION)
    write_json(folder / LAST_NIGHT, dataclasses.asdict(_LastNight(entry, is_own, detected_then, recorded)))
    return recorded


def _update_entry(
    detected: dict[str, str], last: _LastNight | None, stored: Description | None
) -> tuple[Description, bool]:
    """Return the machine's entry, and whether it is the nightly's own. Only then is it brought up to date."""
    entries, name = _read_entries(), detected["machine"]
    entry = entries.get(name)
    if entry and entry != detected and not (last and last.is_own and last.entry == entry):
        return entry, False
    known = None if last and last.is_own and _changes(last.detected, detected) else entry or stored
    if (followed := _followed(known, detected)) != entry:
        write_json(_entries_file(), {**entries, name: followed, **ASV_VERSION})
    return followed, True


def _followed(known: Description | None, detected: dict[str, str]) -> Description:
    """Keep a description if it is only another spelling of what was detected, so that its graphs go on."""
    if known and "cpu" in known and is_same("os", known.get("os"), detected["os"]) and not _changes(known, detected):
        return known
    return {**detected}


def _changes(earlier: AsvMachine, detected: dict[str, str]) -> dict[str, str]:
    """Return the parts of the detected hardware that differ from an earlier description."""
    return {key: detected[key] for key in HARDWARE_KEYS if not is_same(key, earlier.get(key), detected[key])}


def is_same(key: str, one: object, other: object) -> bool:
    """Whether two values of one of asv's keys mean the same. One that is missing contradicts nothing."""
    return not (one and other) or spelling.same(spelling.SOFTWARE if key == "os" else key, str(one), str(other))


def _usual_name() -> str:
    """Name the machine as asv would: for the only entry, or else for the host."""
    with contextlib.suppress(BadInput):
        if len(entries := _read_entries()) == 1:
            return next(iter(entries))
    return platform.node()


def _entries_file() -> Path:
    return Path(os.path.expanduser("~/.asv-machine.json"))


def _read_entries() -> dict[str, Description]:
    """Read ~/.asv-machine.json, by machine. A file that is not fully understood raises BadInput, and so is kept."""
    if not os.path.exists(file := _entries_file()):
        return {}
    root, fix = document.load(file), "correct it, or remove the file"
    if root["version"].value not in (None, ASV_VERSION["version"]):
        raise root["version"].fault("is not the number 1", fix)
    entries = {name: entry for name, entry in (root.value or {}).items() if name != "version"}
    for name, entry in entries.items():
        if not isinstance(entry, dict):
            raise root[name].fault("is not an object", fix)
    return entries


def _read_machine_json(folder: Path) -> Description | None:
    with contextlib.suppress(BadInput):
        members = document.load(folder / MACHINE_JSON).members()
        return {key: node.value for key, node in members.items() if key != "version"}
    return None


def _read_last_night(folder: Path) -> _LastNight | None:
    """Read what the last night remembered. Without it, an entry that differs from the machine counts as the user's."""
    with contextlib.suppress(BadInput, msgspec.ValidationError):
        return msgspec.convert(document.load(folder / LAST_NIGHT).value, _LastNight)
    return None
