"""Calls a project's build backend, as PEP 517 describes. That is what pip does, without the time it takes to start."""

import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
from packaging.requirements import InvalidRequirement, Requirement

from tazza_gate.checkout.build import BUILD_SECONDS
from tazza_gate.checkout.builder.tools import Failure, Tools
from tazza_gate.checkout.side import Side
from tazza_gate.system import toml
from tazza_gate.system.errors import BadInput

# It runs in the measured Python. Only the hook that names further requirements is optional.
CALL = """
import sys
sys.path[:] = filter(None, sys.path)  # the project's files must not hide the standard library's
import functools, importlib, json, os
name, folders, hook, arguments, answer = json.loads(sys.argv.pop())
sys.path[:0] = map(os.path.abspath, folders)
module, _, attributes = name.partition(":")
backend = functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
result = getattr(backend, hook)(*arguments) if hook == "build_wheel" or hasattr(backend, hook) else []
with open(answer, "w") as file:
    json.dump(result, file, default=list)
"""


class BuildSystem(msgspec.Struct, frozen=True, rename="kebab"):
    """The table `[build-system]`, with the defaults for a project that has only a setup.py."""

    requires: tuple[str, ...] = ("setuptools>=40.8.0",)
    build_backend: str = "setuptools.build_meta:__legacy__"
    backend_path: tuple[str, ...] = ()


class Backend:
    def __init__(self, side: Side) -> None:
        self.side = side
        try:
            table = toml.load(side.package / "pyproject.toml").get("build-system", {})
            self.system = msgspec.convert(table, BuildSystem)
        except (BadInput, msgspec.ValidationError) as error:
            raise Failure(f"The [build-system] of its pyproject.toml cannot be read: {error}") from None
        self.requirements = self.parse(self.system.requires)

    def parse(self, lines: Iterable[str]) -> list[Requirement]:
        """The requirements that apply to the side's Python."""
        try:
            parsed = list(map(Requirement, lines))
        except InvalidRequirement as error:
            raise Failure(f"A requirement of its build cannot be read: {error}") from None
        return [each for each in parsed if not each.marker or each.marker.evaluate(self.side.python.facts.markers)]

    def further_requirements(self, tools: Tools) -> list[str]:
        """What the backend asks for beyond `[build-system]`, such as Cython."""
        return msgspec.json.decode(self._call("get_requires_for_build_wheel", [], tools), type=list[str])

    def build_wheel(self, tools: Tools) -> Path:
        folder = tempfile.mkdtemp(prefix="wheel-", dir=self.side.folder)
        return Path(folder, msgspec.json.decode(self._call("build_wheel", [folder], tools), type=str))

    def _call(self, hook: str, arguments: list[str], tools: Tools) -> bytes:
        side, system = self.side, self.system
        with tempfile.TemporaryDirectory(prefix="build-", dir=side.folder, ignore_cleanup_errors=True) as temporary:
            answer = Path(temporary, "answer.json")
            call = [system.build_backend, system.backend_path, hook, [*arguments, _config_settings()], str(answer)]
            command = [str(side.python.program), "-c", CALL, json.dumps(call)]
            variables = {**tools.variables(), "TMPDIR": temporary, "PWD": str(side.package)}
            is_done, output = side.scratch.run(command, BUILD_SECONDS, cwd=side.package, variables=variables)
            if not is_done or not answer.exists():
                raise Failure(output)
            return answer.read_bytes()


def _config_settings() -> dict[str, str | list[str]] | None:
    """The options for the backend that pip would take from its variable. One that is repeated becomes a list."""
    found: dict[str, list[str]] = {}
    for word in os.environ.get("PIP_CONFIG_SETTINGS", "").split():
        name, _, value = word.partition("=")
        found.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in found.items()} or None
