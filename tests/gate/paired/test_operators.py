"""Which module and operator an explanation names first, from scripted profiles."""

from random import Random
from types import SimpleNamespace

import pytest

from tazza_gate.paired import operators
from tazza_gate.paired.pairs import Both
from tazza_gate.probe.messages import GraphBreak, Site, TorchPart, TorchParts


def part(path, operator, milliseconds, calls=1, shape=(8, 8), dtype="float32", inner="", root="Net", **site):
    site = Site(root=root, path=path, operator=operator and f"aten::{operator}", **site)
    return TorchPart(site, calls, {inner: milliseconds / 1e3}, [list(shape)] * bool(operator), dtype * bool(operator))


def blocks(attention=(("fused", 2),), count=12, feed="feed", **options):
    parts = [part("head", "linear", 60, **options)]
    for n in range(count):
        own = attention(n) if callable(attention) else attention
        parts += [part(f"blocks.{n}.attention", name, time, **options) for name, time in own]
        parts.append(part(f"blocks.{n}.{feed}", "linear", 8, **options))
    return parts


def moved(base, head, sign=1, breaks=([], []), by_mean=False):
    return operators.moved([Both(TorchParts(base, breaks[0]), TorchParts(head, breaks[1]))] * 3, sign, by_mean)


def names(*arguments, **options):
    return [each.name for each in moved(*arguments, **options)]


EXPLICIT = [("bmm", 1.5), ("softmax", 1), ("div", 1), ("masked_fill", 1)]


def test_many_small_operators_in_many_layers_come_before_a_larger_side_effect():
    head = blocks(EXPLICIT)
    head[0] = part("head", "linear", 82)
    first, *others = moved(blocks(), head)
    assert (first.name, first.module) == ("blocks.0.attention and 11 more: aten::bmm", "blocks.0.attention and 11 more")
    assert (first.base, first.head, first.detail) == (0, pytest.approx(0.018), "8x8 in float32; 12 call(s), was 0")
    assert others[-1].name == "head: aten::linear"


def test_only_the_layers_that_changed_are_named_and_a_speedup_names_what_is_gone():
    slow = blocks(lambda n: EXPLICIT if n in (3, 10) else [("fused", 2)])
    expected = "blocks.3.attention, blocks.10.attention: aten::bmm"
    assert names(blocks(), slow)[0] == expected
    gone = moved(slow, blocks(), sign=-1)[0]
    assert (gone.name, gone.base, gone.head) == (expected, pytest.approx(0.003), 0)


def test_an_operator_that_replaces_one_as_dear_and_a_renamed_module_are_no_cause():
    head = [*blocks([("other", 2)], feed="mlp"), part("norm", "clone", 3)]
    assert names(blocks(), head) == ["norm: aten::clone"]


def test_other_inputs_stay_in_one_row():
    (row,) = moved([part("a", "mm", 1)], [part("a", "mm", 3, shape=(8, 16), dtype="float64", inner="aten::gemm")])
    assert (row.name, row.base, row.head) == ("a: aten::mm > aten::gemm", 0.001, pytest.approx(0.003))
    assert row.detail == "8x16 in float64, was 8x8 in float32"


def test_an_operator_that_slows_in_many_kinds_of_layer_has_one_row():
    base, head = ([part(name, "linear", time) for name in "abcdef"] for time in (1, 2))
    assert names(base, head) == ["a and 5 more: aten::linear"]


def test_python_is_named_by_function_and_several_models_by_their_roots():
    def loader(time):
        return part("", "", time, root="DataLoader", phase="data", function="Rows.get", file="data.py", inner="loads")

    assert names([*blocks(), loader(1)], [*blocks(), loader(9)]) == ["DataLoader: Rows.get (data.py) > loads"]
    base, head = ([*blocks(), part("head", "mm", time, root="Critic", phase="backward")] for time in (1, 9))
    assert names(base, head) == ["Critic.head: aten::mm (backward)"]


@pytest.mark.parametrize(("sign", "time"), [(0, 2), (1, 3), (1, 1.9)])
def test_a_dropped_no_grad_leads_whether_or_not_the_profiles_show_its_time(sign, time):
    head = [*blocks([("fused", time)], has_autograd=True), part("", "", 0.1, root="")]
    assert operators.runs_differently([Both(TorchParts(blocks(), []), TorchParts(head, []))], by_mean=False)
    assert names(blocks(), head, sign)[0] == "Net: now runs with autograd on, as when no_grad is dropped"


def test_a_new_operator_beside_one_that_needs_no_autograd_is_no_dropped_no_grad():
    base = [part("", "ones", 1, root="", function="f", file="a.py")]
    head = [*base, part("", "mm", 5, root="", function="f", file="a.py", has_autograd=True)]
    assert names(base, head) == ["f (a.py): aten::mm"]


def test_a_change_in_how_code_runs_does_not_lead_where_the_time_went_elsewhere():
    head = [*blocks(has_autograd=True), part("", "mul", 30, root="Adam", phase="optimizer")]
    assert names(blocks(), head) == ["Adam: aten::mul"]


def test_a_new_graph_break_is_named_and_one_that_has_only_moved_is_not():
    def at(function, line):
        return GraphBreak(Site(root="Net", path="head", file="net.py", function=function), line)

    base, head = blocks(is_compiled=True), blocks(EXPLICIT, is_compiled=True)
    found = names(base, head, breaks=([at("old", 5)], [at("old", 8), at("inner", 20), at("outer", 30)]))
    assert found[0] == "head: new graph break at net.py:20, in inner"
    assert "break" not in str(names(base, head, breaks=([at("old", 5)], [at("old", 8)])))
    assert names(base, blocks(EXPLICIT))[0] == "Net: no longer under torch.compile"


def test_a_wait_that_both_sides_have_does_not_repeat_a_kernels_time():
    base, head = ([part("a", "mm", time, device="gpu"), part("b", "item", time, device="wait")] for time in (1, 5))
    assert names(base, head) == ["a: aten::mm (on the GPU)"]


@pytest.mark.parametrize("seed", range(10))
def test_the_cause_leads_on_a_machine_that_drifts_and_interrupts(seed):
    random = Random(seed)

    def noisy(parts, speed):
        for each in parts:
            each.seconds[""] = each.seconds[""] * speed * random.uniform(0.95, 1.05) + 0.02 * (random.random() < 0.1)
        return TorchParts(parts, [])

    copying = [("fused", 2), ("cat", 1)]
    profiles = [Both(noisy(blocks(), 1), noisy(blocks(copying), random.uniform(1, 1.3))) for _ in range(3)]
    assert operators.moved(profiles, 1, False)[0].name == "blocks.0.attention and 11 more: aten::cat"


def test_a_rare_cost_counts_where_the_mean_is_judged():
    profiles = [Both(*(TorchParts([part("a", "mm", x)], []) for x in (1, time))) for time in (9, 21, 21)]
    typical, mean = (operators.moved(profiles, 1, by_mean)[0].head for by_mean in (False, True))
    assert (typical < 0.012, mean) == (True, pytest.approx(0.017))


def test_stacks_follow_the_path_and_files_have_one_name_on_both_sides():
    own = [part("blocks.0", "linear", 4, inner="aten::mm"), part("", "", 2, root="", function="f", file="/base/a.py")]
    seen = operators.seen([TorchParts(own, []), TorchParts(own[:1], [])], lambda file: file.removeprefix("/base/"))
    assert operators.stacks([Both(seen, seen)])[0].base == {
        ("forward", "Net", "blocks", "0", "aten::linear", "aten::mm"): 0.004,
        ("forward", "f (a.py)"): 0.001,
    }


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [("python", "python", False), ("python", "torch", True), ("none", "torch", False), ("torch", "torch", True)],
)
def test_torch_profiles_both_sides_or_neither(base, head, expected):
    kinds = {"none": [], "python": [part("", "", 9), part("", "ones", 0.01)], "torch": [part("a", "mm", 1)]}
    pair = SimpleNamespace(ask=lambda order: Both(TorchParts(kinds[base], []), TorchParts(kinds[head], [])))
    assert operators.is_worthwhile(pair) is expected
