"""All that the plugin uses of pytest's private names."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import pytest

from tazza_bench.core import libraries

LIBRARY = dataclasses.replace(libraries.PYTEST, error=pytest.UsageError)


def has_session_started(plugins: pytest.PytestPluginManager) -> bool:
    """Whether pytest is past reading its command line. It registers its fixture manager as the session starts."""
    fixture_manager = LIBRARY.get(LIBRARY.module("_pytest.fixtures"), "FixtureManager")
    return any(isinstance(plugin, fixture_manager) for plugin in plugins.get_plugins())


def capture_disabled(plugins: pytest.PytestPluginManager) -> contextlib.AbstractContextManager[object]:
    """Let output reach the terminal, as `capsys.disabled` does inside a test."""
    capture = plugins.get_plugin("capturemanager")  # absent under `-p no:capture`
    return LIBRARY.get(capture, "global_and_fixture_disabled")() if capture else contextlib.nullcontext()


def present_as(test: Callable[..., None], function: Callable[..., Any]) -> None:
    """Give `test` the marks of `function`, and make pytest's reports point to that function's lines."""
    marks = LIBRARY.get(LIBRARY.module("_pytest.mark.structures"), "get_unpacked_marks")(function)
    vars(test).update(pytestmark=marks, place_as=inspect.unwrap(function))
    locate = LIBRARY.get(LIBRARY.module("_pytest._code"), "getfslineno")
    if locate(test) != locate(function):
        raise LIBRARY.lacks("place_as")


def replace_arguments(config: pytest.Config, arguments: tuple[str, ...]) -> None:
    """Change the command line that pytest remembers, which xdist sends to its workers."""
    LIBRARY.patch(config, invocation_params=dataclasses.replace(config.invocation_params, args=arguments))


def replace_paths(config: pytest.Config, paths: list[str]) -> None:
    """Collect these paths, as if the command line had named them."""
    LIBRARY.patch(config, args=paths, args_source=LIBRARY.get(pytest.Config, "ArgsSource.ARGS"))


def collects_testpaths(config: pytest.Config) -> bool:
    """Whether the paths to collect come from the `testpaths` setting."""
    return bool(LIBRARY.get(config, "args_source") == LIBRARY.get(pytest.Config, "ArgsSource.TESTPATHS"))
