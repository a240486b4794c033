"""The models that a project tracks: `[[tool.tazza.models]]` in its pyproject.toml."""

from pathlib import Path
from typing import Any

from tazza_bench.core.scenario import SIZES, Size
from tazza_bench.scenarios.inference import BATCH, ZOO, Inference
from tazza_gate import settings as policy
from tazza_gate.system.errors import BadInput

FILE = "pyproject.toml"
TABLE = "[[tool.tazza.models]]"
FOLDER, SPARE_FOLDER = "benchmarks", "perf"  # the second is for a project whose older asv setup has the first
MAX_CASES = 1000

# Each setting's type, and an example.
SETTINGS: dict[str, tuple[Any, str]] = {
    "path": (str, '"models/mine.onnx"'),
    "batch_size": (int | list, "1 or [1, 16]"),
    "shapes": (dict, f'{{ ids = ["{BATCH}", 128] }}'),
    "inputs": (str, '"models/sample.npz"'),
    "net_type": (str, '"serial" or "pool"'),
    "num_workers": (int, "2"),
    "size": (str, '"smoke", "pr" or "nightly"'),
}


def project_file(folder: Path) -> Path | None:
    return next((each / FILE for each in (folder, *folder.parents) if (each / FILE).is_file()), None)


def project_root(folder: Path) -> Path:
    """The nearest folder that has a pyproject.toml or is the top of a repository."""
    around = (folder, *folder.parents)
    return next((each for each in around if (each / FILE).is_file() or (each / ".git").exists()), folder)


def folders(root: Path) -> set[Path]:
    """A pytest run that takes one of these whole also takes the models."""
    return {root / FOLDER, root / SPARE_FOLDER}


def cases(file: Path | None, size: Size) -> list[Inference]:
    """Their paths start from the file's folder. As with the scenarios, the nightly cases include the `pr` ones."""
    try:
        entries = policy.settings(file).get("models", []) if file else []
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise BadInput(f"start each model with the line {TABLE}, in double brackets")
        declared = [each for number, entry in enumerate(entries, 1) for each in _cases_of(number, entry)]
    except BadInput as error:
        raise BadInput(f"{file}: {error}") from None
    if len(declared) > MAX_CASES:
        raise BadInput(f"{file}: {TABLE} makes {len(declared):,} cases; the limit is {MAX_CASES:,}")
    wanted = (size, "pr") if size == "nightly" else (size,)
    return list({case.case_name: case for case, own in declared if own in wanted}.values())


def _cases_of(number: int, entry: dict[str, Any]) -> list[tuple[Inference, str]]:
    try:
        given = {_key(spelling, value): value for spelling, value in entry.items()}
        path, batches = given.pop("path", "").replace("\\", "/"), given.pop("batch_size", 1)
        size, shapes = given.pop("size", "pr"), given.pop("shapes", {})
        batches = batches if isinstance(batches, list) else [batches]
        problems = {
            "path": not path.strip(),
            "size": size not in SIZES,
            "batch_size": not batches or any(type(each) is not int for each in batches),
            "shapes": not all(
                isinstance(sizes, list) and sizes and all(map(_is_size, sizes)) for sizes in shapes.values()
            ),
        }
        for key in filter(problems.get, problems):
            raise BadInput(f"{key} must be like {SETTINGS[key][1]}")
        spelled = ",".join(f"{name}={'x'.join(map(str, sizes))}" for name, sizes in shapes.items())
        return [(Inference(f"./{path}" if path in ZOO else path, each, spelled, **given), size) for each in batches]
    except BadInput as error:
        raise BadInput(f"model {number} of {TABLE}: {str(error).removeprefix('--')}") from None


def _key(spelling: str, value: object) -> str:
    kind, example = SETTINGS[key := policy.known_key(spelling, SETTINGS, "it")]
    if isinstance(value, bool) or not isinstance(value, kind):
        raise BadInput(f"{key} must be like {example}, not {value!r:.40}")
    return key


def _is_size(size: object) -> bool:
    return size == BATCH or (type(size) is int and size > 0)
