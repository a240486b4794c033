"""The benchmarks for asv. A module in asv's folder takes them with `globals().update(benchmarks(__name__))`."""

import sys
from pathlib import Path
from typing import Any

from tazza_bench.asv_support import internals
from tazza_bench.asv_support.checkout import Checkout
from tazza_bench.asv_support.classes import classes
from tazza_bench.core.scenario import Size
from tazza_bench.project import discovery
from tazza_bench.scenarios import SCENARIOS
from tazza_gate.system.errors import BadInput


def benchmarks(module: str) -> dict[str, Any]:
    """The benchmarks of a module in asv's folder, by name. The module's name says which it gets.

    `pr` and `nightly` are a project's own scenarios and models, and `calibration` measures the machine. The work tree
    declares the cases, and each measured commit brings its own code and files.
    """
    part = module.rpartition(".")[2]
    if part == "calibration":
        from tazza_bench.machine import calibration

        return {name: each for name, each in vars(calibration).items() if name.startswith("track_")}
    if part not in ("pr", "nightly"):
        raise BadInput(f"tazza has no benchmarks for {part:.40}.py; name the file pr.py, nightly.py or calibration.py")
    checkout = Checkout.of_module(module)
    found = discovery.load(
        checkout.work_tree, lambda note: print(f"tazza: note: {note}", file=sys.stderr), checkout.folder
    )
    if not internals.is_timing():  # a commit that cannot import one file fails only that file's scenarios
        found.require_whole()
    print(*found.problems, sep="\n", end="", file=sys.stderr)
    return classes(found.kinds.values(), "pr" if part == "pr" else "nightly", module, checkout)


def scenarios(size: Size, module: str, project: Path) -> dict[str, type]:
    """The benchmarks of tazza's own scenarios, for its own repository.

    Each size has its module, and so is part of a benchmark's name. As a setting, it would make one size's run erase
    the other's results.
    """
    return classes(SCENARIOS.values(), size, module, Checkout(project, project))
