"""PyTorch's forms on a GPU compute what the engine does there, when they are launched and when they are replayed."""

import dataclasses

import pytest
import torch

from tazza_bench.core.target import Target
from tazza_bench.scenarios import LSTM, Embedding, FullyConnected, Inference, ResNetTrain
from tazza_bench.scenarios.attention import Attention
from tazza_bench.scenarios.transformer import Transformer
from tazza_bench.versus.peers.pytorch.gpu import WARM_STEPS
from tazza_bench.versus.peers.registry import PEERS
from tazza_bench.versus.peers.task import Task, of_engine

pytestmark = pytest.mark.gpu

CASES = [
    *[FullyConnected("train", 2, 19, 7, 5, "tanh", optimizer=each) for each in ("sgd", "rmsprop", "adagrad", "adam")],
    FullyConnected("inference", 2, 19, 7, 5),
    *Embedding.cases("smoke")[2:],
    *[LSTM("fused", 19, 5, 7, 4, 2, fixed_shape=each, forward_only=each, data_size=84) for each in (False, True)],
    Inference("squeezenet", 2),
    ResNetTrain.cases("smoke")[0],
    *[Transformer(mode, "fused", "rotary", 2, 64, 4, 2, 9, 2, 11) for mode in ("train", "prefill", "decode")],
    *[Attention(mode, 37, causal=True, kv_heads=2) for mode in ("forward", "backward")],
]


def replays_are_comparable(scenario):
    """The LSTM's later losses are weighted at random, Adam's rate changes, and ResNet-50 magnifies rounding."""
    if scenario.name in ("transformer", "attention_alone"):
        return scenario.mode != "train"
    return scenario.name in ("fc", "embedding", "inference") and getattr(scenario, "optimizer", None) != "adam"


@pytest.mark.parametrize("scenario", CASES, ids=lambda case: f"{case.name}-{case.case_name}")
def test_every_form_agrees_with_the_engine_and_finishes_its_step(gpu, scenario):
    workload = scenario.workload(Target(device=gpu))
    first = Task.of(scenario, workload, export=False, device=gpu)
    period = len(first.batches) // first.per_step
    for _ in range(max(period, WARM_STEPS) + 2 * period):
        workload.step()
    later = dataclasses.replace(first, expected=of_engine(workload).results())
    for name, form in first.forms(PEERS["pytorch"]).items():
        with form() as prepared:
            first.require_agreement(name, prepared)
            for _ in range(2 * period - 1):
                prepared.step()
            assert torch.cuda.current_stream().query()
            if "graph" in name and replays_are_comparable(scenario):
                later.require_agreement(name, prepared)
            first.require_finite(name, prepared)
