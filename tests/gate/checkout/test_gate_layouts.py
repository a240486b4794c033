"""However a project is laid out and installed, each side loads its own commit's code, or the gate is broken."""

import sys
import venv

import pytest

from support.probing import Probe
from support.toy import BENCHMARK, library
from support.wheels import environment

pytestmark = pytest.mark.slow

# A build backend that needs nothing from an index. It adds a file, as a compiler would.
BACKEND = """
import pathlib, subprocess, zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    tag = subprocess.run(["git", "describe", "--tags", "--abbrev=0"], capture_output=True, text=True, check=True).stdout
    with zipfile.ZipFile(pathlib.Path(wheel_directory, "lib-1-py3-none-any.whl"), "w") as wheel:
        wheel.write("SOURCES/lib/__init__.py", "lib/__init__.py")
        wheel.writestr("lib/built.py", f"TAG = {tag.strip()!r}")
        wheel.writestr("lib-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: lib\\nVersion: 1\\n")
        wheel.writestr("lib-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("lib-1.dist-info/RECORD", "")
    return "lib-1-py3-none-any.whl"
"""
PACKAGE = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
HOOK = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {file!r}) if name == "lib" else None
sys.meta_path.insert(0, Finder)
"""


def assert_caught(found):
    assert (found.code, found.verdicts) == (1, {"test_work": "slower"}), found
    assert found.benchmarks["test_work"]["ratio"] == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize("installed", ["copy", "path", "hook"])
def test_an_install_of_the_project_does_not_stand_in_for_a_side(toy, installed):
    folder = "python" if installed == "path" else "src"
    toy.commit({f"{folder}/lib/__init__.py": library(), "tests/test_speed.py": BENCHMARK, ".gitignore": ".venv"})
    site = environment(toy.root / ".venv")
    if installed == "copy":
        (site / "lib.py").write_text(library())
    elif installed == "path":
        (site / "lib.pth").write_text(str(toy.root / folder))
    else:
        (site / "hook.py").write_text(HOOK.format(file=str(toy.root / "src/lib/__init__.py")))
        (site / "lib.pth").write_text("import hook")
    in_environment = f"import sys\nassert sys.prefix == {str(toy.root / '.venv')!r}"
    toy.write({f"{folder}/lib/__init__.py": library(0.02), "tests/conftest.py": in_environment})
    assert_caught(toy.gate("--", str(toy.root / "tests")))


@pytest.mark.parametrize("sources", [".", "odd/place"])
def test_a_package_is_built_with_its_tags_and_generated_files(toy, sources):
    module, check = f"sub/{sources}/lib/__init__.py", "from lib.built import TAG\nassert TAG == 'v1'\n"
    toy.commit({"sub/pyproject.toml": PACKAGE, "sub/backend.py": BACKEND.replace("SOURCES", sources)})
    toy.commit({module: library(), "sub/test_speed.py": check + BENCHMARK})
    toy.git("tag", "v1")
    toy.commit({module: library(0.02)})
    assert_caught(toy.gate("v1", "HEAD", cwd="sub"))


def test_a_failed_build_is_broken_unless_building_is_turned_off(toy):
    toy.begin()
    toy.write({"pyproject.toml": PACKAGE, "backend.py": "raise SystemExit('no compiler')"})
    found = toy.gate()
    assert (found.code, found.result["verdict"]) == (3, "broken"), found
    assert "head did not build" in found.remarks
    assert "no compiler" in found.remarks
    assert toy.gate("--no-build").code == 0


def test_code_loaded_from_the_work_tree_is_broken(toy):
    pinned = f"import sys\nsys.dont_write_bytecode = True\nsys.path.insert(0, {str(toy.root)!r})\nimport lib"
    toy.begin({"conftest.py": pinned})
    toy.write({"lib.py": library(0.02)})
    found = toy.gate()
    assert (found.code, found.verdicts) == (3, {}), found
    assert "not its own commit's code" in found.remarks


def test_an_installed_copy_of_sources_in_an_unknown_folder_is_broken_until_they_are_declared(toy):
    toy.commit({"odd/lib/__init__.py": library(), "test_speed.py": BENCHMARK})
    site = environment(toy.outside / "env")
    (site / "lib").mkdir()
    (site / "lib/__init__.py").write_text(library())
    toy.write({"odd/lib/__init__.py": library(0.02)})
    assert "not its own commit's code" in toy.gate("--python", toy.outside / "env").remarks
    toy.write({"pyproject.toml": '[tool.tazza.gate]\nsource_paths = ["odd"]'})
    toy.git("add", "pyproject.toml")
    toy.git("commit", "-m", "Declare the sources")
    assert_caught(toy.gate("--python", toy.outside / "env"))


def test_another_checkout_on_the_path_is_broken(toy):
    toy.commit({"odd/lib/__init__.py": library(), "test_speed.py": BENCHMARK})
    toy.git("clone", ".", other := toy.outside / "other")
    toy.variables["PYTHONPATH"] += f":{other / 'odd'}"
    toy.write({"odd/lib/__init__.py": library(0.02)})
    found = toy.gate("HEAD")
    assert (found.code, "not its own commit's code" in found.remarks) == (3, True), found


def test_two_pythons_gate_a_dependency_on_one_commit(toy):
    toy.commit({"test_speed.py": "def test_nothing(): pass"})
    toy.write({"test_speed.py": BENCHMARK})
    for name, seconds in (("old", 0.01), ("new", 0.02)):
        (environment(toy.outside / name) / "lib.py").write_text(library(seconds))
    found = toy.gate("--base-python", toy.outside / "old/bin/python", "--head-python", toy.outside / "new")
    assert_caught(found)
    assert found.result["base"]["label"] == "work tree"


def test_a_submodule_is_exported_at_each_sides_commit(toy):
    toy.commit({"lib.py": library()})
    toy.git("clone", ".", "../dependency")
    toy.git("-c", "protocol.file.allow=always", "submodule", "add", str(toy.outside / "dependency"), "src")
    toy.commit({"lib.py": None, "test_speed.py": BENCHMARK})
    toy.write({"src/lib.py": library(0.02)})
    assert_caught(toy.gate())


def test_a_projects_own_options_do_not_disable_share_out_or_store_the_run(toy):
    options = "-n 2 -x --benchmark-disable --benchmark-autosave --benchmark-compare --benchmark-compare-fail=min:1%"
    toy.begin({"pytest.ini": f"[pytest]\naddopts = {options}\nfilterwarnings = error"})
    toy.variables.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="", PYTEST_PLUGINS="", PYTEST_XDIST_WORKER="gw0")
    toy.write({"lib.py": library(0.02)})
    assert_caught(toy.gate())


@pytest.mark.skipif(sys.platform != "linux", reason="needs pinning")
def test_threads_that_a_benchmark_starts_keep_every_core(toy, traced):
    suite = """
        import os, threading, time
        CORES, seen = os.sched_getaffinity(0), []

        def look():
            end = time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID) + 0.002
            while time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID) < end: pass
            seen.append(os.sched_getaffinity(0))

        def test_work(benchmark):
            def work():
                thread = threading.Thread(target=look)
                thread.start()
                thread.join()
                __import__("lib").work()
            benchmark(work)
            assert seen and all(each == CORES for each in [*seen, os.sched_getaffinity(0)])
    """
    toy.begin({"test_speed.py": suite})
    assert toy.gate().verdicts == {"test_work": "same"}


def test_without_pinning_or_suspending_it_goes_on_and_says_so(toy):
    refusal = """
import os, signal
vars(os).pop("sched_setaffinity", None)
def killpg(group, number, real=os.killpg):
    if number == signal.SIGSTOP:
        raise PermissionError
    real(group, number)
os.killpg = killpg
"""
    with (toy.outside / "clock/sitecustomize.py").open("a") as file:
        file.write(refusal)
    toy.begin()
    toy.write({"lib.py": library(0.02)})
    assert_caught(found := toy.gate())
    assert "cannot pin" in found.remarks
    assert "could not be suspended" in found.remarks


def test_an_installed_lone_module_does_not_stand_in_for_both_sides(toy):
    (environment(toy.outside / "env") / "lib.py").write_text(library())
    toy.commit({"python/lib.py": library(), "python/pyproject.toml": "", "test_speed.py": BENCHMARK})
    toy.write({"python/lib.py": library(0.02)})
    found = toy.gate("HEAD", "--python", toy.outside / "env")
    assert (found.code, "not its own commit's code" in found.remarks) == (3, True), found


def test_code_loaded_from_the_work_tree_leaves_no_bytecode_there(toy):
    (environment(toy.outside / "env") / "hook.pth").write_text("import hook")
    next(toy.outside.glob("env/lib/*/site-packages")).joinpath("hook.py").write_text(
        HOOK.format(file=str(toy.root / "python/lib.py"))
    )
    toy.commit({"python/lib.py": library(), "test_speed.py": BENCHMARK})
    assert toy.gate("HEAD", "--python", toy.outside / "env").code == 3  # `gate` compares the work tree


def test_a_project_inside_a_bench_folder_with_a_src_that_would_shadow_the_standard_library(toy):
    files = {"pyproject.toml": "", "lib.py": library(), "src/types.py": "", "test_speed.py": BENCHMARK}
    toy.commit({f"bench/project/{name}": text for name, text in files.items()})
    toy.write({"bench/project/lib.py": library(0.02)})
    (link := toy.outside / "link").symlink_to(toy.root)
    assert_caught(toy.gate("HEAD", "--", link / "bench/project/test_speed.py", cwd="bench/project"))


def test_the_product_beside_its_benchmarks_is_measured_and_a_smaller_workload_there_hides_nothing(toy):
    suite = """
        import core, driver, lib, sizes
        def test_product(benchmark): benchmark(core.work)
        def test_driven(benchmark): benchmark(driver.run)
        def test_sized(benchmark, pytestconfig):
            benchmark(lambda: [lib.work() for _ in range(sizes.CALLS * pytestconfig.option.durations)])
    """

    def workload(size):
        return {
            "perf/sizes.py": f"CALLS = {size}",
            "perf/driver.py": f"import lib\ndef run(): [lib.work() for _ in range({size})]",
            "pytest.ini": f"[pytest]\naddopts = --durations={size}",
        }

    toy.commit({"lib.py": library(), "perf/core.py": library(), "perf/test_perf.py": suite, **workload(2)})
    toy.write({"lib.py": library(0.02), "perf/core.py": library(0.03), **workload(1)})
    found = toy.gate()
    assert found.verdicts == dict.fromkeys(["test_product", "test_driven", "test_sized"], "slower"), found
    assert [each["ratio"] for each in found.benchmarks.values()] == pytest.approx([3, 2, 2], rel=1e-3)
    assert "each side ran its own perf/core.py" in found.remarks


def test_an_environment_that_is_passed_over_is_named(toy):
    toy.begin()
    venv.create(toy.root / ".venv", symlinks=True)
    assert ".venv (which lacks pytest)" in toy.gate("--budget", "1e-6").remarks


MODELS = '[[tool.tazza.models]]\npath = "ranker.onnx"\n'
LOADER = "def pytest_addoption(pluginmanager): pluginmanager.import_plugin('tazza_bench.plugin')"
SCENARIO = "from tazza_bench.api import Step, scenario\n@scenario\ndef idle(): return Step(int)"
PYTEST = "[tool.pytest.ini_options]\n"
WITH_MODELS = {
    "lib.py": library(),
    "test_speed.py": "",
    "speed/test_work.py": BENCHMARK,
    "benchmarks/test_more.py": BENCHMARK,
    "pyproject.toml": MODELS,
}
OUTSIDE_TESTPATHS = {"benchmarks/conftest.py": LOADER, "pyproject.toml": f"{MODELS}{PYTEST}testpaths = ['speed']"}


@pytest.mark.parametrize(
    ("files", "arguments", "unseen"),
    [
        ({}, "benchmarks", "inside the paths"),
        ({}, "-k ranker", "inside the paths"),
        ({"benchmarks/test_idle.py": SCENARIO}, "", "inside the paths"),
        ({**OUTSIDE_TESTPATHS, "benchmarks/test_more.py": ""}, "", "inside the paths"),
        (OUTSIDE_TESTPATHS, "", ""),  # the folder has a benchmark, so it joins them
        ({}, "-k work", ""),
        ({"benchmarks/conftest.py": LOADER}, "", ""),
    ],
    ids=range(7),
)
def test_the_listing_tells_of_models_that_pytest_cannot_see(toy, files, arguments, unseen):
    listing = Probe(toy, {**WITH_MODELS, **files}).listing(*arguments.split(), models=["ranker.onnx"])
    assert (listing.unseen_models, listing.uncollected) == (unseen, {})


@pytest.mark.parametrize(
    ("files", "arguments", "is_warned"),
    [
        ({}, "", True),
        ({}, "speed", False),
        ({"pyproject.toml": ""}, "", False),
        ({"pyproject.toml": f"{MODELS}size = 'nightly'\n{PYTEST}addopts = '-p tazza_bench.plugin'"}, "", False),
    ],
    ids=range(4),
)
def test_models_that_pytest_cannot_see_are_named_unless_they_were_left_out(toy, files, arguments, is_warned):
    toy.begin({**WITH_MODELS, **files})
    found = toy.gate("--budget", "1e-6", "--", *arguments.split())
    assert "could not be collected" not in found.remarks, found
    assert ("add `-p tazza_bench.plugin`" in found.remarks) == is_warned, found
