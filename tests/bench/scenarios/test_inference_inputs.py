"""Models whose inputs the `inference` scenario cannot guess: their batch is elsewhere, or random values do not suit."""

import json

import numpy as np
import onnx
import pytest

from tazza_bench.cli import main
from tazza_bench.core.checks import WrongResult, require_alike

LSTM = """
    w = Constant<value = float[1,4,2] {1,2,3,4,5,6,7,8}>()
    r = Constant<value = float[1,4,1] {1,2,3,4}>()
    y = LSTM<hidden_size = 1>(x, w, r)
"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(declared, nodes, flags):
        text = f'<ir_version: 8, opset_import: ["" : 17]> net ({declared} x) => (float[] y) {{ {nodes} }}'
        onnx.save(onnx.parser.parse_model(text), "net.onnx")
        fixed = "run inference --model net.onnx --backend reference --iterations 1 --json r.json"
        code, error = main(f"{fixed} {flags}".split()), capsys.readouterr().err
        return code, error if code else json.loads((tmp_path / "r.json").read_text())["items"]

    return call


@pytest.mark.parametrize("time", ["seq", "16"])
def test_timesteps_are_not_counted_as_samples(run, time):
    code, error = run(f"float[{time},1,2]", LSTM, "--batch_size 16")
    assert (code, "is time, not the batch" in error) == (2, True)
    assert run(f"float[{time},1,2]", LSTM, "--batch_size 1 --shapes x=16xNx2") == (0, 1)


def test_a_lone_image_is_one_sample(run):
    nodes = "y = Softmax<axis = 0>(x)"
    assert "spell out --shapes" in run("float[3,8,8]", nodes, "--batch_size 1")[1]
    assert run("float[3,8,8]", nodes, "--batch_size 1 --shapes x=3x8x8") == (0, 1)


def test_saved_inputs_replace_random_ones(run, tmp_path):
    model = "float[N,40]", "l = Log(x) y = ReduceMean<axes = [1]>(l)"
    code, error = run(*model, "--batch_size 5")
    assert (code, "--inputs" in error) == (2, True)
    np.savez("good.npz", x=np.arange(1, 41))
    assert run(*model, "--batch_size 5 --inputs good.npz") == (0, 5)
    np.savez("name.npz", z=np.ones(40))
    np.savez("shape.npz", x=np.ones(41))
    np.savez_compressed("large.npz", x=np.ones(100_000))
    np.savez("objects.npz", x=np.array([None]))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "good.npz").read_bytes()[:200])
    for name in ("name", "shape", "large", "objects", "cut", "missing"):
        code, error = run(*model, f"--batch_size 5 --inputs {name}.npz")
        assert (code, f"--inputs '{name}.npz'" in error) == (2, True)


def test_a_near_tie_may_flip_a_class_but_many_may_not():
    expected, found = np.zeros(2000, int), np.zeros(2000, int)
    found[:2] = 20
    require_alike("y", found, expected, 0)
    found[2] = 1
    with pytest.raises(WrongResult, match="3 of 2,000"):
        require_alike("y", found, expected, 0)
