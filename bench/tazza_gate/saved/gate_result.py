"""Reads back the JSON of `tazza gate`."""

import json
import math
from pathlib import Path

import msgspec

from tazza_gate.result import FORMAT, Result
from tazza_gate.saved.document import MAX_BYTES, read_bytes
from tazza_gate.system.errors import BadInput

WANTED = "name the files that `tazza gate --shard I/N --json FILE` wrote"


def read_result(path: Path) -> Result:
    """The result in a file. Keys that a later tazza has added are passed over."""
    content = read_bytes(path, MAX_BYTES, WANTED)
    try:
        data = json.loads(content, parse_float=_finite, parse_constant=_finite, parse_int=_whole)
    except (ValueError, OverflowError, RecursionError) as error:
        problem = f"is not JSON, or is cut short ({error!s:.80})" if content.strip() else "is empty"
        raise BadInput(f"{path} {problem}; {WANTED}") from None
    if not isinstance(data, dict) or type(data.get("format")) is not int or not {"verdict", "method"} <= data.keys():
        raise BadInput(f"{path} is not a result of the gate; {WANTED}")
    if data["format"] != FORMAT:
        raise BadInput(f"{path} has format {data['format']}, and this tazza reads {FORMAT}; upgrade tazza")
    try:
        result = msgspec.convert(data, Result)
        _check(result, data["verdict"])
    except (msgspec.ValidationError, ValueError) as error:
        raise BadInput(f"{path} is damaged ({error!s:.200}); run that gate again") from None
    return result


def _check(result: Result, verdict: object) -> None:
    if verdict != result.verdict:
        raise ValueError("its verdict does not follow from its benchmarks and errors")
    if result.shard and not 1 <= result.shard.number <= result.shard.count:
        raise ValueError(f"there is no shard {result.shard.number} of {result.shard.count}")
    if any((each.threshold or 0) < 0 for each in result.benchmarks):
        raise ValueError("a threshold is negative")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.20} is no finite number")
    return number


def _whole(text: str) -> int:
    _finite(text)
    return int(text)
