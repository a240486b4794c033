"""The profilers of functions, on calls whose stacks are known."""

import ctypes
import shutil
import signal
import subprocess
import threading
import time

import pytest

from tazza_gate.paired.native_frames import Spy
from tazza_gate.probe import profiles
from tazza_gate.probe.calls import Call, Caller
from tazza_gate.probe.messages import Profile
from tazza_gate.probe.profiles import native, tracing, tree


def by_stack(function, by, calls=1, **call):
    stacks, found, caller = [], {}, Caller(Call(function, **call), 1)
    caller.round(1)
    for part in profiles.profile(caller, Profile(calls, 1, by)).parts:
        stacks.append((*(() if part.caller is None else stacks[part.caller]), part.name.rpartition(">.")[2]))
        found[stacks[-1]] = part
    return found


def shared(seconds):
    time.sleep(seconds)


def quick():
    for _ in range(3):
        shared(0)


def slow():
    shared(0.03)


def countdown(left):
    return left and countdown(left - 1)


def work():
    quick(), slow(), countdown(50)


def test_tracing_tells_the_callers_of_a_shared_function_apart_and_leaves_out_the_setup():
    found = by_stack(work, "tracing", calls=2, setup=quick)
    assert {stack: part.calls for stack, part in found.items() if stack[0] == "work"} == {
        ("work",): 1,
        **{("work", "quick"): 1, ("work", "quick", "shared"): 3, ("work", "quick", "shared", "time.sleep"): 3},
        **{("work", "slow"): 1, ("work", "slow", "shared"): 1, ("work", "slow", "shared", "time.sleep"): 1},
        ("work", "countdown"): 51,
    }
    assert found["work", "slow", "shared", "time.sleep"].seconds >= 0.029
    assert not any("quick" in stack[0] or "Caller" in stack[0] or "perf_counter" in stack[0] for stack in found)


def test_sampling_gives_a_wait_to_its_caller_and_puts_the_alarm_back():
    before = signal.getsignal(signal.SIGALRM)
    assert by_stack(work, "sampling")["work", "slow", "shared"].seconds > 0.005
    assert (signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)) == (before, (0, 0))


def test_sampling_does_not_blame_the_function_that_follows_a_long_operation():
    items = [0.5] * 1_000_000

    def search():
        shared(-1 in items)

    found = by_stack(search, "sampling", calls=5)
    assert max(found, key=lambda stack: found[stack].seconds) == ("search",)


def test_a_profiler_that_cannot_serve_says_so(monkeypatch):
    def failure(by, program=""):
        return profiles.profile(Caller(Call(quick), 1), Profile(1, 1, by, program)).failure

    monkeypatch.setattr(tracing, "MOST_EVENTS", 10)
    said = []
    (thread := threading.Thread(target=lambda: said.append(failure("sampling")))).start()
    thread.join()
    assert (failure("tracing"), said) == ("it makes too many calls to trace", ["its thread cannot be sampled"])
    assert failure("native", "/no/such/py-spy").startswith("py-spy did not start")
    assert failure("native", "false") == "py-spy could not attach: it gave no reason"


def test_a_huge_tree_keeps_its_largest_parts_and_all_of_its_time():
    root = tree.Node()
    for number in range(2000):
        root.add(0, "lib.py", "main").add(number, "lib.py", f"f{number}").seconds = number
    parts = root.parts(1)
    assert (len(parts), parts[-1].name) == (tree.MOST_PARTS, "f1999")
    assert sum(part.seconds for part in parts) == pytest.approx(sum(range(2000)))


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("cc") and Spy().program), reason="needs a C compiler and py-spy")
def test_py_spy_names_a_function_that_only_compiled_code_calls(tmp_path, monkeypatch):
    (tmp_path / "spin.c").write_text("static void spin() { for (int i = 0; i < 2000000; i++); } void run() { spin(); }")
    subprocess.run(["cc", "-shared", "-fPIC", "-g", "-O0", "spin.c", "-o", "spin.so"], cwd=tmp_path, check=True)
    monkeypatch.setattr(native, "SECONDS", 0.3)
    caller = Caller(Call(ctypes.CDLL(str(tmp_path / "spin.so")).run), 1)
    reply = profiles.profile(caller, Profile(1, 1, "native", Spy().program))
    if "Permission" in reply.failure or "not permitted" in reply.failure:
        pytest.skip(reply.failure)
    busiest = max(reply.parts, key=lambda part: part.seconds)
    assert (reply.parts[busiest.caller].name, busiest.name) == ("run", "spin")


def test_a_round_that_waited_for_a_core_counts_no_more_than_another():
    line = "<module> (<round {}>);_time_calls (" + tree.PROBE + "calls.py);{} (x.c) {}"
    lines = [line.format(0, "stalled", 40), line.format(1, "mix", 1), line.format(2, "mix", 1)]
    assert [(part.name, part.seconds) for part in native.read(lines, [1e-4] * 3).parts(1)] == [
        ("stalled", 1),
        ("mix", 2),
    ]


def test_py_spys_stacks_are_cut_to_the_timed_calls():
    timed = f"main (/p/x.py);<module> (<round 0>);_time_calls ({tree.PROBE}calls.py);run (/my (old) project/lib.py)"
    lines = [
        f"{timed};hash.constprop.0 (/b/x.c);0x7f01 (/lib/libc.so.6);0x7f02 (/lib/libc.so.6) 7",
        f"{timed};(anonymous namespace)::operator() (x.so) 2",
        "worker (/p/x.py);hash (/b/x.c) 100",
        "",
    ]
    assert [(part.name, part.seconds, part.caller) for part in native.read(lines, [1.0]).parts(1)] == [
        ("run", 0, None),
        ("hash", 0, 0),
        ("(anonymous namespace)::operator()", 2, 0),
        (native.UNNAMED, 7, 1),
    ]
