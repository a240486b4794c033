"""Which of a model's layers are named for a change of its time."""

import pytest

from tazza_gate.paired import layers
from tazza_gate.paired.pairs import Both

BASE = {f"blocks.{k}.{part}": 1.0 for k in range(12) for part in ("fc1: Int8MatMul", "norm: Norm")}


def named(base, head, sign=1):
    return [(x.name, x.module, x.base, x.head) for x in layers.moved([Both(base, head)] * 3, sign, by_mean=False)]


def test_one_layer_that_moved_is_named_by_itself():
    assert named(BASE, BASE | {"blocks.7.norm: Norm": 4.0}) == [("blocks.7.norm: Norm", "blocks.7.norm", 1, 4)]


def test_a_new_operator_is_set_against_the_one_that_it_replaces():
    head = {name.replace("7.norm: Norm", "7.norm: Slow"): 4.0 if "7.norm" in name else 1.0 for name in BASE}
    assert named(BASE, head) == [("blocks.7.norm: Slow", "blocks.7.norm", 1, 4)]


def test_the_copies_of_a_layer_are_joined_across_a_change_of_operator():
    head = {name.replace("Int8", ""): 3.0 if "fc1" in name else 1.0 for name in BASE}
    assert named(BASE, head) == [("blocks.*.fc1: MatMul", "blocks.*.fc1", 12, 36)]
    assert named(head, BASE, -1) == [("blocks.*.fc1: MatMul", "blocks.*.fc1", 36, 12)]


@pytest.mark.parametrize(("place", "name"), [("conv{}: ", "all layers: Conv"), ("", "Conv")])
def test_layers_that_are_no_copies_are_joined_by_operator(place, name):
    base = {f"{place.format(k)}Conv": 1.0 for k in range(30)}
    assert named(base, dict.fromkeys(base, 2.0)) == [(name, name.rpartition(": ")[0], len(base), 2 * len(base))]
