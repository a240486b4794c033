"""Lets the suite ask for a GPU, whose work the CPU then does. With `-p`, it does so for a whole run of pytest."""

import os
from types import SimpleNamespace

import pytest
import torch

import tazza
from tazza_bench.machine import nvml


def pretend(monkeypatch):
    """Give what the suite asks of the engine, once it has."""
    asked, workspace = {}, tazza.Workspace

    def on_cpu(backend, device, *arguments, **options):
        asked.update(options, device=device)
        return workspace(backend, "cpu", *arguments)

    def properties(device):
        return SimpleNamespace(name=device, total_memory=9, uuid="whole")

    monkeypatch.setattr(tazza, "Workspace", on_cpu)
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 91000)
    return asked


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests():
    pretend(monkeypatch := pytest.MonkeyPatch())
    monkeypatch.setattr(nvml, "LIBRARY", os.environ["NVML"])
    monkeypatch.setattr("tazza.backends.pytorch.hardware.cache_flusher", lambda _: lambda: print("flushed"))
