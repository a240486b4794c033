"""Publishes asv's site and the front page, in one folder that is replaced whole."""

import contextlib
import shutil
from collections.abc import Mapping
from pathlib import Path

from tazza_gate.nightly import asv_internals
from tazza_gate.nightly.measuring import CATALOGUE
from tazza_gate.nightly.project import AsvProject
from tazza_gate.saved import document
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_json, write_text
from tazza_gate.system.scratch import Scratch

ASV_FOLDER = "asv"
FRONT_PAGE = "index.html"


def draft(project: AsvProject, scratch: Scratch, machine: Mapping[str, str]) -> tuple[Path, str | None]:
    """A folder with asv's site in it, and the end of asv's output if that could not be made."""
    folder, view = _beside(project.html_dir, "new"), scratch.folder / "sound"
    folder.mkdir(parents=True)
    _link_sound_results(project.results_dir, view)
    done, log = project.asv(scratch, machine, "publish", results_dir=view, html_dir=folder / ASV_FOLDER)
    return folder, None if done else log


def publish(folder: Path, front_page: str, site: Path) -> None:
    write_text(folder / FRONT_PAGE, front_page)
    old = _beside(site, "old")
    with contextlib.suppress(FileNotFoundError):
        site.rename(old)
    folder.rename(site)
    shutil.rmtree(old, ignore_errors=True)


def _beside(site: Path, purpose: str) -> Path:
    """The name is fixed, so that what a killed run left there is cleared."""
    folder = site.with_name(f".{site.name}.tazza-{purpose}")
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def _link_sound_results(store: Path, view: Path) -> None:
    """`asv publish` stops at some kinds of damage. The history names the files that are left out here."""
    view.mkdir()
    (view / CATALOGUE).symlink_to(store / CATALOGUE)
    for file in store.glob("*/*.json"):
        name = file.parent.name
        if not asv_internals.can_load_result(file):
            continue
        if not (view / name).exists():
            (view / name).mkdir()
            write_json(view / name / "machine.json", _machine(file.parent))
        (view / name / file.name).symlink_to(file)


def _machine(folder: Path) -> dict[str, object]:
    known = {}
    with contextlib.suppress(BadInput):
        known = {key: node.value for key, node in document.load(folder / "machine.json").members().items()}
    return known | {"machine": folder.name, "version": 1}
