"""What one rank exchanges with the others in a step: in buckets, in one order, and beside the backward pass."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from tazza import ops
from tazza.ir import Node, Value, ancestors, layer
from tazza.ops.collective import Collective, Start, Wait


@dataclass
class _Bucket:
    collective: Collective
    members: dict[Hashable, Value] = field(default_factory=dict)
    nbytes: int = 0

    @property
    def filled_at(self) -> int:
        return max(x.node.serial for x in self.members.values())

    def packed(self) -> Value:
        if self.collective == "AllGather":
            return next(iter(self.members.values()))
        return ops.concat([ops.reshape(x, (x.type.size,)) for x in self.members.values()])

    def unpacked(self, whole: Value) -> dict[Hashable, Value]:
        if self.collective == "AllGather":
            return dict.fromkeys(self.members, whole)
        parts = ops.split(whole, [x.type.size for x in self.members.values()])
        return {key: ops.reshape(part, x.shape) for (key, x), part in zip(self.members.items(), parts, strict=True)}


class Exchange:
    """All the starts and then all the waits form one chain, so no executor can change their order.

    The chain hangs from `after`, which changes at every step: no pass can then move a link of it out of the step.
    """

    def __init__(self, ranks: int, bucket_bytes: int, after: Value) -> None:
        self._ranks, self._bucket_bytes, self._after = ranks, bucket_bytes, after
        self._sent: list[tuple[Collective, Hashable, Value]] = []
        self._hurried: set[Node] = set()

    def send(self, collective: Collective, key: Hashable, x: Value) -> None:
        self._sent.append((collective, key, x))

    def receive(self) -> dict[Hashable, Value]:
        """The result for each key."""
        received = {key: x for _, key, x in self._sent if not x.type.size}
        link, in_flight = self._after, []
        for number, bucket in enumerate(self._buckets()):
            with layer(f"bucket{number}"):
                packed, previous = bucket.packed(), link
                link = Start(bucket.collective, self._ranks)(packed, previous)
            self._hurried.update(ancestors([link], stop={previous, *bucket.members.values()}))
            # The other collectives work in place, but a gather goes on reading what it was given.
            in_flight.append((bucket, link, [packed] if bucket.collective == "AllGather" else []))
        for bucket, started, still_read in in_flight:
            earlier = still_read if link == started else [link, *still_read]
            with layer(*started.node.layers):
                link = Wait(bucket.collective, self._ranks)(started, *earlier)
                received |= bucket.unpacked(link)
        return received

    def overlapped(self, nodes: Sequence[Node]) -> list[Node]:
        """`nodes`, with each bucket's packing and start moved up to where its last member is made."""
        times: dict[Node, int] = {}
        for node in nodes:
            times[node] = max(times[x.node] for x in node.inputs) if node in self._hurried else node.serial
        return sorted(nodes, key=times.__getitem__)

    def _buckets(self) -> list[_Bucket]:
        buckets: list[_Bucket] = []
        filling: dict[Hashable, _Bucket] = {}
        for collective, key, x in sorted(self._sent, key=lambda each: each[2].node.serial):
            if not x.type.size:
                continue
            bucket = filling.get(kind := (collective, x.dtype))
            if not bucket or collective == "AllGather" or bucket.nbytes >= self._bucket_bytes:
                buckets.append(bucket := _Bucket(collective))
                filling[kind] = bucket
            bucket.members[key] = x
            bucket.nbytes += x.type.nbytes
        return sorted(buckets, key=lambda bucket: bucket.filled_at)
