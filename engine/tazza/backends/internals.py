"""Looking up the private parts of another library, which any of its releases may rename."""

import importlib
import pkgutil
from typing import Any

from tazza.errors import UsageError


def find_internal(name: str, supported: str) -> Any:
    """Return the object that `pkgutil.resolve_name` finds. If it is gone, ask for `supported`, a requirement for pip.

    The error is not `Unavailable`, which would skip the backend's benchmarks and let the run pass.
    """
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        dotted = name.replace(":", ".")
        library = importlib.import_module(dotted.partition(".")[0])
        raise UsageError(
            f"{library.__name__} {library.__version__} lacks {dotted}, which tazza uses; "
            f"install a supported version with: pip install '{supported}'"
        ) from None
