"""Numba's private helpers for writing LLVM code. Each is looked up when it is called, since that imports Numba."""

import functools
from collections.abc import Callable
from typing import Any

from tazza.backends.internals import find_internal

SUPPORTED = "numba>=0.62,<0.69"  # as in pyproject.toml; any minor release of Numba may change its private parts


def find(name: str) -> Any:
    """Return a private part of Numba, or raise the error that asks for a supported version."""
    return find_internal(name, SUPPORTED)


def _helper(name: str) -> Callable[..., Any]:
    found = functools.cache(lambda: find(f"numba.core.cgutils.{name}"))
    return lambda *arguments, **options: found()(*arguments, **options)


alloca_once = _helper("alloca_once")
alloca_once_value = _helper("alloca_once_value")
get_or_insert_function = _helper("get_or_insert_function")
is_not_null = _helper("is_not_null")
is_true = _helper("is_true")
memset = _helper("memset")
raw_memcpy = _helper("raw_memcpy")
