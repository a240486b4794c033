"""Makes asv's site work without a network. Its page loads ten files from CDNs, and shows an error if it cannot.

jQuery, flot and Bootstrap, all under the MIT licence, are copied with their notices from packages of the `asv` extra.
No package has the three small scripts besides, so offline.js does what asv wants of them.
"""

import re
import shutil
from importlib import metadata
from pathlib import Path

FOLDER = "libraries"
OWN_SCRIPT = Path(__file__).with_name("offline.js")
# Patterns of files, by distribution, in the order of loading.
LIBRARIES = {
    "js.jquery": ["jquery-*[0-9].min.js"],
    "js.jquery_flot": [f"jquery.flot{plugin}.js" for plugin in ("", ".time", ".selection", ".categories")],
    "js.bootstrap": ["bootstrap.min.js", "bootstrap.min.css"],
}
FROM_CDN = re.compile(r'<script src="https://[^>]*></script>\s*|<link rel="stylesheet" href="https://[^>]*>\s*')


def bundle(page: Path) -> None:
    """Put the libraries beside the front page of asv's site. If they are not installed, it stays as it is."""
    try:
        files = [_installed(name, pattern) for name, patterns in LIBRARIES.items() for pattern in patterns]
    except metadata.PackageNotFoundError:
        return
    (page.parent / FOLDER).mkdir()
    tags = []
    for file in (*files, OWN_SCRIPT):
        shutil.copyfile(file, page.parent / FOLDER / file.name)
        tag = '<link rel="stylesheet" href="{}">' if file.suffix == ".css" else '<script src="{}"></script>'
        tags.append(tag.format(f"{FOLDER}/{file.name}") + "\n    ")
    before, *rest = FROM_CDN.split(page.read_text("utf-8"))
    page.write_text("".join([before, *tags, *rest]), "utf-8")


def _installed(distribution: str, pattern: str) -> Path:
    for file in metadata.files(distribution) or ():
        if file.match(pattern):
            return Path(file.locate())
    raise metadata.PackageNotFoundError(distribution)
