"""Parses the measured project's Python files, without running them."""

import ast
import warnings
from pathlib import Path

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def parse(file: Path) -> ast.Module:
    """A file's syntax tree. It is empty if the file is missing or cannot be parsed."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of the user's escapes
            return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])
