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
    own: list[str],
    hidden: list[str],
    users_bin: str,
    programs: list[str],
    work_tree: str,
    log: str,
) -> None:
    """Set this process up as one of a side. `Environment.write` gives the arguments."""
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    if sys.prefix in (thin_prefix, prefix):  # any other Python only inherited the PYTHONPATH
        sys.path += [each for each in paths if each not in sys.path]
        if sys.prefix == thin_prefix:
            sys.prefix = sys.exec_prefix = prefix  # packages look there for their data
            site.PREFIXES[:] = [prefix]
            for folder in sites:
                site.addsitedir(folder)
        site.addsitedir(paths[-1])  # the side's dependencies may have .pth files too
        sys.executable = os.path.join(thin_prefix, "bin", "python")
        records = Log(log)
        commands = Commands(users_bin, os.path.dirname(sys.executable), set(programs), records)
        sys.meta_path.insert(0, Finder(set(own), work_tree, commands, records))
        if hidden:
            _hide(set(hidden))
        if "subprocess" in sys.modules:
            commands.watch(sys.modules["subprocess"])
    _run_next_sitecustomize()


class Log:
    """The file that all of a side's processes append to. `imports.py` reads it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.open, self.write, self.close = os.open, os.write, os.close  # out of reach of a test that fakes them

    def add(self, *fields: str) -> None:
        """Append with one write, so that processes do not mix their records. None is lost when a process is killed."""
        try:
            descriptor = self.open(self.path, os.O_WRONLY | os.O_APPEND)
            self.write(descriptor, os.fsencode(FIELD_END.join(fields) + RECORD_END))
            self.close(descriptor)
        except OSError:  # a sandbox must not make an import fail
            pass


class Finder:
    """Finds the side's own modules ahead of an editable install's import hook, and logs every search."""

    def __init__(self, own: set[str], work_tree: str, commands: Commands, log: Log) -> None:
        self.own, self.work_tree, self.commands, self.log = own, work_tree + os.sep, commands, log
        self.missed: set[tuple[str, ...]] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        callers = _callers(sys._getframe(1))
        search = (name, *next(callers, ()))
        if search in self.missed:  # a timed call may try an optional import each time
            return None
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        for finder in [PathFinder, *finders] if name.partition(".")[0] in self.own else finders:
            spec: ModuleSpec | None = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                self._note(name, spec)
                return spec
        self.missed.add(search)
        self.log.add("missed", *search, *(field for caller in callers for field in caller))
        return None

    def _note(self, name: str, spec: ModuleSpec) -> None:
        if not (spec.has_location and spec.origin):
            return
        self.log.add("loaded", name, spec.origin)
        if spec.origin.startswith(self.work_tree) and "-packages/" not in spec.origin:
            sys.dont_write_bytecode = True  # the gate is about to break, and must leave the work tree as it is
        if name == "subprocess":  # it is not imported sooner, since that would slow the start of every child
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                self.commands.watch(module)

            loader.exec_module = execute_and_watch


class Commands:
    """Makes `subprocess` run the side's copy of each program of the user's environment, and logs what it starts."""

    def __init__(self, users_bin: str, sides_bin: str, programs: set[str], log: Log) -> None:
        self.users_bin, self.sides_bin, self.programs, self.log = users_bin, sides_bin, programs, log

    def watch(self, subprocess: Any) -> None:
        start_process = subprocess.Popen.__init__

        def start_redirected(popen: Any, args: Any, *rest: Any, **options: Any) -> None:
            is_list = type(args) in (list, tuple)
            first = args[0] if is_list and args else args
            if isinstance(first, (str, os.PathLike)):
                program = os.fsdecode(first) if is_list else os.fsdecode(first).partition(" ")[0]
                self.log.add("started", os.path.basename(program))
            if options.get("executable"):
                options["executable"] = self._redirected(options["executable"])
            variables = options.get("env")
            if isinstance(variables, dict) and b"PATH" not in variables:
                options["env"] = self._with_sides_bin(variables)
            command = type(args)(map(self._redirected, args)) if is_list else self._redirected(args)
            start_process(popen, command, *rest, **options)

        subprocess.Popen.__init__ = start_redirected

    def _with_sides_bin(self, variables: dict[str, str]) -> dict[str, str]:
        """A child's variables, with the side's programs just before the user's if those are on its PATH."""
        folders = str(variables.get("PATH", os.defpath)).split(os.pathsep)
        resolved, users = list(map(os.path.realpath, folders)), os.path.realpath(self.users_bin)  # /bin may be /usr/bin
        if users not in resolved:
            return variables
        folders.insert(resolved.index(users), self.sides_bin)
        return {**variables, "PATH": os.pathsep.join(folders)}

    def _redirected(self, word: Any) -> Any:
        """A word of a command, or a shell's whole line, with the side's path for each of the user's programs."""
        if not isinstance(word, (str, os.PathLike)) or self.users_bin not in (text := os.fsdecode(word)):
            return word
        import re

        def sides_copy(path: re.Match[str]) -> str:
            return os.path.join(self.sides_bin, path[1]) if path[1] in self.programs else path[0]

        return re.sub(rf"(?<![\w.-]){re.escape(self.users_bin)}/([\w.+-]+)", sides_copy, text)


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

    def find_unless_hidden(_: type, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return None if name in modules else find(name, path, target)

    PathFinder.find_spec = classmethod(find_unless_hidden)  # type: ignore[assignment]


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
