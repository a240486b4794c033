"""Makes both sides of a pair draw the same random inputs. A suite that sets its own seeds keeps them."""

from __future__ import annotations

import os
import random
import secrets
import sys
from typing import Any, Callable, NamedTuple

MOST_CHOSEN_SEED = 2**32  # PyTorch's own choice of a seed has more bits, and a person's has not


class Generator(NamedTuple):
    """A library's global generator: its module, and that module's functions."""

    module: str
    seed: str
    get_state: str
    set_state: str

    def function(self, name: str) -> Callable[..., Any] | None:
        return getattr(sys.modules.get(self.module), name, None)


TORCH = Generator("torch", "manual_seed", "get_rng_state", "set_rng_state")
GENERATORS = (
    Generator("random", "seed", "getstate", "setstate"),
    Generator("numpy.random", "seed", "get_state", "set_state"),
    TORCH,
)


class Seeds:
    """From its making on, whatever would take a seed from the system gets one that follows from `seed`."""

    def __init__(self, seed: int) -> None:
        self.seed, self.source, self.process = seed, random.Random(seed), os.getpid()
        self.states: dict[Generator, Any] = {}
        seed_one = random.Random.seed

        def seed_from_source(generator: random.Random, a: Any = None, version: int = 2) -> None:
            seed_one(generator, self.bits(128) if a is None else a, version)

        random.Random.seed = seed_from_source  # type: ignore[method-assign, assignment]
        secrets.randbits = self.bits  # type: ignore[assignment]  # NumPy takes its seeds from there
        random.seed(seed)

    def bits(self, count: int) -> int:
        """Random bits. A forked process takes the system's, or all the workers of a pool would draw alike."""
        return (self.source if os.getpid() == self.process else random.SystemRandom()).getrandbits(count)

    def note_collected(self) -> None:
        """Remember each generator as the suite's imports have left it."""
        if (initial_seed := TORCH.function("initial_seed")) and initial_seed() >= MOST_CHOSEN_SEED:
            self._reseed(TORCH)
        self.states = {each: get_state() for each in GENERATORS if (get_state := each.function(each.get_state))}

    def start_test(self) -> None:
        """Undo the draws of earlier tests, of which one side's code may have made more."""
        self.process = os.getpid()  # the test may have a process of its own
        self.source.seed(self.seed + 1)
        for each in GENERATORS:
            if each in self.states and (set_state := each.function(each.set_state)):
                set_state(self.states[each])
            else:
                self._reseed(each)

    def _reseed(self, generator: Generator) -> None:
        if seed := generator.function(generator.seed):
            seed(self.seed)
