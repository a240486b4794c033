"""Names the nodes that a runtime runs after the file's layers. It has fused, split and added to the file's nodes."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from tazza_bench.runtimes.outline import Node

Layers = dict[str, tuple[str, ...]]  # by the name of a node that runs


def module_path(name: str) -> str:
    """The module in a name from PyTorch's older exporter, `/blocks.0/qkv/MatMul`, or from OpenVINO's converter."""
    if name.startswith("__module."):
        return name.removeprefix("__module.").partition("/")[0]
    parts = name.split("/")[1:] if name.startswith("/") else []
    modules = [part for part, inner in itertools.pairwise(parts) if not inner.startswith(f"{part}.")]
    return ".".join(modules) or name


def by_record(original: Sequence[Node], running: Sequence[Node], sources: Mapping[str, Iterable[str]]) -> Layers:
    """For a runtime that records the `sources` of each node, by the names of the file's nodes or values."""
    places = _places(original)
    found = {name: [place for each in own for place in _named(each, places)] for name, own in sources.items()}
    return _layers(original, running, found)


def by_values(original: Sequence[Node], running: Sequence[Node]) -> Layers:
    """For a runtime that keeps no record. A node stands for those between its inputs and its outputs in the file.

    In a layout of the runtime's own, the values have new names. A node is then found by its name, and it also stands
    for those that are left over after it, such as a residual sum.
    """
    places, makers = _places(original), {y: place for place, node in enumerate(original) for y in node.outputs}
    kept = {x for node in running for x in node.inputs}
    renamed = {y for node in running for y in node.outputs if y not in makers}
    found = {
        each.name: [makers[y] for y in each.outputs if y in makers] or _named(each.name, places) for each in running
    }
    computing = [node for node in running if not node.type.startswith("Reorder")]
    owners = {place: node for node in computing for place in found[node.name]}
    for node in computing:
        for place in (own := found[node.name]):
            if original[place].type != node.type or renamed.isdisjoint(node.inputs):
                earlier = {makers[x] for x in original[place].inputs if x in makers and x not in kept} - owners.keys()
                own += earlier
                owners |= dict.fromkeys(earlier, node)
    for place, left in enumerate(original):
        last = max((makers[x] for x in left.inputs if x in makers), default=-1)
        if place not in owners and last in owners and not renamed.isdisjoint(owners[last].outputs):
            owners[place] = owners[last]
            found[owners[last].name].append(place)
    return _layers(original, running, found)


def _places(original: Sequence[Node]) -> dict[str, int]:
    return {name: place for place, node in enumerate(original) for name in (*node.outputs, node.name)}


def _named(name: str, places: Mapping[str, int]) -> list[int]:
    """The place of the node that a name was made from by adding to it, if there is one."""
    starts = [name[: end.start()] for end in re.finditer(r"[/_]|$", name)]
    return [places[start] for start in starts if start and start in places][-1:]


def _layers(original: Sequence[Node], running: Sequence[Node], found: Mapping[str, Sequence[int]]) -> Layers:
    """A node for which nothing was found, such as a conversion, serves the first that reads its result.

    But if the file has a node just before that reader, and nothing else stands for it, this one does.
    """
    taken = {place for own in found.values() for place in own}
    spare = {y: place for place, node in enumerate(original) if place not in taken for y in node.outputs}
    layers: Layers = {}
    readers: dict[str, int] = {}
    for node in reversed(running):
        own = sorted(found[node.name]) or [readers[y] for y in node.outputs if y in readers][:1]
        if own and not found[node.name]:
            own = [spare[x] for x in original[own[0]].inputs[:1] if x in spare] or own
        if own:
            layers[node.name] = tuple(dict.fromkeys(original[place].layer for place in own))
            readers |= dict.fromkeys(node.inputs, own[0])
    return layers
