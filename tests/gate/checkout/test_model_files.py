"""A model's weights are measured code, wherever they lie."""

from types import SimpleNamespace

from support.runtime_models import encoder
from tazza_gate.checkout import models


def test_a_models_parts_are_found_by_its_format(tmp_path):
    (tmp_path / "benchmarks").mkdir()
    encoder(tmp_path / "benchmarks/m.onnx", save_as_external_data=True, location="blob.7", size_threshold=100)
    paths = "./benchmarks/m.onnx", "ir.xml", "docs/ranker", "absent.onnx"
    (tmp_path / "pyproject.toml").write_text("".join(f'[[tool.tazza.models]]\npath = "{x}"\n' for x in paths))
    parts = {"benchmarks/m.onnx", "benchmarks/blob.7", "ir.xml", "ir.bin", "docs/ranker/init_net.pb"}
    others = {"benchmarks/sample.npz", "blob.7", "report.xml", "docs/index.md"}
    assert models.among(parts | others, SimpleNamespace(tree=tmp_path, project=tmp_path)) == parts
