"""Makes asv's benchmarks: a class for each scenario, with the case as its parameter."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tazza_bench import peers, timing, tracked
from tazza_bench.scenario import VARIABLES, Scenario, Size, Target, Workload
from tazza_bench.scenarios import SCENARIOS
from tazza_gate.errors import BadInput

Measured = dict[str, Any] | float


def models(module: str) -> dict[str, type]:
    """The benchmarks of a project's tracked models, for `globals().update(models(__name__))` in asv's folder.

    The work tree's pyproject.toml lists the cases, and each measured commit brings its own version of their files.
    """
    file = tracked.project_file(Path(os.environ.get("ASV_CONF_DIR", ".")).resolve())
    if not file:
        return {}
    root = next((each for each in file.parents if (each / ".git").exists()), file.parent)
    checkout = Path(os.environ.get("ASV_ENV_DIR", os.devnull), "project")  # an existing environment has none
    folder = checkout / file.parent.relative_to(root) if checkout.is_dir() else file.parent
    cases = tracked.cases(file, "nightly")
    absent = [case for case in cases if folder != file.parent and not os.path.lexists(folder / str(case.model))]
    return _classes({"inference": cases}, module, folder, absent)


def scenarios(size: Size, module: str, project: Path) -> dict[str, type]:
    """The size is part of a benchmark's name. As a setting, it would make one size's run erase the other's results."""

    def cases(size: Size) -> dict[str, list[Any]]:
        found = {name: kind.cases(size) for name, kind in SCENARIOS.items()}
        found["inference"] += tracked.cases(project / tracked.FILE, size)
        return found

    earlier = [case for each in cases("pr").values() for case in each if size != "pr"]
    chosen = {name: [case for case in each if case not in earlier] for name, each in cases(size).items()}
    return _classes(chosen, module, project)


def _classes(
    cases: dict[str, list[Any]], module: str, folder: Path, absent: Sequence[Scenario] = ()
) -> dict[str, type]:
    return {
        name: type(name, (), {**_members(each, folder, absent), "__module__": module})
        for name, each in cases.items()
        if each
    }


def _members(cases: Sequence[Scenario], folder: Path, absent: Sequence[Scenario]) -> dict[str, Any]:
    by_name = {case.case_name: case for case in cases}

    def tracker(unit: str, measure: Callable[[Workload], Measured]) -> Callable[[object, str], Measured]:
        def track(self: object, case: str) -> Measured:
            import tazza

            scenario, target = by_name[case], _target()
            if scenario in absent or not hasattr(tazza, scenario.needs) or not target.is_known():
                return math.nan  # asv's mark of a skipped case: the commit is older than it
            if (peer := _peer(target)) and (measure is _peak_bytes or not hasattr(tazza, "save_model")):
                return math.nan  # only the engine counts its tensors, and only a recent one can hand them over
            with (
                contextlib.suppress(peers.Unsuited),
                contextlib.chdir(folder),
                peers.workload(peer, scenario, target, timing.Budget()) as workload,
            ):
                return measure(workload)
            return math.nan

        # asv's default version is a digest of the text above, which all scenarios share.
        vars(track).update(unit=unit, version=str(cases[0].revision), timeout=1800)
        return track

    return {
        "track_seconds": tracker("seconds", _seconds),
        "track_peak_bytes": tracker("bytes", _peak_bytes),
        "params": [list(by_name)],
        "param_names": ["case"],
    }


def _target() -> Target:
    """asv names a series after the variables of its matrix. One from the shell would mix two kinds of timing in it."""
    environment = os.environ.get("ASV_ENV_NAME")
    for name in (f"TAZZA_{each.upper()}" for each in VARIABLES):
        if environment and os.environ.get(name) and name not in environment:
            raise BadInput(f"{name} is set, but asv would not record it; unset it, or put it in env_nobuild")
    return Target.from_environment()


def _peer(target: Target) -> peers.Peer | None:
    """asv records a library's version only if the matrix gives it. Otherwise an upgrade would look like a commit's."""
    peer, environment = peers.tracked(None, target), os.environ.get("ASV_ENV_NAME")
    if peer and environment:
        pinned = rf"(-{peer.packages[0]}|==){re.escape(peer.release)}(?![.\d])"
        if not re.search(pinned, environment):
            fix = f"pin {peer.packages[0]} in the matrix, or set TAZZA_PEER={peer.name}=={peer.release} there"
            raise BadInput(f"asv would not record the version of {peer.title}; {fix}")
    return peer


def _seconds(workload: Workload) -> Measured:
    """With a `setup`, asv would time every call cold. A `track_` method that returns samples owns the loop instead."""
    result = timing.measure(workload.step, timing.Budget(), _sample)
    workload.verify()
    return result


def _peak_bytes(workload: Workload) -> Measured:
    """asv's own `peakmem_` would count the interpreter, the compiler and the check."""
    workload.refuse_fallbacks()
    return workload.peak_bytes


def _sample(step: timing.Step, rounds: int, calls: int) -> dict[str, Any]:
    return {"samples": timing.sample(step, rounds, calls), "number": calls}
