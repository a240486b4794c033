"""The models that a project tracks: `[[tool.tazza.models]]` in its pyproject.toml."""

from pathlib import Path

from tazza_bench.core.scenario import Size
from tazza_bench.scenarios.inference import ZOO, Inference
from tazza_gate import settings
from tazza_gate.system.errors import BadInput

FILE = settings.FILE
AS_FLAGS = ("inputs", "net_type", "num_workers", "runtime", "tolerance")  # the keys that are passed on as they are
FOLDERS = ("benchmarks", "benchmark", "perf")  # `init` takes the first that is not asv's. setuptools ignores two
MAX_CASES = 1000  # more would take a night to run, and comes from a slip


def project_file(folder: Path) -> Path | None:
    return next((each / FILE for each in (folder, *folder.parents) if (each / FILE).is_file()), None)


def project_root(folder: Path) -> Path:
    """The nearest folder that has a pyproject.toml or is the top of a repository."""
    around = (folder, *folder.parents)
    return next((each for each in around if (each / FILE).is_file() or (each / ".git").exists()), folder)


def folders(root: Path) -> set[Path]:
    """The folders that stand for the models: a pytest run that takes one of them whole also takes the models."""
    return {root / each for each in FOLDERS}


def cases(file: Path | None, size: Size) -> list[Inference]:
    """The cases of one size that a pyproject.toml lists. Their paths start from the file's folder.

    As with the scenarios, the nightly cases include the `pr` ones.
    """
    try:
        models = settings.read_models(file) if file else []
        listed = [(model, case) for number, model in enumerate(models, 1) for case in _cases_of(number, model)]
    except BadInput as error:
        raise BadInput(f"{file}: {error}") from None
    if len(listed) > MAX_CASES:
        raise BadInput(f"{file}: {settings.MODELS_TABLE} makes {len(listed):,} cases; the limit is {MAX_CASES:,}")
    wanted = (size, "pr") if size == "nightly" else (size,)
    return list({case.case_name: case for model, case in listed if model.size in wanted}.values())


def _cases_of(number: int, model: settings.Model) -> list[Inference]:
    """One case for each of a model's batch sizes."""
    path = model.path.replace("\\", "/")
    batch_sizes = model.batch_size if isinstance(model.batch_size, list) else [model.batch_size]
    shapes = ",".join(f"{name}={'x'.join(map(str, shape))}" for name, shape in model.shapes.items())
    given = {key: value for key in AS_FLAGS if (value := getattr(model, key)) is not None}
    try:
        return [Inference(f"./{path}" if path in ZOO else path, each, shapes, **given) for each in batch_sizes]
    except BadInput as error:
        raise BadInput(f"model {number} of {settings.MODELS_TABLE}: {str(error).removeprefix('--')}") from None
