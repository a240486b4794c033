import os

import pytest

from tazza_gate.system import machine


def test_the_machine_is_described_as_asv_describes_it():
    theirs = pytest.importorskip("asv.machine").Machine.get_defaults()
    ours = machine.describe()
    assert ours.processor == (theirs["cpu"] or theirs["arch"])
    assert (ours.architecture, f"{ours.system} {ours.release}") == (theirs["arch"], theirs["os"])
    assert 1 <= ours.cores <= int(theirs["num_cpu"])
    assert ours.memory_bytes == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_a_processor_without_a_model_is_named_for_its_architecture(tmp_path, monkeypatch):
    (tmp_path / "cpuinfo").write_text("processor\t: 0\nCPU part\t: 0xd0c\n")
    monkeypatch.setattr(machine, "CPUINFO", tmp_path / "cpuinfo")
    monkeypatch.setattr("platform.system", lambda: "Linux")
    assert machine.describe().processor == os.uname().machine


@pytest.mark.parametrize(("script", "gpus"), [("echo ' A100'; echo; echo T4", ["A100", "T4"]), ("echo no; exit 9", [])])
def test_gpus_are_those_that_the_driver_lists(tmp_path, monkeypatch, script, gpus):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert machine.describe().gpus == gpus
