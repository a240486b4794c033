"""Puts a new site into asv's `html_dir`, and replaces or removes only what tazza or asv wrote there.

The folder may also hold a CNAME, a repository, links or pages of the user's. A manifest has a digest of each file that
tazza wrote, so one that was edited since counts as the user's. Files are replaced one by one, and the manifest lists
both versions meanwhile, so a kill at any point leaves whole files that the next night still knows.
"""

import contextlib
import dataclasses
import hashlib
import itertools
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Annotated

import msgspec

from tazza_gate import dashboard
from tazza_gate.nightly.damaged import move_aside
from tazza_gate.saved import document
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_json
from tazza_gate.system.text import first_few

MANIFEST = ".tazza-site.json"
FRONT_PAGE = "index.html"
ASV_FOLDER = "asv"
ASV_DATA = re.compile(r"(index|info|regressions|graphs/.+)\.json|regressions\.xml")  # what asv computes from results


@dataclass
class _Manifest:
    files: dict[str, list[str]] = field(default_factory=dict)  # digests of tazza's versions, by path within the folder
    draft: Annotated[str, msgspec.Meta(pattern=r"^\.tazza-draft-[0-9a-f]+\Z")] | None = None  # an unfinished night's


class HtmlDir:
    """Use `drafting` to get a folder, fill that with the site under the names chosen here, and call `publish`."""

    def __init__(self, path: Path, project_name: str, warnings: list[str]) -> None:
        self.path, self.project_name, self.warnings = path, project_name, warnings
        self.manifest = self._read_manifest()
        self._asv_projects: dict[str, object] = {}  # by folder; remembered, since each graph's file asks
        self._asv_page: str | None = None  # the digest of asv's front page, before its scripts are bundled

    @contextlib.contextmanager
    def drafting(self) -> Iterator[Path]:
        """Yield an empty folder for the new site. It lies inside this one, so that files can be renamed out of it."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._remove_draft()
        self.manifest.draft = f".tazza-draft-{secrets.token_hex(8)}"
        self._save_manifest()
        try:
            (self.path / self.manifest.draft).mkdir()
            yield self.path / self.manifest.draft
        finally:
            self._remove_draft()
            self._save_manifest()

    def asv_folder(self) -> str:
        """Name the folder for asv's site: `asv`, unless the user has something of that name."""
        return next(name for name in _names(ASV_FOLDER, "tazza-asv") if self._can_hold_asv_site(name))

    def front_page(self, asv_front_page: Path) -> str:
        """Name the dashboard's file: `index.html`, unless that is the user's. The one from `asv publish` is not."""
        self._asv_page = _digest(asv_front_page)
        name = next(name for name in _names(FRONT_PAGE, "tazza", ".html") if self._can_replace(name, asv_front_page))
        if name != FRONT_PAGE:
            self.warnings.append(f"{FRONT_PAGE} in html_dir is not as tazza wrote it, so the dashboard is {name}")
        return name

    def publish(self, draft: Path, front_page: str, is_complete: bool) -> None:
        """Move the draft's files into place. If it `is_complete`, remove those of tazza's files that it lacks."""
        new = {file.relative_to(draft).as_posix(): file for file in sorted(draft.rglob("*")) if file.is_file()}
        if kept := [name for name, file in new.items() if name != front_page and not self._can_replace(name, file)]:
            self.warnings.append(f"{len(kept):,} file(s) in html_dir are not tazza's, and were kept: {first_few(kept)}")
        digests = {name: _digest(new[name]) for name in new.keys() - kept}
        for name, digest in digests.items():
            self.manifest.files[name] = [version for version in (_digest(self.path / name), digest) if version]
        self._save_manifest()

        for name in sorted(digests, key=lambda name: name == front_page):  # it links to the others, so it comes last
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            new[name].replace(self.path / name)
            del self.manifest.files[name][:-1]
        for name in self.manifest.files.keys() - new.keys() if is_complete else ():
            self._remove(name)

    def _can_replace(self, name: str, template: Path) -> bool:
        """Whether nothing of the user's would be lost. `template` is a file that asv has just written."""
        file = self.path / name
        if not self._is_in_plain_folders(name):
            return False
        if not os.path.lexists(file):
            return True
        if not (digest := _digest(file)):
            return False
        if digest in (*self.manifest.files.get(name, ()), _digest(template), self._asv_page):
            return True
        folder, _, within = name.partition("/")
        if within:  # asv's data differs from night to night, and asv's own commands may have written it
            return bool(ASV_DATA.fullmatch(within)) and self._is_asv_site(folder)
        return name not in self.manifest.files and dashboard.is_page(file)

    def _can_hold_asv_site(self, name: str) -> bool:
        folder = self.path / name
        if not os.path.lexists(folder):
            return True
        is_listed = any(listed.startswith(f"{name}/") for listed in self.manifest.files)
        return folder.is_dir() and not folder.is_symlink() and (is_listed or self._is_asv_site(name))

    def _is_asv_site(self, name: str) -> bool:
        """Whether asv has published this project in the folder."""
        if name not in self._asv_projects:
            self._asv_projects[name] = None
            with contextlib.suppress(BadInput):
                if document.load(self.path / name / "info.json")["asv-version"].value:
                    self._asv_projects[name] = document.load(self.path / name / "index.json")["project"].value
        return self._asv_projects[name] == self.project_name

    def _remove(self, name: str) -> None:
        """Forget a file, and remove it with the folders that it leaves empty, unless it was edited."""
        if self._is_in_plain_folders(name) and _digest(self.path / name) in self.manifest.files[name]:
            (self.path / name).unlink()
            with contextlib.suppress(OSError):
                for folder in PurePosixPath(name).parents[:-1]:
                    (self.path / folder).rmdir()
        del self.manifest.files[name]

    def _is_in_plain_folders(self, name: str) -> bool:
        """Whether the way to the file stays inside html_dir, and passes through no link and no other file."""
        parent = self.path / os.path.dirname(name)
        if os.path.realpath(parent) != os.fspath(parent) or not parent.is_relative_to(self.path):
            return False
        return all(folder.is_dir() or not folder.exists() for folder in (parent, *parent.parents))

    def _read_manifest(self) -> _Manifest:
        if not os.path.lexists(file := self.path / MANIFEST):
            return _Manifest()
        try:
            return msgspec.convert(document.load(file).value, _Manifest)
        except (BadInput, msgspec.ValidationError):
            self.warnings.append(f"{file} is damaged, and is now {move_aside(file).name}")
            return _Manifest()

    def _save_manifest(self) -> None:
        write_json(self.path / MANIFEST, dataclasses.asdict(self.manifest))

    def _remove_draft(self) -> None:
        if self.manifest.draft:
            shutil.rmtree(self.path / self.manifest.draft, ignore_errors=True)
        self.manifest.draft = None


def _names(usual: str, other: str, suffix: str = "") -> Iterator[str]:
    yield from (usual, f"{other}{suffix}")
    yield from (f"{other}-{number}{suffix}" for number in itertools.count(2))


def _digest(file: Path) -> str | None:
    """Hash a plain file. Anything else, such as a link, is never tazza's."""
    if file.is_symlink() or not file.is_file():
        return None
    return hashlib.sha256(file.read_bytes()).hexdigest()
