"""Results made by hand, and what a person would read in their reports."""

import contextlib
import io
from html.parser import HTMLParser
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from tazza_gate.report import html, junit, markdown, terminal
from tazza_gate.result import Benchmark, Difference, Origin, Result

GFM = MarkdownIt("commonmark").enable(["table", "strikethrough"])
TRACEBACK = "  File lib.py, in work\n    return table[key]\n" * 10 + "KeyError"


def result_of(*benchmarks, method="paired", **fields):
    return Result(method, Origin("main", "a" * 40, "Start"), Origin("work tree"), list(benchmarks), **fields)


def timed(name="test_a.py::test_a", verdict="slower", ratio=1.1, **fields):
    return Benchmark(name, verdict, ratio, ratio / 1.01, ratio * 1.01, 0.001, 0.001 * ratio, 0.05, 6, **fields)


def screen(result, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    with contextlib.redirect_stdout(stream):
        terminal.show(result)
    stream.seek(0)
    return stream.read()


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(source)
        self.text = "".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= set(dict(attributes))

    def handle_data(self, data):
        self.texts.append(data)


READERS = {
    "terminal": screen,
    "markdown": lambda result: Page(GFM.render(markdown.render(result))).text,
    "junit": lambda result: "".join(ElementTree.fromstring(junit.render(result)).itertext()),
    "html": lambda result: Page(html.render(result)).text,
}


def name_of(k):
    """pytest's and asv's in turns."""
    return f"tests/test_{k % 30}.py::test_op[k{k}k]" if k % 2 else f"suite.part{k % 5}.Parse.time_op('k{k}k', 'a')"


KINDS = {
    "same": lambda k: timed(name_of(k), "same", 1.001),
    "screened": lambda k: Benchmark(name_of(k), "same", 1.003, None, None, 1e-3, 1.003e-3, 0.05, 2, screened=True),
    "untimed": lambda k: Benchmark(name_of(k), "same", reached=False),
    "slower": lambda k: timed(name_of(k), ratio=1.1 + k / 1e4, moved=[Difference("parse (lib.py)", 1e-4, 2e-4)] * 5),
    "worse": lambda k: timed(name_of(k), "inconclusive", 1.2, blocking=True, note=f"it looks worse by {k}%"),
    "unrun": lambda k: Benchmark(name_of(k), "inconclusive", blocking=True, note="the time budget ran out"),
    "accepted": lambda k: timed(name_of(k), "accepted", note="it is validated"),
    "faster": lambda k: timed(name_of(k), "faster", 0.9 - k / 1e4),
    "failed": lambda k: Benchmark(name_of(k), "failed", note=f"on head: KeyError: {k}", details=TRACEBACK),
    "new": lambda k: Benchmark(name_of(k), "new", note="base cannot run it"),
    "removed": lambda k: Benchmark(name_of(k), "removed"),
    "skipped": lambda k: Benchmark(name_of(k), "skipped", note="needs " + "".join(chr(97 + int(d)) for d in str(k))),
}


def suite_of(**counts):
    """A result with so many benchmarks of each kind, numbered from 0."""
    kinds = [kind for kind, count in counts.items() for _ in range(count)]
    return result_of(*(KINDS[kind](k) for k, kind in enumerate(kinds)))
