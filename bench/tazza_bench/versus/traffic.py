"""The bytes that a step must read and write, wherever it runs."""

from tazza_bench.core.scenario import Workload
from tazza_bench.versus.result import Demand


def demand(workload: Workload) -> Demand:
    """The least work of a workload's step.

    A table that is only looked up does not count. A cache of keys or values is read whole, and only its new tokens
    are written.
    """
    assert workload.peer_inputs
    _, net, batches = workload.peer_inputs
    whole = {x for node in net.nodes for x in node.inputs[node.op.label == "Gather" :]}
    caches = {x: y.node.inputs[1] for x, y in net.updates.items() if y.node.op.label == "UpdateCache"}
    written = sum(caches.get(x, x).type.nbytes for x in (*net.updates, *net.outputs.values()))
    read = sum(x.type.nbytes for x in net.parameters.values() if x in whole and x not in net.updates)
    read += sum(cache.type.nbytes - new.type.nbytes for cache, new in caches.items())
    read += sum(array.nbytes for _, batch in batches[: workload.batches] for array in batch.values())
    return Demand(workload.flops, read, written, workload.threads)
