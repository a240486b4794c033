"""Records the framework, the FLOPs and the peak bytes of a plain benchmark test, without a call of its own."""

from collections.abc import Callable, Generator
from typing import Any

import pytest

from tazza_bench.core import frameworks
from tazza_bench.core.record import about_framework
from tazza_bench.pytest_support.internals import of_benchmark


class PlainTests:
    """The part of the plugin that adds those to `extra_info`. A key that the test has set stays its own."""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        fixtures = getattr(item, "funcargs", {})
        benchmark: Any = fixtures.get("benchmark")
        if "tazza_timer" in fixtures or not of_benchmark.will_time(benchmark):
            return (yield)
        found: list[frameworks.Usage] = []

        def last_call(call: Callable[[], Any]) -> Any:
            if not frameworks.is_loaded():
                return call()
            result, usage = frameworks.observe(call, benchmark.stats.stats.median)
            found.append(usage)
            return result

        def at_end(holder: object) -> None:
            if not found and frameworks.is_loaded():
                found.append(frameworks.Usage(frameworks.holding(holder)))

        of_benchmark.watch(benchmark, last_call, at_end)
        yield
        framework, flops, peak_bytes = found[0] if found else frameworks.Usage(None)
        if framework:
            for key, value in (about_framework(framework) | {"flops": flops, "peak_bytes": peak_bytes}).items():
                benchmark.extra_info.setdefault(key, value)
        return None
