"""The plugin's options, and what it makes of pytest-benchmark's."""

import argparse
import importlib.util
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from tazza_bench.core import timing
from tazza_bench.core.options import add_cold_cache_flag, add_target_flags
from tazza_bench.core.scenario import SIZES
from tazza_bench.pytest_support.stash import SIZE
from tazza_bench.versus.peers import registry
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import require_writable

PREFIX = "tazza_"  # keeps the options' values apart from the project's
SMOKE_SECONDS = 0.02  # smoke cases are there to be checked, not timed


def declare(add: Callable[..., object]) -> None:
    """Call `add`, which works like argparse's `add_argument`, for each option."""
    add("--size", choices=SIZES, help="which cases to run (TAZZA_SIZE, or pr with --benchmark-only, or smoke)")
    add_target_flags(add, action="store_true")
    add_cold_cache_flag(add, action="store_true")
    add("--peer", metavar="NAME", help=f"time one of {', '.join(registry.PEERS)} in the engine's place (TAZZA_PEER)")
    required = "without a GPU, fail, and do not skip its cases (TAZZA_REQUIRE_GPU)"
    add("--require-gpu", "--require_gpu", action="store_true", help=required)


def add_to(parser: pytest.Parser) -> None:
    """Add the options whose names are free. The project or another plugin often has `--device`, and keeps it."""

    def add(*names: str, **settings: Any) -> None:
        if not any(_is_taken(parser, name) for name in names):
            parser.getgroup("tazza").addoption(*names, dest=PREFIX + names[0][2:].replace("-", "_"), **settings)

    declare(add)


def given(config: pytest.Config) -> argparse.Namespace:
    """The options' values, with the default for any that could not be added."""
    return argparse.Namespace(**{name: config.getoption(PREFIX + name, each) for name, each in _defaults().items()})


def not_added(config: pytest.Config) -> list[str]:
    return [name for name in _defaults() if PREFIX + name not in config.option]


def budget(config: pytest.Config) -> timing.Budget:
    """How long to time each case."""
    seconds, least = (float(config.getoption(f"benchmark_{which}_time")) for which in ("max", "min"))
    return timing.Budget(
        min(seconds, SMOKE_SECONDS) if config.stash[SIZE] == "smoke" else seconds,
        config.getoption("benchmark_min_rounds"),
        max(least, timing.Budget().round_seconds),
    )


def require_usable(config: pytest.Config) -> None:
    """Refuse those of pytest-benchmark's options on which it would fail only after the whole run."""
    if not 0 <= budget(config).seconds + budget(config).round_seconds < math.inf:
        raise BadInput("--benchmark-max-time and --benchmark-min-time must be finite, and not negative")
    if isinstance(path := config.getoption("benchmark_json"), str | Path):
        require_writable(Path(path))
    if config.getoption("benchmark_histogram") and not importlib.util.find_spec("pygal"):
        raise BadInput("--benchmark-histogram needs pygal; run: pip install 'pytest-benchmark[histogram]'")


def _is_taken(parser: pytest.Parser, name: str) -> bool:
    try:
        return not parser.parse_known_and_unknown_args([f"{name}=1"])[1]
    except pytest.UsageError:
        return True


def _defaults() -> dict[str, Any]:
    declare((parser := argparse.ArgumentParser()).add_argument)
    return vars(parser.parse_args([]))
