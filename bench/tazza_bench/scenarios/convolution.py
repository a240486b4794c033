"""A single convolution, which only the sweep of `tazza versus` times."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, Self

from tazza_bench.core.scenario import PeerInputs, Scenario, Workload, flag
from tazza_bench.core.target import Target
from tazza_bench.scenarios import drawing

if TYPE_CHECKING:
    from numpy.random import Generator

    import tazza


@dataclass(frozen=True)
class Convolution(Scenario):
    """One convolution with a bias and a ReLU, in inference, from and to NCHW."""

    name = "convolution"
    revision = 1
    always_named = 6
    peers = dict.fromkeys(["pytorch", "torch-compile"], "inference") | {"onnxruntime": "exported"}

    batch_size: int = flag(1, "images", short="n")
    channels: int = flag(64, "of the input", short="c")
    image_size: int = flag(56, "pixels along each side", short="px")
    filters: int = flag(64, "channels of the output", short="f")
    kernel: int = flag(3, "pixels along each side of a filter", short="k")
    stride: int = flag(1, "pixels between outputs", short="s")
    groups: int = flag(1, "of channels", short="g")

    @classmethod
    def random_cases(cls, random: Random) -> Iterator[tuple[Self, int]]:
        while True:
            batch, channels, pixels, filters = drawing.sizes(random, (1, 16), (3, 512), (7, 112), (16, 512))
            kernel, stride = drawing.pick(random, 1, 1, 3, 3, 3, 5, 7), drawing.pick(random, 1, 1, 2)
            groups = channels if kernel > 1 and drawing.pick(random, True, *[False] * 4) else 1
            case = cls(batch, channels, pixels, channels if groups > 1 else filters, kernel, stride, groups)
            yield case, 2 * batch * (channels // groups) * case.filters * (kernel * math.ceil(pixels / stride)) ** 2

    def peer_obstacles(self) -> Mapping[str, str]:
        return {"numpy": "it has no layers for whole models"}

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
