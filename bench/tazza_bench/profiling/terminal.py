"""A profile as text. It ends with the totals and the warnings, which are what stays on screen."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from tazza_bench.profiling.profile import Profile, Row, summed
from tazza_gate.paired import sites
from tazza_gate.system import text
from tazza_gate.system.units import scaled

SHOWN_ROWS = 20  # about a screen
LONGEST_NAME = 200  # a model file may give a layer a name of any length
WIDEST_COLUMN, NARROW_COLUMN = 32, 12  # a longer cell pushes the rest of its own line aside
GAP, INDENT = "  ", "    "
HEADINGS = {  # of a row's kind and of its name
    "operators": ("type", "layers"),
    "functions": ("module", "function"),
    "pytorch": ("phase", "module: operator [inputs]"),
}


class Line(NamedTuple):
    figures: list[str]
    words: list[str]  # the type, then what is shown only if there is room
    names: list[str]


def lines(profile: Profile, width: int, every_row: bool) -> Iterator[str]:
    """The tables and the notes, laid out for a terminal of `width` columns."""
    each, kind = ("function", "module") if profile.subject == "functions" else ("operator", "type")
    most = len(profile.rows) if every_row else SHOWN_ROWS
    for title, rows, is_named in ((each, profile.rows, True), (kind, profile.types, False)):
        yield from ("", f"One step by {title}:")
        yield from _laid_out(_table(profile, rows, most, is_named), width)
    if profile.modules:
        yield from ("", "One step by module, each with its parts:")
        yield from _laid_out(_module_table(profile, len(profile.modules) if every_row else most), width)
    if profile.graph_breaks:
        yield from ("", "Under torch.compile:", *(GAP + text.line(each) for each in profile.graph_breaks))
    yield ""
    for paragraph in _closing(profile, is_cut=len(profile.rows) > most + 1):
        yield from textwrap.wrap(paragraph, width, break_long_words=False, break_on_hyphens=False)


def _closing(profile: Profile, is_cut: bool) -> Iterator[str]:
    plain, profiled = scaled(profile.plain_seconds, "s"), scaled(profile.profiled_seconds, "s")
    yield f"Times are medians of {profile.steps} warm step(s). A step takes {plain}, and {profiled} when profiled."
    yield from profile.notes
    if is_cut:
        yield "'tazza profile' shows every row with --all."
    if profile.fallbacks:
        yield (
            f"Warning: the backend has no kernel for {', '.join(profile.fallbacks)}. Rows marked ! fell back to the "
            "reference backend: they time NumPy, and 'tazza run' and the suite refuse this workload."
        )


def _table(profile: Profile, rows: Sequence[Row], most: int, is_named: bool) -> list[Line]:
    """The slowest rows, one that stands for the rest, and under the types a total."""
    total = profile.total
    has_flops, has_bytes = bool(total.flops), bool(total.bytes)

    def figures(row: Row, members: Sequence[Row] = ()) -> list[str]:
        cells = [scaled(row.seconds, "s"), f"{row.share_of(total):.1%}", f"{row.calls:,}"]
        if has_flops:
            speed, mark = row.gflops_per_second, "*" if any(each.is_winograd for each in members or [row]) else ""
            cells += [scaled(row.flops), f"{speed:.1f}{mark}"] if speed else ["-", "-"]
        return cells + [scaled(row.bytes, "B")] * has_bytes

    def line(row: Row, members: Sequence[Row] = ()) -> Line:
        extras = ["x".join(map(str, row.output_shapes[0])) or "1", str(row.threads)] if row.output_shapes else ["", ""]
        if profile.subject == "pytorch" and is_named:
            return Line(figures(row), [row.part.site.phase if row.part else ""], [_shown(_torch_name(row))])
        kind = "! " * row.fallback + _shown(row.type)
        return Line(figures(row, members), [kind, *extras], list(map(_shown, row.names)))

    headings = ["time", "share", "calls", *["FLOPs", "GFLOP/s"] * has_flops, *["bytes"] * has_bytes]
    word, name = HEADINGS[profile.subject]
    words = ["type" if profile.subject == "pytorch" and not is_named else word]
    if profile.subject == "operators" and is_named:
        words += ["output", "threads"] if total.threads > 1 else ["output"]
    ranked = sorted(rows, key=lambda row: -row.seconds)
    shown, rest = (ranked[:most], ranked[most:]) if len(ranked) > most + 1 else (ranked, [])
    table = [Line(headings, words, [name] * is_named), *map(line, shown)]
    if rest:
        table.append(line(summed(f"({len(rest):,} more)", rest), rest))
    return table if is_named else [*table, line(total._replace(type="(total)"), rows)]


def _module_table(profile: Profile, most: int) -> list[Line]:
    """The slowest modules, in the order of their tree."""
    slowest = set(sorted(profile.modules, key=lambda row: -row.seconds)[:most])
    table, total = [Line(["time", "share", "forward", "backward"], ["class"], ["module"])], profile.total.seconds
    for row in (each for each in profile.modules if each in slowest):
        passes = [scaled(each, "s") if each else "-" for each in (row.forward_seconds, row.backward_seconds)]
        figures = [scaled(row.seconds, "s"), f"{row.seconds / total:.1%}", *passes]
        table.append(Line(figures, [_shown(row.kind)], [_shown(row.name)]))
    return table


def _torch_name(row: Row) -> str:
    if not row.part:
        return row.type
    work = sites.work_name(row.part.site._replace(phase="forward"), row.part.seconds)  # the phase has a column
    inputs = sites.inputs_name(row.part).removesuffix(" in float32")
    return f"{row.names[0]}: {work}" + f" [{inputs}]" * bool(inputs)


def _shown(name: str) -> str:
    return text.clipped(text.line(name), LONGEST_NAME)


def _laid_out(table: Sequence[Line], width: int) -> Iterator[str]:
    """Lay a table out. Names are never cut: they stand beside the figures if there is room, and otherwise below."""
    sizes = [max(map(len, column)) for column in zip(*[line.figures for line in table], strict=True)]
    figures = [GAP.join(map(str.rjust, line.figures, sizes)) for line in table]
    needs = [max([cell_len(name) + 2 * bool(k) for k, name in enumerate(line.names)], default=0) for line in table]
    usual = sorted(needs)[len(needs) * 4 // 5]

    def starts(columns: int, widest: int = WIDEST_COLUMN) -> tuple[list[str], int]:
        cells = [line.words[:columns] for line in table]
        widths = [min(max(map(len, column)), widest) for column in zip(*cells, strict=True)]
        texts = [GAP.join([left, *map(str.ljust, own, widths), ""]) for left, own in zip(figures, cells, strict=True)]
        return texts, min(map(len, texts))

    choices = [starts(columns) for columns in range(len(table[0].words), 0, -1)]
    beside = next((each for each in [*choices, starts(1, NARROW_COLUMN)] if each[1] + usual <= width), None)
    texts, used = beside or next((each for each in choices if each[1] - len(GAP) <= width), choices[-1])
    for start, need, line in zip(texts, needs, table, strict=True):
        if beside and len(start) == used and used + need <= width:
            first, *others = _joined(line.names, width - used) or [""]
            yield from (start + first, *[" " * used + each for each in others])
        else:
            yield from (start, *[INDENT + each for each in _joined(line.names, width - len(INDENT))])


def _joined(names: Sequence[str], width: int) -> list[str]:
    """`a + b + c`, broken only between names."""
    parts: list[str] = []
    for name in names:
        if parts and cell_len(f"{parts[-1]} + {name}") <= width:
            parts[-1] += f" + {name}"
        else:
            parts.append(f"+ {name}" if parts else name)
    return parts
