"""The check of what any model makes of its inputs."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import tazza
from tazza.ir import Node
from tazza_bench.core.checks import WrongResult, require_alike
from tazza_bench.core.target import SEED, Target
from tazza_bench.scenarios.inference_data import Arrays
from tazza_gate.system.errors import BadInput

SAMPLES = 3  # the first, middle and last of a large batch, since the reference is slow
SOFTMAX_GAIN = 3  # a softmax makes its logits' absolute errors into relative ones, and the largest logits are about 3
ZOO_TOLERANCE, FILE_TOLERANCE = 1e-4, 1e-3  # a user's weights may amplify rounding


@dataclass(frozen=True)
class Check:
    """Compares a program with the net as described, in NumPy, which no kernel or optimising pass has touched."""

    program: tazza.Program
    net: tazza.Net
    batch: Arrays
    batch_size: int
    compile: Callable[[tazza.Net], tazza.Program]
    resized: Callable[[int], tazza.Net]
    is_trusted: bool  # its samples are known to be independent, and its weights not to amplify rounding
    target: Target

    def __call__(self) -> None:
        """Check the program's outputs.

        The quickest method is enough for a trusted model. Another may defeat it, and is right if any method agrees.
        """
        timed, is_large = self._outputs(self.program), self.batch_size > SAMPLES
        ways = [self._by_samples if is_large else self._whole]
        if not self.is_trusted:
            ways += [self._by_logits] * any(map(_final_softmax, self.net.outputs.values())) + [self._whole] * is_large
        for way in ways[:-1]:
            with contextlib.suppress(WrongResult, tazza.TazzaError):
                return way(timed)
        return ways[-1](timed)

    def _whole(self, timed: Arrays) -> None:
        self._require(timed, self._reference(self.net, self.batch))

    def _by_logits(self, timed: Arrays) -> None:
        """Check the logits, and then the softmax from them. Where logits are huge, their last bits decide it."""
        net = _without_softmax(self.net)
        program = self.compile(net)
        program.feed(**self.batch)
        program.run()
        expected = self._outputs(program)
        for name, y in self.net.outputs.items():
            for node in _final_softmax(y):
                expected[name] = node.op.reference(expected[name])
        self._require(timed, expected)
        replace(self, program=program, net=net, resized=lambda size: _without_softmax(self.resized(size)))()

    def _by_samples(self, timed: Arrays) -> None:
        """Check a few of the timed samples, and then every place in a batch that is made of those few."""
        small = self.resized(SAMPLES)
        if (small.inputs.keys(), small.outputs.keys()) != (self.net.inputs.keys(), self.net.outputs.keys()):
            raise WrongResult("the model has other inputs or outputs at another batch size")
        chosen = np.linspace(0, self.batch_size - 1, SAMPLES).astype(int)
        few = _picked(self.batch, chosen, small.inputs)
        expected = self._reference(small, few)
        self._require(_picked(timed, chosen, small.outputs), expected)
        places = np.random.default_rng(SEED).integers(SAMPLES, size=self.batch_size)
        self.program.feed(**_picked(few, places, self.net.inputs))
        try:
            self.program.run()
            self._require(self._outputs(self.program), _picked(expected, places, self.net.outputs))
        finally:
            self.program.feed(**self.batch)
            self.program.run()

    def _reference(self, net: tazza.Net, inputs: Arrays) -> Arrays:
        try:
            program = Target("reference").workspace().compile(net)
        except tazza.LimitError as error:
            raise BadInput(f"the result cannot be checked: {error}") from None
        program.feed(**inputs)
        program.run()
        return self._outputs(program)

    def _outputs(self, program: tazza.Program) -> dict[str, Any]:
        return {name: program.fetch(name) for name in self.net.outputs}

    def _require(self, found: Arrays, expected: Arrays) -> None:
        rounding = self.target.rounding(_depth(self.net))
        tolerance = ZOO_TOLERANCE if self.is_trusted else FILE_TOLERANCE
        for name, array in expected.items():
            gain = SOFTMAX_GAIN if _final_softmax(self.net.outputs[name]) else 1
            require_alike(f"the output {name!r:.80}", found[name], array, tolerance, gain * rounding)


def _depth(net: tazza.Net) -> int:
    """The most products that any value has passed through."""
    depths: dict[Node, int] = {}
    for node in net.nodes:
        depths[node] = max((depths[x.node] for x in node.inputs), default=0) + bool(node.flops)
    return max(depths.values(), default=0)


def _final_softmax(y: tazza.Value) -> list[Node]:
    """The softmax that makes `y`, and the rearrangements after it; or nothing."""
    nodes = [y.node]
    while nodes[0].op.label in ("Reshape", "Transpose"):
        nodes.insert(0, nodes[0].inputs[0].node)
    return nodes if nodes[0].op.label == "Softmax" else []


def _without_softmax(net: tazza.Net) -> tazza.Net:
    return tazza.Net({name: last[0].inputs[0] if (last := _final_softmax(y)) else y for name, y in net.outputs.items()})


def _picked(arrays: Arrays, samples: Any, like: Mapping[str, tazza.Value]) -> Arrays:
    """These samples of each array.

    Its batch is the axis along which it differs from the value of its name in `like`.
    """
    picked = dict(arrays)
    for name, array in arrays.items():
        for axis, (size, wanted) in enumerate(zip(array.shape, like[name].shape, strict=False)):
            if size != wanted and samples.max() < size:
                picked[name] = array.take(samples, axis)
        if picked[name].shape != like[name].shape:
            raise WrongResult(f"{name!r:.80} does not hold one entry for each sample")
    return picked
