"""The adapter for suites of pytest-benchmark and of CodSpeed. It starts pytest, and says why that stopped.

pytest is imported only in `run`, since that can fail where the project is itself one of pytest's libraries.
"""

from __future__ import annotations

import importlib.util
import os
import re
import sys
import traceback
from pathlib import Path

from ..messages import Ending, Setup
from ..session import Session
from . import OLDEST_PYTEST
from .pytest_benchmark_internals import Unsupported

# The distributions that pytest runs on, by their modules.
LIBRARIES = {
    "_pytest": "pytest",
    "attr": "attrs",
    **{name: name for name in ("exceptiongroup", "iniconfig", "packaging", "pluggy", "py", "pygments", "tomli")},
}


def run(setup: Setup, session: Session) -> Ending:
    sys.argv[:] = ["pytest", *setup.arguments]
    try:
        code = _run_pytest(setup, session)
    except Unsupported as error:
        return Ending("failed", str(error), is_lost=True)
    except Exception as error:
        traceback.print_exc()
        return _stopped(f"pytest could not run: {type(error).__name__}: {error}", setup)
    sys.stderr.flush()
    output = Path(setup.log).read_text(errors="replace")  # pytest only prints why it stopped
    if found := re.search(r"^(?:ERROR: (?!usage)|\S+: error: )(.*)", output, re.M):
        lacks_plugin = "unrecognized" in found[1] and " --benchmark-" in found[1]
        hint = f"; that needs pytest-benchmark in {sys.prefix}, or another --python" if lacks_plugin else ""
        refusal = f"pytest refused its arguments: {found[1]}{hint}"
        if code == sys.modules["pytest"].ExitCode.USAGE_ERROR:
            return Ending("failed", refusal, is_lost=True, usage_error=refusal)
    if errors := re.findall(r"^INTERNALERROR> ([\w.]+(?:: .*)?)$", output, re.M):
        return _stopped(f"pytest could not run: {errors[-1]}", setup)
    return Ending("failed", f"pytest stopped with exit code {code}", is_lost=True)


def _run_pytest(setup: Setup, session: Session) -> int:
    import pytest

    if not hasattr(pytest, "version_tuple"):  # new in 7.0. A pytest built from a commit may have any number
        raise RuntimeError(f"it is version {pytest.__version__}, and the gate needs {OLDEST_PYTEST} or newer")
    from .pytest_plugin import Plugin

    return int(pytest.main([*setup.arguments, "-s", "-p", "no:randomly"], plugins=[Plugin(setup, session)]))


def _stopped(message: str, setup: Setup) -> Ending:
    """The ending of a pytest that broke down. It names the libraries of pytest's that are the project's own."""
    own = [name for module, name in LIBRARIES.items() if _is_own(module, setup)]
    if own and "pytest" not in own:
        message += (
            f". pytest runs on this commit's own {' and '.join(own)}, which may be too old for it{_required(own)}; "
            "give --python an environment whose pytest works with both commits"
        )
    return Ending("failed", message, is_lost=True)


def _is_own(module: str, setup: Setup) -> bool:
    spec = getattr(sys.modules[module], "__spec__", None) if module in sys.modules else importlib.util.find_spec(module)
    return bool(spec and spec.origin and spec.origin.startswith(tuple(each + os.sep for each in setup.paths)))


def _required(names: list[str]) -> str:
    """What the installed pytest asks of some distributions, as a remark in brackets."""
    from importlib import metadata

    declared = [line for each in metadata.distributions(name="pytest") for line in each.requires or ()]
    wanted = [line.partition(";")[0] for line in declared if re.split(r"[^\w-]", line)[0].lower() in names]
    return f" (it requires {', '.join(wanted)})" if wanted else ""
