"""Inputs for any model, and the check of what it makes of them."""

import contextlib
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import tazza
from tazza.errors import require_choice
from tazza.ir import Node
from tazza_bench.scenario import SEED, Target, WrongResult, require_close
from tazza_gate.errors import BadInput

Arrays = Mapping[str, Any]

MAX_HEADER_BYTES = 10_000
FLIPPED_SHARE = 1e-3  # of the classes or flags in an output, which rounding decides in a near tie
MOST_FLIPPED_SHARE = 0.25  # in any precision; guessing gets half of all flags right
SAMPLES = 3  # of a larger batch, the reference computes this many
SOFTMAX_GAIN = 3  # a softmax makes its logits' absolute errors into relative ones, and the largest logits are about 3
ZOO_TOLERANCE, FILE_TOLERANCE = 1e-4, 1e-3  # a user's weights may amplify rounding


def seeded_inputs(net: tazza.Net, rng: np.random.Generator) -> Arrays:
    """Standard-normal floats, and integers that cover the tables they index. Masks and other integers are ones."""
    rows, inputs = _table_rows(net), {}
    for name, x in net.inputs.items():
        if "mask" in name.lower() or not (x in rows or x.type.is_float):
            inputs[name] = np.ones(x.shape, x.dtype)
        elif x in rows:
            inputs[name] = rng.integers(max(rows[x], 1), size=x.shape).astype(x.dtype)
        else:
            inputs[name] = rng.standard_normal(x.shape, x.dtype)
    return inputs


def saved_inputs(net: tazza.Net, file: str | None) -> Arrays:
    """Each array is broadcast to its input's shape, so one sample can fill a batch."""
    if file is None:
        return {}
    inputs = {}
    try:
        with zipfile.ZipFile(os.path.expanduser(file)) as archive:
            for entry in archive.infolist():
                require_choice("input", name := entry.filename.removesuffix(".npy"), net.inputs)
                if entry.file_size > 8 * (x := net.inputs[name]).type.size + MAX_HEADER_BYTES:
                    raise ValueError(f"{name!r} is larger than the input, which is {x.type}")
                array = np.lib.format.read_array(io.BytesIO(archive.read(entry)))
                inputs[name] = np.broadcast_to(array, x.shape).astype(x.dtype, casting="same_kind")
    except (OSError, ValueError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise BadInput(f"--inputs {file!r:.80}: {error!s:.200}. Save the arrays by name with numpy.savez") from None
    return inputs


def _table_rows(net: tazza.Net) -> dict[tazza.Value, int]:
    """For each value that integer indices are made from, the rows of the smallest table that they look up."""
    rows: dict[tazza.Value, int] = {}
    for node in reversed(net.nodes):
        if node.op.label == "Gather":
            sources, sizes = [node.inputs[1]], [node.inputs[0].shape[0]]
        else:
            sources = [x for x in node.inputs if x.dtype.kind == "i" or (x.type.is_float and node.op.label == "Cast")]
            sizes = [rows[y] for y in node.outputs if y in rows]
        for x in sources if sizes else ():
            rows[x] = min(*sizes, rows.get(x, sizes[0]))
    return rows


@dataclass(frozen=True)
class Check:
    """Compares a program with the net as described, in NumPy, which no kernel or optimising pass has touched."""

    program: tazza.Program
    net: tazza.Net
    batch: Arrays
    batch_size: int
    compile: Callable[[tazza.Net], tazza.Program]
    resized: Callable[[int], tazza.Net]
    is_familiar: bool  # its samples are known to be independent, and its weights to be tame
    target: Target

    def __call__(self) -> None:
        """The quickest way is enough for the zoo. A file's model may defeat it, and is right if any way agrees."""
        timed, is_large = self._outputs(self.program), self.batch_size > SAMPLES
        ways = [self._by_samples if is_large else self._whole]
        if not self.is_familiar:
            ways += [self._by_logits] * any(map(_final_softmax, self.net.outputs.values())) + [self._whole] * is_large
        for way in ways[:-1]:
            with contextlib.suppress(WrongResult, tazza.TazzaError):
                return way(timed)
        return ways[-1](timed)

    def _whole(self, timed: Arrays) -> None:
        self._require(timed, self._reference(self.net, self.batch))

    def _by_logits(self, timed: Arrays) -> None:
        """Where logits are huge, their last bits decide the softmax. So they are checked, and then it, from them."""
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
        """A few of the timed samples must be right; and so must every place, in a batch made of those few."""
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
        depth = _depth(self.net)
        for name, array in expected.items():
            rounding = self.target.rounding(depth) * (SOFTMAX_GAIN if _final_softmax(self.net.outputs[name]) else 1)
            what, finite = f"the output {name!r:.80}", np.isfinite(array)
            if array.size and not finite.any():
                raise BadInput(f"{what} has no finite value to check; give inputs that suit it with --inputs FILE.npz")
            if array.dtype.kind != "f":
                share = min(FLIPPED_SHARE + rounding, MOST_FLIPPED_SHARE)
                if (flipped := np.count_nonzero(found[name] != array)) > share * array.size:
                    raise WrongResult(f"{what} differs in {flipped:,} of {array.size:,} places")
                continue
            if not np.array_equal(found[name][~finite], array[~finite], equal_nan=True):
                raise WrongResult(f"{what} differs where it should be infinite or NaN")
            tolerance = ZOO_TOLERANCE if self.is_familiar else FILE_TOLERANCE
            require_close(what, found[name][finite], array[finite], tolerance + rounding)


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
    """An array's batch is the axis along which it differs from the value of its name."""
    picked = dict(arrays)
    for name, array in arrays.items():
        for axis, (size, wanted) in enumerate(zip(array.shape, like[name].shape, strict=False)):
            if size != wanted and samples.max() < size:
                picked[name] = array.take(samples, axis)
        if picked[name].shape != like[name].shape:
            raise WrongResult(f"{name!r:.80} does not hold one entry for each sample")
    return picked
