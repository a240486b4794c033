"""What a build makes, saved in a folder from which any side with the same sources can have it.

That is the installed project, and whatever the build did to the export, such as generated files and extensions.
"""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tazza_gate.checkout.build import place
from tazza_gate.checkout.builder import wheel
from tazza_gate.checkout.side import Side

MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # how macOS's binaries start. They are signed, so they must stay


class Export:
    """A side's export, in which builds run."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self.backup = side.folder / "before the build"
        self.before: dict[Path, tuple[int, ...]] = {}  # empty until a build starts

    def reset(self) -> None:
        """Get ready for a build. What an earlier one did is undone, or it would be taken to be up to date."""
        tree = self.side.tree
        if self.before:
            found = {path: _state(path) for path in _walk(tree)}
            for path in reversed(found):
                if path not in self.before:
                    shutil.rmtree(path) if _is_folder(path) else path.unlink()
            for file in self.side.files if self.backup.exists() else ():
                if found.get(tree / file) != self.before.get(tree / file):
                    place(self.backup / file, tree / file)
        self.before = {path: _state(path) for path in _walk(tree)}

    def back_up(self) -> None:
        """Let `reset` also bring back the files that a build changes or removes. Otherwise it only removes new ones."""
        if not self.backup.exists():
            shutil.copytree(self.side.tree, self.backup, symlinks=True, copy_function=shutil.copy)

    def save(self, built: Path, output: Path) -> None:
        """Fill `output` with the wheel that was `built`, and with the changes to the export."""
        tree = self.side.tree
        wheel.unpack(built, output / "site")
        (output / "tree").mkdir()
        for path in _walk(tree):
            if self.before.get(path) != _state(path) and not _is_in_cache_folder(path, tree):
                copy = output / "tree" / path.relative_to(tree)
                copy.mkdir(parents=True, exist_ok=True) if _is_folder(path) else place(path, copy)
        removed = [file for file in self.side.files if not os.path.lexists(tree / file)]
        (output / "notes.json").write_text(json.dumps([str(self.side.folder), removed]))

    def restore(self, output: Path) -> None:
        """Make the side as it would be after the build in `output`, with its own folder in place of that build's."""
        side = self.side
        built_in, removed = json.loads((output / "notes.json").read_text())
        if self.before:
            self.reset()
        for file in removed:
            (side.tree / file).unlink(missing_ok=True)
        for part, target in ((output / "site", side.site), (output / "tree", side.tree)):
            for path in _walk(part):
                _relocate(path, target / path.relative_to(part), built_in, str(side.folder))


def _relocate(source: Path, copy: Path, old: str, new: str) -> None:
    """Copy a file, with one path in it replaced by another. They are of one length, so binaries stay sound."""
    if _is_folder(source):
        copy.mkdir(parents=True, exist_ok=True)
        return
    place(source, copy)
    if copy.is_symlink():
        copy.unlink()
        copy.symlink_to(os.readlink(source).replace(old, new))
    elif old != new and os.fsencode(old) in (content := source.read_bytes()) and not content.startswith(MACH_O):
        copy.unlink()  # it may be read-only
        copy.write_bytes(content.replace(os.fsencode(old), os.fsencode(new)))
        shutil.copymode(source, copy)


def _walk(top: Path) -> Iterator[Path]:
    """All in a folder but its repository, each folder before its content."""
    for folder, folders, files in os.walk(top):
        folders[:] = [each for each in folders if Path(folder, each) != top / ".git"]
        yield from (Path(folder, each) for each in folders + files)


def _state(path: Path) -> tuple[int, ...]:
    """What any write to a file changes."""
    status = path.lstat()
    return () if _is_folder(path) else (status.st_ino, status.st_size, status.st_mode, status.st_ctime_ns)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_in_cache_folder(path: Path, tree: Path) -> bool:
    """Whether a file is bytecode, or in a folder that its tool marks as a cache, as Cargo does `target`."""
    folders = [each for each in (path, *path.parents) if tree in each.parents]
    return any(each.name == "__pycache__" or (each / "CACHEDIR.TAG").exists() for each in folders)
