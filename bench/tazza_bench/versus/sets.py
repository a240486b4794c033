"""The named sets of workloads, gathered from what the scenarios declare."""

import itertools
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from random import Random

from tazza_bench.core.scenario import Scenario
from tazza_bench.core.target import SEED
from tazza_bench.scenarios import SCENARIOS, SWEEP_ONLY
from tazza_bench.scenarios.inference import Inference
from tazza_gate.system.errors import BadInput

DEFAULT, SWEEP = "table", "sweep"
SWEEP_EACH = 20  # cases of each scenario: enough to meet odd sizes in every dimension
# Of a forward pass. Below this range a step is mostly overhead, and above it the sweep would take too long.
LEAST_FLOPS, MOST_FLOPS = 2e6, 4e9


def names() -> list[str]:
    return [*dict.fromkeys(name for kind in SCENARIOS.values() for name in kind.versus_cases()), SWEEP]


def workloads(name: str = DEFAULT) -> dict[str, Scenario]:
    """The cases of a set, by title."""
    if name == SWEEP:
        return _sweep()
    return {title: case for kind in SCENARIOS.values() for title, case in kind.versus_cases().get(name, {}).items()}


def matching(name: str, parts: list[str]) -> dict[str, Scenario]:
    """The cases of a set whose title holds one of `parts`, in either case. Each part must match some title."""
    known, parts = workloads(name), [part.lower() for part in parts]
    for part in parts:
        if not any(part in title.lower() for title in known):
            raise BadInput(f"no title holds {part!r:.40}; they are: {'; '.join(known)}")
    return {title: case for title, case in known.items() if any(part in title.lower() for part in parts)}


def of_files(paths: Sequence[Path]) -> dict[str, Scenario]:
    """A case for each model's file. An .npz file of the same name beside it gives its inputs, and so their shapes."""
    titles = [path.stem for path in paths]
    titles = titles if len(set(titles)) == len(titles) else list(map(str, paths))
    return {title: _of_file(path) for title, path in zip(titles, paths, strict=True)}


def _of_file(path: Path) -> Scenario:
    import numpy as np

    if not path.is_file():
        raise BadInput(f"{path} is no file; --files takes .onnx files")
    if not (inputs := path.with_suffix(".npz")).exists():
        return Inference(str(path), 1)
    try:
        with np.load(inputs) as arrays:
            shapes = [f"{name}={'x'.join(map(str, x.shape))}" for name, x in arrays.items() if x.ndim]
    except (OSError, ValueError, TypeError, EOFError, AttributeError, zipfile.BadZipFile, zlib.error) as error:
        raise BadInput(f"{inputs} cannot be read: {error!s:.200}. Save the arrays by name with numpy.savez") from None
    return Inference(str(path), 1, ",".join(shapes), inputs=str(inputs))


def _sweep() -> dict[str, Scenario]:
    """Seeded random cases of every scenario that can draw some."""
    random, found = Random(SEED), dict[str, Scenario]()
    for kind in (*SCENARIOS.values(), *SWEEP_ONLY):
        fitting = (case for case, flops in kind.random_cases(random) if LEAST_FLOPS <= flops <= MOST_FLOPS)
        found |= {f"{case.name} {case.case_name}": case for case in itertools.islice(fitting, SWEEP_EACH)}
    return found
