"""Reads a Caffe2 model: an init net that fills the weights, and a predict net."""

import inspect
import logging
import math
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from tazza import nn
from tazza.errors import ModelError, TazzaError, require_choice
from tazza.formats.caffe2.arguments import checked
from tazza.formats.caffe2.folder import VALUE_INFO, VALUE_INFO_EXAMPLE, declared_inputs, net_file
from tazza.formats.caffe2.messages import NetDef, Operator, read_net
from tazza.formats.caffe2.operators import OPERATORS, Call, apply_operator, known_integers
from tazza.ir import FLOAT32, Net, Shape, TensorType, Value, input, layer, tensor_type

MAX_ELEMENTS = 2**31 - 1
MAX_RANK = 16

# These change state between runs, which an inference net has none of.
TRAINING = {"Adagrad", "Adam", "DropoutGrad", "Iter", "LearningRate", "MomentumSGD", "MomentumSGDUpdate", "RmsProp"}


def read(
    folder: Path, batch_size: int | None, outputs: Sequence[str] | None, shapes: Mapping[str, Sequence[int]] | None
) -> Net:
    predict_file, init_file = net_file(folder, "predict_net"), net_file(folder, "init_net")
    declared, predict = declared_inputs(folder), read_net(predict_file)
    if not predict.operators:
        raise ModelError(f"{predict.path} has no operators, so it is cut short or not a Caffe2 net; save it again")
    init = read_net(init_file)
    types = _input_types(init, predict, declared, batch_size, shapes or {})
    # An init net may fill the inputs too, so that they exist before they are fed.
    operators = [op for op in init.operators if op.inputs or not set(op.outputs) <= set(types)]
    operators += predict.operators
    if outputs is not None:
        for name in outputs:
            require_choice("blob", name, dict.fromkeys([*(y for op in operators[::-1] for y in op.outputs), *types]))
        operators = _needed(operators, outputs)
    _require_supported(folder, operators)
    _require_ordered(operators, types, init.path)
    batches = {
        (each.shape[0], types[name].shape[0]) for name, each in declared.items() if each.rank and types[name].rank
    }
    blobs = _Blobs(types, batches)
    for op in operators:
        try:
            blobs.apply(op)
        except TazzaError as error:
            raise ModelError(f"{op.place}: {error}") from None
    if outputs is None:
        outputs = _own_outputs(init, predict, blobs.values)
    if unset := [name for name in outputs if name not in blobs.values]:
        raise ModelError(f"{predict.path} gives {unset[0]!r:.80} no value; ask for another output")
    return Net({name: blobs.values[name] for name in outputs})


class _Blobs:
    """The latest value under each name. `batches` pairs the file's batch size with the one that replaces it."""

    def __init__(self, inputs: Mapping[str, TensorType], batches: Collection[tuple[int, int]]) -> None:
        self.values = {name: input(name, *type) for name, type in inputs.items()}
        self._fed = set(self.values.values())  # the inputs, and what follows from them
        self._batches = batches
        self._model = nn.Model(training=False)

    def apply(self, op: Operator) -> None:
        if unset := [name for name in op.inputs if name not in self.values]:
            raise ModelError(f"it reads {unset[0]!r:.80}, which has no value in inference")
        inputs, arguments = [self.values[name] for name in op.inputs], checked(op.arguments)
        try:
            inspect.signature(OPERATORS[op.type]).bind(None, *inputs)
        except TypeError:
            raise ModelError(f"it cannot take {len(inputs)} input(s)") from None
        if not op.outputs:
            raise ModelError("it has no output")
        if op.type.endswith("Fill"):
            _require_within_limits("its result", arguments.get("shape", ()))
        if op.type == "Reshape" and inputs[0] in self._fed:
            shape = known_integers(inputs[1]) if inputs[1:] else arguments.get("shape", [])
            if (
                shape
                and inputs[0].shape
                and (shape[0], inputs[0].shape[0]) in self._batches
                and not _frees_batch(shape, inputs[0])
            ):
                op, arguments = op._replace(inputs=op.inputs[:1]), {"shape": [inputs[0].shape[0], *shape[1:]]}
        results: dict[str, Value] = {}
        with layer(op.name or op.outputs[0]):
            apply_operator(Call(op.type, op.outputs, arguments, self._model), op.inputs, ChainMap(results, self.values))
        for name in op.outputs:
            self.values.pop(name, None)
        for name, y in results.items():
            _require_within_limits("its result", y.shape)
            self.values[name] = y
        if not self._fed.isdisjoint(inputs):
            self._fed.update(results.values())


def _frees_batch(shape: Sequence[int], x: Value) -> bool:
    """Whether the shape's -1 comes out as the batch, as in the time-first `[1, -1, features]`."""
    return len(shape) > 2 and -1 in shape and -math.prod(shape) == math.prod(x.shape[1:])


def _input_types(
    init: NetDef,
    predict: NetDef,
    declared: Mapping[str, TensorType],
    batch_size: int | None,
    shapes: Mapping[str, Sequence[int]],
) -> dict[str, TensorType]:
    """`external_input` cannot tell which blobs are the inputs, since it lists the weights too."""
    read = dict.fromkeys(name for op in predict.operators for name in op.inputs)
    if not declared and not shapes:
        made = {name for op in (*init.operators, *predict.operators) for name in op.outputs}
        likely = next((name for name in read if name not in made), next(iter(read), "data"))
        example = VALUE_INFO_EXAMPLE.replace("data", repr(likely[:80])[1:-1])
        raise ModelError(
            f"{predict.path.parent} does not say what the model's inputs are; "
            f"give their shapes, or add a {VALUE_INFO} such as {example}"
        )
    types = {
        name: each.with_shape(batch_size, *each.shape[1:]) if batch_size and each.rank else each
        for name, each in declared.items()
    }
    for name, shape in shapes.items():
        require_choice("input", name, declared or read)
        types[name] = tensor_type(shape, declared[name].dtype if declared else FLOAT32)
    for name, each in types.items():
        _require_within_limits(f"{predict.path.parent}: the input {name!r:.80}", each.shape)
    if read.keys().isdisjoint(types):
        names = f"{', '.join(map(repr, types)):.200}"
        raise ModelError(f"{predict.path} reads none of the inputs in {VALUE_INFO} ({names}); name its own there")
    return types


def _needed(operators: Sequence[Operator], outputs: Sequence[str]) -> list[Operator]:
    wanted, kept = set(outputs), []
    for op in reversed(operators):
        if not wanted.isdisjoint(op.outputs):
            wanted.difference_update(op.outputs)
            wanted.update(op.inputs)
            kept.append(op)
    return kept[::-1]


def _require_supported(folder: Path, operators: Sequence[Operator]) -> None:
    unsupported = set()
    for op in operators:
        is_test = op.arguments.get("is_test")
        if op.type not in OPERATORS or op.type in TRAINING:
            unsupported.add(op.type if op.type.isidentifier() and len(op.type) < 80 else f"{op.type!r:.80}")
        elif op.type in ("Dropout", "SpatialBN") and not (isinstance(is_test, int) and is_test):
            unsupported.add(f"{op.type} without is_test")
    if unsupported:
        raise ModelError(
            f"{folder} has operators that tazza cannot run in inference: {', '.join(sorted(unsupported)):.4000}; "
            "save the model without them, or ask for outputs that come before them"
        )


def _require_ordered(operators: Sequence[Operator], inputs: Collection[str], init: Path) -> None:
    made = set(inputs)
    for op in operators:
        for name in (name for name in op.inputs if name not in made):
            if any(name in each.outputs for each in operators):
                cause = "before it is made, so the graph is cyclic or out of order; save the model again"
            else:
                cause = f"but nothing makes it; a weight belongs in {init.name}, and an input in {VALUE_INFO}"
            raise ModelError(f"{op.place} reads {name!r:.80} {cause}")
        made.update(op.outputs)


def _require_within_limits(what: str, shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise ModelError(f"{what} has {len(shape):,} dimensions; the limit is {MAX_RANK}")
    if min(shape, default=0) < 0:
        raise ModelError(f"{what} has shape {list(shape)}; no size may be negative")
    if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise ModelError(f"{what} has shape {list(shape)!s:.200}, past the limit of {MAX_ELEMENTS:,} elements")


def _own_outputs(init: NetDef, predict: NetDef, values: Mapping[str, Value]) -> list[str]:
    """Those that the file lists, but for Dropout's masks, which inference leaves unset; or else the last result."""
    masks = {name for op in predict.operators if op.type == "Dropout" for name in op.outputs[1:]} - set(values)
    if listed := [name for name in predict.outputs if name not in masks]:
        return listed
    last = predict.operators[-1].outputs[0]
    if not predict.inputs:  # both lists follow the operators in a file, and a file cut between two operators parses
        read = {name for op in (*init.operators, *predict.operators) for name in op.inputs}
        if unread := [op.outputs[0] for op in init.operators if op.outputs and read.isdisjoint(op.outputs)]:
            raise ModelError(
                f"{predict.path} seems cut short: it lists no inputs or outputs, and never reads {unread[0]!r:.80}; "
                "save it again, or name the outputs"
            )
        logging.getLogger("tazza").warning("%s lists no inputs or outputs, so it ends at %.80r", predict.path, last)
    return [last]
