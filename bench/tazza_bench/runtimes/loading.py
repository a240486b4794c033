"""Imports a runtime with its telemetry off. Nothing else in tazza may import one.

As they are imported, both would write an identifier to the user's home and report to their makers.
"""

import importlib
import importlib.util
import os
import sys
from typing import Any

from tazza_gate.system.errors import BadInput

TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
OPENVINO_TELEMETRY = "openvino_telemetry"


def disable_telemetry() -> None:
    """Switch ONNX Runtime's telemetry off in this process and its children. It reads the variable once, as it loads."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def require(name: str) -> None:
    """Refuse a runtime that is missing, or that lacks the onnx package, which reads a model's inputs."""
    if missing := [package for package in (name, "onnx") if not importlib.util.find_spec(package)]:
        raise BadInput(f"{missing[0]} is not installed; run: pip install {' '.join(missing)}")


def load(name: str) -> Any:
    """Import `onnxruntime` or `openvino`."""
    require(name)
    disable_telemetry()
    # OpenVINO has no switch but a file in the user's home. Where it cannot import its telemetry, it uses a stub.
    hides = name == "openvino" and OPENVINO_TELEMETRY not in sys.modules
    if hides:
        sys.modules[OPENVINO_TELEMETRY] = None  # type: ignore[assignment]
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise BadInput(f"{name} cannot be imported ({error!s:.200}); install it again") from None
    finally:
        if hides:
            del sys.modules[OPENVINO_TELEMETRY]
