"""One commit with an old and a new version of what it loads, with real pip on hand-made wheels."""

import pytest

from support.toy import BENCHMARK, Toy
from support.wheels import environment, unpack, wheel
from tazza_gate.paired import estimating, ratios
from tazza_gate.paired.request import Request
from tazza_gate.result import Dependency

LIBRARY = "import dep\nfrom sitecustomize import spend\n\ndef work():\n    spend(dep.SECONDS)\n    return 42\n"


@pytest.mark.slow
def test_the_old_version_is_fetched_unless_a_later_commit_asked_for_the_new(tmp_path, monkeypatch):
    toy, site, wheels = Toy(tmp_path.resolve()), environment(tmp_path / "env"), tmp_path / "wheels"
    for name, version in (("dep", 2), ("dep", 3), ("pinned", 3), ("gone", 3)):
        made = wheel(wheels, name, f"{version}.0", {f"{name}.py": f"SECONDS = 0.0{version}"})
        if version == 3:
            unpack(made, site)
    for name, value in (toy.variables | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(ratios, "CAREFUL", ratios.Precision(0, 1, 1))
    toy.commit({"lib.py": LIBRARY, "test_speed.py": BENCHMARK, "requirements.txt": "dep\npinned==2.0"})

    request = Request(toy.root, "HEAD", "HEAD", str(tmp_path / "env"), str(tmp_path / "env"))
    old = {"dep": "2.0", "pinned": "2.0", "gone": "1.0", "python": "3.0.0"}
    found = estimating.environments(request, old, lambda listing: listing.benchmarks, lambda _: None)
    assert (found.changes[0], len(found.changes), found.lost) == (
        Dependency("dep", "2.0", "3.0"),
        3,
        ["gone", "python"],
    )
    assert found.ratios.times["test_speed.py::test_work"].ratio == pytest.approx(1.5)
    assert ([each["dep"] for each in found.loaded], set(found.installed)) == (["2.0", "3.0"], {"dep", "python"})
