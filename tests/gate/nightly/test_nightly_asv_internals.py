"""An asv that has changed inside is refused by name, where a patch could otherwise do nothing."""

import dataclasses
import pkgutil
import tomllib

import pytest
from asv.config import Config

from support.processes import ROOT
from tazza_bench.cli import main
from tazza_gate.nightly import asv_internals
from tazza_gate.system.errors import BadInput


@pytest.mark.parametrize("name", asv_internals.USED)
def test_a_missing_part_of_asv_is_named_with_the_supported_versions(name, monkeypatch, capsys, tmp_path):
    path, _, attribute = name.replace(":", ".").rpartition(".")
    module, _, inner = name.partition(":")
    owner = pkgutil.resolve_name(f"{module}:{inner.rpartition('.')[0]}")
    monkeypatch.delattr(owner if attribute in vars(owner) else type(owner), attribute)
    monkeypatch.chdir(tmp_path)
    assert main(["nightly"]) == 2
    message = capsys.readouterr().err
    assert f"has no {path}.{attribute}" in message
    assert "pip install 'asv>=0.6.6,<0.7'" in message


@pytest.mark.parametrize("setting", [field.name for field in dataclasses.fields(asv_internals.AsvConfig)])
def test_a_renamed_setting_is_named(setting, monkeypatch):
    defaults = {key: value for key, value in vars(Config()).items() if key != setting}
    monkeypatch.setattr(Config, "__init__", lambda self: vars(self).update(defaults))
    with pytest.raises(BadInput, match=f"has no setting `{setting}`"):
        asv_internals.require()


def test_the_supported_versions_are_those_of_the_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert asv_internals.SUPPORTED in extras["asv"]
