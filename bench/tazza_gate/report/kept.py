"""Keeps the whole report of a large suite for which no file was asked, since the terminal shows only a part of it."""

import os
from datetime import UTC, datetime
from pathlib import Path

import platformdirs

from tazza_gate.report import html
from tazza_gate.result import Result
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_text

MOST_KEPT = 10  # enough to look back over a morning's gates, in a few megabytes


def keep(result: Result) -> Path | None:
    """Write the page into the cache, and remove the oldest ones. It gives None if the cache cannot be written."""
    try:
        folder = Path(os.environ.get("TAZZA_CACHE_DIR") or platformdirs.user_cache_dir("tazza"), "reports")
        path = folder / f"report-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.html"
        folder.mkdir(parents=True, exist_ok=True)
        write_text(path, html.render(result))
        for old in sorted(folder.glob("report-*.html"))[:-MOST_KEPT]:
            old.unlink(missing_ok=True)
    except (OSError, BadInput, RuntimeError):  # the last, if the user has no home folder
        return None
    return path
