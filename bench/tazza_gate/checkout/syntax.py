"""Parses the measured project's Python files, without running them."""

import ast
import warnings
from pathlib import Path

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def parse(file: Path) -> ast.Module:
    """A file's syntax tree. It is empty if the file is missing or cannot be parsed."""
    return try_parse(file) or ast.Module([], [])


def try_parse(file: Path) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # of the user's escapes
            return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
