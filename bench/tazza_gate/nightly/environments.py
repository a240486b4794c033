"""Gets an environment ready for a night, and says how the gate is to measure in it."""

import dataclasses
import glob
import re
import shutil
from collections.abc import Callable, Mapping

from packaging.utils import canonicalize_name

from tazza_gate.nightly import asv_internals
from tazza_gate.nightly.asv_internals import AsvEnvironment
from tazza_gate.nightly.project import AsvProject
from tazza_gate.paired import estimating, overview, ratios
from tazza_gate.paired.request import Request, Tell
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.scratch import Scratch
from tazza_gate.system.text import first_few


def prepare(
    project: AsvProject,
    environment: AsvEnvironment,
    tip: str,
    scratch: Scratch,
    variables: Mapping[str, str],
    gate_settings: Mapping[str, object],
    tell: Tell,
    warn: Callable[[str], None],
) -> Request | None:
    """Return the request that measures in the environment, without its commits; or None if it is left out tonight.

    Raise BadInput for a setup that has never worked, and Broken if asv cannot create the environment.
    """
    if environment.folder:
        tell(f"preparing {environment.name}")
        _have_asv_prepare(project, environment, tip, scratch, warn)
    found = request(project, environment, variables, gate_settings)
    results = asv_internals.result_file("machine", "0" * 8, environment.name).name[8:]
    if any(project.results_dir.glob(f"*/????????{glob.escape(results)}")):
        return found
    if environment.note:
        warn(environment.note)
    try:
        tell("listing the benchmarks")
        at_tip = dataclasses.replace(found, base=tip, head=tip)
        if not overview.overview(at_tip).is_whole:  # only a build tells what it lacks. The cache keeps that for later
            estimating.commits(at_tip, lambda _: (), ratios.ROUGH, False, tell)
    except (BadInput, Broken) as error:
        if environment.is_optional:
            warn(f"pytest's benchmarks were left out, and asv's measured: {error}")
            return None
        raise BadInput(_explained(project, error)) from None
    return found


def request(
    project: AsvProject,
    environment: AsvEnvironment,
    variables: Mapping[str, str] = {},
    gate_settings: Mapping[str, object] = {},
) -> Request:
    """Make the request for an environment that is ready. The work tree's settings hold for every commit."""
    python = str(environment.folder) if environment.folder else project.python
    pinned = (name.removeprefix("pip+") for name, version in environment.requirements.items() if version)
    return Request(
        project.repository.root / project.start,
        base_python=python,
        head_python=python,
        settings={**vars(project.settings), **gate_settings, "formats": environment.formats},
        variables={**variables, **environment.variables},
        asv_config=project.config,
        fixed_versions={canonicalize_name(name) for name in pinned},
    )


def _have_asv_prepare(
    project: AsvProject, environment: AsvEnvironment, tip: str, scratch: Scratch, warn: Callable[[str], None]
) -> None:
    """Have asv create the environment and install what `tip` depends on.

    A night that was killed meanwhile leaves a mark, and maybe a package half installed, so it is then made anew.
    """
    assert environment.folder
    mark = environment.folder.with_name(f"{environment.folder.name}.in-use")
    if mark.exists():
        shutil.rmtree(environment.folder, ignore_errors=True)
    mark.parent.mkdir(parents=True, exist_ok=True)
    mark.touch()
    is_done, log = project.asv(scratch, "prepare", environment.name, tip)
    mark.unlink()
    if not environment.folder.is_dir():
        raise Broken(f"asv cannot create {environment.name}; mend its `matrix`, or give --python\n{log}")
    if not is_done:  # the gate builds in its own way, which may work all the same
        warn(f"asv could not install {tip[:10]} in {environment.name}, which may lack its dependencies: {_cause(log)}")


def _cause(log: str) -> str:
    """Find the line of a log that best says why a command failed: the first error, or else the last line."""
    lines = [line.strip(" ·") for line in log.strip().splitlines()] or ["it gave no reason"]
    return next((line for line in lines if re.match(r"(?i)\w*error: ", line)), lines[-1]).removeprefix("ERROR: ")


def _explained(project: AsvProject, error: Exception) -> str:
    """Add the likely fix to the reason why a suite cannot be listed."""
    if "ModuleNotFoundError" in str(error):
        return f"{error}\nInstall what the benchmarks import, activate the environment that has it, or give --python."
    untracked = project.repository.git("ls-files", "--others", "--exclude-standard", "--", "*.py").splitlines()
    hint = f"\nOnly commits are measured, so commit the benchmarks first. Git does not track {first_few(untracked)}."
    return str(error) + hint * bool(untracked)
