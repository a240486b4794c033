"""Chooses the environments that a night measures in, and which suites run in each.

asv's own suite runs in the environments of asv's configuration. A pytest suite runs where its owner and the gate run
it, since asv's environments lack its packages. That one also stands in where asv can make none.
"""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from tazza_gate import settings
from tazza_gate.checkout import asv_config, formats
from tazza_gate.checkout.interpreter import ANSWER_SECONDS, OLDEST_PYTHON
from tazza_gate.nightly.asv_internals import AsvConfig, AsvEnvironment
from tazza_gate.probe.formats import pytest_sources
from tazza_gate.system.git import Repository

GATES = AsvEnvironment(asv_config.GATES_ENVIRONMENT, None, {})
TIMING_PLUGINS = {"pytest-benchmark", "pytest-codspeed"}


def choose(
    configured: list[AsvEnvironment], config: AsvConfig, suite: Path, has_tests: bool, python: str | None
) -> list[AsvEnvironment]:
    """`configured` are asv's, `suite` is its folder of benchmarks, and `python` is one that the user has named."""
    if config.environment_type == asv_config.GATES_ENVIRONMENT and configured:
        return list({each.name: each for each in configured}.values())  # its names leave out `pythons`
    if has_tests and not any(map(asv_config.may_hold_benchmarks, suite.rglob("*.py"))):
        return [GATES]
    usable = [] if python else [each for each in configured if _has_python(each, config)]
    if not usable:
        wanted = f"{config.environment_type!s:.40}, for Python {', '.join(config.pythons):.60}"
        note = f"asv has no environment that it can make here ({wanted}), so the gate's is measured"
        variables = configured[0].variables if configured else {}
        name = "-".join([GATES.name, *(key + value for key, value in sorted(variables.items()))]).replace("/", "_")
        return [replace(GATES, name=name, variables=variables, note=None if python else note)]
    has_scenarios = any(map(asv_config.is_mirror, suite.rglob("*.py")))
    chosen = [each if has_scenarios or _has_plugin(each) else replace(each, formats=("asv",)) for each in usable]
    if has_tests and not any("pytest" in each.formats for each in chosen):
        chosen.append(replace(GATES, formats=("pytest",), is_optional=True))
    return chosen


def has_pytest_suite(repository: Repository, start: Path) -> bool:
    """Whether the sources in a project's folder show benchmarks for pytest, scenarios or models."""
    project = Repository(repository.root / start)
    files = [project.root / each for each in project.git("ls-files", "-z", "--", "*.py").split("\0") if each]
    return bool(settings.read_models(project.root / settings.FILE)) or any(
        pytest_sources.has_benchmarks(file) or formats.USES_TAZZA.search(pytest_sources.read(file)) for file in files
    )


def _has_plugin(environment: AsvEnvironment) -> bool:
    return any(canonicalize_name(name.removeprefix("pip+")) in TIMING_PLUGINS for name in environment.requirements)


def _has_python(environment: AsvEnvironment, config: AsvConfig) -> bool:
    """Whether its Python starts, and is one that the gate measures. asv takes any shim on the PATH for a Python."""
    version = str(environment.python_version)
    program = shutil.which(version if version.startswith("pypy") else f"python{version}")
    if config.environment_type != "virtualenv" or not program:
        return True
    check = f"import sys; sys.exit(sys.version_info < {OLDEST_PYTHON.release})"
    return not subprocess.run([program, "-c", check], capture_output=True, timeout=ANSWER_SECONDS).returncode
