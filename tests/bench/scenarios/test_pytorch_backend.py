"""The suite on the pytorch backend: its flags, its checks in a lower precision, and what a missing part looks like."""

import json
import sys
from types import SimpleNamespace

import pytest
import torch

from support import gpu_on_cpu
from support.devices import suite
from support.processes import python
from tazza.backends.pytorch import calls
from tazza_bench.cli import main
from tazza_bench.core.checks import WrongResult, require_close
from tazza_bench.core.target import Target
from tazza_bench.pytest_support.gpu import Gpu
from tazza_bench.pytest_support.stash import TARGET

CASES = suite("smoke")
FC = "fc --layer 1 --node 8 --train_steps 2"
LSTM = "lstm --hidden_dim 8 --input_dim 3 --batch_size 2 --seq_length 4 --data_size 40"
TINY = [FC, LSTM, "embedding --embedding_size 6 --seq_length 3 --data_size 48", "dispatch --operators 3 --steps 2"]


@pytest.fixture
def command(capsys, tmp_path):
    def call(line):
        code = main([*line.split(), f"--json={(path := tmp_path / 'result.json')}"])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err, result=json.loads(path.read_text()) if not code else None)

    return call


@pytest.mark.parametrize(("verb", "device"), [("run", "MKL"), ("profile", "IDEEP")])
@pytest.mark.parametrize("line", TINY, ids=lambda line: line.split()[0])
def test_a_device_selects_the_backend_and_is_recorded(verb, device, line, command):
    if device == "MKL" and not torch.backends.mkl.is_available():
        pytest.skip("this torch has no MKL")
    ran = command(f"{verb} {line} --device {device}")
    assert f"on pytorch, {device.lower()}, float32, 1 thread(s)" in ran.out
    assert ran.result.items() >= {"backend": "pytorch", "device": device.lower(), "cuda_graph": False}.items()
    assert ran.result["machine"]["torch"] == torch.__version__


@pytest.mark.parametrize(
    ("flags", "recorded", "each"),
    [("", 1, 1), ("--threads 3", 3, 3), ("--threads 3 --proto_type pool --intra_threads 2", 2, 1)],
)
def test_the_threads_reach_torch_in_the_check_too(flags, recorded, each, command, monkeypatch):
    seen, addmm, before = set(), torch.addmm, torch.get_num_threads()
    monkeypatch.setattr(torch, "addmm", lambda *xs, out: seen.add(torch.get_num_threads()) or addmm(*xs, out=out))
    assert command(f"run {FC} --backend pytorch {flags}").result["threads"] == recorded
    assert (seen, torch.get_num_threads()) == ({each}, before)


@pytest.fixture
def asked(monkeypatch):
    """What the suite asks of the engine for a GPU. The CPU then does the work."""
    return gpu_on_cpu.pretend(monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "changes", "streams"),
    [
        ("--gpu --threads 4", {}, 1),
        ("--device cuda:1 --precision tf32 --rnn_executor", {"device": "cuda:1", "precision": "tf32"}, 2),
        ("--gpu --no-cuda-graph --use-nvtx", {"cuda_graph": False, "nvtx": True}, 1),
        ("--gpu --rnn_executor --rnn_executor_max_cuda_streams 3", {}, 3),
    ],
)
def test_a_gpus_flags_reach_the_engine_and_the_record(flags, changes, streams, asked, command):
    ran, expected = command(f"run {LSTM} {flags}"), {"precision": "float32", "cuda_graph": True, "nvtx": False}
    assert asked == expected | {"device": "cuda"} | changes
    assert ran.result.items() >= (asked | {"threads": streams}).items()
    assert ran.result["machine"].items() >= {"gpu": asked["device"], "gpu_memory_bytes": 9, "cudnn": "91000"}.items()
    assert f"{streams} stream(s)" in ran.out
    assert "Peak GPU memory" in ran.out
    assert ("no effect" in ran.err) == ("--threads" in flags)


def spoil(monkeypatch, labels, fault):
    """Change the first result of each operator with one of these labels."""
    run = calls.Call.__call__

    def faulty(call):
        run(call)
        if call.op.label in labels:
            call.outputs[0].read().copy_(fault(call.outputs[0].read()))

    monkeypatch.setattr(calls.Call, "__call__", faulty)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "labels", "fault", "message"),
    [
        ("fc-inference-l2-w19-n7-out5", ["Dense"], lambda y: 1.1 * y, "the output"),
        ("fc-train-l2-w19-n7-out5-fixed", ["SoftmaxGrad"], lambda y: 1.3 * y, "the update"),
        ("fc-train-l2-w19-n7-out5-adam-fixed", ["SoftmaxGrad"], torch.zeros_like, "the gradient"),
        ("lstm-fused-h19-d5-n7-t5-fixed", ["Dense", "MatMul"], lambda y: 1.05 * y, "is off by"),
        ("inference-squeezenet-n2", ["Conv", "FusedConv"], lambda y: 1.02 * y, "the output"),
        ("resnet_train-n2-px33", ["ConvFilterGrad"], lambda y: y.flip(1), "the gradient of stage4/block2/spatial/w"),
    ],
)
def test_a_check_in_bfloat16_passes_until_a_kernel_is_spoilt(name, labels, fault, message, monkeypatch):
    workload = CASES[name].workload(Target("pytorch", precision="bfloat16"))
    workload.step()
    workload.verify()
    spoil(monkeypatch, labels, fault)
    workload.step()
    with pytest.raises(WrongResult, match=message):
        workload.verify()


def test_no_depth_makes_a_check_accept_zeros():
    with pytest.raises(WrongResult):
        require_close("the output", 0, [1, 2], Target(device="cuda", precision="tf32").rounding(5000))


def with_gpus(monkeypatch, count):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)


def out_of_memory(*_, **__):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has\nmuch more to say")


LACKS = {
    "torch": (lambda patch: patch.setitem(sys.modules, "torch", None), "--device IDEEP", "pip install 'torch>=2.11'"),
    "cuda": (lambda patch: patch.setattr(torch.version, "cuda", None), "--gpu", "install a CUDA build"),
    "a gpu": (lambda patch: with_gpus(patch, 0), "--gpu", "check nvidia-smi"),
    "that gpu": (lambda patch: with_gpus(patch, 1), "--device cuda:1", "there is no cuda:1"),
    "tf32": (lambda patch: None, "--backend pytorch --precision tf32", "use float32 or bfloat16"),
    "memory in a step": (lambda patch: patch.setattr(torch, "addmm", out_of_memory), "--backend pytorch", "2.00 GiB"),
}


@pytest.mark.parametrize("verb", ["run", "profile"])
@pytest.mark.parametrize("lack", LACKS)
def test_what_is_lacking_gets_one_line_with_the_fix(lack, verb, command, monkeypatch):
    remove, flags, fix = LACKS[lack]
    remove(monkeypatch)
    ran = command(f"{verb} {FC} {flags}")
    assert (ran.code, len(ran.err.splitlines())) == (2, 1)
    assert fix in ran.err


def test_a_wrong_number_is_no_reason_to_skip_where_there_is_a_gpu(monkeypatch):
    monkeypatch.delenv("TAZZA_REQUIRE_GPU", raising=False)
    monkeypatch.setattr(Target, "missing_gpu", lambda target: None if target.device == "cuda" else "no such GPU")
    assert not Gpu(Target(device="cuda:7")).absence


@pytest.mark.filterwarnings("ignore:Benchmark fixture was not used")
def test_a_case_that_runs_out_of_memory_fails_in_one_line(request, monkeypatch):
    monkeypatch.setitem(request.config.stash, TARGET, Target("pytorch"))
    monkeypatch.setattr(torch, "addmm", out_of_memory)
    with pytest.raises(pytest.fail.Exception, match=r"^the GPU ran out of memory.*free the GPU$") as failure:
        request.getfixturevalue("tazza_timer")(CASES["fc-inference-l2-w19-n7-out5"])
    assert not failure.value.pytrace


WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from tazza_bench.cli import main; sys.exit(main())"


@pytest.mark.slow
def test_without_a_gpu_the_cases_are_visible_skips_and_nothing_is_measured():
    child = python("-c", WITHOUT_TORCH, "suite", "--gpu", "--size=smoke", "-k", "embedding", TAZZA_REQUIRE_GPU=0)
    assert "warning: skipped 4 GPU case(s): the pytorch backend needs torch" in child.stdout
    assert (child.returncode, child.stderr) == (3, "tazza: broken: every case was skipped, so nothing was measured\n")


@pytest.mark.slow
def test_a_runner_that_requires_a_gpu_refuses_to_start_without_one():
    child = python("-c", WITHOUT_TORCH, "suite", "-m", "gpu", "--require-gpu")
    (line,) = child.stderr.strip().splitlines()
    assert child.returncode == 2
    assert "pip install 'torch>=2.11'" in line


@pytest.mark.slow
def test_the_cpu_backend_never_imports_torch():
    lines = ["profile dispatch --operators 3 --steps 2", "suite --size smoke -k serial-ops20"]
    code = f"import sys, tazza_bench.cli as c; print([c.main(x.split()) for x in {lines}], 'torch' in sys.modules)"
    assert python("-c", code).stdout.endswith("[0, 0] False\n")
