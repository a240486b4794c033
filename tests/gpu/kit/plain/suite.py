"""A PyTorch suite as a user might write it. No test waits for the GPU."""

import pytest
import torch
import work


@pytest.fixture
def x(pytestconfig):
    device = pytestconfig.getoption("device")
    size = 128 if device == "cpu" else 2048
    return torch.randn(size, size, device=device)


def test_products(benchmark, x):
    benchmark(work.multiply, x)


def test_buffer(benchmark, x):
    benchmark(work.buffered_sum, x)
