"""The gate's ids and the names in asv's store, each from the other."""

import re

import pytest
from asv.util import sanitize_filename
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tazza_gate.saved import naming

PARTS = st.text(st.sampled_from("aA_-./:[]()'\"\\<&, \n\0é\udc80😀"), max_size=8)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(PARTS, PARTS, PARTS)
@example("tests/" * 100 + "x" * 300, "Test" * 100 + "::test", "1")
@example("calibration", "x", "a.track_gate_memory(")
def test_any_test_has_a_name_that_asv_takes_and_that_gives_its_id_back(file, function, parameters):
    test = f"{file}.py::test{function}[{parameters}]"
    time = naming.of_test(test)
    for name, series in ((time, test), (naming.of_memory(time), f"{test} (memory)")):
        assert (naming.series(str(name)), naming.gate_ids(series)) == (series, [test])
        assert re.fullmatch(r"pytest\.[a-z0-9_.]{,240}", name.benchmark)  # asv parts a case from its benchmark at `-`
        assert sanitize_filename(name.benchmark) == name.benchmark
        assert not re.search("[<&]", name.labels[0])


@pytest.mark.parametrize(
    ("stored", "ids"),
    [
        ("speed.TimeSuite.track_peak_bytes(10, 'a::b')", []),
        ("pytest.mine.Suite.track_seconds('a.py::test')", []),
        ("pytest.a.b.track_seconds('not', 'one')", []),
        ("pr.inference.track_peak_bytes('models/a.b-n4')", ["::test_inference[models/a.b-n4]"]),
        ("nightly.fc.track_seconds('b16')", ["::test_fc[b16]"]),
    ],
)
def test_other_names_stay_as_they_are(stored, ids):
    assert (naming.series(stored), naming.gate_ids(stored)) == (stored, [stored, *ids])
