"""The probe's half of the conversation. An adapter lists its benchmarks here, and hands over each one's call."""

from __future__ import annotations

import functools
import gc
import os
import socket
from dataclasses import replace
from typing import Any, Callable

from . import memory, profiles, threads
from .calls import Call, Caller
from .compiler_internals import compilation_mark
from .forking import run_in_fork
from .imports import LoadedModules
from .messages import (
    Ending,
    FindHolders,
    Finish,
    Listing,
    Message,
    Place,
    Placed,
    Profile,
    ProfileTorch,
    Ready,
    Setup,
    Start,
    Time,
    Trace,
    WatchThreads,
    decode,
    encode,
)
from .pytorch import holders, profiling
from .pytorch.counting import loaded_torch
from .pytorch.dynamo_internals import DynamoCounts
from .seeds import Seeds
from .watching import Watcher

IMPORT_THRESHOLD = 50_021  # new objects between collections. It is odd, to be told from one that the suite has set
TESTS_BETWEEN_FREEZES = 50  # pytest keeps some objects of each, which would make every later collection slower


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.stream = socket.socket(fileno=descriptor).makefile("rwb")

    def send(self, message: Message) -> None:
        self.stream.write(encode(message))
        self.stream.flush()

    def receive(self) -> Message:
        return decode(self.stream.readline() or os._exit(1))  # the gate is gone


class Session:
    def __init__(self, channel: Channel, setup: Setup) -> None:
        self.channel, self.setup = channel, setup
        self.modules = LoadedModules()
        self.pinning = threads.Pinning()
        self.resident = memory.ResidentPeak()
        self.seeds = None if setup.seed is None else Seeds(setup.seed)
        self.children = memory.Children()
        self.compilations = 0  # their latest mark
        self.dynamo = DynamoCounts()  # of the current test
        self.measured: Ending | None = None  # how the current test's call went, once it has been handed over
        self.is_checked = False  # the current test has passed in an earlier pair
        self.watcher = Watcher(setup.watch, setup.root) if setup.watch else None
        self.usual_threshold = gc.get_threshold()[0]
        gc.set_threshold(IMPORT_THRESHOLD)  # until the suite is imported, which makes many objects and little garbage

    def serve(self, listing: Listing, run_test: Callable[[str], Ending | None], forks: bool = False) -> None:
        """Send the list of benchmarks, then run the wanted ones in turn.

        `run_test` runs the test of an id, which passes its call to `measure`. It returns None unless the test was
        skipped or failed. With `forks`, each test runs in a copy of this process.
        """
        self.channel.send(replace(listing, modules=self.modules.new()))
        os.environ.update(self.setup.caches)  # the suite's imports may have named one folder for both sides
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        if not self.setup.wanted:
            gc.freeze()  # or pytest would collect them all as it ends
            return
        if gc.get_threshold()[0] == IMPORT_THRESHOLD:
            gc.set_threshold(self.usual_threshold)
        _freeze_survivors()
        self.resident.note_rest()
        if self.seeds:
            self.seeds.note_collected()
        for number, name in enumerate(self.setup.wanted, 1):
            start = self.channel.receive()
            if number % TESTS_BETWEEN_FREEZES == 0:
                _freeze_survivors()
            self.is_checked = isinstance(start, Start) and start.is_checked
            if not forks:
                self._run(name, run_test)
            elif death := run_in_fork(functools.partial(self._run, name, run_test)):
                self.channel.send(Ending("failed", death, is_lost=True))

    def _run(self, name: str, run_test: Callable[[str], Ending | None]) -> None:
        self.measured, self.children, self.dynamo = None, memory.Children(), DynamoCounts()
        if self.seeds:
            self.seeds.start_test()
        self.resident.restart()
        if self.watcher:
            self.watcher.start_test()
        ending = run_test(name) or self.measured or Ending("skipped", "it never calls `benchmark`")
        sighting = self.watcher.end_test() if self.watcher else "nothing"
        self.channel.send(replace(ending, modules=self.modules.new(), sighting=sighting))

    def measure(self, call: Call) -> Any:
        """Obey the gate's orders about one call, and return a result of it for the test to check."""
        caller = Caller(call, patience=self.setup.timeout / 2)
        if self.measured:  # a plugin is running a failed test again
            return caller.result()
        self.measured = Ending("skipped", "the timed call raises an exception")  # if it does, and the test expects it
        gc.collect()  # both sides then meet their collections at the same calls
        self.channel.send(Ready(call.asked, bool(call.setup or call.teardown), bool(caller.gpus.used)))
        try:
            while not isinstance(order := self.channel.receive(), Finish):
                self._forget_compilers()
                self.channel.send(self._obey(order, caller))
        finally:
            self.pinning.release()
        result = caller.result()
        counts = {str(name): int(count) for name, count in call.counts.items()}
        self.measured = Ending(
            "passed",
            resident_bytes=self.resident.peak_bytes(),
            has_children=self.children.have_run(),
            has_torch=bool(loaded_torch() and not call.parts),
            counts=counts,
        )
        return result

    def _forget_compilers(self) -> None:
        """The children that have ended by the end of a compilation were the compiler's. A call's own come again."""
        if self.compilations != (mark := compilation_mark()):
            self.compilations, self.children = mark, memory.Children()

    def _obey(self, order: Message, caller: Caller) -> Message:
        if isinstance(order, Time):
            return caller.time(order.calls, order.rounds, order.keep)
        if isinstance(order, Place):
            return Placed(self.pinning.place(order.core, order.hold))
        if isinstance(order, WatchThreads):
            return threads.watch(lambda: caller.time(order.calls, order.rounds))
        if isinstance(order, FindHolders):
            return holders.find(caller)
        if isinstance(order, Trace):
            return memory.trace(caller, order, self.dynamo)
        if isinstance(order, ProfileTorch):
            return profiling.profile(caller, order.calls, order.rounds)
        assert isinstance(order, Profile)
        return profiles.profile(caller, order)


def _freeze_survivors() -> None:
    """Keep the collection before each benchmark quick, by hiding from it all that is alive now."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
