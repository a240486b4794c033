"""What the suite's cases hand to `tazza gate`, which explains a change with it."""

import json

import pytest

from support.processes import python

SPY = """
import json, pytest

handed = {}

@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    benchmark, record = item.funcargs["benchmark"], item.funcargs["benchmark"].extra_info
    parts = benchmark.tazza_parts and [benchmark.tazza_parts() for _ in range(2)]
    handed[item.name] = {"counts": benchmark.tazza_counts, "parts": parts, "record": record}
    return result

def pytest_sessionfinish():
    print("handed:", json.dumps(handed))
"""
CASES = {
    "fc": "test_fc[inference-l2-w19-n7-out5]",
    "lstm": "test_lstm[own-h19-d5-n7-t5]",
    "dispatch": "test_dispatch[pool-ops20-chains3-workers2]",
    "net_construct": "test_net_construct[devices1]",
}


@pytest.mark.slow
def test_each_case_hands_over_its_counts_and_its_time_by_kind_of_operator(tmp_path):
    (tmp_path / "spy.py").write_text(SPY)
    chosen = [f"bench/tazza_bench/test_scenarios.py::{name}" for name in CASES.values()]
    code = f"import sys, pytest; sys.path.append({str(tmp_path)!r}); sys.exit(pytest.main(sys.argv[1:]))"
    child = python("-c", code, "--benchmark-only", "--size=smoke", "-p", "no:cacheprovider", "-p", "spy", *chosen)
    assert child.returncode == 0, child.stdout
    handed = json.loads(child.stdout.partition("handed:")[2].splitlines()[0])
    fc, lstm, dispatch, construct = (handed[name] for name in CASES.values())

    flops = 2 * 7 * 19 * (19 + 19 + 5)
    assert fc["counts"] == {"operators": 4, "FLOPs": flops, "peak bytes": fc["record"]["peak_bytes"]}
    assert (dispatch["counts"]["operators"], dispatch["counts"]["FLOPs"]) == (60, 0)
    cells = 7 * (1 + 2 + 3 + 4)  # a step is four batches, and all of them count
    assert lstm["counts"]["FLOPs"] == 2 * cells * 4 * 19 * (2 * 5 + 3 * 19)
    assert (construct["counts"], construct["parts"]) == ({"operators": construct["record"]["items"]}, None)

    assert [set(parts) for parts in fc["parts"]] == [{"Dense", "Softmax"}] * 2
    assert [set(parts) for parts in dispatch["parts"]] == [{"Add"}] * 2
    assert set(lstm["parts"][0]) >= {"Dense", "LSTMUnit", "LSTMUnitGrad"}
    assert all(0 < seconds < 60 for each in (fc, lstm, dispatch) for seconds in each["parts"][0].values())
    assert lstm["parts"][0] != lstm["parts"][1]  # each call measures afresh
