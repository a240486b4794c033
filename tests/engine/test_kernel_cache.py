"""The compiled cache, on a copy of the engine in real child processes; and kernels for other processors."""

import shutil

import pytest

from support import ROOT, python
from tazza.backends.cpu import host

PROBE = """
import logging, tazza
logging.basicConfig(level="INFO")
program = tazza.Workspace().compile(tazza.Net({"y": tazza.ops.sigmoid(tazza.input("x", ()))}))
program.feed(x=0.0)
program.run()
print(program.fetch("y"))
"""

# Compiling takes most of the time, so other vector widths get the kernels whose shape depends on the width.
TILED = "products_across or PackedConv or PackedLSTMLayer or transposes_move"
BY_LANES = "any_convolution or any_pooling or lrn_and or CentredSums or Softmax or LayerNorm or sinusoid or ReduceSum"


def probe(engine, cache):
    """The sigmoid of 0, and whether anything was compiled."""
    child = python("-c", PROBE, PYTHONPATH=engine, TAZZA_CACHE_DIR=cache, PYTHONDONTWRITEBYTECODE=1)
    assert child.returncode == 0, child.stderr
    return float(child.stdout), "compiling kernel" in child.stderr


def test_editing_a_helper_in_another_file_recompiles_its_callers(tmp_path):
    engine, cache = shutil.copytree(ROOT / "engine", tmp_path / "copy"), tmp_path / "cache"
    assert probe(ROOT / "engine", cache) == (0.5, True)
    assert probe(engine, cache) == (0.5, False)  # the same sources in another place share the cache

    helper = engine / "tazza/backends/cpu/functions.py"
    original = helper.read_text()
    helper.write_text(original.replace("return 1.0 / (1.0 + exp", "return 3.0 / (1.0 + exp"))
    assert probe(engine, cache) == (1.5, True)
    helper.write_text(original)
    assert probe(engine, cache) == (0.5, False)


def test_a_damaged_cache_is_rebuilt(tmp_path):
    probe(ROOT / "engine", tmp_path)
    for path in tmp_path.rglob("*.o"):
        path.write_bytes(path.read_bytes()[:-100])
    assert [probe(ROOT / "engine", tmp_path) for _ in range(2)] == [(0.5, True), (0.5, False)]


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    child = python("-c", PROBE, TAZZA_CACHE_DIR=tmp_path / "file")
    assert float(child.stdout) == 0.5
    assert child.stderr.count("set TAZZA_CACHE_DIR") == 1


@pytest.mark.skipif(not host.IS_X86, reason="names x86 processors")
@pytest.mark.parametrize(
    ("cpu", "lanes", "chosen"), [("nehalem", 4, TILED), ("haswell", 8, f"{TILED} or {BY_LANES}")], ids=["SSE", "AVX2"]
)
def test_the_kernels_pass_when_compiled_for_narrower_vectors(cpu, lanes, chosen):
    if lanes >= host.LANES:
        pytest.skip("this processor's own vectors are no wider")
    target = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""}
    assert python("-c", "from tazza.backends.cpu import host; print(host.LANES)", **target).stdout == f"{lanes}\n"
    tests = [f"tests/engine/test_{name}.py" for name in ("operators", "cpu_kernels", "image_kernels")]
    child = python("-m", "pytest", "-qx", "-p", "no:cacheprovider", *tests, "-k", chosen, **target)
    assert child.returncode == 0, child.stdout[-3000:]
