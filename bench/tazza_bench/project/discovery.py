"""Finds and imports a project's own scenarios outside pytest, and says where their code went wrong."""

import ast
import contextlib
import difflib
import importlib.machinery
import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from tazza_bench.core.checks import WrongResult
from tazza_bench.project import tracked
from tazza_bench.project.declared import Declared, is_declared, require_distinct
from tazza_bench.scenarios import SCENARIOS
from tazza_gate import settings
from tazza_gate.checkout.build import is_package
from tazza_gate.checkout.side import INSTALLED
from tazza_gate.checkout.suite import SUITE_FOLDERS
from tazza_gate.system.errors import BadInput, Broken

API = "tazza_bench.api"
PACKAGE = Path(__file__).resolve().parents[1]


@dataclass
class Found:
    """A project's scenarios by name, and a message for each file that could not be imported."""

    kinds: dict[str, type[Declared]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # one file's does not hide the others' scenarios

    def require_whole(self) -> None:
        """Fail if any file could not be imported."""
        if self.problems:
            raise BadInput("\n".join(self.problems))


def benchmark_paths(root: Path) -> list[Path]:
    """What the gate takes for benchmark code."""
    declared = settings.read(root / tracked.FILE, "the project").benchmark_paths
    return [root / each for each in sorted(SUITE_FOLDERS if declared is None else declared) if (root / each).exists()]


def files(root: Path) -> list[Path]:
    """The project's benchmark files that import tazza's API. Nothing is run to find them."""
    candidates = {file for each in benchmark_paths(root) for file in (each.rglob("*.py") if each.is_dir() else [each])}
    return sorted(
        file
        for file in candidates
        if file.suffix == ".py"
        and not any(part.startswith(".") or f"/{part}/" in INSTALLED for part in file.relative_to(root).parts)
        and _imports_api(file)
    )


def load(root: Path, tell: Callable[[str], None], code: Path | None = None) -> Found:
    """Import the scenarios of the project in `root`, and `tell` what its owner should know.

    `code` is the checkout whose modules the scenarios import, if that is not the project's own folder.
    """
    found, code = Found(), code or root
    if sources := files(root):
        # A package's installed copy has its compiled parts, so it comes first.
        place = len(sys.path) if is_package(code) else 0
        sys.path[place:place] = [str(each) for each in (code, code / "src") if each.is_dir()]
    for file in sources:
        try:
            with contextlib.chdir(code):
                module = _imported(file, root)
            for kind in filter(is_declared, list(vars(module).values())):
                earlier = found.kinds.pop(kind.name, kind)  # after a clash, the name means neither
                require_distinct(kind, earlier)
                found.kinds[kind.name] = kind
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # such as SystemExit, from a script
            if is_skip(error):
                tell(f"{file.relative_to(root)} is skipped: {error}")
            else:
                found.problems.append(_failed_import(error, file, root))
    for note in _installed_copies(root) if sources and code == root else ():
        tell(note)
    return found


def named(name: str, root: Path, tell: Callable[[str], None]) -> type[Declared]:
    """One of the project's scenarios. If there is none of that name, the error lists all the names, tazza's too."""
    found = load(root, tell)
    if name in found.kinds:
        return found.kinds[name]
    found.require_whole()
    names = [*SCENARIOS, *found.kinds]
    close = difflib.get_close_matches(name, names, 1)
    hint = f"did you mean {close[0]}? Otherwise" if close else f"your own go in {root / 'benchmarks'}/test_*.py. Or"
    raise BadInput(f"there is no scenario {name!r:.40}; {hint} choose from {', '.join(names)}")


@contextlib.contextmanager
def running(kind: type[Declared], root: Path) -> Iterator[None]:
    """Run a scenario in its project's folder, and turn an error of its code into a message with the line at fault."""
    import tazza

    try:
        with contextlib.chdir(root):
            yield
    except (BadInput, WrongResult, tazza.LimitError, MemoryError, BrokenPipeError, KeyboardInterrupt):
        raise
    except BaseException as error:
        if is_skip(error):
            raise Broken(f"{kind.name} was skipped, so nothing was measured: {error}") from None
        advice = f"For the traceback: pytest {kind.origin} -k {kind.name}"
        raise Broken(f"{kind.name} failed: {described(error, root)}\n{advice}") from None


def _installed_copies(root: Path) -> Iterator[str]:
    """A note for each of the project's modules that was imported from a copy, which would not show an edit."""
    for each in pkgutil.iter_modules([str(root), str(root / "src")]):
        file = str(getattr(sys.modules.get(each.name), "__file__", ""))
        if any(folder in file for folder in INSTALLED):
            yield f"{each.name} is an installed copy; to time your edits, run: pip install -e ."


def is_skip(error: BaseException) -> bool:
    """Whether this is what `pytest.skip` raises."""
    return "pytest" in sys.modules and isinstance(error, sys.modules["pytest"].skip.Exception)


def described(error: BaseException, root: Path) -> str:
    """The error, after the last of the project's lines that led to it."""
    lines = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    lines += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
    own = [f"{Path(file).relative_to(root)}:{line}: " for file, line in lines if is_own(file, root)]
    text = error.msg if isinstance(error, SyntaxError) else str(error).strip()
    kind = "" if isinstance(error, BadInput) else f"{type(error).__name__}: "
    return f"{''.join(own[-1:])}{kind}{text:.500}".removesuffix(": ")


def is_own(file: str, root: Path) -> bool:
    """Whether a file is the project's own code, and not that of tazza or of something installed inside it."""
    is_installed = any(each in file for each in INSTALLED) or Path(file).is_relative_to(PACKAGE)
    in_environment = Path(file).is_relative_to(sys.prefix) and not root.is_relative_to(sys.prefix)
    return Path(file).is_relative_to(root) and not is_installed and not in_environment


def _failed_import(error: BaseException, file: Path, root: Path) -> str:
    if isinstance(error, BadInput):
        return described(error, root)
    fix = f"install it for {sys.executable}" if isinstance(error, ModuleNotFoundError) else "mend that line"
    return f"{file.relative_to(root)} cannot be imported: {described(error, root)}; {fix}"


def _imports_api(file: Path) -> bool:
    try:
        source = file.read_bytes()
        nodes = ast.walk(ast.parse(source)) if b"tazza_bench" in source and b"api" in source else iter(())
    except OSError:
        return False
    except (SyntaxError, ValueError):
        return True  # its import will say what is wrong
    return not file.resolve().is_relative_to(PACKAGE) and API in (name for node in nodes for name in _imports(node))


def _imports(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (each.name for each in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (str(node.module), *(f"{node.module}.{each.name}" for each in node.names))


def _imported(path: Path, root: Path) -> ModuleType:
    """Import a file as a module of the packages above it.

    The project's folder is not put on the path, since asv measures another checkout.
    """
    name = ".".join(path.relative_to(root).parts).removesuffix(".py")
    source = path / "__init__.py" if path.is_dir() else path
    if (known := sys.modules.get(name)) and str(path) in (vars(known).get("__file__"), *getattr(known, "__path__", ())):
        return known
    if path.parent != root:
        _imported(path.parent, root)
        if source == path and not (path.parent / "__init__.py").exists():  # pytest, too, lets it import its neighbours
            sys.path.insert(0, str(path.parent))
    loader = importlib.machinery.SourceFileLoader(name, str(source)) if source.exists() else None
    spec = importlib.machinery.ModuleSpec(name, loader, origin=str(source))
    spec.has_location, spec.submodule_search_locations = bool(loader), [str(path)] if path.is_dir() else None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        if loader:
            loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
