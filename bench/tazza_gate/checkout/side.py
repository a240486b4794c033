"""One side of the comparison, and the proof that its processes load its code."""

import functools
import os
import pkgutil
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tazza_gate.checkout import build
from tazza_gate.checkout.compile_caches import CompileCaches
from tazza_gate.checkout.environment import Environment, View
from tazza_gate.checkout.imports import COMMAND, ImportLog, Loaded
from tazza_gate.checkout.interpreter import Interpreter, user_paths
from tazza_gate.system.errors import Broken
from tazza_gate.system.scratch import Scratch

INSTALLED = ("/site-packages/", "/dist-packages/")
PROJECT_FILES = ("pyproject.toml", "setup.py")


@dataclass
class Side:
    name: str  # "base" or "head": of one length, since even the length of a path can shift a timing
    python: Interpreter
    work_tree: Path
    scratch: Scratch
    start: Path  # the folder that the gate was run in, from the repository's root
    paths: list[Path] = field(default_factory=list)  # searched first for imports
    files: list[str] = field(default_factory=list)  # as exported
    missing_submodules: dict[str, str] = field(default_factory=dict)  # the commit of each, by its path
    differing: Collection[str] = ()  # from the other side's
    loaded: set[str] = field(default_factory=set)  # the files that its processes have imported
    own_modules: list[str] = field(default_factory=list)  # the top-level ones in `paths`
    is_listed: bool = False  # its suite has been listed, so its processes now import only what benchmarks need
    asv_package: str | None = None  # the folder that an asv suite measures, from the repository's root
    asv_config: Path | None = None  # a file in the work tree, to use in place of the side's own
    fixed_versions: Collection[str] = ()  # distributions that stay as installed, whatever the side asks for
    after_imports: Callable[[], None] = lambda: None  # called when its processes have tried further imports

    @functools.cached_property
    def imports(self) -> ImportLog:
        return ImportLog(self.folder / "imports")

    @property
    def environment(self) -> Environment:
        return Environment(self.folder / "environment", self.python)

    @property
    def site(self) -> Path:
        """Where the project is installed, if it is built."""
        return self.folder / "site"

    @property
    def packages(self) -> Path:
        """Where its own versions of dependencies are."""
        return self.folder / "packages"

    @functools.cached_property
    def folder(self) -> Path:
        return self.scratch.folder / self.name

    @functools.cached_property
    def tree(self) -> Path:
        return self.folder / "tree" / self.work_tree.name

    @functools.cached_property
    def cwd(self) -> Path:
        return self.tree / self.start

    @property
    def project(self) -> Path:
        around = [self.tree / each for each in (self.start, *self.start.parents)]
        return next(filter(_is_project, around), self.tree)

    @property
    def package(self) -> Path:
        """The folder to build: the project's, unless an asv suite names another, or the gate was run beside that."""
        if self.asv_package is None or (self.asv_package == "." and build.is_package(self.project)):
            return self.project
        return self.tree / self.asv_package

    def compile_caches(self, name: str) -> CompileCaches:
        return CompileCaches(self.folder / "compiled" / name)

    def list_files(self) -> None:
        """Note the exported files, and turn links into the work tree into links within the export."""
        for folder, folders, files in os.walk(self.tree):
            for path in (Path(folder, each) for each in folders + files):
                if path.is_symlink() and (target := self.counterpart(path.readlink())):
                    path.unlink()
                    path.symlink_to(os.path.relpath(target, folder))
                if path.is_symlink() or path.is_file():
                    self.files.append(path.relative_to(self.tree).as_posix())
        self.cwd.mkdir(parents=True, exist_ok=True)
        (self.folder / "temporary").mkdir()

    def find_paths(self, source_paths: Sequence[str]) -> None:
        """Find the folders to import the project from, once it is built, and set up the side's processes."""
        site = self.site
        built = list(build.merge(site, self.tree, self.files))
        editable = filter(None, map(self.counterpart, self.python.search_path))
        paths = [*(self.project / each for each in source_paths), *built, site, *editable]
        guesses = [self.cwd, self.project, self.package, self.tree]
        for src in (self.project / "src", self.package / "src"):
            if not (src / "__init__.py").exists() and _modules([src]).isdisjoint(sys.stdlib_module_names):
                guesses.append(src)
        self.paths = [each for each in dict.fromkeys(paths + guesses) if each.is_dir()]
        self.own_modules = sorted(_modules(self.paths) - sys.stdlib_module_names)
        self.packages.mkdir()
        self.paths.append(self.packages)
        self.write_environment()

    def write_environment(self, replaced: Collection[str] = (), hidden: Collection[str] = ()) -> None:
        """Set up the side's processes. They take the modules `replaced` from `packages`, and lack `hidden`."""
        self.imports.clear()
        own = {*self.own_modules, *(module.partition(".")[0] for module in replaced)}
        view = View(self.paths, own, set(hidden) - set(self.own_modules), [self.site / "bin", self.packages / "bin"])
        self.environment.write(view, self.work_tree, self.imports.file)

    def end_listing(self) -> None:
        """Forget what was imported to list the suite. That includes all its tests, not only the benchmarks."""
        self.imports.clear()
        self.loaded.clear()
        self.is_listed = True

    def has_module(self, name: str) -> bool:
        """Whether any file or folder of the export has the name of a top-level module."""
        return name in self.own_modules or any(f"/{name}/" in f"/{file.removesuffix('.py')}/" for file in self.files)

    def is_own_file(self, file: str) -> bool:
        """Whether a file that a process names holds the project's code, and not a dependency's or Python's."""
        if file.startswith("<"):
            return file == COMMAND
        return not os.path.isabs(file) or file.startswith((f"{self.tree}/", f"{self.site}/"))

    def moved(self, argument: str) -> str:
        """One of pytest's arguments, with paths into the work tree turned into this side's."""
        path, colons, test = argument.partition("::")
        if os.path.isabs(path) and (inside := self.counterpart(Path(path).resolve())):
            return f"{inside}{colons}{test}"
        return argument.replace(f"{self.work_tree}/", f"{self.tree}/")

    def counterpart(self, path: Path) -> Path | None:
        """Where a path in the user's work tree lies in this side. An environment kept there is not part of it."""
        prefix = self.python.prefix
        in_environment = (
            prefix != self.work_tree and prefix.is_relative_to(self.work_tree) and path.is_relative_to(prefix)
        )
        if not path.is_relative_to(self.work_tree) or in_environment or any(each in f"{path}/" for each in INSTALLED):
            return None
        return self.tree / path.relative_to(self.work_tree)

    def variables(self, seed: int) -> dict[str, str]:
        """The variables of the environment in which the side's measured process starts."""
        paths = [self.environment.startup, *self.paths, *(self.counterpart(each) or each for each in user_paths())]
        programs = [self.environment.scripts, self.python.program.parent, os.environ.get("PATH", os.defpath)]
        return {
            "PYTHONPATH": os.pathsep.join(map(str, dict.fromkeys(paths))),
            "PATH": os.pathsep.join(map(str, programs)),
            "TMPDIR": str(self.folder / "temporary"),
            "PWD": str(self.cwd),
            "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", str(seed)),
            "PYTHONDONTWRITEBYTECODE": "",  # every process would compile the project again
            "TORCH_EXTENSIONS_DIR": str(self.folder / "extensions"),  # PyTorch tells those apart by their names alone
            "TORCH_WARM_POOL": "0",  # or inductor's workers would start beside timed calls, even with nothing to do
            "ORT_DISABLE_TELEMETRY": "1",  # or ONNX Runtime would start to upload in every process
        }

    def verify(self, modules: Mapping[str, str]) -> None:
        """Check where the side's processes found their modules. `modules` are the measured process's own report."""
        known = len(self.imports)
        new = self.imports.read(map(Loaded._make, modules.items()))
        for name, file in sorted(new):
            path = _resolved(self.cwd, file)
            if path.is_relative_to(self.scratch.folder):
                self.loaded.add(os.path.relpath(path, self.tree))
            elif name.partition(".")[0] in self.own_modules or self.counterpart(path) or self._is_copy(name, path):
                fix = "Remove what puts that folder on sys.path, or list the sources' folder in `source_paths`."
                raise Broken(f"{self.name} loaded {name} from {path}, which is not its own commit's code. {fix}")
        if len(self.imports) > known:
            self.after_imports()

    def _is_copy(self, module: str, path: Path) -> bool:
        """Whether a module that is installed, or in another checkout, stands in for one that the sides differ in."""
        depth = module.count(".") + 1 + (path.stem == "__init__")
        name = "" if module.partition(".")[0] in sys.stdlib_module_names else "/".join(path.parts[-depth:])
        homes = [self.tree / file.removesuffix(name) for file in self.differing if name and file.endswith(f"/{name}")]
        if "/" not in name:  # any script may share its name with a lone module
            homes = [home for home in homes if _is_project(home.parent if home.name == "src" else home)]
        return any(not (home / "__init__.py").exists() for home in homes)  # or else it is vendored


def _is_project(folder: Path) -> bool:
    return any((folder / file).exists() for file in PROJECT_FILES)


def _modules(folders: Sequence[Path]) -> set[str]:
    return {module.name for module in pkgutil.iter_modules(map(str, folders))}


@functools.cache
def _resolved(folder: Path, file: str) -> Path:
    return (folder / file).resolve()
