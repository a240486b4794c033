"""A comparison as text: in detail for the terminal, and as a table for the terminal and for Markdown."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tazza_bench.versus.peers.registry import PEERS
from tazza_bench.versus.result import Document, RatioJson, SideJson, WorkloadJson
from tazza_gate.system import text
from tazza_gate.system.units import scaled

SPEED = "Speed is a peer's time over tazza's, with its 95% interval, so above 1 tazza is faster."
WINOGRAD = "FLOPs are those of direct convolutions. Winograd's method does fewer, so a share can exceed 100%."
FEWER_PRODUCTS = (
    "tazza is over the multiply-add peak. It can be, by the adder method or by skipping work whose result is dropped."
)
PLAUSIBLE_SHARE = 1.02  # a side that is at its ceiling can pass it by a little, through noise
ABSENT = {"missing": "is missing", "failed": "failed"}
BOUNDS = {"multiply-add": "multiply-add peak", "memory": "memory bandwidth"}


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1}f}"


def interval(speed: RatioJson | None) -> str:
    return f"{times(speed['ratio'])} ({times(speed['low'])}-{times(speed['high'])})" if speed else ""


def conditions(result: Document) -> str:
    """The machine, the threads and the libraries."""
    threads = "/".join(map(str, sorted({each["threads"] for each in result["workloads"]})))
    versions = "".join(f", {PEERS[name].title} {version}" for name, version in result["peers"].items() if version)
    if "gpu" in result["machine"]:
        return "{gpu} (CUDA {cuda}, cuDNN {cudnn}), {cpu}{0}".format(versions, **result["machine"])
    return "{cpu} ({vector_instructions}), {0} thread(s){1}".format(threads, versions, **result["machine"])


def details(workload: WorkloadJson) -> Iterator[str]:
    """The lines about one workload, with a row for each side."""
    name = f"{workload['scenario']}[{workload['case']}]"
    yield f"{name}, {workload['threads']} thread(s)" if workload["title"] == name else f"{workload['title']}: {name}"
    rows = [["", "step", "speed", "of ceiling", "peak memory", "form"]]
    for side in workload["sides"]:
        if side["seconds"]:
            figures = scaled(side["seconds"], "s"), interval(side["speed"]), f"{side['share']:.0%}", _memory(side)
            rows.append([side["title"], *figures, f"{side['form']}{_others(side)}"])
    yield from (f"  {line}" for line in _aligned(rows, left={0, 5}))
    ceilings, traffic = workload["ceilings"], scaled(workload["read_bytes"] + workload["written_bytes"], "B")
    rates = {"memory": f"{scaled(ceilings['memory']['per_second'], 'B/s')} over {traffic}"}
    if peak := ceilings.get("multiply-add"):
        rates["multiply-add"] = f"{scaled(peak['per_second'], 'FLOP/s')} with {peak['form']}"
    ceiling = f"  Ceiling: {BOUNDS[workload['bound']]}, {rates.pop(workload['bound'])}"
    yield ceiling + "".join(f" ({BOUNDS[name]}: {rate})" for name, rate in rates.items())
    if resident := [side for side in workload["sides"] if side.get("resident_bytes")]:
        sizes = (f"{side['title']} {_memory(side, 'resident_bytes')}" for side in resident)
        yield f"  Peak resident memory of the whole process: {', '.join(sizes)}"
    if workload["best_peer"]:
        yield f"  Speed beside the best peer, {PEERS[workload['best_peer']].title}: {interval(workload['speed'])}"
    unsuited = [side["reason"] for side in workload["sides"] if side["status"] == "unsuited"]
    yield from (f"  {remark}" for remark in (*unsuited, *_remarks(workload)))


def overview(result: Document) -> Iterator[str]:
    """The closing lines: the table of all workloads if there are several, and how to read the figures."""
    if len(result["workloads"]) > 1:
        yield from _aligned(_table(result), left={0})
        yield ""
        yield from _summary(result)
    yield SPEED
    yield conditions(result)


def markdown(result: Document) -> str:
    """The table of all workloads, with the command and the remarks."""
    head, *rows = ([_quoted(cell) for cell in row] for row in _table(result))
    lines = ["| " + " | ".join(head) + " |", "|---|" + "--:|" * (len(head) - 1)]
    lines += ["| " + " | ".join(row) + " |" for row in rows]
    lines += ["", f"    {text.line(result['command'])}", "", f"{_quoted(conditions(result))}."]
    lines += [SPEED, *map(_quoted, _summary(result)), ""]
    remarks: dict[str, list[str]] = {}
    for workload in result["workloads"]:
        for remark in _remarks(workload):
            remarks.setdefault(remark, []).append(workload["title"])
    for remark, titles in remarks.items():
        where = "All" if len(titles) == len(result["workloads"]) > 1 else "; ".join(titles)
        lines.append(f"- {_quoted(where)}: {_quoted(remark)}")
    return "\n".join(lines).rstrip() + "\n"


def _table(result: Document) -> list[list[str]]:
    titles = [side["title"] for side in result["workloads"][0]["sides"]]
    with_memory = [k for k, side in enumerate(result["workloads"][0]["sides"]) if side["name"] in ("tazza", "pytorch")]
    heading, key = "Memory", "peak_bytes"
    if all(each["sides"][0].get("resident_bytes") for each in result["workloads"]):
        heading, key = "Resident memory", "resident_bytes"
        with_memory = [k for k in range(len(titles)) if any(each["sides"][k].get(key) for each in result["workloads"])]
    memory_heading = f"{heading}, {' / '.join(titles[k] for k in with_memory)}"
    rows = [["Workload", *titles, "Speed, best peer", "Of ceiling", memory_heading]]
    for workload in result["workloads"]:
        sides = workload["sides"]
        cells = [scaled(side["seconds"], "s") if side["seconds"] else side["status"] for side in sides]
        share = f"{sides[0]['share']:.0%}" + " (memory)" * (workload["bound"] == "memory")
        memory = " / ".join(_memory(sides[k], key) for k in with_memory)
        cells = ["-" if cell == "unsuited" else cell for cell in cells]
        rows.append([workload["title"], *cells, interval(workload["speed"]) or "no peer", share, memory])
    return rows


def _summary(result: Document) -> Iterator[str]:
    if (summary := result["summary"]) and summary["workloads"] > 1:
        mean, least = times(summary["geometric_mean"]), times(summary["minimum"])
        yield f"Over {summary['workloads']} workloads: geometric mean {mean}, minimum {least} ({summary['slowest']})."
    sides = [side for workload in result["workloads"] for side in workload["sides"]]
    for title, count in Counter(side["title"] for side in sides if side["status"] in ABSENT).items():
        yield f"The speeds leave out {title} on {count} of {len(result['workloads'])} workloads: it did not run."


def _remarks(workload: WorkloadJson) -> Iterator[str]:
    for side in workload["sides"]:
        if side["status"] in ABSENT:
            yield f"{side['title']} {ABSENT[side['status']]}: {side['reason']}"
        for form, outcome in side["trial"].items():
            if isinstance(outcome, str):
                yield f"{side['title']} failed in one form ({form}): {outcome}"
    ours, *others = ((side["share"] or 0) > PLAUSIBLE_SHARE for side in workload["sides"])
    if workload["suits_winograd"]:
        yield WINOGRAD
    elif ours and not any(others) and workload["bound"] == "multiply-add":
        yield FEWER_PRODUCTS
    elif ours or any(others):
        yield "A share is over 100%, so the ceiling was measured too low. Is the machine busy?"
    if copied := (workload["sides"][0]["shares"] or {}).get("copy"):
        yield f"tazza writes its output at {copied:.0%} of the speed of a memory copy."
    yield from (f"Note: {note}" for note in workload["notes"])


def _others(side: SideJson) -> str:
    """How much longer the other forms took in the trial."""
    lost = {form: each for form, each in side["trial"].items() if form != side["form"] and not isinstance(each, str)}
    return f" [{'; '.join(f'{form} {each - 1:+.0%}' for form, each in lost.items())}]" if lost else ""


def _memory(side: SideJson, key: str = "peak_bytes") -> str:
    nbytes = side.get(key)
    return scaled(nbytes, "B") if isinstance(nbytes, int) else "-"


def _aligned(rows: Sequence[Sequence[str]], left: set[int]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(widths[k]) if k in left else cell.rjust(widths[k]) for k, cell in enumerate(row))
        yield "  ".join(cells).rstrip()


def _quoted(words: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&$#])", r"\\\1", text.line(words))
