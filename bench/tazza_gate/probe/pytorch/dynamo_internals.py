"""Counts torch.compile's graph breaks and recompilations, by TorchDynamo's own records."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

GRAPH_BREAKS, RECOMPILATIONS = "graph breaks", "recompilations"


class DynamoCounts:
    """What has been compiled since it was made."""

    def __init__(self) -> None:
        self.breaks_before, self.records_before = _graph_breaks(), _records()

    def counts(self) -> dict[str, int]:
        """Those that this version of PyTorch tells."""
        counts, breaks, records = {}, _graph_breaks(), _records()
        if breaks is not None and self.breaks_before is not None and breaks >= self.breaks_before:  # or it was cleared
            counts[GRAPH_BREAKS] = breaks - self.breaks_before
        if records is not None and self.records_before is not None:
            known = set(map(id, self.records_before))
            new = [each for each in records if id(each) not in known]
            if not new or len(new) < _utils()._compilation_metrics.maxlen:  # or it has dropped some
                counts[RECOMPILATIONS] = sum(bool(getattr(each, "cache_size", 0)) for each in new)
        return counts


def _utils() -> Any:
    return sys.modules.get("torch._dynamo.utils")


def _graph_breaks() -> int | None:
    with contextlib.suppress(AttributeError):
        return sum(_utils().counters["graph_break"].values()) if _utils() else 0
    return None


def _records() -> list[Any] | None:
    """One for each of the last compilations. Its `cache_size` is the number of earlier ones of the same code."""
    with contextlib.suppress(AttributeError):
        return list(_utils()._compilation_metrics) if _utils() else []
    return None
