"""Makes asv's benchmarks: a class for each scenario, with the case as its parameter."""

import contextlib
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from tazza_bench.asv_support.checkout import Checkout
from tazza_bench.core import timing
from tazza_bench.core.scenario import Scenario, Size, Workload
from tazza_bench.core.target import VARIABLES, Target
from tazza_bench.project import discovery, tracked
from tazza_bench.versus.peers import registry
from tazza_gate.system.errors import BadInput

SKIPPED = math.nan  # asv's mark of a skipped case
TIMEOUT_SECONDS = 1800  # asv's own 60 is too short to compile the kernels, and to time and check the largest cases

Measured = timing.AsvSamples | float


def classes(kinds: Iterable[type[Scenario]], size: Size, module: str, checkout: Checkout) -> dict[str, type]:
    """Make the classes for a module of asv's, by name: these scenarios' cases of one size, and the project's models.

    A size other than `pr` leaves out the cases that `pr` has.
    """
    kinds, project = list(kinds), checkout.work_tree / tracked.FILE

    def cases(size: Size) -> list[Scenario]:
        return [*(case for kind in kinds for case in kind.cases(size)), *tracked.cases(project, size)]

    in_pr = set() if size == "pr" else set(cases("pr"))
    by_scenario: dict[str, list[Scenario]] = defaultdict(list)
    for case in cases(size):
        if case not in in_pr:
            by_scenario[case.name].append(case)
    absent = [case for case in tracked.cases(project, size) if checkout.lacks(str(case.model))]
    return {name: _class(own, absent, module, checkout) for name, own in by_scenario.items()}


def _class(cases: Sequence[Scenario], absent: Sequence[Scenario], module: str, checkout: Checkout) -> type:
    """Make the class of one scenario. It skips the `absent` cases, whose files the measured commit lacks."""
    by_name, first = {case.case_name: case for case in cases}, cases[0]

    def method(unit: str, measure: Callable[[Workload], Measured]) -> Callable[[object, str], Measured]:
        def track(self: object, case: str) -> Measured:
            return SKIPPED if by_name[case] in absent else _measure(by_name[case], measure, checkout)

        # asv's default version is a digest of the text above, which all scenarios share.
        vars(track).update(unit=unit, version=str(first.revision), timeout=TIMEOUT_SECONDS)
        return track

    methods = {"track_seconds": method("seconds", _seconds)}
    if first.follows_target:
        methods["track_peak_bytes"] = method("bytes", _peak_bytes)
    return type(first.name, (), {**methods, "params": [list(by_name)], "param_names": ["case"], "__module__": module})


def _measure(case: Scenario, measure: Callable[[Workload], Measured], checkout: Checkout) -> Measured:
    from tazza_bench.versus.peers import tracking

    target = _target()
    if case.origin and case.obstacle(target):
        return SKIPPED
    if (peer := _peer(target)) and measure is _peak_bytes:
        return SKIPPED  # only the engine counts its tensors
    with (
        _skippable(),
        contextlib.chdir(checkout.folder),
        tracking.workload(peer, case, target, timing.Budget()) as workload,
    ):
        checkout.require_own_code()
        return measure(workload)
    return SKIPPED


@contextlib.contextmanager
def _skippable() -> Iterator[None]:
    """End the block quietly if the case is skipped, by `pytest.skip` or because the peer cannot run it."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, registry.Unsuited) and not discovery.is_skip(error):
            raise


def _target() -> Target:
    """Read the target that asv's matrix chooses.

    asv names a series after the variables of its matrix, so one from the shell would mix two kinds of timing in it.
    """
    environment = os.environ.get("ASV_ENV_NAME")
    for name in (f"TAZZA_{each.upper()}" for each in VARIABLES):
        if environment and os.environ.get(name) and name not in environment:
            raise BadInput(f"{name} is set, but asv would not record it; unset it, or put it in env_nobuild")
    return Target.from_environment()


def _peer(target: Target) -> registry.Peer | None:
    """Find the peer to time. The matrix must give its version, or an upgrade would look like a commit's doing."""
    peer, environment = registry.tracked(None, target), os.environ.get("ASV_ENV_NAME")
    if peer and environment:
        pinned = rf"(-{peer.packages[0]}|==){re.escape(peer.release)}(?![.\d])"
        if not re.search(pinned, environment):
            fix = f"pin {peer.packages[0]} in the matrix, or set TAZZA_PEER={peer.name}=={peer.release} there"
            raise BadInput(f"asv would not record the version of {peer.title}; {fix}")
    return peer


def _seconds(workload: Workload) -> Measured:
    """Time a workload in tazza's own loop. A `time_` method with a `setup` would be timed cold at every call."""
    result = timing.measure(workload.step, timing.Budget(), timing.sample_for_asv)
    workload.verify()
    return result


def _peak_bytes(workload: Workload) -> Measured:
    """Return the engine's count of its tensors. asv's `peakmem_` would add the interpreter, compiler and check."""
    workload.refuse_fallbacks()
    return SKIPPED if workload.peak_bytes is None else workload.peak_bytes
