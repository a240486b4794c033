"""Result files that the nightly writes or adds to, as asv itself reads them."""

import math

from asv.results import Results
from asv.runner import BenchmarkResult
from hypothesis import given, settings
from hypothesis import strategies as st

from tazza_gate.nightly.result_file import ResultFile, Value
from tazza_gate.saved.naming import StoreName

NAME, AXES = "speed.time_a", [["1", "2", "3"], ["'x'", "'y, z'"]]
CASES = st.tuples(*map(st.sampled_from, AXES))
OUTCOMES = st.sampled_from(["failed", "skipped", Value(3, 3, 3), Value(4, 3.5, 4.5, 6)])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(CASES, OUTCOMES, max_size=3), min_size=1, max_size=2))
def test_cases_are_added_and_no_value_or_sample_is_lost(tmp_path_factory, nights):
    folder, params = tmp_path_factory.mktemp("results"), [["2"], AXES[1]]
    by_hand = Results({"machine": "box"}, {}, "a" * 40, 1, "3.12", "env", {})
    measured = BenchmarkResult([2, None], [[1, 2, 3], None], [1, None], 0, "", None)
    by_hand.add_result({"name": NAME, "params": params, "version": "hash"}, measured, record_samples=True)
    by_hand.save(str(folder))
    [path], expected = folder.glob("box/*.json"), {("2", "'x'"): 2}
    for night in nights:
        file = ResultFile(path)
        for labels, outcome in night.items():
            file.add(StoreName(NAME, labels), None, outcome, 0)
            file.add(StoreName(NAME, labels), "another", Value(9, 9, 9), 0)
            if isinstance(outcome, Value):
                expected.setdefault(labels, outcome.value)
        file.save({"commit_hash": "other"}, {})

    loaded, cases = Results.load(str(path), "box"), [(one, other) for one in AXES[0] for other in AXES[1]]
    values = zip(cases, loaded.get_result_value(NAME, AXES), strict=True)
    assert {case: value for case, value in values if value and not math.isnan(value)} == expected
    assert loaded.get_result_samples(NAME, params)[0] == [1, 2, 3]
    assert (loaded.commit_hash, loaded.benchmark_version[NAME]) == ("a" * 40, "hash")
