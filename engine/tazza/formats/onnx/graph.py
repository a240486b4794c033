"""Walking an ONNX graph, with its subgraphs and functions, and noting everything in it that is not supported."""

import contextlib
import re
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from tazza.errors import ModelError, TazzaError
from tazza.formats.onnx import limits, schemas
from tazza.formats.onnx.call import CONVERTERS, Call
from tazza.formats.onnx.files import Tensors
from tazza.formats.onnx.known import Known
from tazza.formats.onnx.limits import Unsupported, check_size, shown
from tazza.formats.onnx.names import layer_names
from tazza.formats.onnx.operators import COMPOSITES
from tazza.formats.onnx.sorting import name_of, needed, reads, subgraphs
from tazza.ir import Value, ancestors, as_tuple, constant, layer

FAILED = constant(0)  # stands for a value that could not be made, so that the nodes after it can still be looked at
STANDARD = "", "ai.onnx"

Values = MutableMapping[str, Value | None]  # None is a function's input that the caller left out


class _Skipped(Exception):
    """The node needs a value that could not be made."""


@dataclass(frozen=True)
class _Scope:
    values: Values
    opset: int
    attributes: schemas.Attributes = field(default_factory=dict)  # of the function's caller
    prefix: str = ""  # for the names inside a function
    composite: tuple[str, str] | None = None  # the operator and the node whose standard definition this is
    depth: int = 0


class Walk:
    """Converts nodes until the end, whatever fails, and then `finish` raises one error for all of it."""

    def __init__(self, model: ModelProto, tensors: Tensors) -> None:
        self.known, self._tensors, self._model = Known(), tensors, model
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._unsupported: defaultdict[str, dict[str, None]] = defaultdict(dict)  # the names for each, in order
        self._errors: list[TazzaError] = []
        self._node_count, self._layers = 0, layer_names(model.graph)

    def outputs(self, inputs: Mapping[str, Value], names: Sequence[str]) -> list[Value]:
        self._counted(self._model.graph.node, 0, {})
        return self._graph(self._model.graph, names, _Scope(dict(inputs), _opset(self._model, 0)))

    @contextlib.contextmanager
    def noting(self, kind: str, name: str) -> Iterator[None]:
        """Note what goes wrong with one input, tensor or node, and go on."""
        try:
            yield
        except Unsupported as reason:
            self._unsupported[f"{kind} {reason}".strip()][name] = None
        except TazzaError as error:
            self._errors.append(error)

    def finish(self) -> None:
        if self._unsupported:
            listed = "; ".join(
                f"{what} ({shown(first)}{f' and {len(others)} more' if others else ''})"
                for what, (first, *others) in sorted(self._unsupported.items())
            )
            raise ModelError(f"not supported: {listed}. Export the model without these, or choose earlier outputs")
        if self._errors:
            raise self._errors[0]

    def _graph(self, graph: GraphProto | FunctionProto, outputs: Sequence[str], scope: _Scope) -> list[Value]:
        self._node_count += len(graph.node)  # the standard's own definitions add to what the file declares
        _check_limits(self._node_count, scope.depth)
        values = scope.values
        stored = {tensor.name: tensor for tensor in getattr(graph, "initializer", ())}
        own = values.maps[0] if isinstance(values, ChainMap) else values
        nodes, wanted = needed(graph.node, outputs, {*own, *stored})
        for name in filter(wanted.__contains__, stored):
            values[name] = FAILED
            with self.noting("weights", name):
                values[name] = self.known.stored(scope.prefix + name, self._tensors.read(stored[name]))
        for name in [each.values.name for each in getattr(graph, "sparse_initializer", ())]:
            values[name] = FAILED
            if name in wanted:
                self._unsupported["sparse weights"][name] = None
        for node in nodes:
            if unknown := sorted(name for name in reads(node) if name not in values):
                raise ModelError(f"the node {shown(name_of(node))} reads {shown(unknown[0])}, which the file lacks")
            results = self._node(node, scope, wanted)
            values.update((name, y) for name, y in zip(node.output, results, strict=False) if name)
        if unknown := [name for name in outputs if not values.get(name)]:
            raise ModelError(f"nothing in the file computes the output {shown(unknown[0])}")
        return [values[name] or FAILED for name in outputs]

    def _counted(self, nodes: Sequence[NodeProto], depth: int, sizes: dict[tuple[str, str, str], int]) -> int:
        """The number of nodes once every call is inlined. `sizes` keeps that number for each function."""
        _check_limits(total := len(nodes), depth)
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            if key in self._functions and key not in sizes:
                sizes[key] = self._counted(self._functions[key].node, depth + 1, sizes)
            total += sizes.get(key, 0) + sum(self._counted(each.node, depth + 1, sizes) for each in subgraphs(node))
        _check_limits(total, depth)
        return total

    def _node(self, node: NodeProto, scope: _Scope, wanted: set[str]) -> Sequence[Value | None]:
        inputs = [scope.values[name] if name else None for name in node.input]
        attributes = {
            each.name: scope.attributes[each.ref_attr_name] if each.ref_attr_name else each
            for each in node.attribute
            if not each.ref_attr_name or each.ref_attr_name in scope.attributes
        }
        kind, name = _kind(node), scope.prefix + name_of(node)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            defaults = {each.name: each for each in function.attribute_proto}
            inner = replace(scope, attributes=defaults | attributes, prefix=f"{name}/")
            return self._inline(function, node, inputs, inner)
        if scope.composite:
            kind, name = f"{scope.composite[0]} through {kind}", scope.composite[1]
        named = layer(self._layers.get(name, name))
        with self.noting(kind, name), contextlib.suppress(_Skipped), _naming_errors(kind, name), named:
            results = self._standard(node, inputs, attributes, scope, (kind, name))
            for number, output in enumerate(node.output):
                if output in wanted and (number >= len(results) or not results[number]):
                    raise Unsupported(f"with its output number {number + 1}")
            return results
        for graph in subgraphs(node):
            self._subgraph(graph, [FAILED] * len(graph.input), scope)
        return [FAILED] * len(node.output)

    def _standard(
        self,
        node: NodeProto,
        inputs: Sequence[Value | None],
        attributes: schemas.Attributes,
        scope: _Scope,
        label: tuple[str, str],
    ) -> Sequence[Value | None]:
        converter = CONVERTERS.get(node.op_type)
        if node.domain not in STANDARD or not (converter or node.op_type in COMPOSITES):
            raise Unsupported
        schema = schemas.schema_of(node.op_type, scope.opset)
        attributes = schemas.checked(schema, node, attributes, inputs)
        settings = {name: schemas.plain(each) for name, each in attributes.items()}
        if converter and (refused := [name for name, value in settings.items() if not converter.accepts(name, value)]):
            raise Unsupported(f"with {' and '.join(f'{name}={settings[name]!r:.80}' for name in refused)}")
        if any(scope.values[name] is FAILED for name in reads(node)):
            raise _Skipped
        if not converter:
            inner = replace(scope, attributes=attributes, prefix=f"{label[1]}/", composite=scope.composite or label)
            return self._inline(schemas.body_of(schema, node, attributes, inputs), node, inputs, inner)

        def subgraph(graph: GraphProto, arguments: Sequence[Value]) -> list[Value]:
            results = self._subgraph(graph, arguments, scope)
            if FAILED in results:
                raise _Skipped
            return results

        name, since = scope.prefix + next(filter(None, node.output)), constant(0).node.serial
        call = Call(name, len(node.output), settings, scope.opset, self.known, self._tensors, subgraph)
        results = as_tuple(converter.convert(call, *inputs))
        for made in ancestors(filter(None, results), since):
            for type in made.types:
                check_size("its result", type.shape, type.dtype.itemsize)
        folded = iter(self.known.fold(name, list(filter(None, results)), since))
        return [y and next(folded) for y in results]

    def _subgraph(self, graph: GraphProto, arguments: Sequence[Value], scope: _Scope) -> list[Value]:
        if len(arguments) != len(graph.input):
            raise ModelError(f"its subgraph must take {len(arguments)} inputs, not {len(graph.input)}")
        values = ChainMap[str, Value | None](
            {x.name: y for x, y in zip(graph.input, arguments, strict=True)}, scope.values
        )
        return self._graph(graph, [y.name for y in graph.output], replace(scope, values=values, depth=scope.depth + 1))

    def _inline(
        self, function: FunctionProto, node: NodeProto, inputs: Sequence[Value | None], scope: _Scope
    ) -> list[Value | None]:
        if len(inputs) > len(function.input) or len(node.output) > len(function.output):
            raise ModelError(f"the node {shown(name_of(node))} has more inputs or outputs than its function")
        values: Values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        outputs = [formal for formal, actual in zip(function.output, node.output, strict=False) if actual]
        inner = replace(scope, values=values, opset=_opset(function, scope.opset), depth=scope.depth + 1)
        results = iter(self._graph(function, outputs, inner))
        return [next(results) if actual else None for actual in node.output]


def _check_limits(nodes: int, depth: int) -> None:
    if nodes > limits.MAX_NODES:
        raise ModelError(f"the model is past the limit of {limits.MAX_NODES:,} nodes")
    if depth > limits.MAX_NESTING:
        raise ModelError(f"functions or subgraphs form a cycle, or nest past the limit of {limits.MAX_NESTING}")


def _opset(owner: ModelProto | FunctionProto, default: int) -> int:
    return next((each.version for each in owner.opset_import if each.domain in STANDARD), default)


def _kind(node: NodeProto) -> str:
    kind = node.op_type if node.domain in STANDARD else f"{node.domain}.{node.op_type}"
    return kind if re.fullmatch(r"[\w.]{1,80}", kind) else shown(kind)


@contextlib.contextmanager
def _naming_errors(kind: str, name: str) -> Iterator[None]:
    """Name the node in an error. A converter trusts the standard, so a malformed node may trip it anywhere."""
    try:
        yield
    except TazzaError as error:
        raise ModelError(f"the {kind} node {shown(name)}: {error}") from error
    except (ArithmeticError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ModelError(f"the {kind} node {shown(name)} has inputs or attributes that do not suit it") from error
