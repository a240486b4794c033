"""The outcome of one of the doctor's checks."""

from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["ok", "warning", "broken", "absent", "unknown"]


@dataclass(frozen=True)
class Diagnosis:
    """One line of the report. `absent` is for an optional part. A `warning` and whatever is `broken` have a remedy."""

    name: str
    status: Status
    summary: str
    remedy: str | None = None
    facts: dict[str, Any] = field(default_factory=dict)
