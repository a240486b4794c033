"""The named sets of workloads, each by title."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import TYPE_CHECKING, Any

from tazza_bench.core.scenario import PeerInputs, Scenario, Workload, flag
from tazza_bench.core.target import SEED, Target
from tazza_bench.scenarios.embedding import Embedding
from tazza_bench.scenarios.fc import FullyConnected
from tazza_bench.scenarios.inference import ZOO, Inference
from tazza_bench.scenarios.lstm import LSTM
from tazza_bench.scenarios.resnet_train import ResNetTrain

if TYPE_CHECKING:
    from numpy.random import Generator

    import tazza

SWEEP_EACH = 20
SWEEP_FLOPS = 2e6, 4e9  # of a forward pass


@dataclass(frozen=True)
class Convolution(Scenario):
    """One convolution with a bias and a ReLU, in inference, from and to NCHW. Only the sweep has it."""

    name = "convolution"
    revision = 1
    always_named = 6

    batch_size: int = flag(1, "images", short="n")
    channels: int = flag(64, "of the input", short="c")
    image_size: int = flag(56, "pixels along each side", short="px")
    filters: int = flag(64, "channels of the output", short="f")
    kernel: int = flag(3, "pixels along each side of a filter", short="k")
    stride: int = flag(1, "pixels between outputs", short="s")
    groups: int = flag(1, "of channels", short="g")

    def net(self) -> "tazza.Net":
        import tazza
        from tazza import nn, ops

        x = tazza.input("x", (self.batch_size, self.channels, self.image_size, self.image_size))
        shape = self.filters, self.channels // self.groups, self.kernel, self.kernel
        w, b = tazza.parameter("w", shape, nn.init.msra), tazza.parameter("b", shape[:1], nn.init.uniform(-0.1, 0.1))
        window = ops.Window.square(self.kernel, self.stride, self.kernel // 2)
        return tazza.Net({"y": ops.relu(ops.conv(x, w, b, window, self.groups))})

    def prepare(self, target: Target, rng: "Generator") -> Workload:
        from tazza_bench.scenarios import inference_check, inference_data

        net, workspace = self.net(), target.workspace()
        program, batch = workspace.compile(net), inference_data.seeded_inputs(net, rng)
        program.feed(**batch)
        check = inference_check.Check(program, net, batch, 1, workspace.compile, lambda _: net, True, target)
        counts = program.peak_bytes, program.flops, program.threads
        peer_inputs = PeerInputs(workspace, net, [(program, batch)])
        return Workload(
            program.run, check, self.batch_size, "images", *counts, programs=[program], peer_inputs=peer_inputs
        )


def table() -> dict[str, Scenario]:
    large = LSTM("fused", fixed_shape=True)
    lstms = {"Large": large, "Small": replace(large, hidden_dim=128, batch_size=16)}
    stacks = {"Large": FullyConnected("train", 4, 1024, 256, 1000), "Small": FullyConnected("train", 4, 128, 32, 10)}
    found: dict[str, Scenario] = {}
    for size, lstm in lstms.items():
        found |= {f"{size} LSTM, forward": replace(lstm, forward_only=True), f"{size} LSTM, training": lstm}
    for size, stack in stacks.items():
        found |= {f"{size} FC, sgd": stack, f"{size} FC, rmsprop": replace(stack, optimizer="rmsprop")}
    return found | {
        "Default FC": FullyConnected(),
        "Sinusoid, tiled": Embedding("sinusoid", "tiled"),
        "Sinusoid, random": Embedding("sinusoid", "random"),
        "Table lookup": Embedding("table"),
        "ResNet-50 inference": Inference("resnet50", 1),
        "VGG-19 inference": Inference("vgg19", 1),
        "ResNet-50 training": ResNetTrain(8),
    }


def zoo() -> dict[str, Scenario]:
    return {f"{model}, batch {size}": Inference(model, size) for size in (1, 16) for model in ZOO}


def sweep() -> dict[str, Scenario]:
    """Sizes are drawn evenly on a logarithmic scale, so half of them are odd."""
    random, found = Random(SEED), dict[str, Scenario]()
    for draw in (_lstms, _stacks, _convolutions):
        fitting = (case for case, flops in draw(random) if SWEEP_FLOPS[0] <= flops <= SWEEP_FLOPS[1])
        found |= {f"{case.name} {case.case_name}": case for _, case in zip(range(SWEEP_EACH), fitting, strict=False)}
    return found


SETS: dict[str, Callable[[], dict[str, Scenario]]] = {"table": table, "zoo": zoo, "sweep": sweep}


def _size(random: Random, least: int, most: int) -> int:
    """Only `random()` is sure to give the same numbers in every version of Python."""
    return round(math.exp(math.log(least) + random.random() * math.log(most / least)))


def _pick(random: Random, *choices: Any) -> Any:
    return choices[int(random.random() * len(choices))]


def _lstms(random: Random) -> Iterator[tuple[Scenario, int]]:
    while True:
        hidden, features, batch, steps = (_size(random, *each) for each in ((32, 1024), (8, 512), (1, 128), (4, 50)))
        layers, forward = _pick(random, 1, 1, 2), _pick(random, False, True)
        case = LSTM("fused", hidden, features, batch, steps, layers, fixed_shape=True, forward_only=forward)
        yield case, 8 * hidden * (features + (2 * layers - 1) * hidden) * batch * steps


def _stacks(random: Random) -> Iterator[tuple[Scenario, int]]:
    while True:
        layers, width, batch, outputs = (_size(random, *each) for each in ((1, 8), (32, 2048), (1, 512), (2, 1000)))
        mode, activation = _pick(random, "train", "train", "inference"), _pick(random, "none", "relu", "tanh")
        optimizer: Any = _pick(random, "sgd", "rmsprop", "adam") if mode == "train" else "sgd"
        case = FullyConnected(mode, layers, width, batch, outputs, activation, optimizer=optimizer)
        yield case, 2 * batch * width * (layers * width + outputs)


def _convolutions(random: Random) -> Iterator[tuple[Scenario, int]]:
    while True:
        batch, channels, pixels, filters = (_size(random, *each) for each in ((1, 16), (3, 512), (7, 112), (16, 512)))
        kernel, stride = _pick(random, 1, 1, 3, 3, 3, 5, 7), _pick(random, 1, 1, 2)
        groups = channels if kernel > 1 and _pick(random, True, *[False] * 4) else 1
        case = Convolution(batch, channels, pixels, channels if groups > 1 else filters, kernel, stride, groups)
        yield case, 2 * batch * (channels // groups) * case.filters * (kernel * math.ceil(pixels / stride)) ** 2
