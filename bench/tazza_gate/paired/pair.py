"""A fresh process for each side, taken through the benchmarks in step."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

from tazza_gate.checkout.side import Side
from tazza_gate.paired.process import Message, Process
from tazza_gate.system import affinity

Found = TypeVar("Found")
BASE, HEAD = 0, 1

UNPINNED = "this system cannot pin a process to a core, so timings are noisier and the gate takes longer"
UNSUSPENDED = "the idle side could not be suspended, so its threads may have slowed the other"


@dataclass
class Rig:
    """What all pairs share."""

    sides: tuple[Side, Side]
    arguments: Sequence[str]  # pytest's
    timeout: float
    random: Random = field(default_factory=Random)
    shortcomings: set[str] = field(default_factory=set)
    uses_gpu: bool = False  # as far as the processes have told

    @contextlib.contextmanager
    def processes(self, names: Sequence[str] | None) -> Iterator[tuple[list[Process], list[Message]]]:
        """Both sides' processes, and what they collected: all that there is, or the files that hold `names`."""
        files = names and sorted({name.partition("::")[0] for name in names})
        seed = self.random.randrange(1, 2**32)
        with contextlib.ExitStack() as stack:
            started = {
                which: stack.enter_context(
                    contextlib.closing(Process(self.sides[which], self.arguments, files, seed, self.timeout))
                )
                for which in self.random.sample([BASE, HEAD], 2)
            }
            both = [started[BASE], started[HEAD]]
            collected = [process.receive() for process in both]
            for process in both:
                process.send(names or [])
            yield both, collected

    def visit(self, names: Sequence[str], work: "Callable[[str, Turns], Found]") -> "Iterator[Visit[Found]]":
        """Do `work` on each benchmark. When a process is lost, a new pair takes over the remaining ones."""
        waiting = list(names)
        while waiting:
            with self.processes(waiting) as (both, collected):
                core = self.random.choice(affinity.cores())
                could_start = not any(each.get("lost") for each in collected)
                while waiting and not (could_start and any(process.lost for process in both)):
                    name, turns = waiting.pop(0), Turns(self, both, core)
                    found = None
                    if not turns.ended:
                        with contextlib.suppress(Ended):
                            found = work(name, turns)
                    yield name, found, turns.finish()
                for process in both if not waiting else ():
                    process.await_exit()


Visit = tuple[str, Found | None, list[Message]]  # a name, what the work found, and how the test ended on each side


class Ended(Exception):
    """The test has ended on one side, before the gate was done with it."""


class Turns:
    """One benchmark, ready on both sides.

    Setting up and finishing are not timed, so they overlap; but not on a GPU, where libraries choose kernels by trial.
    """

    def __init__(self, rig: Rig, both: list[Process], core: int) -> None:
        self.rig, self.both, self.core = rig, both, core
        self.ended: dict[int, Message] = {}
        self.ready = self._ask_both({"do": "start"})

    def ask(self, which: int, do: str, **arguments: Any) -> Message:
        """Give one side an order, with the other suspended."""
        if not self.both[1 - which].suspend():
            self.rig.shortcomings.add(UNSUSPENDED)
        self.both[which].send({"do": do, **arguments})
        answer = self._hear(which)
        if self.ended:
            raise Ended
        return answer

    def place(self, core: bool, hold: bool) -> None:
        """Put both sides' calling threads on this pair's core, or free them. Each core has its own slow spells."""
        answers = self.alternate(1, "place", core=self.core if core else None, hold=hold)[0]
        if not all(each["placed"] for each in answers):
            self.rig.shortcomings.add(UNPINNED)

    def alternate(self, couples: int, do: str, **arguments: Any) -> list[tuple[Message, Message]]:
        """Adjacent answers of base and head, in blocks that are ABBA or BAAB at random."""
        answers, first = [], BASE
        for number in range(couples):
            first = 1 - first if number % 2 else self.rig.random.choice([BASE, HEAD])
            couple = {which: self.ask(which, do, **arguments) for which in (first, 1 - first)}
            answers.append((couple[BASE], couple[HEAD]))
        return answers

    def finish(self) -> list[Message]:
        self._ask_both({"do": "finish"})
        return [self.ended[BASE], self.ended[HEAD]]

    def _ask_both(self, order: Message) -> list[Message]:
        running = [which for which in self.rig.random.sample([BASE, HEAD], 2) if which not in self.ended]
        answers: dict[int, Message] = {}
        for together in [[which] for which in running] if self.rig.uses_gpu else [running]:
            for which in together:
                self.both[which].send(order)
            answers |= {which: self._hear(which) for which in together}
        return [answers[which] for which in sorted(running)]

    def _hear(self, which: int) -> Message:
        answer = self.both[which].receive()
        self.rig.uses_gpu |= answer.get("gpu", False)
        if answer["event"] == "finished":
            self.ended[which] = answer
        return answer
