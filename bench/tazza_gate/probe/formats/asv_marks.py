"""Stands in for `asv_runner.benchmarks.mark` where asv_runner is not installed. Each mark only sets attributes."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable

Mark = Callable[[Any], Any]

__all__ = [
    "benchmark",
    "parameterize",
    "skip_benchmark",
    "skip_benchmark_if",
    "skip_for_params",
    "skip_params_if",
    "timeout_at",
]


class SkipNotImplemented(NotImplementedError):
    """Skips the benchmark that raises it."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message)
        self.message = message


def benchmark(**attributes: Any) -> Mark:
    """Set attributes of a class, or of a wrapper of a function: the function may serve as another benchmark too."""

    def mark(target: Any) -> Any:
        marked = target if inspect.isclass(target) else functools.wraps(target)(lambda *x, **named: target(*x, **named))
        for name, value in attributes.items():
            setattr(marked, name, value)
        return marked

    return mark


def parameterize(choices: dict[str, Any]) -> Mark:
    axes = list(choices.values())
    return benchmark(params=axes if len(axes) > 1 else axes[0], param_names=list(choices))


def timeout_at(seconds: float) -> Mark:
    return benchmark(timeout=seconds)


def skip_benchmark_if(condition: object) -> Mark:
    def mark(target: Any) -> Any:
        if not condition:
            return target
        return functools.wraps(target)(lambda: None) if inspect.isclass(target) else benchmark(skip_benchmark=1)(target)

    return mark


def skip_params_if(combinations: list[Any], condition: object) -> Mark:
    return benchmark(skip_params=combinations) if condition else benchmark()


def skip_for_params(combinations: list[Any]) -> Mark:
    return skip_params_if(combinations, True)


skip_benchmark = skip_benchmark_if(True)
parameterize_class_with = parameterize_func_with = parameterize
timeout_class_at = timeout_func_at = timeout_at
