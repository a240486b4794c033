"""Makes the site: the dashboard as its front page, and asv's own site in a folder below that."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

from tazza_gate.nightly import asv_internals, catalogue, offline
from tazza_gate.nightly.hardware import ASV_VERSION, MACHINE_JSON
from tazza_gate.nightly.html_dir import FRONT_PAGE, HtmlDir
from tazza_gate.nightly.project import AsvProject
from tazza_gate.nightly.summary import NightSummary
from tazza_gate.saved import document
from tazza_gate.saved.naming import StoreName
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_json, write_text
from tazza_gate.system.scratch import Scratch


def publish(
    project: AsvProject, scratch: Scratch, front_page: Callable[[str | None], str], summary: NightSummary
) -> None:
    """Write the site into html_dir, and note in `summary` where it is and what went wrong.

    `front_page` draws the dashboard, given the link to asv's site if there is one.
    """
    readable = scratch.folder / "readable results"
    _link_readable_results(project.results_dir, readable)
    try:
        html_dir = HtmlDir(project.html_dir, project.name, summary.warnings)
        with html_dir.drafting() as draft:
            asv_folder = html_dir.asv_folder()
            # asv empties the folder that it publishes to, so it never gets the user's.
            is_complete, log = project.asv(scratch, "publish", results_dir=readable, html_dir=draft / asv_folder)
            if not is_complete:
                summary.errors.append(f"asv could not publish its site\n{log}")
            name = html_dir.front_page(draft / asv_folder / FRONT_PAGE)  # it knows asv's page as asv writes it
            if is_complete and (draft / asv_folder).exists():
                offline.bundle(draft / asv_folder / FRONT_PAGE)
            write_text(draft / name, front_page(f"{asv_folder}/{FRONT_PAGE}" if is_complete else None))
            html_dir.publish(draft, name, is_complete)
    except OSError as error:
        raise BadInput(f"cannot write the site in {project.html_dir}: {error.strerror}; check html_dir") from None
    summary.site = str(project.html_dir / name)


def _link_readable_results(results_dir: Path, readable: Path) -> None:
    """Fill a new folder with links to the results that asv can read, since `asv publish` stops at some damage.

    The history names the files that are left out.
    """
    readable.mkdir()
    (readable / catalogue.FILE).symlink_to(results_dir / catalogue.FILE)
    cases: dict[StoreName, None] = {}
    for file in sorted(results_dir.glob("*/*.json")):
        if (parameters := asv_internals.parameters_in(file)) is None:
            continue
        if not (folder := readable / file.parent.name).exists():
            folder.mkdir()
            write_json(folder / MACHINE_JSON, _machine_json(file.parent))
        (folder / file.name).symlink_to(file)
        cases |= dict.fromkeys(catalogue.own_cases(parameters))
    _restore_catalogue(results_dir / catalogue.FILE, cases)


def _restore_catalogue(file: Path, cases: Iterable[StoreName]) -> None:
    """List again what only tazza measures. `asv run` rewrites the list with the benchmarks that asv itself finds."""
    with contextlib.suppress(BadInput):  # asv's failure to publish will name it
        listed = {name: node.value for name, node in document.load(file).members().items()}
        if (restored := catalogue.restored(listed, cases)) != listed:
            write_json(file, restored)


def _machine_json(folder: Path) -> dict[str, object]:
    """Read a machine's description, or make the least that asv needs if it is missing or damaged."""
    described = {}
    with contextlib.suppress(BadInput):
        described = {key: node.value for key, node in document.load(folder / MACHINE_JSON).members().items()}
    return described | {"machine": folder.name} | ASV_VERSION
