"""Finds out whether a project's own step computes with PyTorch or JAX, and what that tells of it."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tazza_bench.core.scenario import Framework, Workload
from tazza_gate.probe.gpus import Gpus
from tazza_gate.probe.jax_queue import JaxQueue, has_started
from tazza_gate.probe.pytorch import counting, held


class Usage(NamedTuple):
    """What is known of one call."""

    framework: Framework | None
    flops: int | None = None
    peak_bytes: int | None = None


def is_loaded() -> bool:
    return bool(counting.loaded_torch() or _loaded_jax())


def finishing(step: Callable[[], Any]) -> Callable[[], Any]:
    """The step, made to wait for the work that it only queues in JAX or on PyTorch's GPUs."""
    torch = counting.loaded_torch()
    if not _loaded_jax() and not (torch and torch.backends.cuda.is_built()):  # the step may be the first to use a GPU
        return step
    wait: Callable[[object], None] | None = None

    def finished_step() -> Any:
        nonlocal wait
        if wait:
            wait(result := step())
        else:
            result, wait = _first_step(step)
        return result

    return finished_step


def _first_step(step: Callable[[], Any]) -> tuple[Any, Callable[[object], None]]:
    """Make a step, and find the way to wait for it. JAX's queue is slow to ask, so only its users do."""
    jax, before = _loaded_jax(), _live_arrays()
    result = step()
    returns_arrays = jax and any(isinstance(leaf, jax.Array) for leaf in jax.tree_util.tree_leaves(result))
    uses_jax = _live_arrays().keys() - before.keys() or _jax_devices((step, result))
    gpus, queue = Gpus(), JaxQueue() if uses_jax and not returns_arrays else None

    def wait(result: object) -> None:
        if returns_arrays:
            jax.block_until_ready(result)
        elif queue:
            queue.wait()
        gpus.wait()

    wait(result)
    return result, wait


def _live_arrays() -> dict[int, object]:
    jax = _loaded_jax()
    return {id(array): array for array in jax.live_arrays()} if jax and has_started() else {}


def counted(workload: Workload, seconds: float) -> Workload:
    """Add what one more step tells, once the timing and the check are over. A step takes `seconds`."""
    if workload.programs or workload.runtime or not is_loaded():
        return workload
    with _without_stderr():
        _, (framework, flops, peak_bytes) = observe(workload.step, seconds)
    return dataclasses.replace(workload, framework=framework, flops=workload.flops or flops or 0, peak_bytes=peak_bytes)


def observe(call: Callable[[], Any], seconds: float) -> tuple[Any, Usage]:
    """Make a call that takes about `seconds`, and give its result with what it used."""
    results = []

    def make_call(around: contextlib.AbstractContextManager[Any]) -> None:
        with around:
            results.append(call())

    if seconds >= counting.MOST_SECONDS:
        results.append(call())
    elif (found := counting.count(make_call, 1, call)).devices:
        framework = Framework("torch", found.version, counting.main_device(found.devices), found.threads)
        return results[0], Usage(framework, found.counts.get(counting.FLOPS) or None, found.peak_bytes)
    return results[0], Usage(holding((call, results)))


def holding(holder: object) -> Framework | None:
    """The framework whose arrays something holds. This makes no call."""
    torch = counting.loaded_torch()
    if torch and (devices := {device for (device, _), _ in counting.storages(torch, holder)}):
        return Framework("torch", str(torch.__version__), counting.main_device(devices), torch.get_num_threads())
    if devices := _jax_devices(holder):
        return Framework("jax", _loaded_jax().__version__, counting.main_device(devices))
    return None


def _jax_devices(holder: object) -> set[str]:
    """The platforms of the JAX arrays that something holds. A deleted one has none, nor has a tracer."""
    jax, devices = _loaded_jax(), set[str]()
    for array in held.instances(jax.Array, holder) if jax else ():
        with contextlib.suppress(Exception):
            devices.update(device.platform for device in array.devices())
    return devices


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """PyTorch's profiler warns there of each tensor that is older than itself, and no setting stops that."""
    sys.stderr.flush()
    with open(os.devnull, "w") as null, open(os.dup(2), "w") as former:
        os.dup2(null.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(former.fileno(), 2)


def _loaded_jax() -> Any:
    return jax if hasattr(jax := sys.modules.get("jax"), "Array") else None
