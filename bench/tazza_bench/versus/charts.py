"""Two self-contained SVG pictures of a result. They follow the reader's light or dark scheme."""

import html
import math
import textwrap
from collections.abc import Callable, Iterable, Sequence

from tazza_bench.versus.report import WINOGRAD, conditions, times
from tazza_bench.versus.result import Document, WorkloadJson
from tazza_gate.system import text

WIDTH, MARGIN, LINE = 860, 16, 17  # in pixels; about the width of a README's column
LETTER = 6.6  # about how wide one is
STYLE = """
svg { --page: #fff; --ink: #1f2328; --faint: #59636e; --rule: #d8dee4; --loss: #c4202d; --tazza: #1f66c2;
      --pytorch: #d9690a; --torch-compile: #8043c9; --onnxruntime: #0b8a84; --openvino: #9a8500; --numpy: #7d8590 }
@media (prefers-color-scheme: dark) {
  svg { --page: #0d1117; --ink: #e6ebf1; --faint: #9ba5b0; --rule: #323a44; --loss: #ff8078; --tazza: #6cb0ff;
        --pytorch: #ffa657; --torch-compile: #c49bff; --onnxruntime: #4fd0c8; --openvino: #e3dc5c; --numpy: #8b949e } }
text { font: 12px system-ui, sans-serif; fill: var(--ink) }
.title { font-size: 15px; font-weight: 600 } .faint { fill: var(--faint) } .small { font-size: 10.5px }
.best { font-weight: 700 } .loss { fill: var(--loss) } .end { text-anchor: end } .middle { text-anchor: middle }
.page { fill: var(--page) } .rule { stroke: var(--rule) } .ink { stroke: var(--ink); fill: none }
.roof { stroke-width: 2 } .tie { stroke: var(--faint); stroke-opacity: .5 }
.tazza { fill: var(--tazza) } .pytorch { fill: var(--pytorch) } .torch-compile { fill: var(--torch-compile) }
.onnxruntime { fill: var(--onnxruntime) } .openvino { fill: var(--openvino) } .numpy { fill: var(--numpy) }
"""
# A shape for each side, so that colour is not the only difference.
SHAPES = {
    "tazza": "m-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0",
    "pytorch": "m-4-4h8v8h-8z",
    "torch-compile": "m0-5.5l5.5 5.5-5.5 5.5-5.5-5.5z",
    "onnxruntime": "m0-5l5 9h-10z",
    "openvino": "m-1.8-5h3.6v3.2h3.2v3.6h-3.2v3.2h-3.6v-3.2h-3.2v-3.6h3.2z",
    "numpy": "m0 5l5-9h-10z",
}
ROW, GAP = 13, 9  # in pixels: a peer's bar, and the space between workloads


def bars(result: Document) -> str:
    """A bar for each peer, from 1 to the engine's speed beside it, on a logarithmic scale."""
    workloads = result["workloads"]
    speeds = [side["speed"] for each in workloads for side in each["sides"] if side["speed"]]
    least = min([0.8, *[max(speed["low"], speed["ratio"] / 2) for speed in speeds]]) / 1.15
    most = max([2, *[min(speed["high"], speed["ratio"] * 2) for speed in speeds]])
    titles = [_short(each["title"]) for each in workloads]
    left, top = 2 * MARGIN + LETTER * max(map(len, titles)), 84
    x, y, rows = _scale(least, most, left, WIDTH - 70), float(top), []
    for title, workload in zip(titles, workloads, strict=True):
        peers = [side for side in workload["sides"][1:] if side["status"] != "unsuited"]
        height = ROW * max(len(peers), 1) + GAP
        rows += [_line(MARGIN, y, WIDTH - MARGIN, y, "rule"), _text(MARGIN, y + height / 2 + 4, title)]
        for k, side in enumerate(peers):
            middle, speed = y + GAP / 2 + ROW * (k + 0.5), side["speed"]
            if not speed:
                rows.append(_text(x(1) + 6, middle + 4, f"{side['title']}: {side['status']}", "small faint"))
                continue
            (start, end), low, high = sorted([x(1), x(speed["ratio"])]), x(speed["low"]), x(speed["high"])
            box = f'x="{start:.1f}" y="{middle - 5:.1f}" width="{max(end - start, 1):.1f}" height="10"'
            rows += [f'<rect class="{side["name"]}" {box}/>', _line(low, middle, high, middle, "ink")]
            tone = " best" * (side["name"] == workload["best_peer"]) + " loss" * (round(speed["ratio"], 2) < 1)
            rows.append(_text(max(high, x(1)) + 6, middle + 4, f"{times(speed['ratio'])}x", "small" + tone))
        y += height
    grid = []
    for tick in (each for each in (0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 20, 50, 100) if least <= each <= most):
        grid += [_line(x(tick), top, x(tick), y, "ink" if tick == 1 else "rule")]
        grid += [_text(x(tick), at, f"{tick:g}x", "middle faint") for at in (top - 6, y + 15)]
    about = "Right of 1x, tazza is faster. Lines are 95% intervals, the best peer's figure is bold, and a loss is red."
    parts = [*_legend(workloads, first=1, as_bars=True), *grid, *rows]
    return _picture("tazza's speed beside each peer", parts, y + 40, [about, conditions(result)])


def roofline(result: Document) -> str:
    """Each side's share of the multiply-add peak, against the workload's FLOPs per byte.

    Bandwidth depends on the working set, so each workload is placed relative to its own ridge. One roof then fits all.
    """
    shown = sorted((each for each in result["workloads"] if each["flops"]), key=_intensity)
    shares = [side["shares"]["multiply-add"] for each in shown for side in each["sides"] if side["shares"]]
    least, most = min([0.5, *map(_intensity, shown)]) / 1.6, max([4, *map(_intensity, shown)]) * 1.6
    lowest, highest = min([0.2, *shares]) / 1.3, max([1, *shares]) * 1.3
    left, right, top, bottom = 70, WIDTH - MARGIN, 66, 546
    x, y, parts = _scale(least, most, left, right), _scale(lowest, highest, bottom, top), _legend(shown)
    for tick in _ticks(least, most, (1, 3)):
        parts += [
            _line(x(tick), top, x(tick), bottom, "rule"),
            _text(x(tick), bottom + 16, f"{tick:g}", "middle faint"),
        ]
    for tick in _ticks(lowest, highest, (1, 2, 3, 5, 7)):
        parts += [_line(left, y(tick), right, y(tick), "rule")]
        parts += [_text(left - 6, y(tick) + 4, f"{100 * tick:g}%", "end faint")]
    foot = max(least, lowest)
    angle = math.degrees(math.atan2(y(1) - y(foot), x(1) - x(foot)))
    slope = f"translate({x(1):.1f} {y(1):.1f}) rotate({angle:.1f})"
    parts += [
        f'<path class="ink roof" d="M{x(foot):.1f} {y(foot):.1f}L{x(1):.1f} {y(1):.1f}H{right}"/>',
        _text(x(1) + 4, y(1) - 7, "multiply-add peak", "faint"),
        f'<g transform="{slope}">{_text(-8, -7, "memory bandwidth", "end faint")}</g>',
        _text((left + right) / 2, bottom + 36, "FLOPs per byte, over those at which the two limits meet", "middle"),
        f'<g transform="rotate(-90)">{_text(-(top + bottom) / 2, 24, "Share of the multiply-add peak", "middle")}</g>',
    ]
    taken: list[tuple[float, float]] = []
    for number, workload in enumerate(shown, 1):
        at = x(_intensity(workload))
        marks = {side["name"]: y(side["shares"]["multiply-add"]) for side in workload["sides"] if side["shares"]}
        label = max(marks.values()) + 19
        while any(abs(at - a) < 15 and abs(label - b) < 12 for a, b in taken):
            label += 12
        taken.append((at, label))
        parts += [_line(at, min(marks.values()), at, label - 11, "tie"), _text(at, label, str(number), "small middle")]
        parts += [_mark(name, at, height) for name, height in reversed(marks.items())]
    titles = [f"{number}  {_short(each['title'])}" for number, each in enumerate(shown, 1)]
    columns = max(int((WIDTH - 2 * MARGIN) / (LETTER * max(map(len, titles), default=1) + 10)), 1)
    depth, key = max(math.ceil(len(titles) / columns), 1), bottom + 64
    for k, title in enumerate(titles):
        parts.append(_text(MARGIN + k // depth * (WIDTH - 2 * MARGIN) / columns, key + k % depth * LINE, title))
    notes = [WINOGRAD] * any(each["suits_winograd"] for each in shown)
    if absent := [_short(each["title"]) for each in result["workloads"] if not each["flops"]]:
        notes.append(f"Not shown, since they have no products: {'; '.join(absent)}.")
    return _picture("Each side under the machine's roof", parts, key + depth * LINE + 10, [*notes, conditions(result)])


def _intensity(workload: WorkloadJson) -> float:
    return workload["ceilings"]["multiply-add"]["seconds"] / workload["ceilings"]["memory"]["seconds"]


def _scale(least: float, most: float, start: float, end: float) -> Callable[[float], float]:
    """A logarithmic map from values to pixels. What lies beyond it stays at its end."""
    return lambda value: start + (end - start) * math.log(min(max(value, least), most) / least, most / least)


def _ticks(least: float, most: float, digits: Sequence[int]) -> list[float]:
    return [tick for power in range(-6, 7) for digit in digits if least <= (tick := digit * 10.0**power) <= most]


def _legend(workloads: Sequence[WorkloadJson], first: int = 0, as_bars: bool = False) -> list[str]:
    titles = {side["name"]: side["title"] for each in workloads for side in each["sides"][first:] if side["seconds"]}
    parts, x = [], MARGIN + 6.0
    for name in (name for name in SHAPES if name in titles):
        parts += [_mark(name, x, 47, "m-5-5h10v10h-10z" if as_bars else None), _text(x + 11, 51, titles[name])]
        x += 40 + LETTER * len(titles[name])
    return parts


def _picture(title: str, parts: Iterable[str], y: float, notes: Sequence[str]) -> str:
    lines = [line for note in notes for line in textwrap.wrap(note, int((WIDTH - 2 * MARGIN) / LETTER))]
    size = f'width="{WIDTH}" height="{(height := round(y + LINE * len(lines)))}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {height}" role="img">',
            f'<title>{html.escape(title)}</title><style>{STYLE}</style><rect class="page" {size}/>',
            _text(MARGIN, 26, title, "title"),
            *parts,
            *[_text(MARGIN, y + LINE * k, line, "faint") for k, line in enumerate(lines)],
            "</svg>\n",
        ]
    )


def _short(title: str) -> str:
    return title if len(title) <= 56 else f"{title[:26]}...{title[-27:]}"


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{style}">{html.escape(text.line(words))}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<path class="{style}" d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}"/>'


def _mark(side: str, x: float, y: float, shape: str | None = None) -> str:
    return f'<path class="{side}" d="M{x:.1f} {y:.1f}{shape or SHAPES[side]}"/>'
