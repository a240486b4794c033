"""A release of Numba or torch that lacks something private stops the backend with the fix."""

import importlib.metadata
import re
import runpy
import tomllib

import pytest
from packaging.requirements import Requirement

import tazza
from support.processes import ROOT
from tazza.backends.cpu.compiler import numba_internals, pipeline_internals
from tazza.backends.pytorch import meta, torch_internals


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (pipeline_internals, "numba.core.codegen.CPUCodeLibrary._optimize_final_module"),
        (pipeline_internals, "numba.core.typing.templates.infer_global"),
        (pipeline_internals, "numba.core.base.BaseContext.get_dummy_value"),
        (pipeline_internals, "numba.core.compiler.Flags.no_compile"),
        (torch_internals, "torch._foreach_add"),
        (torch_internals, "torch._cudnn_rnn"),
        (torch_internals, "torch._C._dispatch_has_kernel_for_dispatch_key"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_a_missing_internal_is_an_error_that_names_the_supported_versions(module, name, monkeypatch):
    monkeypatch.delattr(name)
    library, attribute = name.partition(".")[0], name.rpartition(".")[2]
    with pytest.raises(tazza.UsageError, match=rf"^{library} \d\S+ lacks {library}\.\S*{attribute}, ") as raised:
        runpy.run_path(module.__file__)
    supported = {"numba": numba_internals, "torch": torch_internals}[library].SUPPORTED
    assert str(raised.value).endswith(f"pip install '{supported}'")
    assert not isinstance(raised.value, tazza.Unavailable)  # which would skip the benchmarks


def test_torch_needs_only_the_internals_of_the_libraries_that_it_was_built_with(monkeypatch):
    monkeypatch.setattr("torch.ops.mkldnn", object())
    monkeypatch.setattr("torch.backends.mkldnn.is_available", lambda: True)
    with pytest.raises(tazza.UsageError, match=r"lacks torch\.ops\.mkldnn\._"):
        runpy.run_path(torch_internals.__file__)
    monkeypatch.setattr("torch.backends.mkldnn.is_available", lambda: False)
    assert runpy.run_path(torch_internals.__file__)["mkl_linear"] is None


def test_the_supported_versions_are_those_that_pip_installs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert numba_internals.SUPPORTED in project["dependencies"]
    assert importlib.metadata.version("torch") in Requirement(torch_internals.SUPPORTED).specifier


def test_no_other_module_of_the_engine_touches_an_internal():
    private = re.compile(r"numba\.core|\b(torch|aten)(\.\w+)*\._[A-Za-z]")
    users = {path.name for path in (ROOT / "engine").rglob("*.py") if private.search(path.read_text())}
    assert users == {"numba_internals.py", "pipeline_internals.py", "torch_internals.py"}


def test_a_shape_rule_for_an_operator_that_is_gone_is_an_error(monkeypatch):
    monkeypatch.setattr(meta, "RULES", {"_fused_sgd_.renamed": None})
    with pytest.raises(tazza.UsageError, match=r"lacks torch\.ops\.aten\._fused_sgd_\.renamed, "):
        meta.complete_meta_kernels.__wrapped__()
