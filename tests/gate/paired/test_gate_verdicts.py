"""The whole command on real repositories and processes, with calls that cost what a scripted clock says."""

import shlex
import sys
from pathlib import Path

import pytest

from support.samples import assert_keeps_its_keys
from support.toy import BENCHMARK, library

pytestmark = pytest.mark.slow
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def test_unchanged_code_passes_after_the_first_look_of_a_full_trial(toy, thorough):
    toy.begin()
    toy.write({"README.md": "words"})
    found = toy.gate("--all")
    assert (found.code, found.result["verdict"], found.verdicts) == (0, "pass", {"test_work": "same"}), found
    work = found.benchmarks["test_work"]
    assert (work["pairs"], work["base_seconds"]) == (6, pytest.approx(0.01, rel=1e-3))
    assert [work["low"], work["ratio"], work["high"]] == pytest.approx([1, 1, 1], rel=1e-4)
    assert "timing: 1 of 1 left" in found.err


def test_a_slowdown_in_the_first_of_two_commits_is_caught_though_main_has_moved_on(toy, thorough):
    toy.begin()
    fork = toy.git("rev-parse", "HEAD")
    toy.commit({"lib.py": library(0.0105)})
    toy.commit({"README.md": "words"})
    toy.git("switch", "main")
    toy.commit({"lib.py": library(0.02)})
    toy.git("switch", "topic")
    found = toy.gate("--", "-k", "work or it's")
    assert found.code == 2, found
    found = toy.gate("--", "-k", "work or play")
    assert (found.code, found.verdicts) == (1, {"test_work": "slower"}), found
    assert found.benchmarks["test_work"]["ratio"] == pytest.approx(1.05, rel=1e-3)
    commits, python = f"{fork[:12]} {toy.git('rev-parse', 'HEAD')[:12]}", found.result["head"]["interpreter"]
    assert Path(python).parent == Path(sys.executable).parent
    assert shlex.join(found.result["reproduce"]) == f"tazza gate {commits} --python {python} -- -k 'work or play'"


def test_calls_from_a_microsecond_to_seconds_and_every_style_of_benchmark(toy, traced):
    lib = "from sitecustomize import spend\ndef work(seconds):\n    spend(seconds * {})\n    return seconds"
    suite = """
        import pytest
        import lib

        @pytest.fixture(scope="module")
        def length():
            return 0.004

        @pytest.mark.parametrize("seconds", [1e-6, 3.0])
        def test_plain(benchmark, seconds):
            assert benchmark(lib.work, seconds=seconds) == seconds
            assert benchmark.stats.stats.min >= seconds * 0.999

        class TestPedantic:
            def test_setup_is_not_timed(self, benchmark, length):
                def setup():
                    lib.spend(0.05)
                    return ([length],), {}
                assert benchmark.pedantic(lambda items: lib.work(items.pop()), setup=setup, rounds=3) == length

            def test_one_shot(self, benchmark):
                costs = iter([0.5])
                benchmark.pedantic(lambda: lib.work(next(costs, 1e-6)))

            def test_counted(self, benchmark):
                calls = []
                benchmark.pedantic(lambda: calls.append(lib.work(0.002)), rounds=3, iterations=2, warmup_rounds=1)
                assert len(calls) == 9

        def test_not_a_benchmark():
            assert False
    """
    toy.begin({"lib.py": lib.format(1), "test_speed.py": suite})
    assert toy.gate("--budget", "1e-6").code == 3
    toy.write({"lib.py": lib.format(1.1)})
    found = toy.gate()
    assert set(found.verdicts.values()) == {"slower"}, found
    assert [each["ratio"] for each in found.benchmarks.values()] == pytest.approx([1.1] * 5, rel=1e-3)
    seconds = [each["base_seconds"] for each in found.benchmarks.values()]
    assert seconds == pytest.approx([1e-6, 3, 0.004, 0.5, 0.002], rel=1e-2)


def test_every_fifth_call_twice_as_slow_is_caught(toy, thorough):
    toy.begin()
    toy.write(
        {"lib.py": "import itertools\ncalls = itertools.count()" + library("0.02 if next(calls) % 5 == 4 else 0.01")}
    )
    work = toy.gate().benchmarks["test_work"]
    assert (work["verdict"], work["causes"]) == ("slower", ["some calls"])
    assert 1 + 3 / 17 < work["ratio"] < 1 + 4 / 17  # a short pair times 17 calls, so 3 or 4 of them are slow


@pytest.mark.parametrize(
    ("at_import", "in_call", "seen_as"),
    [
        pytest.param("kept = b'x' * 50_000_000", "", "resident", marks=on_linux),
        pytest.param("kept = []", "kept or kept.append(b'x' * 50_000_000)", "resident", marks=on_linux),
        ("kept = []", "kept or kept.append(bytes(50_000_000))", "allocated in calls"),
    ],
)
def test_a_leak_that_costs_no_time_is_caught(toy, traced, at_import, in_call, seen_as):
    innocent = "\ndef test_later(benchmark):\n    benchmark(lib.spend, 0.01)\n"
    toy.begin({"test_speed.py": BENCHMARK + innocent})
    toy.write({"lib.py": at_import + library().replace("return", f"{in_call}\n    return")})
    found = toy.gate()
    work = found.benchmarks["test_work"]
    assert (found.code, work["causes"], work["memory"][0]["name"]) == (1, ["memory"], seen_as), found
    assert work["memory"][0]["head"] - work["memory"][0]["base"] == pytest.approx(50e6, rel=0.1)
    assert found.verdicts["test_later"] == ("same" if in_call else "slower")


def test_a_benchmark_explains_its_change_with_the_data_that_it_hands_over(toy, profiled, traced):
    suite = """
        import lib

        def test_work(benchmark):
            benchmark.tazza_counts = {"FLOPs": lib.FLOPS, "operators": 2}
            benchmark.tazza_parts = lambda: {"Gate": lib.GATE, "MatMul": 0.008}
            benchmark(lib.spend, lib.GATE + 0.008)
    """
    toy.begin({"lib.py": library() + "FLOPS, GATE = 100, 0.002", "test_speed.py": suite})
    toy.write({"lib.py": library() + "FLOPS, GATE = 120, 0.003"})
    work = (found := toy.gate()).benchmarks["test_work"]
    assert_keeps_its_keys("gate", found.result)
    assert work["counts"] == [{"name": "FLOPs", "base": 100, "head": 120}]
    (gate,) = work["moved"]
    assert (gate["name"], gate["base"], gate["head"]) == ("Gate", pytest.approx(0.002), pytest.approx(0.003))


def test_other_suites_are_explained_by_function(toy, profiled):
    toy.begin()
    culprit = "\ndef culprit():\n    for _ in range(100_000): pass\n"
    toy.write({"lib.py": library(0.02).replace("return", "culprit()\n    return") + culprit})
    first = toy.gate().benchmarks["test_work"]["moved"][0]
    assert (first["name"], first["base"]) == ("culprit (lib.py)", 0)


def test_thresholds_come_from_base_and_a_trailer_needs_a_reason(toy):
    suite = "import lib\n" + "".join(f"def test_{each}(benchmark): benchmark(lib.work)\n" for each in "abcd")
    toy.begin({"test_speed.py": suite, "pyproject.toml": '[tool.tazza.gate.thresholds]\n"test_a" = "50%"'})
    message = "Slow down\n\nAccept-Slowdown: test_speed.py::test_b: it is right now\nAccept-Slowdown: test_c"
    toy.commit({"lib.py": library(0.011), "pyproject.toml": '[tool.tazza.gate]\nthreshold = "90%"'}, message)
    toy.commit({})
    found = toy.gate()
    assert found.verdicts == {"test_a": "same", "test_b": "accepted", "test_c": "slower", "test_d": "slower"}, found
    assert found.benchmarks["test_b"]["note"] == "it is right now"
    assert "base's settings were used" in found.remarks
    assert "gives no reason" in found.remarks
    toy.commit({}, "Explain\n\nAccept-Slowdown: test_?: all of them")
    assert toy.gate().code == 0


def test_new_removed_renamed_and_skipped_benchmarks_are_listed(toy):
    before = """
        import lib, pytest
        def test_old_name(benchmark): benchmark(lib.work)
        def test_gone(benchmark): benchmark(lib.spend, 0.01)
        def test_gone_with_its_code(benchmark): benchmark(lib.old)
        def test_silenced(benchmark): benchmark(lib.spend, 0.02)
    """
    after = """
        import lib, pytest
        def test_new_name(benchmark): benchmark(lib.work)
        def test_added(benchmark): benchmark(lambda: lib.work())
        def test_needs_new_api(benchmark): benchmark(lib.novelty)
        @pytest.mark.skip(reason="not today")
        def test_silenced(benchmark): benchmark(lib.spend, 0.02)
        def test_idle(benchmark): pass
    """
    toy.begin({"test_speed.py": before, "lib.py": library() + "old = work"})
    novel = "from lib import novelty\ndef test_new_file(benchmark): benchmark(novelty)"
    toy.write({"test_speed.py": after, "test_novel.py": novel, "lib.py": library(0.005) + "novelty = work"})
    found = toy.gate()
    assert found.code == 0, found
    assert found.verdicts == {
        **dict.fromkeys(["test_new_name", "test_added"], "faster"),
        **dict.fromkeys(["test_needs_new_api", "test_new_file"], "new"),
        **dict.fromkeys(["test_silenced", "test_gone"], "same"),
        "test_idle": "skipped",
        **dict.fromkeys(["test_old_name", "test_gone_with_its_code"], "removed"),
    }
    assert found.benchmarks["test_silenced"]["note"] == "head skips it, so both sides ran base's version"
    assert "has no attribute 'old'" in found.benchmarks["test_gone_with_its_code"]["details"]
    assert found.benchmarks["test_new_name"]["renamed_from"] == "test_speed.py::test_old_name"
    assert found.benchmarks["test_added"]["added"]
    assert "novelty" in found.benchmarks["test_new_file"]["note"]


def test_both_sides_run_heads_benchmark_code_and_data(toy):
    suite = """
        import pathlib, lib, sizes
        def test_work(benchmark):
            times = sizes.TIMES * int(pathlib.Path("benchmarks/times.txt").read_text())
            benchmark(lambda: [lib.work() for _ in range(times)])
    """
    toy.commit({"lib.py": library(), "benchmarks/test_speed.py": suite})
    toy.commit({"benchmarks/sizes.py": "TIMES = 1", "benchmarks/times.txt": "1"})
    toy.write({"benchmarks/sizes.py": "TIMES = 2", "benchmarks/times.txt": "3"})
    found = toy.gate()
    assert found.verdicts == {"test_work": "same"}, found
    assert found.benchmarks["test_work"]["base_seconds"] == pytest.approx(0.06, rel=1e-3)
    assert "benchmarks/sizes.py" in found.remarks


@pytest.mark.parametrize("importer", ["test_speed.py", "conftest.py"])
def test_an_import_of_new_api_does_not_hide_a_slowdown_in_old_benchmarks(toy, importer):
    toy.begin()
    text = "from lib import novelty\n" + BENCHMARK * (importer == "test_speed.py")
    toy.write({importer: text, "lib.py": library(0.012) + "novelty = work"})
    found = toy.gate()
    assert (found.code, found.verdicts) == (1, {"test_work": "slower"}), found
    assert "both sides ran base's" in found.benchmarks["test_work"]["note"]


@pytest.mark.parametrize("side", ["base", "head"])
def test_a_failed_check_is_broken_even_beside_a_regression(toy, side):
    other = "\ndef test_other(benchmark):\n    benchmark(lib.work)\n"
    answers = {"base": "42", "head": "42", side: "41"}
    toy.begin({"test_speed.py": BENCHMARK + other, "lib.py": library().replace("42", answers["base"])})
    toy.write({"lib.py": library(0.02).replace("42", answers["head"])})
    found = toy.gate()
    assert (found.code, found.verdicts) == (3, {"test_work": "failed", "test_other": "slower"}), found
    assert found.benchmarks["test_work"]["note"] == f"on {side}: assert 41 == 42"
    assert found.benchmarks["test_work"]["ratio"] is None


def test_a_budget_that_runs_out_is_no_pass_and_a_better_one_is_suggested(toy, thorough):
    toy.begin({"conftest.py": "import time\ntime.sleep(0.1)"})
    found = toy.gate("--all", "--budget", "0.09")
    assert (found.code, found.result["verdict"]) == (4, "inconclusive"), found
    assert "budget" in found.benchmarks["test_work"]["note"]
    assert f"--budget {found.result['suggested_budget']} would do" in found.out


def test_selecting_a_file_that_base_lacks_keeps_bases_other_benchmarks(toy):
    toy.begin({"test_speed.py": BENCHMARK + BENCHMARK.replace("test_work", "test_gone").replace("42", "6 * 7.0")})
    added = BENCHMARK.replace("test_work", "test_added").replace("== 42", "")
    toy.write(
        {"lib.py": library(0.02) + "new = 1", "test_speed.py": "from lib import new" + BENCHMARK, "test_b.py": added}
    )
    found = toy.gate("--", "test_speed.py", "test_b.py")
    assert found.verdicts == {"test_work": "slower", "test_added": "slower", "test_gone": "slower"}, found


def test_unusual_benchmarks_get_their_true_verdicts(toy):
    suite = """
        import sys, pytest, lib

        def test_needs_new_api_and_reads_its_stats(benchmark):
            benchmark(lib.new)
            assert benchmark.stats.stats.mean < 1

        def test_raises(benchmark):
            with pytest.raises(ZeroDivisionError):
                benchmark(lambda: 1 / 0)

        def test_frozen_clock(benchmark, monkeypatch):
            monkeypatch.setattr(sys.modules["tazza_probe.calls"], "perf_counter", lambda: 0.0)
            benchmark(lib.work)

        def test_run_again(benchmark):
            benchmark(lib.work)
            assert False
    """
    again = """
        from _pytest.runner import runtestprotocol

        def pytest_runtest_protocol(item, nextitem):
            if item.name == "test_run_again":
                return [runtestprotocol(item, nextitem=nextitem) for _ in range(2)]
    """
    optional = "import pytest\nfast = pytest.importorskip('fast')\ndef test_fast(benchmark):\n    benchmark(int)"
    toy.begin({"test_speed.py": "", "conftest.py": again, "test_fast.py": optional, "fast.py": ""})
    toy.write({"test_speed.py": suite, "lib.py": library() + "new = work", "fast.py": None})
    found = toy.gate()
    assert list(found.verdicts.values()) == ["new", "skipped", "same", "failed", "skipped"], found
    assert found.benchmarks["test_raises"]["note"] == "the timed call raises an exception"
    assert "1 benchmark(s) that base runs are skipped on head" in found.remarks


def test_parts_that_explain_next_to_nothing_are_not_offered_as_the_cause(toy, profiled):
    suite = BENCHMARK.replace("    assert", "    benchmark.tazza_parts = lambda: {'idle': lib.IDLE}\n    assert")
    toy.begin({"test_speed.py": suite, "lib.py": library() + "IDLE = 1e-6"})
    toy.write({"lib.py": library(0.02) + "IDLE = 2e-6"})
    found = toy.gate()
    assert (found.verdicts, found.benchmarks["test_work"]["moved"]) == ({"test_work": "slower"}, []), found
