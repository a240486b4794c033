"""Everything but the build tools that can change what a build makes. What is not known to be harmless counts."""

import hashlib
import itertools
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from tazza_gate.checkout.interpreter import ANSWER_SECONDS, Interpreter, user_paths
from tazza_gate.checkout.side import Side
from tazza_gate.system import machine
from tazza_gate.system.cache import key_of
from tazza_gate.system.scratch import inherited

FORMAT = 1  # of the cache's entries; raise it when they are made or read differently
SMALL_BYTES = 16_384  # a script or a settings file. It is told by its content, since installers write it anew
MAX_OUTSIDE_FILES = 20_000  # in a folder outside the export; to look at more would take as long as a small build

# Variables that differ between two runs, and say nothing of how to build: those of shells, terminals and logins, of
# CI services' runs, and of tazza itself.
HARMLESS = re.compile(
    r"""_|PWD|OLDPWD|SHLVL|PS\d|TMPDIR|HOSTNAME|COLUMNS|LINES|(NO|FORCE)_COLOR|COLORTERM|LS_COLORS|DISPLAY|WINDOWID|STY
    |TERM(_\w+)?|TMUX(_PANE)?|GPG_TTY|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID
    |(SSH|DBUS|XDG_SESSION|GNOME_TERMINAL|ITERM|KITTY|VSCODE|WT)_\w+
    |(GITHUB|RUNNER|ACTIONS|BUILDKITE|CIRCLE|GITLAB_USER)_\w+|BUILD_(ID|NUMBER|TAG|URL|DISPLAY_NAME)
    |CI_(JOB|PIPELINE|COMMIT|RUNNER|MERGE_REQUEST|CONCURRENT|REGISTRY|REPOSITORY|DEPENDENCY_PROXY|NODE)_\w+
    |TAZZA_(GATE|BIN|(BUILD_)?CACHE_DIR)|INPUT_(BASE|BUDGET|THRESHOLD|STRICT|SHARD|PYTEST_ARGS)""",
    re.VERBOSE,
)
COMPILERS = {"CC": "cc", "CXX": "c++", "FC": "gfortran", "RUSTC": "rustc"}  # by the variable that names another
# The variables whose values name programs, headers and libraries.
TOOLCHAIN = re.compile(rf"{'|'.join(COMPILERS)}|LD|AR|LDSHARED|\w*FLAGS|CPATH|\w+_INCLUDE_PATH|LIBRARY_PATH")
NAMED_PATH = re.compile(r"(?:^|[\s:]|-I|-L|-isystem)(/[^\s:]+)")
# The lists of the system's packages stand for its headers and libraries.
PACKAGE_LISTS = ("/var/lib/dpkg/status", "/var/lib/rpm", "/lib/apk/db/installed", "/var/lib/pacman/local")
SETTINGS = ("~/.pydistutils.cfg", "~/.cargo/config.toml")


def of_sources(side: Side) -> str:
    """The key of a side's export, with the compilers that it selects and the history that may give it a version."""
    files = [(file, _exported(side.tree / file, side.tree)) for file in sorted(side.files)]
    history = [_content(side.tree / ".git" / name) for name in ("HEAD", "packed-refs", "shallow")]
    # A build may hold its folder's path, which can be replaced only by another of the same length.
    place = side.package.relative_to(side.folder), len(os.fsencode(side.folder))
    # Without a lock file, Cargo takes the newest crates. An earlier gate's build of one side would have older ones.
    names = {os.path.basename(file) for file in side.files}
    only_gate = side.scratch.folder if "Cargo.toml" in names and "Cargo.lock" not in names else None
    missing = sorted(side.missing_submodules.items())
    return key_of(files, missing, history, place, only_gate, list(_compiler_versions(side)))


def of_surroundings(side: Side) -> str:
    """The key of what a side's build finds outside the export: variables, programs, the system and the processor."""
    variables = _variables(side)
    counted = {name: value for name, value in sorted(variables.items()) if not HARMLESS.fullmatch(name)}
    named = [path for name, value in counted.items() if TOOLCHAIN.fullmatch(name) for path in NAMED_PATH.findall(value)]
    system = [*PACKAGE_LISTS, *map(os.path.expanduser, SETTINGS), f"{side.python.prefix}/conda-meta/history"]
    outside = [*named, *system, *(str(each) for each in user_paths() if not side.counterpart(each))]
    return key_of(
        of_interpreter(side.python),
        counted,
        list(_programs(variables, side.python)),
        [_outside(Path(each)) for each in outside],
        machine.describe().processor,  # for -march=native
    )


def of_interpreter(python: Interpreter) -> str:
    return key_of(FORMAT, python.program, python.facts.markers, _stamp(Path(python.facts.executable)))


def _variables(side: Side) -> dict[str, str]:
    return {**inherited(), **side.scratch.variables}


def _exported(path: Path, tree: Path) -> object:
    if not path.is_symlink():
        return _content(path), path.stat().st_mode & 0o100  # all that git keeps of a mode
    target = Path(os.path.realpath(path))
    return path.readlink(), target.is_relative_to(tree) or _outside(target)


def _programs(variables: Mapping[str, str], python: Interpreter) -> Iterator[object]:
    """Every program on the PATH, since a build may run any of them."""
    folders = [each for each in os.get_exec_path(variables) if os.path.isabs(each) and os.access(each, os.R_OK)]
    for folder in filter(os.path.isdir, dict.fromkeys(map(os.path.realpath, folders))):
        is_reinstalled = Path(folder) == python.prefix / "bin"  # in each run of CI
        yield [(each.name, _stamp(each, with_time=not is_reinstalled)) for each in sorted(Path(folder).iterdir())]


def _compiler_versions(side: Side) -> Iterator[object]:
    """What the compilers say of themselves, since the program on the PATH may only start another."""
    variables = _variables(side)
    for name, default in COMPILERS.items():
        words = variables.get(name, "").split() or [default]
        is_used = name != "RUSTC" or any(file.endswith(".rs") for file in side.files)  # rustup may download first
        if is_used and shutil.which(words[0], path=variables.get("PATH")):
            yield side.scratch.run(["env", *words, "--version"], ANSWER_SECONDS, cwd=side.package)


def _outside(path: Path) -> object:
    """What tells a change to a file or a folder. For a folder that is too large it is random, so no build is reused."""
    if not os.path.isdir(path):
        return _stamp(path)
    files = (Path(folder, name) for folder, _, names in os.walk(path) for name in names if not name.endswith(".pyc"))
    found = sorted(itertools.islice(files, MAX_OUTSIDE_FILES))
    return [(each, _stamp(each)) for each in found] if len(found) < MAX_OUTSIDE_FILES else uuid.uuid4()


def _stamp(path: Path, with_time: bool = True) -> object:
    """What tells a change to a file, without reading a large one."""
    try:
        status = path.stat()
        return _content(path) if status.st_size < SMALL_BYTES else (status.st_size, with_time and status.st_mtime_ns)
    except OSError:
        return None


def _content(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
