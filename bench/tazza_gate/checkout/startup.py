"""Runs as `sitecustomize` in each Python process of a side: the measured one, and every child that it starts.

It makes the process load the side's own code and dependencies, and logs what it imports. `environment.py` copies this
file and appends the call of `start`. It must run on Python 3.8, and imports next to nothing, since a benchmark may time
the start of a child.
"""

from __future__ import annotations

import os
import site
import sys
from _frozen_importlib_external import PathFinder  # as importlib.machinery has it, which would load two more modules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import FrameType
    from typing import Any

FIELD_END, RECORD_END = "\0", "\0\n"  # no path holds a null character


def start(
    *,
    thin_prefix: str,
    prefix: str,
    sites: list[str],
    paths: list[str],
    packages: str,
    own: list[str],
    hidden: list[str],
    programs: dict[str, str],
    work_tree: str,
    log: str,
) -> None:
    """Set this process up as one of a side. `Environment.write` says what the arguments are."""
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    if sys.prefix in (thin_prefix, prefix):  # any other Python only inherited the PYTHONPATH
        sys.path += [each for each in paths if each not in sys.path]
        if sys.prefix == thin_prefix:
            sys.prefix = sys.exec_prefix = prefix  # packages look there for their data
            site.PREFIXES[:] = [prefix]
            for folder in sites:
                site.addsitedir(folder)
        site.addsitedir(packages)
        sys.executable = os.path.join(thin_prefix, "bin", "python")
        sys.meta_path.insert(0, Finder(set(own), programs, work_tree, log))
        if hidden:
            _hide(set(hidden))
        if "subprocess" in sys.modules:
            _redirect_programs(sys.modules["subprocess"], programs)
    _run_next_sitecustomize()


class Finder:
    """Finds the side's own modules ahead of an editable install's import hook, and logs every search.

    A record is a module's name and its file. For a module that was not found, the file is empty, and the file and the
    line of each caller follow.
    """

    def __init__(self, own: set[str], programs: dict[str, str], work_tree: str, log: str) -> None:
        self.own, self.programs, self.work_tree, self.log = own, programs, work_tree + os.sep, log
        self.missed: set[tuple[str, ...]] = set()
        self.open, self.write, self.close = os.open, os.write, os.close  # out of reach of a test that fakes them

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        callers = _callers(sys._getframe(1))
        search = (name, *next(callers, ()))
        if search in self.missed:  # a timed call may try an optional import each time
            return None
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        for finder in [PathFinder, *finders] if name.partition(".")[0] in self.own else finders:
            spec: ModuleSpec | None = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                self._found(name, spec)
                return spec
        self.missed.add(search)
        self._record(name, "", *search[1:], *(field for caller in callers for field in caller))
        return None

    def _found(self, name: str, spec: ModuleSpec) -> None:
        if not (spec.has_location and spec.origin):
            return
        self._record(name, spec.origin)
        if spec.origin.startswith(self.work_tree) and "-packages/" not in spec.origin:
            sys.dont_write_bytecode = True  # the gate is about to break, and must leave the work tree as it is
        if name == "subprocess":
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_redirect(module: Any) -> None:
                execute(module)
                _redirect_programs(module, self.programs)

            loader.exec_module = execute_and_redirect

    def _record(self, *fields: str) -> None:
        """Append with one write, so that processes do not mix their records. None is lost when a process is killed."""
        try:
            descriptor = self.open(self.log, os.O_WRONLY | os.O_APPEND)
            self.write(descriptor, os.fsencode(FIELD_END.join(fields) + RECORD_END))
            self.close(descriptor)
        except OSError:  # a sandbox must not make the import fail
            pass


def _callers(frame: FrameType | None) -> Any:
    """Yield the file and the line of each caller, up to pytest. Of its functions, only `importorskip` is listed."""
    while frame:
        file = frame.f_code.co_filename
        if "/_pytest/" in file and frame.f_code.co_name != "importorskip":
            return
        if not file.startswith("<frozen importlib._bootstrap"):
            yield file, str(frame.f_lineno or 0)
        frame = frame.f_back


def _hide(modules: set[str]) -> None:
    """Make modules look as if they were not installed, to `import` and to `importlib.util.find_spec` alike."""
    find = PathFinder.find_spec

    def find_unless_hidden(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return None if name in modules else find(name, path, target)

    PathFinder.find_spec = find_unless_hidden  # type: ignore[assignment]


def _redirect_programs(subprocess: Any, programs: dict[str, str]) -> None:
    """Run the side's copy of a Python program that a command names by its path in the user's environment."""
    start_process = subprocess.Popen.__init__
    folder = os.path.dirname(next(iter(programs))) + os.sep

    def redirected(word: Any) -> Any:
        if not isinstance(word, (str, os.PathLike)) or folder not in (text := os.fsdecode(word)):
            return word
        import re

        return re.sub(rf"(?<![\w.-]){re.escape(folder)}[\w.+-]+", lambda path: programs.get(path[0], path[0]), text)

    def start_redirected(self: Any, args: Any, *rest: Any, **options: Any) -> None:
        command = type(args)(map(redirected, args)) if type(args) in (list, tuple) else redirected(args)
        if "executable" in options:
            options["executable"] = redirected(options["executable"])
        start_process(self, command, *rest, **options)

    subprocess.Popen.__init__ = start_redirected


def _run_next_sitecustomize() -> None:
    """Import the `sitecustomize` that this file stands in front of, if there is one."""
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)
