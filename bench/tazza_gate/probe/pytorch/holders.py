"""Finds the modules and the operators whose tensors make up a call's memory."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from typing import Iterable, Iterator

from ..calls import Caller
from ..messages import Holder, Holders, Site
from . import counting, profiler_internals
from .frames import Frames
from .timeline import Timeline
from .tree_internals import Allocation, Recording


def find(caller: Caller) -> Holders:
    """Follow one call, after `counting.count` has shown that the profiler sees it whole."""
    torch = counting.loaded_torch()
    frames = Frames(torch, lambda: sys.setprofile(None))

    @contextlib.contextmanager
    def around() -> Iterator[None]:
        with seen.call, frames:
            yield

    with Recording(torch) as seen:
        caller.round(1, around=around())
    if frames.was_stopped:
        return Holders([])
    seen.read()
    timeline = Timeline(torch, frames, list(profiler_internals.events(seen.events(), on_gpu=False)))

    def by_site(allocations: Iterable[Allocation]) -> Counter[Site]:
        sizes: Counter[Site] = Counter()
        for each in allocations:
            sizes[timeline.site_at(each.time_ns)] += each.size * each.is_in_call
        return sizes

    whole, until_peak = counting.Ledger(), counting.Ledger()
    whole.enter(seen.allocations)
    until_peak.enter(each for each in seen.allocations if each.time_ns <= whole.peak_time_ns)
    at_peak, at_end = by_site(until_peak.alive.values()), by_site(whole.alive.values())
    older: Counter[Site] = Counter()  # by the first operator that uses each
    held = dict(counting.storages(torch, counting.holder_of(caller.call)))
    counted = set(whole.ever)
    for operator in seen.operators:
        for address, size in operator.storages():
            if address not in counted:
                counted.add(address)
                older[timeline.site_at(operator.middle_ns)] += held.get(address, size)
    older[Site()] += sum(size for address, size in held.items() if address not in counted)
    return Holders([Holder(site, at_peak[site], at_end[site], older[site]) for site in {**at_peak, **at_end, **older}])
