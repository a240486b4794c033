"""Fills the template, and puts the styles, the scripts and the data into it."""

import base64
import hashlib
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

from tazza_gate.dashboard import charts, names, overview, wording
from tazza_gate.dashboard.commits import Commits, short, shown
from tazza_gate.dashboard.variants import Comparison
from tazza_gate.history import History
from tazza_gate.report import history_wording, html
from tazza_gate.system import figures, text

SCRIPTS = ("series.js", "chart.js", "page.js")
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
    environment = html.environment()
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters.update(short=short, shown=shown, change=figures.change, lines=text.lines)
    commits, script = Commits(subjects or {}, commit_url), "\n".join(map(_source, SCRIPTS))
    return environment.from_string(_source("page.html")).render(
        history=history,
        title=title,
        made=datetime.now(UTC),
        commits=commits,
        asv_site=asv_site if re.fullmatch(r"[\w.][\w./%-]*", asv_site or "") else None,
        runners={runner.name: runner for runner in history.runners if runner.runs},
        labels=names.runners([runner.name for runner in history.runners]),
        data=charts.data(history, commits, comparisons),
        style=_source("page.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        anchor=charts.anchor,
        overview=overview,
        wording=wording,
        others=history_wording.other_changes(history),
        unsettled_heading=history_wording.UNSETTLED,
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
