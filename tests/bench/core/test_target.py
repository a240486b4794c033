"""Choosing where a scenario runs."""

import pytest

from tazza_bench.core.options import size_from_environment
from tazza_bench.core.target import Target
from tazza_gate.system.errors import BadInput


@pytest.fixture
def chosen(monkeypatch):
    def choose(variables, **flags):
        for pair in variables.split():
            monkeypatch.setenv(*f"TAZZA_{pair}".split("="))
        return Target.from_environment(**flags)

    return choose


@pytest.mark.parametrize(
    ("variables", "flags", "expected"),
    [
        ("", {}, ("cpu", "cpu", 1, "float32")),
        ("DEVICE= THREADS=", {"device": None}, ("cpu", "cpu", 1, "float32")),
        ("", {"device": "CPU", "backend": "reference"}, ("reference", "cpu", 1, "float32")),
        ("", {"device": "MKL"}, ("pytorch", "mkl", 1, "float32")),
        ("DEVICE=IDEEP THREADS=3 PRECISION=bfloat16", {}, ("pytorch", "ideep", 3, "bfloat16")),
        ("DEVICE=cuda THREADS=many", {"device": "cpu", "threads": 2}, ("cpu", "cpu", 2, "float32")),
        ("DEVICE=cpu", {"gpu": True}, ("pytorch", "cuda", 1, "float32")),
        ("DEVICE=cuda:1", {"gpu": True}, ("pytorch", "cuda:1", 1, "float32")),
        ("DEVICE=cuda:1", {"gpu": True, "device": "CUDA:2"}, ("pytorch", "cuda:2", 1, "float32")),
    ],
)
def test_flags_come_before_variables_and_the_device_selects_the_backend(variables, flags, expected, chosen):
    target = chosen(variables, **flags)
    assert (target.backend, target.device, target.threads, target.precision) == expected


@pytest.mark.parametrize(
    ("variables", "flags", "message"),
    [
        ("BACKEND=cpu", {"gpu": True}, "cannot run on 'cuda'.*TAZZA_BACKEND=cpu"),
        ("DEVICE=cuda", {"backend": "reference"}, "cannot run on 'cuda'.*TAZZA_DEVICE=cuda"),
        ("THREADS=two", {}, "whole number.*TAZZA_THREADS=two"),
        ("DEVICE=cuda:-1", {}, "unknown device"),
        ("DEVICE=meta", {}, "unknown device"),  # it computes nothing, so it has no time
        ("BACKEND=torch", {}, "unknown backend"),
    ],
)
def test_a_refusal_names_the_variables_behind_it(variables, flags, message, chosen):
    with pytest.raises(BadInput, match=message):
        chosen(variables, **flags)


def test_a_wrong_size_is_refused(monkeypatch):
    monkeypatch.setenv("TAZZA_SIZE", "huge")
    with pytest.raises(BadInput, match="TAZZA_SIZE cannot be 'huge'"):
        size_from_environment()
