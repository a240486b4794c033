"""The nightly on a benchmark that uses PyTorch."""

import json

from tazza_gate.metrics import MADE_TENSORS
from tazza_gate.nightly import night
from tazza_gate.nightly.options import NightOptions
from tazza_gate.paired import estimating, gate
from tazza_gate.paired.pairs import Both
from tazza_gate.paired.ratios import Ratio
from tazza_gate.probe.messages import Counted
from tazza_gate.result import Difference

NAME = "speed.time_a"


def test_each_commit_notes_its_usage_and_a_rise_of_tensors_is_traced_to_its_commit(branch, monkeypatch):
    large = set()  # the commits

    def peaks(request):
        return [4_000_000 if commit in large else 1_000_000 for commit in (request.base, request.head)]

    def commits(request, *arguments):
        found = branch.commits(request, *arguments)
        for name in found.ratios.times.keys() & {NAME}:
            found.ratios.memory[name] = Ratio(1, 1, 1, 3e8, 3e8, 6)
            sides = (Counted({"FLOPs": 7}, peak, devices=["cpu"], threads=2, version="2.9") for peak in peaks(request))
            found.ratios.counted[name] = Both(*sides)
        return found

    def judge(request, tell):
        result, (base, head) = branch.gate(request, tell), peaks(request)
        judged = next(each for each in result.benchmarks if each.name == NAME)
        judged.memory = [Difference(MADE_TENSORS, base, head)]
        if head > base:
            judged.verdict, judged.causes = "slower", ["memory"]
        return result

    monkeypatch.setattr(estimating, "commits", commits)
    monkeypatch.setattr(gate, "gate", judge)
    before, culprit, tip = branch.change(), branch.change(), branch.change()
    large.update([culprit, tip])
    with night.night(NightOptions(branch.project, lambda _: [])) as report:
        ((finding,),) = report.new.values()
    assert (report.verdict, finding.named, finding.bad) == ("regression", True, culprit)
    assert (finding.benchmark, finding.note) == (f"{NAME} (memory)", f"{MADE_TENSORS}: 1.00 MB to 4.00 MB (+3.00 MB)")
    usage = {"framework": {"name": "torch", "version": "2.9"}, "device": "cpu", "threads": 2, "flops": 7}
    for commit, peak in [(before, 1e6), (tip, 4e6)]:
        saved = json.loads((branch.store / f"box/{commit[:8]}-env-paired.json").read_text())
        assert saved["tazza"]["usage"] == {NAME: usage | {"peak_bytes": peak}}
