"""The compiled cache, on a copy of the engine in real child processes; and kernels for other processors."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from support.processes import ROOT, files_limited_to, python
from tazza.backends.cpu.compiler import cache, jit, processor
from tazza.backends.cpu.compiler.primitives import Ints

PROBE = """
import logging, sys, tazza
logging.basicConfig(level="INFO")
program = tazza.Workspace().compile(tazza.Net({"y": tazza.ops.sigmoid(tazza.input("x", ()))}))
program.feed(x=0.0)
program.run()
print(program.fetch("y"))
sys.stderr.write("imported Numba" * ("numba" in sys.modules))
"""
MEETING = """
import sys
from tazza.backends.cpu.compiler import cache

def meet(*arguments, write=cache.write):
    open(sys.argv[1], sys.argv[2]).close()
    cache.write = write
    write(*arguments)

cache.write = meet
"""

# Compiling takes most of the time, so other vector widths get the kernels whose shape depends on the width.
TILED = "products_across or PackedConv or PackedLSTM or PackedRec or PlanarConv or ProductUpdate or transposes_move"
TILED += " or any_depthwise or any_strip"
BY_LANES = "any_convolution or any_pooling or lrn_and or CentredSums or Softmax or LayerNorm or sinusoid or ReduceSum"
BY_LANES += " or attention_of"


def probe(engine, folder):
    """The sigmoid of 0, and whether anything was compiled."""
    child = python("-c", PROBE, PYTHONPATH=engine, TAZZA_CACHE_DIR=folder, PYTHONDONTWRITEBYTECODE=1)
    assert child.returncode == 0, child.stderr
    assert ("imported Numba" in child.stderr) == ("compiling kernel" in child.stderr)
    return float(child.stdout), "compiling kernel" in child.stderr


def test_no_two_kernels_have_one_name():
    """A kernel's name is its file's in the cache, so the second would run the code of the first."""
    modules = [module for name, module in sys.modules.items() if name.startswith("tazza.backends.cpu.")]
    kernels = {each for module in modules for each in vars(module).values() if isinstance(each, jit.Kernel)}
    assert len(kernels) > 20
    assert [name for name, count in Counter(kernel.name for kernel in kernels).items() if count > 1] == []


def test_every_source_of_the_backend_is_in_the_key_of_the_cache(tmp_path):
    backend = shutil.copytree(ROOT / "engine/tazza/backends/cpu", tmp_path / "cpu")
    assert cache.source_digest(backend) == cache.cache_folder().name
    sources, digests = list(backend.rglob("*.py")), {cache.DIGEST}
    for source in sources:
        source.write_text(source.read_text() + "\n")
        digests.add(cache.source_digest(backend))
    assert {source.parent.name for source in sources} == {"cpu", "compiler", "runtime", "lowering", "kernels"}
    assert len(digests) == len(sources) + 1


@pytest.mark.slow
def test_editing_a_helper_in_another_file_recompiles_its_callers(tmp_path):
    engine, folder = shutil.copytree(ROOT / "engine", tmp_path / "copy"), tmp_path / "cache"
    assert probe(ROOT / "engine", folder) == (0.5, True)
    assert probe(engine, folder) == (0.5, False)  # the same sources in another place share the cache

    helper = engine / "tazza/backends/cpu/compiler/elementary.py"
    original = helper.read_text()
    helper.write_text(original.replace("return 1.0 / (1.0 + exp", "return 3.0 / (1.0 + exp"))
    assert probe(engine, folder) == (1.5, True)
    helper.write_text(original)
    assert probe(engine, folder) == (0.5, False)


@pytest.mark.slow
def test_processes_that_compile_at_once_leave_a_whole_cache(tmp_path):
    """Neither stores its first kernel before the other has compiled it too."""
    fifo, folder = tmp_path / "meeting", tmp_path / "cache"
    os.mkfifo(fifo)
    variables = os.environ | {"TAZZA_CACHE_DIR": str(folder)}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with contextlib.ExitStack() as stack:
        commands = [[sys.executable, "-c", MEETING + PROBE, fifo, mode] for mode in "rw"]
        children = [stack.enter_context(subprocess.Popen(each, env=variables, **streams)) for each in commands]
        for child in children:
            stack.callback(child.kill)
        outputs = [child.communicate(timeout=600)[0] for child in children]
    assert all("\n0.5\n" in each and "compiling" in each and "WARNING" not in each for each in outputs), outputs
    assert {path.suffix for path in folder.glob("kernels/*/*")} == {".o"}
    assert probe(ROOT / "engine", folder) == (0.5, False)


def test_this_processors_features_give_the_vector_width_that_the_code_generator_finds(monkeypatch):
    monkeypatch.setenv("NUMBA_CPU_FEATURES", processor.FEATURES)
    assert processor._widest_vector() == processor.LANES


def add_to(numbers: Ints, amount: int) -> None:
    numbers[0] += amount


@pytest.fixture
def use_kernel(tmp_path, monkeypatch, caplog):
    """Runs a kernel as a new process would, and gives the levels of what was logged."""
    monkeypatch.setenv("TAZZA_CACHE_DIR", str(tmp_path))
    caplog.set_level("INFO", "tazza.compile")
    cache._warn_once.cache_clear()

    def use(name="add"):
        caplog.clear()
        number, address = ctypes.c_int64(40), jit.Kernel(add_to, name).address
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(address)(ctypes.byref(number), 2)
        assert number.value == 42
        return [each.levelname for each in caplog.records]

    return use


DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "empty": lambda path: path.write_bytes(b""),
    "garbage": lambda path: path.write_bytes(path.read_bytes()[::-1]),
    "unreadable": lambda path: (path.unlink(), path.symlink_to(path.name)),  # root would read past permissions
    "misplaced": lambda path: path.with_name("other.o").replace(path),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_rebuilt(use_kernel, damage):
    assert use_kernel() == use_kernel("other") == ["INFO"]
    DAMAGE[damage](cache.cache_folder() / "add.o")
    assert [use_kernel(), use_kernel()] == [["INFO"], []]


@pytest.mark.parametrize("obstacle", ["a file", "a full disk", "no home"])
def test_a_cache_that_cannot_be_written_costs_only_time(use_kernel, obstacle, tmp_path, monkeypatch, caplog):
    def homeless(_):
        raise RuntimeError("could not determine the home directory")

    if obstacle == "a file":
        (tmp_path / "kernels").touch()
    elif obstacle == "no home":
        monkeypatch.delenv("TAZZA_CACHE_DIR")
        monkeypatch.setattr(cache.platformdirs, "user_cache_path", homeless)
    with files_limited_to(100) if obstacle == "a full disk" else contextlib.nullcontext():
        first, message, second = use_kernel(), caplog.text, use_kernel("other")
    assert (first, "set TAZZA_CACHE_DIR" in message, second) == (["INFO", "WARNING"], True, ["INFO"])
    assert list(tmp_path.glob("kernels/*/*")) == []


@pytest.mark.slow
@pytest.mark.skipif(not processor.IS_X86, reason="names x86 processors")
@pytest.mark.parametrize(
    ("cpu", "lanes", "chosen"), [("nehalem", 4, TILED), ("haswell", 8, f"{TILED} or {BY_LANES}")], ids=["SSE", "AVX2"]
)
def test_the_kernels_pass_when_compiled_for_narrower_vectors(cpu, lanes, chosen):
    if lanes >= processor.LANES:
        pytest.skip("this processor's own vectors are no wider")
    target = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""}
    ask = "from tazza.backends.cpu.compiler import processor; print(processor.LANES)"
    assert python("-c", ask, **target).stdout == f"{lanes}\n"
    files = "ops/test_operators.py", "backends/cpu/test_cpu_kernels.py", "backends/cpu/test_image_kernels.py"
    tests = [f"tests/engine/{file}" for file in (*files, "backends/cpu/test_attention_kernels.py")]
    child = python("-m", "pytest", "-qx", "-p", "no:cacheprovider", *tests, "-k", chosen, **target)
    assert child.returncode == 0, child.stdout[-3000:]
