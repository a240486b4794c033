"""Passes over `Scan` loops."""

from collections.abc import Sequence
from dataclasses import replace

from tazza.ir import Function, Net, Node, Pass, Uses, Value, ancestors, rewrite
from tazza.recurrent.scan import Scan, trace_step


def prune_loops(net: Net) -> Net:
    """Drop the stacks, carries and inputs of loops that no result needs."""
    pruned = False

    def rule(node: Node, uses: Uses) -> list[Value | None] | None:
        nonlocal pruned
        if not isinstance(op := node.op, Scan):
            return None
        arguments, results = op.body.arguments, op.body.results
        live: set[int] = set()
        wanted = {k for k, y in enumerate(node.outputs) if uses[y]}
        while wanted != live:
            live = wanted
            needed = set(ancestors([results[k] for k in live]))
            wanted = live | {k for k in range(op.carries) if arguments[k].node in needed}
        read = [k for k, x in enumerate(arguments) if (k in live if k < op.carries else x.node in needed)]
        if len(live) == len(results) and len(read) == len(arguments):
            return None
        pruned = True
        body = Function(tuple(arguments[k] for k in read), tuple(results[k] for k in sorted(live)))
        carries, end = sum(k < op.carries for k in read), sum(k < op.carries + op.sequences for k in read)
        outputs = replace(op, body=body, carries=carries, sequences=end - carries).apply(
            *[node.inputs[k] for k in read]
        )
        return list(map(dict(zip(sorted(live), outputs, strict=True)).get, range(len(results))))

    result = rewrite(net, rule) if _has_loops(net) else net
    return prune_loops(result) if pruned else result  # a loop's dropped input may be an earlier loop's stack


def inside_loops(net: Net, transform: Pass) -> Net:
    """Apply a pass to the body of each loop. Work that then turns out the same at every step moves out of the loop."""

    def rule(node: Node, uses: Uses) -> Sequence[Value] | None:
        if not isinstance(op := node.op, Scan):
            return None
        body, (carries, sequences, shared) = op.body.transformed(transform), op.groups(node.inputs)

        def step(state: Sequence[Value], now: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            results = body(*state, *now, *shared)
            return results[: len(state)], results[len(state) :]

        retraced, outside = trace_step(step, carries, sequences)
        return replace(op, body=retraced).apply(*carries, *sequences, *outside)

    return rewrite(net, rule) if _has_loops(net) else net


def _has_loops(net: Net) -> bool:
    return any(isinstance(node.op, Scan) for node in net.nodes)
