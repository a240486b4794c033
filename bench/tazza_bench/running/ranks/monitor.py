"""Ends a rank that is kept waiting, is told to stop, or has lost its launcher.

It is a thread, since the main one may be stuck in a collective. Gloo's and NCCL's own timeouts would not do: they name
no rank, and NCCL's does not see the collectives of a replayed CUDA graph.
"""

import contextlib
import math
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

from tazza_bench.running.ranks.settings import Position
from tazza_gate.system.errors import Broken

if TYPE_CHECKING:
    from tazza.backends.pytorch.group import Group

POLL_SECONDS = 0.25  # well below the shortest --timeout, and too seldom to disturb the timing
ANSWER_SECONDS = 2.0  # several polls, so that every living rank has had time to answer


class Monitor:
    """The thread that ends this rank. `end_process` reports an error and exits."""

    def __init__(self, position: Position, end_process: Callable[[BaseException], NoReturn]) -> None:
        self._position, self._end_process = position, end_process
        self._group: Group | None = None
        self._limit = math.inf, ""
        self._ending = threading.Lock()
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        threading.Thread(target=self._poll, daemon=True).start()

    def start_stage(self, stage: str, seconds: float) -> None:
        """Begin a stage of the work. The next one must begin within `seconds`."""
        self._limit = time.monotonic() + seconds, f"{stage} took more than {seconds:g} s (see --timeout)"

    def answer_for(self, group: "Group") -> None:
        """From now on, tell any rank that asks how far this one has come."""
        self._group = group
        threading.Thread(target=self._answer, args=[group], daemon=True).start()

    def end(self, error: BaseException) -> NoReturn:
        with self._ending:
            self._end_process(error)

    def end_with_cause(self, symptom: str, is_late: bool = False) -> NoReturn:
        """End with an error that names the ranks at fault, as far as their answers can tell."""
        with self._ending:
            self._end_process(
                Broken(describe_failure(symptom, self._ask_all_ranks(self._group), is_late) if self._group else symptom)
            )

    def _poll(self) -> None:
        while True:
            if select.select([self._signals], [], [], POLL_SECONDS)[0]:
                if (number := os.read(self._signals, 1)[0]) == signal.SIGINT:
                    self.end(KeyboardInterrupt())
                if number == signal.SIGTERM:  # which torchrun sends when another rank has died
                    self.end_with_cause(f"rank {self._position.rank} was told to stop")
            if os.getppid() != self._position.launcher:
                self.end(Broken(f"the launcher of rank {self._position.rank} has gone"))
            deadline, symptom = self._limit
            if time.monotonic() > deadline:
                self.end_with_cause(symptom, is_late=True)

    def _answer(self, group: "Group") -> None:
        with contextlib.suppress(RuntimeError, OSError):  # the store has gone with its machine
            while not group.answer_roll_call():
                time.sleep(POLL_SECONDS)

    def _ask_all_ranks(self, group: "Group") -> Sequence[int | None]:
        """Ask how many collectives each rank has begun.

        It asks in a thread, since the store may be out of reach too.
        """
        answers: list[int | None] = []

        def call() -> None:
            with contextlib.suppress(RuntimeError, OSError):
                answers.extend(group.call_roll(ANSWER_SECONDS))

        (caller := threading.Thread(target=call, daemon=True)).start()
        caller.join(ANSWER_SECONDS + 1)
        return answers


def describe_failure(symptom: str, begun: Sequence[int | None], is_late: bool) -> str:
    """Put the ranks at fault before a symptom.

    `begun` holds the number of collectives that each rank has begun, or None if the rank did not answer.
    """
    if not begun:
        return f"the node where the ranks met (MASTER_ADDR) does not answer: {symptom}"
    if silent := [rank for rank, count in enumerate(begun) if count is None]:
        return f"{_named(silent)} died or froze: {symptom}"
    counts = [count for count in begun if count is not None]
    if is_late and len(set(counts)) > 1:  # otherwise, they answered at different moments of their work
        return f"{_named([rank for rank, count in enumerate(begun) if count == min(counts)])} fell behind: {symptom}"
    return symptom


def _named(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:8]))}{', ...' * (len(ranks) > 8)}"
