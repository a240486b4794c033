"""The report as JUnit XML. Only a benchmark that was timed and let through counts as a passed test."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tazza_gate.patterns import IN_ASV_FORM
from tazza_gate.report import wording
from tazza_gate.result import Benchmark, Result
from tazza_gate.system import text

OUTCOMES = {
    "slower": "failure",
    "failed": "error",
    **dict.fromkeys(("inconclusive", "new", "removed", "skipped"), "skipped"),
}


def render(result: Result) -> str:
    errors = wording.errors(result) + [[wording.INTERRUPTED]] * result.interrupted
    cases = [_error(number, lines) for number, lines in enumerate(errors, 1)]
    cases += map(_case, result.benchmarks)
    totals = {"tests": str(len(cases))}
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        totals[total] = str(sum(case.find(tag) is not None for case in cases))
    if result.seconds is not None:
        totals["time"] = f"{result.seconds:.3f}"
    root = Element("testsuites", totals, name="tazza")
    suite = SubElement(root, "testsuite", totals, name="tazza")
    suite.extend(cases)
    SubElement(suite, "system-out").text = "\n".join(_overview(result))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _error(number: int, lines: list[str]) -> Element:
    case = Element("testcase", classname="tazza", name=f"error {number}")
    SubElement(case, "error", message=lines[0], type="broken").text = "\n".join(lines)
    return case


def _case(benchmark: Benchmark) -> Element:
    whole = text.line(benchmark.name)
    file, _, name = ("", "", "") if IN_ASV_FORM.match(whole) else whole.partition("::")
    case = Element("testcase", classname=file if name else "tazza", name=name or whole)
    lines = [wording.summary(benchmark), *wording.remarks(benchmark)]
    message = "; ".join(lines)
    for title, rows in wording.reasons(benchmark):
        lines += [f"{title}:", *(f"  {row}" for row in rows)]
    outcome = "skipped" if wording.is_untimed(benchmark) else OUTCOMES.get(benchmark.verdict)
    if tag := "failure" if benchmark.blocking else outcome:
        body = SubElement(case, tag, message=message, type=wording.label(benchmark))
    else:
        body = SubElement(case, "system-out")
    body.text = "\n".join(lines + text.lines(benchmark.details))
    return case


def _overview(result: Result) -> list[str]:
    lines = [wording.headline(result), wording.totals(result)]
    lines += [f"Base: {wording.origin(result.base)}", f"Head: {wording.origin(result.head)}"]
    if result.dependencies:
        lines.append(f"Dependencies: {wording.dependencies(result.dependencies)}")
    lines += [f"Warning: {warning}" for warning in wording.warnings(result)]
    if trailers := wording.trailers(result):
        lines += [wording.ACCEPT, *trailers]
    if result.reproduce:
        lines.append(f"To reproduce: {wording.command(result)}")
    return lines
