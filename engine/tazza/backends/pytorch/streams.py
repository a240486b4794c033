"""Assigning a step's calls to CUDA streams."""

from typing import NamedTuple

from tazza.backends import Dependencies


class Assignment(NamedTuple):
    stream: int
    waits: list[int]  # calls on other streams


def assign_streams(dependencies: Dependencies, streams: int) -> list[Assignment]:
    """Give each call a stream, and the calls on other streams that it must wait for.

    A call follows one that it needs if that is last on its stream, and otherwise takes the stream longest unused. It
    waits only for what its stream is not already behind.
    """
    assignments: list[Assignment] = []
    last = [-1] * streams
    behind = [[-1] * streams for _ in range(streams)]  # for each stream, the latest call on each that it follows
    for k, earlier in enumerate(dependencies):
        tails = [other for other in earlier if last[assignments[other].stream] == other]
        stream = assignments[max(tails)].stream if tails else min(range(streams), key=last.__getitem__)
        waits = []
        for other in sorted(earlier, reverse=True):
            if (theirs := assignments[other].stream) != stream and behind[stream][theirs] < other:
                behind[stream][theirs] = other
                waits.append(other)
        last[stream] = k
        assignments.append(Assignment(stream, waits))
    return assignments
