"""Which changed files beside the benchmarks both sides share."""

import textwrap
from pathlib import Path

import pytest

from tazza_gate.checkout.workload.sources import SuiteSources

WORK = "def work(count=1):\n    return sum(range(count))"
MAKER = "def make():\n    return list(range(100))"


def is_shared(tmp_path, imports, body, files, folder="perf"):
    """Whether the first of `files` is, with the suite's folder under some name."""
    test = f"{imports}\ndef test_it(benchmark, index):\n{textwrap.indent(body, '    ')}"
    files = {**files, "perf/test_it.py": test, "lib.py": files.get("lib.py", WORK)}
    files = {name.replace("perf", folder): text.replace("perf", folder) for name, text in files.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    sources = SuiteSources(tmp_path, files, [f"{folder}/test_it.py"], [Path(folder)], ["lib", folder])
    return sources.only_makes_workload(next(iter(files)))


FIXTURE = "import pytest, lib, core\n@pytest.fixture\ndef index():\n    built = {}\n    return built".format
PRODUCT = {
    "timed": ("from perf.core import work", "benchmark(work)", {"perf/core.py": WORK}),
    "timed with other code": ("import lib, core", "benchmark(lambda: lib.work(core.work()))", {"perf/core.py": WORK}),
    "in a local function": (
        "import lib\nfrom .core import *",
        "def run(): lib.work(work())\nbenchmark(run)",
        {"perf/core.py": WORK},
    ),
    "handed on": ("import lib\nfrom core import work as w", "benchmark(lib.work, w)", {"perf/core.py": WORK}),
    "in a lambda that is handed on": (
        "import lib, core",
        "benchmark(lib.work, lambda: core.work())",
        {"perf/core.py": WORK},
    ),
    "in a method": (
        "import lib, core\ndef go(self): core.work()",
        "benchmark(lambda: lib.work(self.go()))",
        {"perf/core.py": WORK},
    ),
    "through a helper": (
        "import lib, core\ndef measure(fixture): fixture(lambda: core.work())",
        "measure(benchmark)\nbenchmark(lib.work)",
        {"perf/core.py": WORK},
    ),
    "a parameter": (
        "import lib, core\n@pytest.mark.parametrize('index', [lib.work, pytest.param(core.work)])",
        "benchmark(index)",
        {"perf/core.py": WORK},
    ),
    "chosen by name": (
        "import lib, core",
        "benchmark(getattr(core, index))\nbenchmark(lib.work)",
        {"perf/core.py": WORK},
    ),
    "named like a test": ("import load_test", "benchmark(load_test.work)", {"perf/load_test.py": WORK}),
    "builds what is timed": (
        "import lib, core",
        "table = core.make()\nbenchmark(table.count, lib.KEY)",
        {"perf/core.py": MAKER},
    ),
    "builds it in a fixture": (
        "",
        "benchmark(index.count, 1)",
        {"perf/core.py": MAKER, "conftest.py": FIXTURE("core.make()")},
    ),
    "all that there is": (
        "import core, operator",
        "benchmark(operator.contains, core.make(), 5)",
        {"perf/core.py": MAKER},
    ),
    "has methods": (
        "import lib, core",
        "benchmark(lib.work, core.A())",
        {"perf/core.py": "class A:\n    def b(self): 1"},
    ),
    "feeds timed code": (
        "import build, core",
        "benchmark(core.work, build.make())",
        {"perf/build.py": MAKER, "perf/core.py": WORK},
    ),
    "its constants": (
        "import core, sizes",
        "benchmark(core.work, sizes.N)",
        {"perf/sizes.py": "N = 1", "perf/core.py": f"from . import sizes\n{WORK}"},
    ),
    "the library's constants": (
        "import lib, sizes",
        "benchmark(lib.work)",
        {"perf/sizes.py": "N = 1", "lib.py": "from perf.sizes import N"},
    ),
    "constants that the library has on its path": (
        "import lib, sizes",
        "benchmark(lib.work)",
        {"perf/sizes.py": "N = 1", "lib.py": "def work():\n    import os, sizes"},
    ),
    "a child's script": (
        "import subprocess",
        "benchmark(subprocess.run, ['python', 'perf/tool.py'])",
        {"perf/tool.py": WORK},
    ),
    "a child's constants": (
        "import os, sizes",
        "benchmark(os.system, 'python -m perf.tool')",
        {"perf/sizes.py": "N = 1", "perf/tool.py": "import sizes"},
    ),
    "its data": (
        "import core",
        "benchmark(core.work)",
        {"perf/rules.json": "", "perf/core.py": f"{WORK}\nopen('rules.json')"},
    ),
    "data that it may read": ("import core", "benchmark(core.work)", {"perf/rules/a.json": "", "perf/core.py": WORK}),
    "compiled": ("import lib", "benchmark(lib.work)", {"perf/core.c": ""}),
    "a script": ("import lib", "benchmark(lib.work)", {"perf/run": "#!/bin/sh"}),
    "newer syntax": ("import lib, core", "benchmark(lib.work)", {"perf/core.py": "def work() -> ?: 1"}),
}
WORKLOAD = {
    "sizes": ("import lib, sizes", "benchmark(lambda: lib.work(sizes.N))", {"perf/sizes.py": '"""Doc."""\nN = [2**8]'}),
    "sizes beside the product": (
        "import core, sizes",
        "benchmark(core.work, sizes.N)",
        {"perf/sizes.py": "N = 1", "perf/core.py": WORK},
    ),
    "inputs": ("import lib\nfrom perf.data import make", "benchmark(lib.work, make())", {"perf/data.py": MAKER}),
    "inputs in a closure": (
        "import lib, data",
        "rows = data.make()\nbenchmark(lambda: lib.work(rows))",
        {"perf/data.py": MAKER},
    ),
    "inputs for a fixture's method": (
        "import core",
        "benchmark(index.find, core.make())",
        {"perf/core.py": MAKER, "conftest.py": FIXTURE("lib.Index()")},
    ),
    "inputs for a parameter": (
        "import lib, data\n@pytest.mark.parametrize('index', [lib.work])",
        "benchmark(index, data.make())",
        {"perf/data.py": MAKER},
    ),
    "sorted inputs": (
        "import lib, data",
        "benchmark(lib.work, data.make())",
        {"perf/data.py": "def make():\n    return sorted(range(9), key=lambda n: -n)"},
    ),
    "a helper that times": (
        "import lib, helper",
        "helper.measure(benchmark, lib.work)",
        {"perf/helper.py": "def measure(benchmark, work):\n    benchmark(work, 100)"},
    ),
    "another test": ("import lib", "benchmark(lib.work)", {"perf/other_test.py": "def test_other(): 1"}),
    "a setup": ("import lib, data", "benchmark.pedantic(lib.work, setup=data.make)", {"perf/data.py": MAKER}),
    "fixtures": ("import lib", "benchmark(lib.work)", {"perf/plugin.py": FIXTURE("[1]")}),
    "data": ("import lib", "benchmark(lib.work)", {"perf/data/big.csv": ""}),
    "data beside the product": (
        "import core",
        "benchmark(core.work, open('data/' + index))",
        {"perf/data/big.csv": "", "perf/core.py": WORK},
    ),
    "an empty package": ("import lib", "benchmark(lib.work)", {"perf/__init__.py": "# nothing"}),
}


@pytest.mark.parametrize("case", PRODUCT)
def test_what_may_be_measured_is_not_shared(tmp_path, case):
    assert not is_shared(tmp_path, *PRODUCT[case])


@pytest.mark.parametrize("case", WORKLOAD)
def test_what_only_makes_the_workload_is_shared(tmp_path, case):
    assert is_shared(tmp_path, *WORKLOAD[case])


DRIVER = "import lib\ndef run():\n    return lib.work(100)"
DOUBTFUL = {
    "drives the library": ("import driver", "benchmark(driver.run)", {"perf/driver.py": DRIVER}),
    "handed on": PRODUCT["handed on"],
    "has methods": PRODUCT["has methods"],
    "inputs for a baseline too": (
        "import lib, data",
        "benchmark(lib.work, data.make())\nbenchmark(sorted, data.make())",
        {"perf/data.py": MAKER},
    ),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_folder_named_benchmarks_gets_the_benefit_of_the_doubt(tmp_path, case):
    assert [is_shared(tmp_path, *DOUBTFUL[case], folder) for folder in ("bench", "benchmarks")] == [False, True]


@pytest.mark.parametrize("case", [each for each in PRODUCT if each not in DOUBTFUL])
def test_a_folder_named_benchmarks_may_still_hold_the_product(tmp_path, case):
    assert not is_shared(tmp_path, *PRODUCT[case], "benchmarks")


def test_what_a_driver_times_beside_it_is_not_shared(tmp_path):
    files = {"perf/core.py": WORK, "perf/driver.py": f"import core\n{DRIVER} + core.work()"}
    assert not is_shared(tmp_path, "import driver", "benchmark(driver.run)", files, "benchmarks")
