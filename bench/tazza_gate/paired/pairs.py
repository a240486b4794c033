"""Starts a fresh process for each side, and takes the two through the benchmarks in step."""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import Generic, NamedTuple, TypeVar, cast

from tazza_gate.checkout.side import Side
from tazza_gate.paired.process import ProbeJob, ProbeProcess
from tazza_gate.paired.routes import Routes
from tazza_gate.probe.messages import (
    AsvSetup,
    Ending,
    Finish,
    Limits,
    Listing,
    Message,
    Order,
    Place,
    Ready,
    Reply,
    Start,
    Timing,
    Watch,
)
from tazza_gate.system import affinity

Value = TypeVar("Value")
BASE, HEAD = 0, 1

UNPINNED = "this system cannot pin a process to a core, so timings are noisier and the gate takes longer"
UNSUSPENDED = "the idle side could not be suspended, so its threads may have slowed the other"


class Both(NamedTuple, Generic[Value]):
    base: Value
    head: Value


class Visit(NamedTuple, Generic[Value]):
    """One benchmark in one pair of processes."""

    name: str
    found: Value | None  # None if a test ended before the work on it was done
    endings: Both[Ending]


def first_message(endings: Both[Ending]) -> str:
    return next((ending.message for ending in endings if ending.message), "the test ended early")


class _EndedEarly(Exception):
    """The test has ended on one side, before the gate was done with it."""


def _new_name() -> str:
    return secrets.token_hex(4)


@dataclass
class PairFactory:
    sides: Both[Side]
    arguments: Sequence[str]  # for the suite's tool
    timeout: float
    routes: Routes = field(default_factory=Routes)
    random: Random = field(default_factory=Random)
    warnings: set[str] = field(default_factory=set)
    uses_gpu: bool = False  # as far as the processes have told
    shares_seed: bool = True  # so that both sides draw the same random inputs
    models: Sequence[str] = ()  # the paths of those that the project lists
    checked: set[str] = field(default_factory=set)  # the benchmarks whose tests need not check their results again
    watch: Watch | None = None  # for a survey
    caches: str = field(default_factory=_new_name)  # the name of the compile caches that its pairs share
    compiled: dict[str, float] = field(default_factory=dict)  # the seconds of each visit that first added to those

    def clock(self) -> float:
        """A clock that stands still while the compile caches are filled. That is done once, like a build."""
        return time.monotonic() - sum(self.compiled.values())

    def list_benchmarks(self) -> Both[Listing | Ending]:
        """Each side's own benchmarks, or how its process ended before it could list them."""
        answers: Both[list[Listing | Ending]] = Both([], [])
        for batch in self.routes.to_list():
            with self._start(batch.asv, None) as processes:
                for listings, process in zip(answers, processes, strict=True):
                    listings.append(cast(Listing | Ending, process.receive()))
                for process in processes:
                    process.await_exit()
        return Both(*map(self.routes.join, answers, self.sides))

    def list_head(self) -> Listing | Ending:
        """What `list_benchmarks` gives for head. Base is not started."""
        answers = []
        for batch in self.routes.to_list():
            with contextlib.closing(ProbeProcess(self.sides.head, self._job(batch.asv, None))) as process:
                answers.append(cast(Listing | Ending, process.receive()))
                process.await_exit()
        return self.routes.join(answers, self.sides.head)

    def visit(
        self, names: Sequence[str], work: "Callable[[str, Pair], Value]", is_cold: bool = False
    ) -> Iterator[Visit[Value]]:
        """Do `work` on each benchmark, suite by suite. A cold visit, like a survey, has compile caches of its own."""
        factory = replace(self, caches=_new_name(), compiled={}) if is_cold or self.watch else self
        try:
            for batch in self.routes.batches(names, self.sides.head):
                yield from factory._visit(batch.asv, list(batch.names), work)
        finally:
            for side in self.sides if factory is not self else ():
                side.compile_caches(factory.caches).remove()

    def _visit(
        self, asv: AsvSetup | None, waiting: list[str], work: "Callable[[str, Pair], Value]"
    ) -> Iterator[Visit[Value]]:
        """When a process is lost, a new pair takes over the remaining benchmarks."""
        while waiting:
            with self._start(asv, waiting) as processes:
                listings = [process.receive() for process in processes]
                could_start = all(isinstance(listing, Listing) for listing in listings)  # if not, nor could a new pair
                core = self.random.choice(affinity.cores())
                while waiting and not (could_start and any(process.loss for process in processes)):
                    name, found = waiting.pop(0), None
                    with self._noting_compilation(name, processes):
                        pair = Pair(self, processes, core, name in self.checked)
                        if not pair.endings:
                            with contextlib.suppress(_EndedEarly):
                                found = work(name, pair)
                        endings = pair.finish()
                    yield Visit(name, found, endings)
                for process in processes if not waiting else ():
                    process.await_exit()

    @contextlib.contextmanager
    def _noting_compilation(self, name: str, processes: Both[ProbeProcess]) -> Iterator[None]:
        def count_files() -> int:
            return 0 if name in self.compiled else sum(process.caches.count_files() for process in processes)

        before, start = count_files(), time.monotonic()
        yield
        if count_files() > before:
            self.compiled[name] = time.monotonic() - start

    def _job(self, asv: AsvSetup | None, wanted: Sequence[str] | None) -> ProbeJob:
        seed = self.random.randrange(1, 2**32)
        return ProbeJob(
            asv, self.arguments, wanted, self.timeout, seed, self.shares_seed, self.models, self.watch, self.caches
        )

    @contextlib.contextmanager
    def _start(self, asv: AsvSetup | None, wanted: Sequence[str] | None) -> Iterator[Both[ProbeProcess]]:
        job = self._job(asv, wanted)
        with contextlib.ExitStack() as stack:
            started = {}
            for which in self.random.sample([BASE, HEAD], 2):
                started[which] = ProbeProcess(self.sides[which], job)
                stack.callback(started[which].close)
            yield Both(started[BASE], started[HEAD])


class Pair:
    """Two processes that have set up the same benchmark, and wait for orders."""

    def __init__(
        self, factory: PairFactory, processes: Both[ProbeProcess], core: int, is_checked: bool = False
    ) -> None:
        self.factory, self.processes, self.core = factory, processes, core
        self.endings: dict[int, Ending] = {}  # of the sides whose test is over
        self.uses_up_result = False
        self.ready = cast(Ready, self._ask_together(Start(is_checked))[HEAD])  # both sides run the same test
        if isinstance(self.ready, Ready) and isinstance(self.ready.asked, Limits):
            self.uses_up_result = self.ready.asked.may_run_once  # its first call may use up its input

    def alternate(self, order: Order[Reply], times: int) -> list[Both[Reply]]:
        """Give an order to each side in turn, several times, in blocks that are ABBA or BAAB at random."""
        replies, first = [], BASE
        for number in range(times):
            first = 1 - first if number % 2 else self.factory.random.choice([BASE, HEAD])
            by_side = {which: self._ask_alone(which, order) for which in (first, 1 - first)}
            replies.append(Both(by_side[BASE], by_side[HEAD]))
        return replies

    def ask(self, order: Order[Reply]) -> Both[Reply]:
        """Give an order to each side in turn."""
        return self.alternate(order, 1)[0]

    def side_by_side(self, order: Order[Reply], times: int) -> list[Both[Reply]]:
        """Give an order to both sides at once, several times. Each is held to a core, and they swap every time."""
        cores = [self.core, self.factory.random.choice([each for each in affinity.cores() if each != self.core])]
        replies = []
        for _ in range(times):
            cores.reverse()
            self._ask_at_once([Place(core, hold=True) for core in cores])
            replies.append(self._ask_at_once([order, order]))
        return replies

    def place(self, on_core: bool, hold: bool) -> None:
        """Put both sides' calling threads on this pair's core, or free them. Each core has its own slow spells."""
        if not all(reply.succeeded for reply in self.ask(Place(self.core if on_core else None, hold))):
            self.factory.warnings.add(UNPINNED)

    def finish(self) -> Both[Ending]:
        self._ask_together(Finish())
        return Both(self.endings[BASE], self.endings[HEAD])

    def _ask_alone(self, which: int, order: Order[Reply]) -> Reply:
        """Give one side an order, with the other suspended."""
        if not self.processes[1 - which].suspend():
            self.factory.warnings.add(UNSUSPENDED)
        self.processes[which].send(order)
        reply = self._receive(which)
        if self.endings:
            raise _EndedEarly
        return cast(Reply, reply)

    def _ask_at_once(self, orders: Sequence[Order[Reply]]) -> Both[Reply]:
        for which in self.factory.random.sample([BASE, HEAD], 2):
            self.processes[which].send(orders[which])
        replies = Both(self._receive(BASE), self._receive(HEAD))
        if self.endings:
            raise _EndedEarly
        return cast(Both[Reply], replies)

    def _ask_together(self, order: Start | Finish) -> dict[int, Message]:
        """Let both sides do untimed work at once; but not on a GPU, where libraries choose kernels by trial."""
        running = [which for which in self.factory.random.sample([BASE, HEAD], 2) if which not in self.endings]
        replies: dict[int, Message] = {}
        for group in [[which] for which in running] if self.factory.uses_gpu else [running]:
            for which in group:
                self.processes[which].send(order)
            replies |= {which: self._receive(which) for which in group}
        return replies

    def _receive(self, which: int) -> Message:
        reply = self.processes[which].receive()
        self.uses_up_result |= isinstance(reply, Timing) and reply.uses_up_result
        if isinstance(reply, Ready | Timing):
            self.factory.uses_gpu |= reply.uses_gpu
        elif isinstance(reply, Ending):
            self.endings[which] = reply
        return reply
