"""Every row of the operator table: its shapes, its gradients against finite differences, and each backend."""

import importlib
import inspect
import pkgutil
import re
import sys
import textwrap
from types import ModuleType

import numpy as np
import pytest

import tazza
from support.capture import assert_capturable
from support.guard_pages import guard_tensors
from support.nets import assert_close, run
from support.onnx_runs import theirs
from support.operator_graphs import evaluate, graph
from support.operator_rows import Draw, unary
from support.operator_table import TABLE
from support.processes import ROOT
from tazza.backends.cpu.compiler import cache
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import TILE_COLUMNS, TILE_ROWS
from tazza.formats.onnx import standard, writer
from tazza.ir import Op, Source
from tazza.ops.elementwise import Elementwise

SIZES = {
    "ones": (1, 1, 1),
    "primes": (13, 11, 5),
    "tile": (TILE_ROWS, TILE_COLUMNS, LANES),
    "tile_plus_one": (TILE_ROWS + 1, TILE_COLUMNS + 1, LANES + 1),
    "no_rows": (0, 3, 2),
    "no_columns": (3, 0, 2),
    "no_depth": (2, 3, 0),
}
CASES = [
    pytest.param(row, sizes, id=f"{name}-{label}")
    for name, row in TABLE.items()
    for label, sizes in SIZES.items()
    if all(size >= least for size, least in zip(sizes, row.least, strict=True))
]


@pytest.fixture
def guarded(monkeypatch):
    guard_tensors(monkeypatch)


@pytest.mark.parametrize(("row", "sizes"), CASES)
def test_operator(row, sizes, guarded):
    xs, arrays, ys, gradients = graph(row, sizes, "float64")
    results = [*ys, *gradients.values()]
    expected = evaluate(xs, results, arrays)
    assert [array.shape for array in expected] == [y.shape for y in results]

    def objective(k, shift):
        outputs = evaluate(xs, ys, [array + shift if j == k else array for j, array in enumerate(arrays)])
        return sum((y * seed).sum() for y, seed in zip(outputs, arrays[-len(ys) :], strict=True))

    for k, gradient in zip(gradients, expected[len(ys) :], strict=True):
        direction = Draw(k)(*gradient.shape)
        slope = (objective(k, 1e-7 * direction) - objective(k, -1e-7 * direction)) / 2e-7
        assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-5, abs=1e-5), f"input {k}"

    for found, wanted in zip(run(results, arrays, "reference")[0], expected, strict=True):
        assert_close(found, wanted, 1e-12)

    _, arrays, ys, gradients = graph(row, sizes, "float32")
    for backend, executor, threads in [
        ("reference", "pool", 2),
        ("cpu", "serial", 1),
        ("cpu", "serial", 3),
        ("cpu", "pool", 2),
    ]:
        outputs, program = run([*ys, *gradients.values()], arrays, backend, executor, threads)
        for found, wanted in zip(outputs, expected, strict=True):
            assert_close(found, wanted, 0 if found.dtype.kind == "i" else 2e-5)
        assert not (row.native and program.fallbacks)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "sizes"), [case for case in CASES if "tile" not in case.id and case.values[0].portable]
)
def test_operator_on_pytorch(row, sizes, guarded):
    xs, arrays, ys, gradients = graph(row, sizes, "float64")
    results = [*ys, *gradients.values()]
    expected = evaluate(xs, results, arrays)
    if sizes == SIZES["primes"]:
        for found, wanted in zip(run(results, arrays, "pytorch")[0], expected, strict=True):
            assert_close(found, wanted, 1e-12)

    _, arrays, ys, gradients = graph(row, sizes, "float32")
    for target, executor in [("pytorch", "serial"), ("pytorch/ideep", "pool")]:
        outputs, _ = run([*ys, *gradients.values()], arrays, target, executor, workers=2)
        for found, wanted in zip(outputs, expected, strict=True):
            assert_close(found, wanted, 0 if found.dtype.kind == "i" else 2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, row in TABLE.items() if row.portable])
def test_operator_could_be_captured_on_a_gpu(name):
    _, arrays, ys, gradients = graph(TABLE[name], (3, 4, 2), "float32")
    net = tazza.Net(dict(enumerate([*ys, *gradients.values()])))
    program = tazza.Workspace("pytorch", "meta").compile(net)
    program.feed(**{name: arrays[int(name)] for name in net.inputs})
    assert_capturable(program.run)


def leaves(kind):
    children = [child for child in kind.__subclasses__() if child.__module__.startswith("tazza.")]
    own = {kind} if kind.reference is not Op.reference and (not children or "formula" in vars(kind)) else set()
    return own.union(*map(leaves, children))


def test_every_operator_has_a_row():
    for module in pkgutil.iter_modules(tazza.ops.__path__, "tazza.ops."):  # nothing imports a new one yet
        importlib.import_module(module.name)
    kinds = {kind.__name__ for kind in leaves(Op) if not issubclass(kind, Source)} - {"Elementwise"}
    assert kinds - set(TABLE) == set()
    for name in kinds:
        _, _, ys, _ = graph(TABLE[name], SIZES["primes"], "float32")
        assert name in {type(node.op).__name__ for node in tazza.Net(dict(enumerate(ys))).nodes}


def test_a_formula_may_have_its_numbers_in_any_place(guarded, monkeypatch):
    class Odd(Elementwise):
        def formula(self, math, x):
            bounded = math.minimum(1.0, math.maximum(-0.5, x))
            return bounded * math.if_less(0, x, 2, 3) + math.if_zero(math.floor(x), 0.1, 0.7) / math.power(2.0, x)

    monkeypatch.setitem(TABLE, "Odd", row := unary(Odd(), differentiable=False))
    test_operator_on_pytorch(row, SIZES["primes"], guarded)
    test_operator_could_be_captured_on_a_gpu("Odd")


def test_a_formula_may_negate_and_a_zero_then_changes_its_sign(tmp_path):
    class Negated(Elementwise):
        def formula(self, math, x):
            return -x

    x, path = np.array([2, -3, 0, -0.0, np.inf], "f"), tmp_path / "net.onnx"
    y = Negated()(tazza.input("0", x.shape))
    tazza.save_model(tazza.Net({"y": y}), path, tazza.Workspace("reference"))
    assert theirs(path, {"0": x})["y"].tobytes() == np.negative(x).tobytes()
    for backend in ("reference", "cpu", "pytorch"):
        for each in (y, tazza.load_model(path).outputs["y"]):
            (found,), program = run([each], [x], backend)
            assert (found.tobytes(), list(program.fallbacks)) == (np.negative(x).tobytes(), [])


def test_the_operator_that_the_architecture_page_adds(guarded, monkeypatch, tmp_path):
    page = (ROOT / "docs/architecture.md").read_text()
    blocks = re.findall(r"```python\n# (\S+?),?(?: .*?)?\n(.*?)```", page, re.DOTALL)
    assert all((ROOT / path).parent.is_dir() for path, _ in blocks)
    operator, row, cpu_kernel, torch_kernel, export = (code for _, code in blocks)

    monkeypatch.setitem(sys.modules, "tazza.ops.length", length := ModuleType("length"))
    monkeypatch.setattr(cache, "write", lambda *_: None)  # the cache's key does not cover the page
    exec(operator, vars(length))
    exec(cpu_kernel, {})
    exec(torch_kernel, {})
    ((name, row),) = eval(f"{{{row}}}", {"unary": unary, "length": length}).items()
    monkeypatch.setitem(TABLE, name, row)
    for sizes in (SIZES["primes"], SIZES["no_columns"]):
        test_operator(row, sizes, guarded)
        test_operator_on_pytorch(row, sizes, guarded)
    test_operator_could_be_captured_on_a_gpu(name)

    before, match, after = inspect.getsource(standard.in_standard_terms).partition("match node.op, node.inputs:\n")
    exec(before + match + textwrap.indent(export, " " * 8) + after, names := {**vars(standard), "length": length})
    monkeypatch.setattr(writer, "in_standard_terms", names["in_standard_terms"])
    net = tazza.Net({"y": length.Length()(tazza.input("x", (1, 2)))})
    tazza.save_model(net, tmp_path / "net.onnx", tazza.Workspace("reference"))
    assert theirs(tmp_path / "net.onnx", {"x": np.array([[3, 4]], "f")})["y"].tolist() == [[5]]
