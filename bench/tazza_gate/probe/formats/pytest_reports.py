"""Turns pytest's reports and tests into what the gate is told of them."""

from __future__ import annotations

from typing import Any

from ..messages import Ending

MAX_MESSAGE, MAX_DETAILS = 300, 4000  # characters: a few lines of a report, and a screen of traceback


def ending(report: Any) -> Ending:
    """What pytest's report of a skip or a failure says."""
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"
        return Ending("skipped", reason.replace("Skipped: ", "", 1)[:MAX_MESSAGE])
    text = str(report.longrepr)
    last_exception = text.rpartition("\n\nDuring handling")[2]
    marked = "\n".join(line[1:].strip() for line in last_exception.splitlines() if line.startswith("E "))
    message = getattr(getattr(report.longrepr, "reprcrash", None), "message", None) or marked or text
    return Ending("failed", message.strip().partition("\n")[0][:MAX_MESSAGE], text[-MAX_DETAILS:])


def fingerprint(item: Any) -> str:
    """Text that is the same for a benchmark that was only renamed or moved."""
    code = getattr(getattr(item, "function", None), "__code__", None)
    if code is None:
        return str(item.nodeid)
    return repr([_outline(code), item.name.partition("[")[2]])


def _outline(code: Any) -> list[Any]:
    """The names and constants of a function, and of those inside it."""
    constants = [_outline(x) if hasattr(x, "co_code") else x for x in code.co_consts if ".<locals>." not in repr(x)]
    return [code.co_names, code.co_varnames, constants]
