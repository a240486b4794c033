"""The `resnet_train` scenario: it learns, on net_construct's graph, and its check can fail."""

import json

import pytest

from tazza.nn import parallel
from tazza.ops.convolution import ConvFilterGrad, ConvInputGrad
from tazza.ops.norm import BatchNormGrad
from tazza_bench.cli import main
from tazza_bench.core.checks import WrongResult
from tazza_bench.core.target import Target
from tazza_bench.scenarios import NetConstruct, ResNetTrain

TINY = "run resnet_train --batch_size 2 --image_size 33"


def test_the_graph_is_the_one_that_net_construct_describes(monkeypatch):
    class Caught(Exception):
        pass

    def compile(workspace, net, *_, **__):
        raise Caught(net)

    monkeypatch.setattr("tazza.Workspace.compile", compile)
    monkeypatch.setattr("tazza.backends.memory.available_bytes", lambda: 10**12)
    with pytest.raises(Caught) as caught:
        ResNetTrain(num_gpus=2, learning_rate=0.1).workload(Target())
    trained, described = caught.value.args[0], NetConstruct(2).workload(Target()).step()
    assert [(node.op, node.types) for node in trained.nodes] == [(node.op, node.types) for node in described.nodes]


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--num_gpus 2 --net_type pool --num_workers 2"])
def test_the_loss_falls(flags, tmp_path, capsys):
    path = tmp_path / "result.json"
    assert main([*f"{TINY} --iterations 14 {flags}".split(), f"--json={path}"]) == 0
    result = json.loads(path.read_text())
    losses = result["losses"]
    assert (len(losses), result["items"], result["metric"]["unit"]) == (15, 4 if flags else 2, "images/s")
    assert losses[0] > 6
    assert losses[-1] < losses[0] / 3
    assert f"Loss: {losses[0]:.4g} at the first step, and {losses[-1]:.4g} at the last" in capsys.readouterr().out


@pytest.fixture(scope="module")
def trained():
    """On the reference backend, which looks an operator's meaning up at each step."""
    workload = ResNetTrain(2, 33).workload(Target("reference"))
    workload.step()
    return workload


def with_kernel_mirrored(reference):
    return lambda op, *arrays: reference(op, *arrays)[:, :, ::-1]


def with_filters_mirrored(reference):
    return lambda op, w, dy: reference(op, w[:, :, :, ::-1], dy)


def without_scale_gradient(reference):
    def faulty(op, *arrays):
        dx, dscale, dbias = reference(op, *arrays)
        return dx, 0 * dscale, dbias

    return faulty


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "fault", "tensor"),
    [
        (ConvFilterGrad, with_kernel_mirrored, "stage4/block2/spatial/w"),
        (ConvInputGrad, with_filters_mirrored, "stage4/block2/reduce/w"),
        (BatchNormGrad, without_scale_gradient, "stage4/block2/expand/norm/scale"),
    ],
)
def test_the_check_names_the_first_wrong_gradient(kind, fault, tensor, trained, monkeypatch):
    trained.step()
    monkeypatch.setattr(kind, "reference", fault(kind.reference))
    with pytest.raises(WrongResult, match=f"the gradient of {tensor} is off"):
        trained.verify()


@pytest.mark.slow
def test_the_check_notices_replicas_that_do_not_share_their_gradients(monkeypatch):
    monkeypatch.setattr(parallel, "_all_reduce", lambda p, g, copies: [copy(g) for copy in copies])
    workload = ResNetTrain(2, 33, 2).workload(Target("reference"))
    workload.step()
    with pytest.raises(WrongResult):
        workload.verify()


@pytest.mark.slow
def test_a_diverged_run_is_broken(capsys):
    assert main(f"{TINY} --iterations 1 --learning_rate 100".split()) == 3
    assert "lower --learning_rate" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--batch_size 7 --image_size 32", "over 7 value(s)"), ("--batch_size 999999", "GB of memory")],
)
def test_impossible_sizes_are_refused(flags, message, capsys):
    assert main(f"run resnet_train {flags}".split()) == 2
    assert message in capsys.readouterr().err
