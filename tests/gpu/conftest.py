"""`pytest -m gpu` verifies a GPU runner. Most of these tests have a twin on the CPU, which keeps their code working."""

import pytest
import torch

from tazza_bench.pytest_support.stash import GPU


@pytest.fixture
def gpu(pytestconfig):
    """`cuda`, or the GPU that --device names."""
    return pytestconfig.stash[GPU].target.device


@pytest.fixture
def device(request, gpu):
    return gpu if request.param == "cuda" else request.param


@pytest.fixture
def precision(request, device, monkeypatch):
    if device == "cpu" and request.param == "tf32":
        imitate_tf32(monkeypatch)
    elif device != "cpu" and request.param != "float32" and torch.cuda.get_device_capability(device) < (8, 0):
        pytest.skip(f"this GPU is older than {request.param}")
    return request.param


def imitate_tf32(monkeypatch):
    """The worst that a GPU may do: it cuts 13 bits off each operand of a product, without rounding."""

    def cut(x):
        return (x.view(torch.int32) & -(2**13)).view(torch.float32) if x.dtype == torch.float32 else x

    mm, addmm = torch.mm, torch.addmm
    monkeypatch.setattr("tazza.backends.pytorch.device._require_host", lambda *_: None)
    monkeypatch.setattr("tazza.backends.pytorch.device.Device.operand", lambda _, x: cut(x))
    monkeypatch.setattr(torch, "mm", lambda a, b, **options: mm(cut(a), cut(b), **options))
    monkeypatch.setattr(torch, "addmm", lambda c, a, b, **options: addmm(c, cut(a), cut(b), **options))
