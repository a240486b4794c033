"""The files in a Caffe2 model's folder."""

import json
from pathlib import Path

from tazza.errors import ModelError
from tazza.formats.caffe2.operators import DATA_TYPES
from tazza.ir import TensorType, tensor_type

# The first pattern that matches wins, and a binary file before a text file.
PATTERNS = {
    "init_net": ("init_net", "exec_net", "*_init_net", "*_init"),
    "predict_net": ("predict_net", "*_predict_net", "*_predict", "model"),
}
VALUE_INFO = "value_info.json"
VALUE_INFO_EXAMPLE = '{"data": [1, [1, 3, 224, 224]]}'
MAX_VALUE_INFO_BYTES = 2**20


def net_file(folder: Path, role: str) -> Path:
    for pattern in (stem + suffix for stem in PATTERNS[role] for suffix in (".pb", ".pbtxt")):
        match sorted(path for path in folder.glob(pattern) if not path.name.startswith(".")):
            case [path]:
                return path
            case [first, second, *_]:
                raise ModelError(f"{folder} holds both {first.name} and {second.name}; keep one model in a folder")
    other = next(folder.glob("*.onnx"), None)
    fix = f"for the ONNX model there, give {other}" if other else "a Caffe2 model needs an init_net and a predict_net"
    raise ModelError(f"{folder} has no {role}.pb or {role}.pbtxt; {fix}")


def content_of(path: Path, most_bytes: int) -> bytes:
    if not path.is_file():
        raise ModelError(f"{path} is not a regular file")
    if (size := path.stat().st_size) > most_bytes:
        raise ModelError(f"{path} has {size:,} bytes; the limit is {most_bytes:,}")
    content = path.read_bytes()
    if not content:
        raise ModelError(f"{path} is empty; save or download it again")
    if content.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is only a Git LFS pointer; fetch the file with `git lfs pull`")
    return content


def declared_inputs(folder: Path) -> dict[str, TensorType]:
    path = folder / VALUE_INFO
    if not path.exists():
        return {}
    try:
        entries = json.loads(content_of(path, MAX_VALUE_INFO_BYTES))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not JSON ({error!s:.100}); it should look like {VALUE_INFO_EXAMPLE}") from None
    if not isinstance(entries, dict):
        raise ModelError(f"{path} should look like {VALUE_INFO_EXAMPLE}")
    types = {}
    for name, entry in entries.items():
        match entry:
            case [int(code), [*shape]] if all(type(size) is int and size > 0 for size in shape):
                if code not in DATA_TYPES:
                    raise ModelError(f"{path}: {name!r:.80} has data type {code!r:.20}; the engine has {DATA_TYPES}")
                types[name] = tensor_type(shape, DATA_TYPES[code])
            case _:
                fix = f"a data type and positive sizes, as in {VALUE_INFO_EXAMPLE}"
                raise ModelError(f"{path}: {name!r:.80} is {entry!r:.80}, but should be {fix}")
    return types
