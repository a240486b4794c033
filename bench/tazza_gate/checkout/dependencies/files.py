"""What the readers of a commit's dependency files have in common."""

import os
from dataclasses import dataclass
from pathlib import Path

from tazza_gate.checkout.dependencies import requirement
from tazza_gate.checkout.dependencies.requirement import Kind, Markers, Requirement

MAX_BYTES = 50_000_000  # the lock files of the largest public projects have a fifth of this


@dataclass(frozen=True)
class File:
    """A file of one side that may declare dependencies."""

    path: Path
    tree: Path  # the side's export
    work_tree: Path
    markers: Markers

    @property
    def name(self) -> str:
        return os.path.relpath(self.path, self.tree)

    def parse(self, text: str, kind: Kind) -> list[Requirement]:
        return requirement.parse(text, self.markers, kind, self.name)

    def locate(self, place: str, *other_folders: Path) -> str:
        """Turn a URL, or a path from this file's folder, into a URL. A path that git ignores is the work tree's."""
        if "://" in place:
            return place
        relative = os.path.expanduser(place.removeprefix("file:"))
        exported = [Path(os.path.normpath(folder / relative)) for folder in (self.path.parent, *other_folders)]
        folders = (self.work_tree / folder.relative_to(self.tree) for folder in (self.path.parent, *other_folders))
        paths = [*exported, *(Path(os.path.normpath(folder / relative)) for folder in folders)]
        return next(filter(os.path.exists, paths), self.work_tree / os.path.relpath(paths[0], self.tree)).as_uri()
