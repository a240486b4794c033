"""Every scenario's step on the meta device, where it calls what it would on a GPU and must be fit for a CUDA graph."""

import pytest

from support.capture import NotCapturable, assert_capturable
from support.devices import suite
from tazza_bench.core.target import Target
from tazza_bench.scenarios import LSTM, Embedding

CASES = suite("smoke")
QUEUED = (LSTM, Embedding)  # each step feeds another batch
# The other recipes of fc only combine these parts anew, and the other LSTMs repeat these operators.
FC = [name for name in CASES if name.startswith("fc")]
LSTMS = ["own-h19-d5-n7-t5-fixed-recompute", "static-h19-d5-n7-t5-fixed", "fused-h19-d5-n7-t5-fixed-forward"]
LSTMS += ["own-h19-d5-n7-t5-l2-fixed-pool-workers2", "fused-h19-d5-n7-t5", "fused-h19-d5-n7-t5-fixed-recompute"]
CHOSEN = [*FC[:24:5], *FC[24:], *[f"lstm-{name}" for name in LSTMS]]
CHOSEN += [name for name in CASES if not name.startswith(("fc", "lstm"))]
OTHERS = ["lstm-fused-h19-d5-n7-t5-fixed", "fc-train-l2-w19-n7-out5-relu"]


def assert_step_is_capturable(case, precision="float32"):
    workload = case.workload(Target(device="meta", precision=precision))
    assert_capturable(workload.step, repeatable=not isinstance(case, QUEUED))
    for program in workload.programs if isinstance(case, QUEUED) else ():
        assert_capturable(program.run)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "precision"), [*[(name, "float32") for name in CHOSEN], *[(name, "bfloat16") for name in OTHERS]]
)
def test_a_step_could_be_captured(name, precision):
    assert_step_is_capturable(CASES[name], precision)


@pytest.mark.parametrize("name", ["lstm-fused-h19-d5-n7-t5-fixed", "embedding-table-random-e19-n3-t7"])
def test_a_batch_that_stays_on_the_host_is_noticed(name, monkeypatch):
    monkeypatch.setattr(Target, "resident", lambda target, workspace, array: array)
    with pytest.raises(NotCapturable, match="host"):
        assert_step_is_capturable(CASES[name])
