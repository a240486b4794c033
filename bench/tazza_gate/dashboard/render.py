"""Fills the template, and puts the styles, the scripts and the data into it."""

import base64
import hashlib
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

from tazza_gate.dashboard import charts, links, names, overview, packing, wording
from tazza_gate.dashboard.commits import Commits, short, shown
from tazza_gate.dashboard.variants import Comparison
from tazza_gate.history import History
from tazza_gate.report import history_wording, html
from tazza_gate.system import figures

SCRIPTS = (  # in the order in which they run; they share one scope
    *("dom", "figures", "data", "runs", "address"),
    *("frame", "drawing", "readout", "plot"),
    *("cards", "front", "stretch", "large", "estimate", "compare", "page"),
)
STYLES = ("page", "front", "chart", "compare")
SIGNATURE = b'<meta name="generator" content="tazza">'


def page(
    history: History,
    *,
    title: str,
    subjects: Mapping[str, str] | None = None,
    commit_url: str | None = None,
    asv_site: str | None = None,
    comparisons: Sequence[Comparison] = (),
) -> str:
    """Return the dashboard's HTML.

    A commit's hash is appended to `commit_url`. There is no link unless that is http(s), or `asv_site` relative.
    """
    import jinja2

    environment = html.environment()
    environment.loader = jinja2.PackageLoader("tazza_gate.dashboard")
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False, "default": vars}
    environment.filters.update(short=short, shown=shown, change=figures.change)
    commits = Commits(subjects or {}, commit_url)
    script = "\n".join(['"use strict";', *(_source(f"scripts/{name}.js") for name in SCRIPTS)])
    return environment.get_template("page.html").render(
        history=history,
        title=title,
        made=datetime.now(UTC),
        commits=commits,
        asv_site=asv_site if re.fullmatch(r"[\w.][\w./%-]*", asv_site or "") else None,
        runners={runner.name: runner for runner in history.runners if runner.runs},
        labels=names.runners([runner.name for runner in history.runners]),
        data=charts.data(history, commits, comparisons),
        run_keys={runner.name: packing.keys(runner.runs) for runner in history.runners},
        style="\n".join(_source(f"styles/{name}.css") for name in STYLES),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        links=links,
        overview=overview,
        wording=wording,
        history_wording=history_wording,
    )


def is_page(path: Path) -> bool:
    """Say whether the file is a dashboard."""
    try:
        with path.open("rb") as file:
            start = file.read(200)
    except OSError:
        return False
    return start.startswith(b"<!doctype html>") and SIGNATURE in start


def _source(name: str) -> str:
    return files("tazza_gate.dashboard").joinpath(name).read_text(encoding="utf-8")
