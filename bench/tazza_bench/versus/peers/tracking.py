"""A peer in the engine's place, for pytest and asv. The engine only supplies the weights and the expected results."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from tazza_bench.core import timing
from tazza_bench.core.checks import WrongResult
from tazza_bench.core.scenario import Scenario, TimedPeer, Workload
from tazza_bench.core.target import Target
from tazza_bench.versus.peers import tuning
from tazza_bench.versus.peers.registry import Peer, Unsuited
from tazza_bench.versus.peers.task import Forms, Task
from tazza_gate.system.errors import BadInput

TRIAL_SECONDS = 0.1  # for each form; enough to rank them, and little beside the timing itself


@contextlib.contextmanager
def workload(peer: Peer | None, scenario: Scenario, target: Target, budget: timing.Budget) -> Iterator[Workload]:
    """The case in a peer's quickest form, which has agreed with the engine, or on the engine if `peer` is None.

    It raises Unsuited if the peer has no form to time.
    """
    if not peer:
        yield scenario.workload(target)
        return
    if obstacle := peer.obstacle(scenario):
        raise Unsuited(obstacle)
    ours = scenario.workload(target)
    task = Task.of(scenario, ours, export=peer.reads_onnx)
    ours = dataclasses.replace(ours, step=dict, check=lambda: None, programs=(), loss=None, peer_inputs=None)
    tuning.keep_freed_memory()
    forms = task.forms(peer)
    form, failures = _quickest(peer, task, forms, timing.Budget(min(budget.seconds, TRIAL_SECONDS), 2))
    with forms[form]() as prepared:
        task.require_agreement(who := f"{peer.title} ({form})", prepared)
        about = TimedPeer(peer.name, peer.version, form, failures)
        check = functools.partial(task.require_finite, who, prepared)
        yield dataclasses.replace(ours, step=prepared.step, check=check, peak_bytes=0, peer=about)


def _quickest(peer: Peer, task: Task, forms: Forms, budget: timing.Budget) -> tuple[str, dict[str, str]]:
    """The name of the quickest form, and the error of each that failed."""
    seconds, errors = dict[str, float](), dict[str, Any]()
    if len(forms) == 1:
        return next(iter(forms)), {}
    for name, form in forms.items():
        try:
            with form() as prepared:
                task.require_agreement(f"{peer.title} ({name})", prepared)
                seconds[name] = min(timing.measure(prepared.step, budget, timing.sample))
        except (WrongResult, BadInput):
            raise
        except Exception as error:
            errors[name] = error
    if not seconds:
        raise next(iter(errors.values()))
    return min(seconds, key=seconds.__getitem__), {name: f"{error!r:.300}" for name, error in errors.items()}
