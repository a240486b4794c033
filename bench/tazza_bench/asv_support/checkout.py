"""Finds the files on which a project's cases run under asv, and checks that their code comes from there."""

import inspect
import os
import sys
from pathlib import Path
from typing import NamedTuple, Self

from tazza_bench.asv_support import internals
from tazza_bench.project import discovery, tracked
from tazza_gate.system.errors import BadInput


class Checkout(NamedTuple):
    """A project's two folders: the work tree declares the cases, and they run in the measured commit's copy."""

    work_tree: Path  # the project's folder
    folder: Path  # the same folder in the measured commit, or else the work tree again
    package: str = ""  # the name of asv's benchmark folder

    @classmethod
    def of_module(cls, module: str) -> Self:
        """Find the folders for a module in asv's benchmark folder."""
        start = os.environ.get("ASV_CONF_DIR") or inspect.getfile(sys.modules[module])  # unset with `--python=same`
        root = tracked.project_root(Path(start).resolve())
        top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
        measured = internals.measured_checkout()
        return cls(root, measured / root.relative_to(top) if measured else root, module.partition(".")[0])

    def lacks(self, file: str) -> bool:
        """Whether the measured commit is without a file that the work tree names."""
        return self.folder != self.work_tree and not os.path.lexists(self.folder / file)

    def require_own_code(self) -> None:
        """Fail if code under test was loaded from the work tree, since it would be timed under every commit's name."""
        if self.folder == self.work_tree:
            return
        allowed = [self.folder, *discovery.benchmark_paths(self.work_tree)]
        for name, module in list(sys.modules.items()):
            file = inspect.getattr_static(module, "__file__", None)
            if not isinstance(file, str) or name.partition(".")[0] == self.package:
                continue
            if discovery.is_own(file, self.work_tree) and not any(map(Path(file).is_relative_to, allowed)):
                fix = "remove what puts the work tree on sys.path"
                raise BadInput(f"{name} was loaded from {file}, which is not the measured commit's code; {fix}")
