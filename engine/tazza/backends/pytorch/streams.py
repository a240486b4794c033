"""Dealing a step's calls out to streams."""

from typing import NamedTuple

from tazza.backends import Dependencies


class Turn(NamedTuple):
    stream: int
    waits: list[int]  # calls on other streams


def deal(dependencies: Dependencies, streams: int) -> list[Turn]:
    """A call follows one that it needs if that is last on its stream, and otherwise takes the stream longest unused.

    It waits only for what its stream is not already behind.
    """
    turns: list[Turn] = []
    last = [-1] * streams
    behind = [[-1] * streams for _ in range(streams)]  # for each stream, the latest call on each that it follows
    for k, earlier in enumerate(dependencies):
        tails = [other for other in earlier if last[turns[other].stream] == other]
        stream = turns[max(tails)].stream if tails else min(range(streams), key=last.__getitem__)
        waits = []
        for other in sorted(earlier, reverse=True):
            if (theirs := turns[other].stream) != stream and behind[stream][theirs] < other:
                behind[stream][theirs] = other
                waits.append(other)
        last[stream] = k
        turns.append(Turn(stream, waits))
    return turns
