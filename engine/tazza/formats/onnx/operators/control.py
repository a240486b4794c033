"""Branches that are decided while reading, and loops over sequences."""

from collections.abc import Sequence

from tazza.errors import ModelError
from tazza.formats.onnx.call import Call, converts
from tazza.formats.onnx.limits import Unsupported
from tazza.formats.onnx.operators.tools import move_axis
from tazza.ir import Value
from tazza.ops.checks import resolve_axis
from tazza.ops.slicing import flip
from tazza.recurrent.scan import scan


@converts("If")
def _if(call: Call, condition: Value) -> list[Value]:
    return call.subgraph(call("then_branch" if call.number(condition) else "else_branch"), [])


@converts("Scan")
def _scan(call: Call, *inputs: Value) -> list[Value]:
    if call.opset < 9:
        raise Unsupported(f"of opset {call.opset}")
    count = call("num_scan_inputs")
    if not 0 < count <= len(inputs):
        raise ModelError(f"it cannot scan {count} of its {len(inputs)} inputs")
    carries, sequences = inputs[:-count], []
    axes, directions = call("scan_input_axes", [0] * count), call("scan_input_directions", [0] * count)
    reverse = all(directions)
    for x, axis, backwards in zip(inputs[-count:], axes, directions, strict=True):
        x = move_axis(x, resolve_axis(axis, len(x.shape)), 0)
        sequences.append(x if bool(backwards) == reverse else flip(x, 0))

    def step(state: Sequence[Value], now: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        results = call.subgraph(call("body"), [*state, *now])
        return results[: len(state)], results[len(state) :]

    last, stacks = scan(step, carries, sequences, reverse=reverse)
    axes, directions = call("scan_output_axes", [0] * len(stacks)), call("scan_output_directions", [0] * len(stacks))
    return [
        *last,
        *[
            move_axis(y if bool(backwards) == reverse else flip(y, 0), 0, resolve_axis(axis, len(y.shape)))
            for y, axis, backwards in zip(stacks, axes, directions, strict=True)
        ],
    ]
