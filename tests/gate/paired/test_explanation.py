"""Who is blamed for a change, with scripted profiles."""

import itertools
import json
import shutil
from types import SimpleNamespace

import pytest

from support.reports import result_of, timed
from tazza_gate.paired import explanation, stacks, study
from tazza_gate.paired.pairs import Both
from tazza_gate.paired.schedule import Budget
from tazza_gate.paired.slices import Plan
from tazza_gate.probe.messages import Part, Parts, ProfileTorch, TorchParts
from tazza_gate.report import html
from tazza_gate.result import Difference
from tazza_gate.saved.gate_result import read_result

LIBRARY = "def main(): pass\ndef update(): pass\ndef check(): pass\ndef find(): pass\n"
SOURCE = "int mix(int x) { return x + 1; }\nint quote(int x) { return x; }\nint other(int x) { return x; }\n"
FILES = {"typing": "/usr/lib/python3.11/typing.py", "isinstance": "", "fast": "", "mix": "x.c", "quote": "x.c"}
EVENT_SECONDS = 1e-6


class Scripted:
    """A factory and its pairs. `replies` are each profiler's milliseconds, or those and counts of calls, by stack."""

    def __init__(self, folder, edits, replies):
        old = {"lib.py": LIBRARY, "x.c": SOURCE, "setup.py": ""}
        new = old | {file: old[file].replace(*edit) for file, edit in edits.items()}
        self.sides = Both(*(self._side(folder / name, files, edits) for name, files in (("base", old), ("head", new))))
        self.replies, self.asked, self.pairs = replies, [], 0

    def _side(self, tree, files, differing):
        tree.mkdir()
        for file, text in files.items():
            (tree / file).write_text(text)
        folders = dict.fromkeys(("tree", "project", "folder"), tree) | dict.fromkeys(("site", "packages"), tree / "x")
        python, is_own = SimpleNamespace(version="3.11.7"), lambda file: file.startswith(str(tree))
        facts = {"files": list(files), "differing": differing, "loaded": {"lib.py"}}
        return SimpleNamespace(**folders, **facts, python=python, is_own_file=is_own)

    def visit(self, names, work):
        self.pairs += bool(names)
        return [SimpleNamespace(name=name, found=work(name, self)) for name in names]

    def place(self, **_):
        pass

    def alternate(self, order, times):
        return [self.ask(order) for _ in range(times)]

    def ask(self, order):
        if isinstance(order, ProfileTorch):
            return Both(*[TorchParts([], [])] * 2)
        self.asked.append(order.by)
        if order.by not in self.replies:
            return Both(*[Parts([], f"there is no {order.by} here")] * 2)
        return Both(
            *(self._parts(x, side, order.by) for x, side in zip(self.replies[order.by], self.sides, strict=True))
        )

    def _parts(self, amounts, side, by):
        parts, places = [], {}
        for stack, amount in amounts.items():
            names, (milliseconds, calls) = stack.split(), amount if isinstance(amount, tuple) else (amount, 1)
            for depth, name in enumerate(names, 1):
                if (key := tuple(names[:depth])) not in places:
                    places[key], file = len(parts), FILES.get(name.partition(".")[0], f"{side.tree}/lib.py")
                    parts.append(Part(file, name, 0, places.get(key[:-1]), 1, 2 * (by == "tracing")))
            last = parts[places[key]]
            last.seconds, last.calls = milliseconds / (1 if by == "native" else 1000), calls
            last.events *= calls
        for part in parts:
            part.seconds += part.events * EVENT_SECONDS
        return Parts(parts, event_seconds=EVENT_SECONDS)


@pytest.fixture
def explain(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: "py-spy")
    monkeypatch.setattr(study, "warm_up", lambda *_: None)

    def run(edits, head=13, count=1, **replies):
        """A benchmark that took 10 ms on base."""
        benchmarks = [timed(f"b{k}", rises=[Difference("time", 1, 2)], ratio=head / 10) for k in range(count)]
        for benchmark in benchmarks:
            benchmark.base_seconds, benchmark.head_seconds = 0.01, head / 1000
        run.factory, trials = (
            Scripted(tmp_path, edits, replies),
            [SimpleNamespace(benchmark=x, pairs=[]) for x in benchmarks],
        )
        plans = dict.fromkeys((each.name for each in benchmarks), Plan(1, 1, 4, slice_seconds=0.1))
        explanation.explain(run.factory, trials, plans, Budget(1000), lambda _: None)
        return benchmarks[-1]

    return run


def named(benchmark):
    return [(each.name.split()[0], round((each.head - each.base) * 1000, 1)) for each in benchmark.moved]


UPDATE = {"lib.py": ("update(): pass", "update(): check()")}
MIX = {"x.c": ("x + 1", "x + 2")}


def test_a_librarys_time_belongs_to_the_edited_function_that_newly_calls_it(explain):
    base = {"main update": 2, "main find": 8}
    head = base | {"main find": 8.5, "main update check": 0.1, "main update check isinstance typing.slow": 2.4}
    found = explain(UPDATE, tracing=(base, head))
    assert named(found) == [("update", 2.5), ("find", 0.5)]
    assert found.moved[0].detail == "mostly in check (lib.py), down in typing.slow (typing.py)"


def test_an_edited_caller_is_not_blamed_for_a_call_that_it_always_made(explain):
    found = explain(UPDATE, tracing=({"update find isinstance": 10}, {"update find isinstance": 13}))
    assert (named(found), found.moved[0].detail) == ([("find", 3)], "mostly in isinstance")
    assert (explain.factory.pairs, set(explain.factory.asked)) == (1, {"operators", "tracing"})


def test_code_that_only_moved_into_a_new_function_is_no_cause(explain):
    edits = {"lib.py": ("def update(): pass", "def update(): extracted()\ndef extracted(): pass")}
    found = explain(edits, tracing=({"update": 8, "find": 2}, {"update": 0, "update extracted": 8, "find": 5}))
    assert named(found) == [("find", 3)]


def test_sampling_decides_where_tiny_calls_may_only_look_like_the_cause(explain):
    traced = {"update": 2, "find": 8}, {"update": 2, "update check": (6, 10_000), "find": 10.5}
    found = explain(UPDATE, tracing=traced, sampling=(traced[0], {"update": 2.5, "find": 10.5}))
    assert named(found) == [("find", 2.5), ("update", 0.5)]


def test_tracing_names_the_function_whose_last_operation_samples_give_to_its_caller(explain):
    traced = {"main find": 10}, {"main find": 13, "main update check": (20, 10_000)}
    found = explain(UPDATE, tracing=traced, sampling=({"main": 10}, {"main": 12.5, "main update": 0.5}))
    assert named(found) == [("find", 2.5), ("update", 0.5)]


def test_further_calls_are_the_cause_if_nothing_else_accounts_for_the_change(explain):
    traced = {"update": 5, "find": 5}, {"update": 5, "update check": (1, 1000), "find": 5.2}
    found = explain(UPDATE, head=11, tracing=traced, sampling=({"find": 10}, {"find": 10}))
    assert named(found)[0] == ("update", 1)


def test_a_move_that_is_spread_over_a_library_is_named_where_it_comes_together(explain):
    def side(each):
        return {"typing.call typing.check": 5} | {f"typing.call typing.compile typing.f{k}": each for k in range(100)}

    assert named(explain({}, sampling=(side(0.05), side(0.08)))) == [("typing.compile", 3)]


def test_a_small_move_is_profiled_in_every_pair_and_a_graph_is_drawn_though_nothing_is_named(explain):
    found = explain({}, tracing=({"main find": 10}, {"main find": 10.1}))
    assert (found.moved, found.unexplained, explain.factory.pairs) == ([], study.UNSEEN, 3)
    assert [(each.name, each.depth) for each in found.flames[0].frames[1:]] == [
        ("main (lib.py)", 1),
        ("find (lib.py)", 2),
    ]


def test_a_change_beyond_the_limit_says_why_it_has_no_profile(explain, monkeypatch):
    monkeypatch.setattr(explanation, "MOST_EXPLAINED", 2)
    assert "only the 2 largest" in explain({}, count=3, tracing=({"find": 10}, {"find": 13})).unexplained


def in_extension(head=13):
    return {"main fast.run": 10}, {"main fast.run": head}


@pytest.mark.parametrize(
    ("edits", "base", "head", "milliseconds", "is_layout"),
    [
        (MIX, {"main quote": 500}, {"main quote": 500}, 13, True),
        (MIX, {"main quote": 500}, {"main quote": 500}, 30, False),
        (MIX, {"main quote": 499, "main mix": 1}, {"main quote": 500}, 13, False),
        (MIX, {"main mix": 500}, {"main mix": 500}, 13, False),
        (MIX | {"setup.py": ("", "flags = ['-O0']")}, {"main quote": 500}, {"main quote": 500}, 13, False),
        (MIX | {"lib.py": ("def main(): pass", "def main(): 1")}, {"main quote": 500}, {"main quote": 500}, 13, False),
        (MIX | {"lib.py": ("def find", "SIZE = 2\ndef find")}, {"main quote": 500}, {"main quote": 500}, 13, False),
        (MIX | UPDATE, {"main quote": 500}, {"main quote": 500}, 13, True),
        (UPDATE, {"main quote": 500}, {"main quote": 500}, 13, False),
    ],
)
def test_layout_is_suspected_only_if_nothing_touched_ran(explain, edits, base, head, milliseconds, is_layout):
    found = explain(edits, milliseconds, tracing=in_extension(milliseconds), native=(base, head))
    assert (found.verdict, found.layout) == ("slower", "quote (x.c)" * is_layout)
    assert found.moved[0].name == f"{next(iter(head)).split()[-1]} (x.c)"
    assert [each.of for each in found.flames] == ["functions", "native frames"]


def test_an_explanation_is_read_back_whole_for_a_merge(explain, tmp_path):
    result = result_of(explain(MIX, tracing=in_extension(), native=({"main quote": 500}, {"main quote": 500})))
    (tmp_path / "shard.json").write_text(json.dumps(result.to_json()))
    assert read_result(tmp_path / "shard.json") == result
    assert html.render(read_result(tmp_path / "shard.json")).count('class="flame"') == 2


def test_without_py_spy_the_graph_is_drawn_and_says_what_it_lacks(explain, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    found = explain({}, tracing=in_extension())
    assert (named(found), len(found.flames), found.layout) == ([("main", 3)], 1, "")
    assert found.undrawn == "Native frames are missing, because py-spy is not installed beside tazza"


def test_a_graph_of_any_size_keeps_its_totals_and_the_frame_that_changed():
    base = {("main", f"f{k // 10}", f"g{k}"): 1.0 for k in range(200)} | {("deep",) * 3000: 1.0}
    frames = stacks.flame("functions", Both(base, base | {("main", "f19", "g199"): 3.0})).frames
    assert (len(frames), frames[0].base, frames[0].head) == (stacks.MOST_FRAMES, 201, 203)
    assert [each.name for each in frames if each.head > each.base] == [stacks.WHOLE, "main", "f19", "g199"]
    assert all(inner.depth <= outer.depth + 1 for outer, inner in itertools.pairwise(frames))


def test_a_slice_that_was_held_up_is_not_drawn():
    profiles = [Both({("f",): 1.0}, {("f",): seconds}) for seconds in (2, 2, 50, 2, 2)]
    assert stacks.typical(profiles, by_mean=False).head == {("f",): pytest.approx(2)}
    assert stacks.typical(profiles, by_mean=True).head == {("f",): pytest.approx(11.6)}
