"""Which benchmarks an edit of the benchmark code reaches."""

from types import SimpleNamespace

import pytest

from tazza_gate.checkout.change.benchmarks import edited
from tazza_gate.probe.messages import Listed

FILES = {
    "conftest.py": """
def rows(): return 100

@pytest.fixture(autouse=True)
def warm(): load("common.bin", 110)
""",
    "helpers.py": "from sizes import COUNT\ndef words(): return 200 * COUNT\nfor word in range(210): add(word)",
    "test_unit.py": "SIZE = 220\nfor each in range(SIZE): check(each)",
    "sizes.py": "COUNT = 230",
    "test_x.py": """
from helpers import words
SIZE = 300

def test_rows(benchmark, rows): benchmark(len, [400])
def test_words(benchmark): benchmark(words, SIZE)

class Base:
    def setup_class(cls): cls.more = 510
    def test_inherited(self, benchmark): benchmark(len, [500])

class TestOne(Base):
    def setup_method(self): self.data = 600
    def test_rows(self, benchmark): benchmark(len, [700])
# END
""",
    "test_y.py": """
CASES = {"small": 710}
random.seed(720)

@pytest.mark.parametrize("size", CASES.values(), ids=CASES)
def test_file(benchmark, size): benchmark(open, 'input.csv', glob("corpus/*"))
""",
    "corpus/one.txt": "810",
    "common.bin": "820",
    "input.csv": "800",
    "other.csv": "900",
}
METHODS = {"test_x.py::TestOne::test_rows", "test_x.py::TestOne::test_inherited"}
IDS = {"test_x.py::test_rows[a::b]", "test_x.py::test_words", "test_y.py::test_file", *METHODS}


@pytest.mark.parametrize(
    ("old", "new", "reached"),
    [
        ("100", "1", {"test_x.py::test_rows[a::b]"}),
        ("200", "1", {"test_x.py::test_words"}),
        ("300", "1", {"test_x.py::test_words"}),
        ("400", "1", {"test_x.py::test_rows[a::b]"}),
        ("500", "1", METHODS),
        ("510", "1", METHODS),
        ("600", "1", METHODS),
        ("700", "1", {"test_x.py::TestOne::test_rows"}),
        ("800", "1", {"test_y.py::test_file"}),
        ("900", "1", set()),
        ("110", "1", IDS),
        ("210", "1", IDS - {"test_y.py::test_file"}),
        ("220", "1", set()),
        ("230", "1", {"test_x.py::test_words"}),
        *((old, "1", {"test_y.py::test_file"}) for old in ("710", "720", "810")),
        ("820", "1", IDS),
        ("# END", "# A comment\ndef test_new(benchmark): benchmark(words)", set()),
    ],
)
def test_an_edit_reaches_only_the_benchmarks_that_use_it(tmp_path, old, new, reached):
    base, head = sides = [SimpleNamespace(tree=tmp_path / name) for name in ("base", "head")]
    for side in sides:
        (side.tree / "corpus").mkdir(parents=True)
        for file, text in FILES.items():
            (side.tree / file).write_text(text.replace(old, new) if side is head else text)
    listed = {name: Listed(name.partition("::")[0], "") for name in IDS}
    assert edited(listed, [file for file, text in FILES.items() if old in text], base, head) == reached
