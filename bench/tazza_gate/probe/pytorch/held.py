"""Finds the arrays that a call holds: in its arguments, its closure, its object, or the globals that it names."""

from __future__ import annotations

import gc
import types
from typing import Any, Iterator

NOT_ENTERED = (type, types.ModuleType, types.FrameType, types.CodeType)  # from these, the whole process is in reach
HARNESS = ("_pytest", "pytest_", "pluggy", "logging")  # and from their objects, other tests' fixtures


def instances(kind: type, root: object) -> Iterator[Any]:
    """The objects of a type that can be reached from `root`."""
    seen, waiting = {id(root): root}, [root]
    while waiting:
        if issubclass(type(current := waiting.pop()), kind):  # `isinstance` would run a proxy's own code
            yield current
            continue
        for each in _referents(current):
            may_lead_on = gc.is_tracked(each) or issubclass(type(each), (kind, dict, tuple))
            if may_lead_on and id(each) not in seen and not issubclass(type(each), NOT_ENTERED):
                seen[id(each)] = each
                waiting.append(each)


def _referents(holder: Any) -> list[Any]:
    if str(type(holder).__module__).startswith(HARNESS):
        return []
    if type(holder) is not types.FunctionType:
        return gc.get_referents(holder)
    is_library = str(holder.__globals__.get("__name__")).partition(".")[0] in ("torch", "jax")  # they keep caches
    named = [] if is_library else [holder.__globals__.get(name) for name in holder.__code__.co_names]
    return [holder.__closure__, holder.__defaults__, holder.__kwdefaults__, vars(holder), *named]
