"""Where another machine can get this tazza. It is in no package index, so a bare name would fetch something else."""

import importlib.metadata
import json
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tazza_bench.project.init.repository import ProjectFacts
from tazza_gate.system import toml
from tazza_gate.system.errors import BadInput

EXTRAS = "[asv,onnx]"
ARCHIVES = (".whl", ".zip", ".tar.gz")
ADDRESS = re.compile(r"(git\+)?(https?|ssh|git|file)://[\w.~:/@%+=&?#${}-]+", re.ASCII)
EXAMPLES = "a git address such as git+https://HOST/PATH@COMMIT, a wheel's address, or a wheel in this repository"


def installed() -> str:
    """The address that pip noted when it installed tazza, with the commit that it took."""
    try:
        noted = json.loads(importlib.metadata.distribution("tazza").read_text("direct_url.json") or "")
        url, control, folder = noted["url"], noted.get("vcs_info"), noted.get("subdirectory")
        url = f"{control['vcs']}+{url}@{control['commit_id']}" if control else url
    except (importlib.metadata.PackageNotFoundError, ValueError, LookupError, TypeError):
        raise BadInput(f"this tazza does not record where it came from; give --source {EXAMPLES}") from None
    return f"{url}#subdirectory={folder}" if folder else str(url)


def requirement(given: str, root: Path) -> str:
    """The line of a requirements file for a source. It has `file://` in it if only this machine can use it."""
    if "://" not in given:
        if not given or not Path(given).exists():
            raise BadInput(f"--source {given!r:.80} is neither an address nor a file; give {EXAMPLES}")
        if not given.endswith(ARCHIVES) and not Path(given, "pyproject.toml").exists():
            raise BadInput(f"--source {given!r:.80} is neither a wheel nor a project; give {EXAMPLES}")
        return _of_path(Path(given).resolve(), root)
    if not ADDRESS.fullmatch(given):
        raise BadInput(f"pip cannot install from that source; give --source {EXAMPLES}")
    parts = urlsplit(given)
    if parts.scheme == "file":
        return _of_path(Path(unquote(parts.path)), root)
    user, colon, password = re.sub(r"\$\{\w+\}", "", parts.netloc.rpartition("@")[0]).partition(":")
    if password or (user and not colon and "http" in parts.scheme):
        raise BadInput("the source holds a password or a token, which would be committed; write ${NAME} in its place")
    if not parts.scheme.startswith("git+") and not parts.path.endswith(ARCHIVES):
        given = f"git+{given}"
    return f"tazza{EXTRAS} @ {given}"


def folder_taken_for_package(origin: str, project: ProjectFacts) -> str | None:
    """The top folder of a wheel in the repository, if setuptools would search it: it does if no package is named."""
    if not (folder := re.match(r"\./([A-Za-z]\w*)/", origin)) or project.package != ".":
        return None
    document = toml.load(project.root / "pyproject.toml")
    backend = str(toml.table(document, "build-system").get("build-backend", "setuptools"))
    is_named = any(key in toml.table(document, "tool", "setuptools") for key in ("packages", "py-modules"))
    is_named |= any((project.root / each).exists() for each in ("src", "setup.py", "setup.cfg"))
    return folder[1] if backend.startswith("setuptools") and not is_named else None


def _of_path(path: Path, root: Path) -> str:
    if not path.is_relative_to(root):
        return f"tazza{EXTRAS} @ {path.as_uri()}"
    if not re.fullmatch(r"[\w./+-]+", inside := path.relative_to(root).as_posix()):
        raise BadInput(f"pip would misread the path {inside!r:.80}; use letters, digits and _ . / + - in it")
    return f"{'' if path == root else './'}{inside}{EXTRAS}"
