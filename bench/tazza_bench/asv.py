"""Makes asv's benchmarks: a class for each scenario, with the case as its parameter."""

import contextlib
import inspect
import math
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tazza_bench.core import timing
from tazza_bench.core.scenario import Scenario, Size, Workload
from tazza_bench.core.target import VARIABLES, Target
from tazza_bench.project import discovery, tracked
from tazza_bench.scenarios import SCENARIOS
from tazza_bench.versus.peers import registry, tracking
from tazza_gate.system.errors import BadInput

Measured = dict[str, Any] | float


class _Place(NamedTuple):
    folder: Path  # where the cases run
    work_tree: Path | None = None  # if that is a measured commit's checkout
    absent: Sequence[Scenario] = ()  # cases whose files it lacks
    package: str = ""  # asv's benchmark folder

    def require_own_code(self) -> None:
        """The work tree's code would be timed under every commit's name."""
        if not (root := self.work_tree):
            return
        allowed = [self.folder, *discovery.places(root)]
        for name, module in list(sys.modules.items()):
            file = inspect.getattr_static(module, "__file__", None)
            is_own = isinstance(file, str) and discovery.is_own(file, root)
            if (
                is_own
                and not any(map(Path(str(file)).is_relative_to, allowed))
                and name.partition(".")[0] != self.package
            ):
                fix = "remove what puts the work tree on sys.path"
                raise BadInput(f"{name} was loaded from {file}, which is not the measured commit's code; {fix}")


def benchmarks(module: str) -> dict[str, Any]:
    """For `globals().update(benchmarks(__name__))` in asv's folder. The module's name says which it gets.

    `pr` and `nightly` are a project's own scenarios and models, and `calibration` measures the machine. The work tree
    declares the cases, and each measured commit brings its own code and files.
    """
    package, part = module.partition(".")[0], module.rpartition(".")[2]
    if part == "calibration":
        from tazza_bench.machine import calibration

        return {name: each for name, each in vars(calibration).items() if name.startswith("track_")}
    if part not in ("pr", "nightly"):
        raise BadInput(f"tazza has no benchmarks for {part:.40}.py; name the file pr.py, nightly.py or calibration.py")
    start = os.environ.get("ASV_CONF_DIR") or inspect.getfile(sys.modules[module])  # `--python=same` sets no variable
    root = tracked.project_root(Path(start).resolve())
    top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
    checkout = Path(os.environ.get("ASV_ENV_DIR", os.devnull), "project")  # an existing environment has none
    folder = checkout / root.relative_to(top) if checkout.is_dir() else root
    found = discovery.load(root, folder)
    if sys.argv[1:2] not in (["run"], ["run_server"]):  # in a run, an old commit fails only that file's scenarios
        found.require_whole()
    print(*found.problems, sep="\n", end="", file=sys.stderr)
    chosen = _cases(found.kinds, "pr" if part == "pr" else "nightly", root)
    absent = [case for case in chosen["inference"] if folder != root and not os.path.lexists(folder / case.model)]
    return _classes(chosen, module, _Place(folder, root if folder != root else None, absent, package))


def scenarios(size: Size, module: str, project: Path) -> dict[str, type]:
    """The size is part of a benchmark's name. As a setting, it would make one size's run erase the other's results."""
    return _classes(_cases(SCENARIOS, size, project), module, _Place(project))


def _cases(kinds: Mapping[str, type[Scenario]], size: Size, project: Path) -> dict[str, list[Any]]:
    """Another size leaves out the cases that `pr` has."""

    def cases(size: Size) -> dict[str, list[Any]]:
        found = {name: kind.cases(size) for name, kind in kinds.items()}
        return found | {"inference": [*found.get("inference", ()), *tracked.cases(project / tracked.FILE, size)]}

    earlier = {case for each in cases("pr").values() for case in each if size != "pr"}
    return {name: [case for case in each if case not in earlier] for name, each in cases(size).items()}


def _classes(cases: dict[str, list[Any]], module: str, place: _Place) -> dict[str, type]:
    return {
        name: type(name, (), {**_members(each, place), "__module__": module}) for name, each in cases.items() if each
    }


def _members(cases: Sequence[Scenario], place: _Place) -> dict[str, Any]:
    by_name = {case.case_name: case for case in cases}

    def tracker(unit: str, measure: Callable[[Workload], Measured]) -> Callable[[object, str], Measured]:
        def track(self: object, case: str) -> Measured:
            scenario, target = by_name[case], _target()
            if scenario in place.absent:
                return math.nan  # asv's mark of a skipped case: the commit is older than it
            if scenario.origin and scenario.obstacle(target):
                return math.nan
            if (peer := _peer(target)) and measure is _peak_bytes:
                return math.nan  # only the engine counts its tensors, and only a recent one can hand them over
            with (
                _skippable(),
                contextlib.chdir(place.folder),
                tracking.workload(peer, scenario, target, timing.Budget()) as workload,
            ):
                place.require_own_code()
                return measure(workload)
            return math.nan

        # asv's default version is a digest of the text above, which all scenarios share.
        vars(track).update(unit=unit, version=str(cases[0].revision), timeout=1800)
        return track

    return {
        "track_seconds": tracker("seconds", _seconds),
        **({"track_peak_bytes": tracker("bytes", _peak_bytes)} if cases[0].follows_target else {}),
        "params": [list(by_name)],
        "param_names": ["case"],
    }


@contextlib.contextmanager
def _skippable() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not isinstance(error, registry.Unsuited) and not discovery.is_skip(error):
            raise


def _target() -> Target:
    """asv names a series after the variables of its matrix. One from the shell would mix two kinds of timing in it."""
    environment = os.environ.get("ASV_ENV_NAME")
    for name in (f"TAZZA_{each.upper()}" for each in VARIABLES):
        if environment and os.environ.get(name) and name not in environment:
            raise BadInput(f"{name} is set, but asv would not record it; unset it, or put it in env_nobuild")
    return Target.from_environment()


def _peer(target: Target) -> registry.Peer | None:
    """asv records a library's version only if the matrix gives it. Otherwise an upgrade would look like a commit's."""
    peer, environment = registry.tracked(None, target), os.environ.get("ASV_ENV_NAME")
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
    return math.nan if workload.peak_bytes is None else workload.peak_bytes


def _sample(step: timing.Step, rounds: int, calls: int) -> dict[str, Any]:
    return {"samples": timing.sample(step, rounds, calls), "number": calls}
