"""Times and memory are the GPU's. These tests have no twin on the CPU, and need the GPU to themselves."""

import gc
import json
import statistics
import subprocess
from types import SimpleNamespace

import pytest
import torch

import tazza
from tazza.backends.pytorch import hardware
from tazza.backends.pytorch.kernels.reductions import layer_norm
from tazza.ops.window import Window
from tazza_bench.cli import main
from tazza_bench.core import timing
from tazza_bench.core.target import Target
from tazza_bench.machine import gpu_timing
from tazza_bench.scenarios import FullyConnected

pytestmark = pytest.mark.gpu

WIDTH = 4096
FASTEST_FLOPS = 1e15  # in float32, many times any GPU's peak


def products(gpu, batch_size, cuda_graph=True):
    """The batch changes the work, and not the number of launches."""
    return FullyConnected("inference", 2, WIDTH, batch_size).workload(Target(device=gpu, cuda_graph=cuda_graph))


def seconds(workload):
    return min(timing.sample(workload.step, 10, 1))


@pytest.mark.parametrize("cuda_graph", [True, False])
def test_eight_times_the_work_takes_several_times_as_long(gpu, cuda_graph):
    small, large = (products(gpu, batch_size, cuda_graph) for batch_size in (1024, 8192))
    assert seconds(large) > 3 * seconds(small)
    assert large.flops / seconds(large) < FASTEST_FLOPS


@pytest.mark.parametrize("cuda_graph", [True, False])
def test_a_step_leaves_no_work_on_the_gpu(gpu, cuda_graph):
    workload = products(gpu, 8192, cuda_graph)
    waits = []
    for _ in range(5):
        workload.step()
        waits += timing.sample(lambda: torch.cuda.synchronize(gpu), 1, 1)
    assert min(waits) < seconds(workload) / 10


def test_the_operators_times_add_up_to_the_step(gpu):
    workload = products(gpu, 8192)
    step = seconds(workload)
    assert min(sum(workload.operator_seconds().values()) for _ in range(5)) == pytest.approx(step, rel=0.3)


def test_the_peak_memory_is_what_torch_saw(gpu):
    products(gpu, 8192, cuda_graph=False).step()  # cuBLAS keeps the workspace that it takes at its first call
    gc.collect()
    before = torch.cuda.memory_allocated(gpu)
    workload = products(gpu, 8192, cuda_graph=False)
    torch.cuda.reset_peak_memory_stats(gpu)
    workload.step()
    assert workload.peak_bytes == pytest.approx(torch.cuda.max_memory_allocated(gpu) - before, rel=0.25)


@pytest.mark.parametrize("cuda_graph", [True, False])
def test_the_peak_memory_leaves_out_the_workspace_that_cudnn_chose_by_timing(gpu, cuda_graph):
    """Most algorithms for these filters need a workspace, and one of FFT needs many times the images."""
    x, w = tazza.input("x", (32, 128, 28, 28)), tazza.input("w", (128, 128, 5, 5))
    net = tazza.Net({"y": (y := tazza.ops.conv(x, w, None, Window.square(5, pad=2)))})
    for precision in ("float32", "tf32"):
        program = tazza.Workspace("pytorch", gpu, cuda_graph=cuda_graph, precision=precision).compile(net)
        assert x.type.nbytes + w.type.nbytes + y.type.nbytes <= program.peak_bytes
        assert program.peak_bytes <= 2 * (x.type.nbytes + w.type.nbytes + y.type.nbytes)


def test_nvml_finds_the_gpu_and_reads_its_clocks_under_load(gpu):
    workload, watch = products(gpu, 8192), gpu_timing.Watch(hardware.uuid(gpu))
    for _ in range(20):
        workload.step()
        watch.after_sample()
    _, clocks = watch.sift([1.0] * 20)
    assert clocks["error"] is None
    assert 200 < clocks["lowest_sm_mhz"] <= clocks["sm_mhz"] <= 1.05 * clocks["max_sm_mhz"] < 5000
    assert clocks["memory_mhz"] > 200


def test_the_uuid_is_one_that_the_driver_lists(gpu):
    assert f"-{hardware.uuid(gpu)})" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout


def test_a_flush_makes_reading_what_was_cached_slower(gpu):
    """It is timed on the GPU, behind a kernel that only waits, since a launch takes longer than such a read."""
    x, flush = (
        torch.ones(torch.cuda.get_device_properties(gpu).L2_cache_size // 16, device=gpu),
        hardware.cache_flusher(gpu),
    )

    def milliseconds(before):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        x.sum()
        before()
        torch.cuda._sleep(1_000_000)
        start.record()
        x.sum()
        end.record()
        end.synchronize()
        return start.elapsed_time(end)

    with torch.cuda.device(gpu):
        assert statistics.median(milliseconds(flush) / milliseconds(lambda: None) for _ in range(51)) > 1.05


def test_a_cold_run_records_the_cache_and_the_clocks(gpu, tmp_path):
    assert main(["run", "transformer", "--mode=decode", f"--device={gpu}", "--cold-cache", f"--json={tmp_path}/a"]) == 0
    saved = json.loads((tmp_path / "a").read_text())
    assert (saved["cold_cache"], saved["gpu_clocks"]["error"]) == (True, None)
    assert saved["steps"] + saved["gpu_clocks"]["set_aside"] == saved["gpu_clocks"]["samples"] > 1


def test_layer_norm_is_right_past_four_billion_elements(gpu):
    rows, width = 2**22 + 8, 1024
    if torch.cuda.mem_get_info(gpu)[0] < 3.5 * 4 * rows * width:
        pytest.skip("it needs 60 GB of the GPU")
    x, ones = torch.randn(rows, width, device=gpu), torch.ones(width, device=gpu)
    last = layer_norm(SimpleNamespace(op=SimpleNamespace(epsilon=1e-5)), x, ones, ones)[-8:].clone()
    expected = torch.layer_norm(x[-8:].cpu(), [width]) + 1
    del x
    torch.cuda.empty_cache()
    torch.testing.assert_close(last.cpu(), expected)


def test_running_out_of_memory_is_a_short_error(gpu):
    huge = tazza.input("x", (torch.cuda.get_device_properties(gpu).total_memory,))
    with pytest.raises(tazza.LimitError, match="choose smaller sizes"):
        tazza.Workspace("pytorch", gpu, memory_limit=2**62).compile(tazza.Net({"y": tazza.ops.relu(huge)}))


def test_a_gpu_that_is_not_there_is_refused(capsys):
    assert main(["run", "fc", f"--device=cuda:{torch.cuda.device_count()}"]) == 2
    assert "there is no cuda:" in capsys.readouterr().err
