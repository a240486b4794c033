"""A submodule that the clone has not initialised is named, and breaks the gate where it matters."""

import pytest

from tazza_gate.checkout import submodules
from tazza_gate.result import Benchmark, Origin, Result
from tazza_gate.system.errors import Broken

COMMAND = "git submodule update --init --recursive"


def compare(checkouts, toy, old, new, verdict):
    """Prepares sides whose submodule is at two commits, given by one digit, and pretends to find a verdict."""

    def point_to(digit):
        entry = ["--add", "--cacheinfo", f"160000,{digit * 40},vendor"] if digit else ["--force-remove", "vendor"]
        toy.git("update-index", *entry)

    (toy.root / "vendor").mkdir()
    point_to(old)
    commit = toy.commit({"lib.py": ""})
    point_to(new)
    result = Result("paired", Origin("base"), Origin("head"))
    with submodules.naming_missing(*checkouts.export(commit), result):
        result.benchmarks = [Benchmark("a", "same"), Benchmark("b", verdict)]
    return result


@pytest.mark.parametrize("old", ["1", ""], ids=["moved", "added"])
def test_a_change_inside_it_breaks_the_gate(checkouts, toy, old):
    with pytest.raises(Broken, match=f"head changes the submodule vendor, which is not initialised.*\n{COMMAND}"):
        compare(checkouts, toy, old, "2", "same")


@pytest.mark.parametrize(
    ("new", "verdict", "overall"),
    [("1", "same", "pass"), ("1", "failed", "broken"), ("", "same", "pass"), ("", "new", "broken")],
)
def test_any_other_is_an_error_only_where_it_may_have_stopped_a_benchmark(checkouts, toy, new, verdict, overall):
    result = compare(checkouts, toy, "1", new, verdict)
    (remark,) = result.errors if overall == "broken" else result.warnings
    assert (result.verdict, "submodule vendor" in remark) == (overall, True)
