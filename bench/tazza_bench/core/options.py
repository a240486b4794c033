"""The flags that choose a target, which pytest and the command line share."""

import argparse
import os
from collections.abc import Callable
from typing import NamedTuple

from tazza_bench.core.scenario import SIZES, Size
from tazza_bench.core.target import Target
from tazza_gate.system.errors import BadInput


class ValueFlag(NamedTuple):
    type: type
    metavar: str
    help: str


VALUES = {
    "--backend": ValueFlag(str, "NAME", "cpu, reference or pytorch (TAZZA_BACKEND, or what the device calls for)"),
    "--device": ValueFlag(str, "NAME", "cpu, or on pytorch also MKL, IDEEP, cuda or cuda:N (TAZZA_DEVICE, or cpu)"),
    "--threads": ValueFlag(int, "N", "threads of the serial executor (TAZZA_THREADS, or 1)"),
    "--precision": ValueFlag(str, "NAME", "float32, or on pytorch also tf32 or bfloat16 (TAZZA_PRECISION, or float32)"),
}
SWITCHES = {
    "--gpu": "the same as --device cuda",
    "--no-cuda-graph": "on a GPU, launch each kernel from Python, and do not replay a captured step",
    "--use-nvtx": "on a GPU, mark each operator with an NVTX range",
}
COLD_CACHE = "on a GPU, empty its L2 cache before each timed step"
PYTEST_NAMES = {"--size", "--peer", "--require-gpu", "--cold-cache", *VALUES, *SWITCHES}  # all that the plugin adds


def add_target_flags(add: Callable[..., object], **switch: object) -> None:
    """Add the flags that choose a target.

    `add` is argparse's `add_argument` or pytest's `addoption`, and `switch` is what makes a switch there.
    """
    for name, flag in VALUES.items():
        add(name, **flag._asdict())
    for name, help in SWITCHES.items():
        add(*dict.fromkeys([name, "--" + name[2:].replace("-", "_")]), default=False, help=help, **switch)


def add_cold_cache_flag(add: Callable[..., object], **switch: object) -> None:
    """Add the flag that only `tazza run` and pytest obey."""
    add("--cold-cache", "--cold_cache", default=False, help=COLD_CACHE, **switch)


def chosen_target(options: argparse.Namespace) -> Target:
    """The target that the parsed flags and the environment describe."""
    values = {name[2:]: getattr(options, name[2:]) for name in VALUES}
    switches = {"cuda_graph": not options.no_cuda_graph, "nvtx": options.use_nvtx}
    return Target.from_environment(**values, **switches, gpu=options.gpu, cold_cache=vars(options).get("cold_cache"))


def size_from_environment() -> Size | None:
    given = os.environ.get("TAZZA_SIZE", "").strip()
    if given and given not in SIZES:
        raise BadInput(f"TAZZA_SIZE cannot be {given!r:.40}; choose from {', '.join(SIZES)}")
    return next((size for size in SIZES if size == given), None)


def is_gpu_required() -> bool:
    given = os.environ.get("TAZZA_REQUIRE_GPU", "").strip()
    if given.lower() not in ("", "0", "false", "no", "1", "true", "yes"):
        raise BadInput(f"TAZZA_REQUIRE_GPU cannot be {given!r:.40}; use 1 or 0")
    return given.lower() in ("1", "true", "yes")
