"""Workspaces, programs, the memory plan and the executors."""

import gc
import sys
import threading
import time

import numpy as np
import pytest
import threadpoolctl
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tazza
from support.nets import BACKENDS, EXECUTORS, assert_close, compute, inputs_like, run
from tazza import nn, ops
from tazza.backends.cpu.runtime import jobs
from tazza.backends.cpu.runtime.threads import wake
from tazza.backends.pytorch import calls
from tazza.ir import Function, Op
from tazza.recurrent.scan import scan
from tazza.runtime import arena, plan
from tazza.runtime.arena import Block, arrange


class InPython(Op):
    def __init__(self, function):
        self.reference = function

    def infer(self, x):
        return x


@calls.kernel(InPython)
def in_python(call, x):
    return torch.tensor(call.op.reference(x.numpy()))


def looped(a, b):
    (first, second), (stacked,) = scan(
        lambda state, now: ([state[1], ops.add(state[0], now[0])], [state[0]]), [a, b], [ops.stack([b, a])]
    )
    return ops.sub(ops.add(first, second), ops.split(stacked, [1, 1])[1])


MOVES = [
    ops.add,
    ops.sub,
    lambda a, b: ops.tanh(ops.matmul(a, b)),
    lambda a, b: ops.add(ops.matmul(a, b, transpose_a=True), a),
    lambda a, b: ops.add(ops.softmax(a), b),
    lambda a, b: ops.transpose(a),
    lambda a, b: ops.split(ops.concat([a, b]), [1, 4, 3])[1],
    lambda a, b: ops.add(a, ops.split(b, [1, 3])[0]),
    lambda a, b: ops.reshape(ops.reshape(a, (16,)), (4, 4)),
    lambda a, b: ops.reshape(looped(a, b), (4, 4)),
]
PICK = st.integers(0, 99)


@pytest.mark.slow
@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("backend", BACKENDS)
@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    moves=st.lists(st.tuples(st.sampled_from(MOVES), PICK, PICK), max_size=10),
    updates=st.dictionaries(st.integers(0, 2), PICK),
    outputs=st.lists(PICK, max_size=3),
)
def test_any_net_gives_what_evaluating_it_value_by_value_gives(backend, executor, moves, updates, outputs):
    """Views, swaps of parameters and values used twice test the passes, reuse of memory and updates in place."""
    state = list(np.random.default_rng(0).uniform(-1, 1, (4, 4, 4)).astype("f"))
    values = [*[tazza.parameter(str(k), (4, 4), nn.init.given(state[k])) for k in range(3)], tazza.input("x", (4, 4))]
    for move, a, b in moves:
        values.append(move(values[a % len(values)], values[b % len(values)]))
    outputs = {str(k): values[-1 - pick % len(values)] for k, pick in enumerate(outputs)}
    updates = {k: values[-1 - pick % len(values)] for k, pick in updates.items()}
    net = tazza.Net(outputs, {values[k]: y for k, y in updates.items()})
    workspace = tazza.Workspace(backend, threads=3)
    program = workspace.compile(net, executor, fuse=len(moves) < 6)  # long random chains would each need a kernel
    program.feed(**dict.fromkeys(net.inputs, state[3]))
    for _ in range(2):
        program.run()
        expected = Function(tuple(values[:4]), (*outputs.values(), *updates.values())).evaluate(*state)
        found = [*map(program.fetch, outputs), *[workspace.read(str(k)) for k in updates]]
        for array, wanted in zip(found, expected, strict=True):
            assert_close(array, wanted, 1e-4)
        for k in updates:
            state[k] = workspace.read(str(k))


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 4), st.sampled_from([0, 1, 64, 200, 1000, 1100]))))
@pytest.mark.parametrize("way", [arrange, arena._sweep, arena._sweep_large_apart, arena._largest_first])
def test_blocks_that_coexist_never_overlap(way, spans):
    blocks = [Block(nbytes, first, first + length) for first, length, nbytes in sorted(spans)]
    size = way(blocks)
    for now in range(14):
        owners = np.zeros(size + 2000, int)
        for block in blocks:
            owners[block.offset : block.offset + block.nbytes] += block.first <= now <= block.last
        assert owners.max() <= 1
        assert not owners[size:].any()


def test_a_small_block_does_not_spoil_the_hole_of_a_large_one():
    spans = [(384, 0, 1), (448, 1, 2), (640, 2, 3), (448, 3, 3)]
    assert arrange([Block(*span) for span in spans]) == 640 + 448


def test_a_running_sum_does_not_keep_its_terms():
    x = tazza.input("x", (256, 256))
    peaks = []
    for count in (3, 9):
        total = ops.softmax(x)
        for k in range(count):
            total = ops.add(total, ops.softmax(ops.mul(x, k + 2)))
        peaks.append(tazza.Workspace().compile(tazza.Net({"y": total})).peak_bytes // x.type.nbytes)
    assert peaks[0] == peaks[1]


def test_no_operator_works_in_place_on_what_another_of_its_level_reads():
    x = np.linspace(-1, 1, 8, dtype="f")
    shared = ops.tanh(*inputs_like([x]))
    (y,), _ = run([ops.concat([ops.relu(shared), ops.mul(shared, -1)])], [x], "reference", "pool", 2, fuse=False)
    assert_close(y, np.r_[np.tanh(x).clip(0), -np.tanh(x)])


def test_a_chain_reuses_its_buffers_and_reports_its_peak():
    x = y = tazza.input("x", (256, 256))
    for _ in range(20):
        y = ops.softmax(y)
    program = tazza.Workspace().compile(tazza.Net({"y": y}))
    assert program.peak_bytes == 4 * x.type.nbytes  # the input, the output, and two temporaries in turn


def test_training_updates_in_place_and_frees_each_gradient_before_the_next():
    model, y = nn.Model(), tazza.input("x", (1, 256))
    for k in range(10):
        y = model.dense(f"fc{k}", y, 256)
    program = tazza.Workspace().compile(nn.train(model.net({"loss": ops.mean(y)}), nn.SGD(0.1)))
    assert program.peak_bytes < 11.2 * 256 * 256 * 4
    assert "Copy" not in program.operators


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("name", "threads"),
    [("simple", 1), ("singlethread_async", 1), ("dag", 3), ("async_dag", 3), ("async_scheduling", 3), ("prof_dag", 3)],
)
def test_caffe2s_net_types_name_the_two_executors(backend, name, threads):
    arrays = [np.array([-1, 2], "f")]
    (y,), program = run([ops.relu(*inputs_like(arrays))], arrays, backend, name, workers=3)
    assert (y.tolist(), program.threads) == ([0, 2], threads)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_pool_runs_independent_operators_at_the_same_time(backend, monkeypatch):
    """Even if the caller is held up after it has woken the helpers, for longer than they stay awake when idle."""
    monkeypatch.setattr(jobs, "wake", lambda locks: (wake(locks), time.sleep(0.1)))
    meeting = threading.Barrier(2, timeout=10)

    def meet(x):
        meeting.wait()
        return x + 1

    def both(x):
        return ops.add(InPython(meet)(x), InPython(meet)(x))

    assert compute(both, np.ones(1, "f"), backend=backend, executor="pool", threads=2) == 4


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_profile_has_an_event_for_each_operator_in_causal_order(backend, executor):
    arrays = [np.ones((8, 8), "f")]
    (x,) = inputs_like(arrays)
    _, program = run([ops.softmax(ops.matmul(x, ops.transpose(x)))], arrays, backend, executor, 2)
    profiles = program.profile(2)
    assert len(profiles) == 2
    assert [event.flops for event in profiles[1]] == [0, 1024, 0]
    times = [at for event in profiles[1] for at in (event.start_seconds, event.end_seconds)]
    assert times == sorted(times)
    assert times[0] == 0 < times[-1]


def test_an_event_has_its_layers_its_bytes_and_a_span_for_each_part():
    arrays = [np.ones((1000, 128), "f"), np.arange(128)]
    table, indices = inputs_like(arrays)
    with tazza.layer("lookup"):
        rows = ops.gather(table, indices)
    with tazza.layer("product"):
        product = ops.matmul(rows, rows)
    with tazza.layer("wide"):
        wide = ops.cast(product, "float64")
    _, program = run([wide, wide], arrays, threads=2)
    (events,) = program.profile()
    matrix = 4 * 128 * 128
    assert [(event.operator, event.layers, event.bytes, event.fallback) for event in events] == [
        ("Gather", ("lookup",), 8 * 128 + 2 * matrix, False),
        ("Dense", ("product",), 2 * matrix, False),
        ("Cast", ("wide",), 3 * matrix, True),
        ("Copy", ("wide",), 4 * matrix, True),
    ]
    first, second = events[1].spans
    assert first.start_seconds == events[1].start_seconds >= events[0].end_seconds
    assert max(first.end_seconds, second.end_seconds) == events[1].end_seconds <= events[2].start_seconds
    assert first.worker != second.worker or first.end_seconds <= second.start_seconds


@pytest.mark.parametrize("backend", BACKENDS)
def test_packed_weights_follow_every_kind_of_change(backend):
    x, w = tazza.input("x", (1, 2)), tazza.parameter("w", (1, 2), nn.init.given(1))
    workspace = tazza.Workspace(backend)
    earlier = workspace.compile(tazza.Net({}, {w: ops.add(w, 1)}))
    program = workspace.compile(tazza.Net({"y": ops.dense(x, ops.mul(w, 10))}))
    later = workspace.compile(tazza.Net({}, {w: ops.mul(w, 2)}))
    program.feed(x=[[1, 0]])
    seen = []
    for change in (int, earlier.run, later.run, lambda: workspace.write("w", [[7, 0]]), workspace.reset):
        change()
        program.run()
        seen.append(program.fetch("y").item())
    assert seen == [10, 20, 40, 70, 10]
    assert backend != "cpu" or program.operators == {"Dense": 1}


def test_without_hoisting_the_step_does_all_its_work():
    x, w = tazza.input("x", (3, 4)), tazza.parameter("w", (4, 4))
    net = tazza.Net({"y": ops.dense(x, ops.matmul(w, w))})
    assert [tazza.Workspace().compile(net, hoist=hoist).flops for hoist in (True, False)] == [96, 96 + 128]


def test_programs_share_parameters_and_temporaries_but_keep_their_outputs():
    workspace, w = tazza.Workspace(), tazza.parameter("w", (64, 64), nn.init.xavier)
    programs = []
    for rows in (64, 32):
        x = tazza.input("x", (rows, 64))
        programs.append(workspace.compile(tazza.Net({"y": ops.total(ops.dense(x, w))})))
        programs[-1].feed(x=np.ones(x.shape))
    for program in programs:
        program.run()
    assert_close([program.fetch("y") for program in programs], workspace.read("w").sum() * np.array([64, 32]), 1e-4)
    assert workspace.peak_bytes == programs[0].peak_bytes + 32 * 64 * 4 + 4


def test_first_values_depend_on_the_seed_and_the_name_alone():
    def first(names, **options):
        workspace = tazza.Workspace(**options)
        workspace.compile(tazza.Net({name: tazza.parameter(name, (3,), nn.init.gaussian()) for name in names}))
        return workspace.read(names[-1]).tolist()

    assert first("a") == first("ba", backend="reference")
    assert first("a") != first("b")
    assert first("a") != first("a", seed=1)


def test_misuse_of_a_program_is_named():
    workspace = tazza.Workspace()
    program = workspace.compile(
        tazza.Net({"y": ops.gather(tazza.parameter("t", (4,)), tazza.input("i", (2,), "int32"))})
    )
    fractional = tazza.parameter("f", (), nn.init.given(1.7), dtype="int32")
    for error, message, misuse in [
        (tazza.UsageError, "feed the inputs first: i", program.run),
        (tazza.UsageError, "run the program first", lambda: program.fetch("y")),
        (tazza.UsageError, "unknown output 'z'; choose from y", lambda: program.fetch("z")),
        (tazza.UsageError, "unknown input 'j'", lambda: program.feed(j=[0, 0])),
        (tazza.ShapeError, r"shape \[2\], but the array has \[1\]", lambda: program.feed(i=[0])),
        (tazza.ShapeError, "holds int32, but the array holds float64", lambda: program.feed(i=[0.5, 1])),
        (tazza.RangeError, "does not fit", lambda: program.feed(i=[2**32, 0])),
        (tazza.UsageError, "unknown parameter", lambda: workspace.read("u")),
        (
            tazza.ShapeError,
            "in this workspace",
            lambda: workspace.compile(tazza.Net({"y": tazza.parameter("t", (5,))})),
        ),
        (tazza.ShapeError, "holds int32", lambda: workspace.compile(tazza.Net({"y": fractional}))),
        (tazza.UsageError, "unknown executor 'fast'", lambda: workspace.compile(tazza.Net({}), "fast")),
        (tazza.UsageError, "unknown backend 'gpu'", lambda: tazza.Workspace("gpu")),
        (tazza.UsageError, "cannot run on 'cuda'", lambda: tazza.Workspace(device="cuda")),
        (tazza.UsageError, "threads must be between 1 and 256", lambda: tazza.Workspace(threads=0)),
    ]:
        with pytest.raises(error, match=message):
            misuse()


def test_a_net_too_large_for_memory_is_refused_before_anything_is_filled():
    def never(shape, rng):
        raise AssertionError

    net = tazza.Net({"y": ops.relu(tazza.parameter("p", (10**7, 10**7), never))})
    with pytest.raises(tazza.LimitError, match=r"needs [\d,.]+ GB of memory"):
        tazza.Workspace().compile(net)


def test_a_loop_past_the_operator_limit_is_refused():
    xs = tazza.input("xs", (plan.MAX_OPERATORS + 1,))
    (total,), _ = scan(lambda state, now: ([ops.add(*state, *now)], []), [tazza.constant(0)], [xs])
    with pytest.raises(tazza.LimitError, match="500,001 operators"):
        tazza.Workspace().compile(tazza.Net({"total": total}))


def test_a_discarded_program_gives_back_its_packed_weights():
    x, w, workspace = tazza.input("x", (1, 64)), tazza.parameter("w", (64, 64)), tazza.Workspace()
    programs = [workspace.compile(tazza.Net({"y": ops.dense(x, ops.mul(w, factor))})) for factor in (2, 2, 3)]
    assert workspace.peak_bytes // w.type.nbytes == 4  # w, two packed copies, and the arena
    programs.clear()
    assert workspace.peak_bytes == w.type.nbytes


def test_a_write_from_another_thread_waits_for_the_step():
    w, workspace, order = tazza.parameter("w", (1,)), tazza.Workspace(), []
    writer = threading.Thread(target=lambda: (workspace.write("w", [5]), order.append("write")))

    def step(x):
        writer.start()
        writer.join(0.2)
        order.append("step")
        return x

    workspace.compile(tazza.Net({"y": InPython(step)(w)}), hoist=False).run()
    writer.join()
    assert order == ["step", "write"]


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_numpy_gets_no_more_threads_than_the_workspace(backend):
    def blas_threads(x):
        return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if "scipy." not in pool["filepath"])

    with threadpoolctl.threadpool_limits(2):
        assert compute(InPython(blas_threads), np.zeros(1, "f"), backend=backend) == 1


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_that_a_fallback_swallows_still_fails_the_step():
    """A signal that arrives during a kernel is raised on entry to the next callback, as this hook's error is."""
    arrays = [np.ones((1, 1, 2, 2))]
    _, program = run([ops.max_pool(*inputs_like(arrays))], arrays)

    def interrupt(frame, event, argument):
        if frame.f_code.co_name == "callback":
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            program.run()
    finally:
        sys.setprofile(None)


def test_a_workspace_takes_its_threads_with_it():
    before, arrays = set(threading.enumerate()), [np.ones(2, "f")]
    _, program = run([ops.relu(*inputs_like(arrays))], arrays, "cpu", "pool", 3)
    started = set(threading.enumerate()) - before
    assert started
    del program
    gc.collect()
    for thread in started:
        thread.join(30)
        assert not thread.is_alive()


def test_a_second_net_cannot_silently_run_on_the_weights_of_the_first():
    def net(*values):
        return tazza.Net({"y": ops.relu(tazza.parameter("w", (2,), tazza.nn.init.given(values)))})

    workspace = tazza.Workspace()
    for _ in range(2):
        workspace.compile(net(1, np.nan))
    with pytest.raises(tazza.UsageError, match="a workspace for each"):
        workspace.compile(net(2, np.nan))
