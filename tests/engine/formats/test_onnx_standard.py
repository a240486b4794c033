"""ONNX's own backend node tests, for every operator that the importer claims, and the counts that the docs give."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import tazza
from support.nets import BACKENDS
from support.onnx_runs import ours, saved
from support.processes import ROOT
from tazza.formats.onnx.call import CONVERTERS
from tazza.formats.onnx.files import DTYPES
from tazza.formats.onnx.operators import COMPOSITES
from tazza_bench.pytest_support.stash import GPU

CLAIMED = {*CONVERTERS, *COMPOSITES}
PAGE = (ROOT / "docs/reference/models.md").read_text()


def is_claimed(case):
    """An expanded case repeats another, with the operator replaced by its definition."""
    graph = case.model.graph
    return (
        "_expanded" not in case.name
        and all(node.op_type in CLAIMED and not node.domain for node in graph.node)
        and all(x.type.tensor_type.elem_type in DTYPES for x in (*graph.input, *graph.output))
    )


def by_name(infos, data):
    arrays = [numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else np.asarray(each) for each in data]
    return {info.name: array for info, array in zip(infos, arrays, strict=True)}


def load(model, feeds, folder):
    """Shapes are static, so where a case feeds a shape or an axis, the inputs after its first are stored instead."""
    try:
        return tazza.load_model(saved(model, folder))
    except tazza.ModelError as error:
        if "depends on the inputs" not in str(error):
            raise
    keeps_first = model.graph.node[0].op_type not in ("ConstantOfShape", "If", "Range")
    model.graph.initializer.extend(numpy_helper.from_array(feeds[name], name) for name in list(feeds)[keeps_first:])
    return tazza.load_model(saved(model, folder))


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Each case, with its net or the error that refuses it."""
    folder, found = tmp_path_factory.mktemp("nodes"), []
    with warnings.catch_warnings(action="ignore"):
        everything = collect_testcases(None)
    for case in filter(is_claimed, everything):
        try:
            found.append((case, load(case.model, by_name(case.model.graph.input, case.data_sets[0][0]), folder)))
        except tazza.ModelError as error:
            found.append((case, str(error)))
    return found


def check(case, net, backend):
    ((inputs, outputs),), graph = case.data_sets, case.model.graph
    found, program = ours(net, by_name(graph.input, inputs), backend)
    for name, expected in by_name(graph.output, outputs).items():
        np.testing.assert_allclose(found[name], expected, case.rtol, case.atol, strict=True)
    assert not program.fallbacks or any(y.dtype == "float64" for node in net.nodes for y in node.outputs)


@pytest.mark.slow
def test_each_case_passes_on_both_backends_or_is_refused_and_the_docs_count_them(cases):
    failures, refusals = {}, {case.name: net for case, net in cases if isinstance(net, str)}
    for case, net in cases:
        for backend in BACKENDS * (case.name not in refusals):
            try:
                check(case, net, backend)
            except AssertionError as error:
                failures[case.name, backend] = str(error)
    assert failures == {}
    assert [error for error in refusals.values() if "not supported: " not in error] == []
    assert len(refusals) < len(cases) / 10

    version, *counts = re.search(r"onnx (\S+) has ([\d,]+) .*?([\d,]+) pass.*?other (\d+)", PAGE, re.DOTALL).groups()
    if onnx.__version__ == version:  # each release brings new cases
        assert [int(count.replace(",", "")) for count in counts] == [
            len(cases),
            len(cases) - len(refusals),
            len(refusals),
        ]
        assert {case.model.graph.node[0].op_type for case, _ in cases if case.name not in refusals} == CLAIMED


@pytest.mark.gpu
def test_each_case_passes_on_a_gpu(cases, pytestconfig):
    failures = {}
    for case, net in cases:
        try:
            if not isinstance(net, str):
                check(case, net, f"pytorch/{pytestconfig.stash[GPU].target.device}")
        except Exception as error:
            failures[case.name] = f"{error!r:.400}"
    assert not failures, "\n".join(f"{name}: {error}" for name, error in failures.items())


def test_the_docs_list_exactly_the_claimed_operators():
    section = PAGE.partition("## Operators")[2].partition("\n##")[0]
    rows = [row.split("|")[2] for row in section.splitlines() if row.startswith("| ")][1:]
    assert sorted(name for row in rows for name in re.findall(r"\w+", row)) == sorted(CLAIMED)
    assert f"{len(CLAIMED)} operators" in section
