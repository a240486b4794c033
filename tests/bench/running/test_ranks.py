"""Training in several processes: real Gloo ranks on loopback, the figures, and every way for a job to end."""

import contextlib
import functools
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from support import rank_work
from support.golden import Case
from support.nets import EXECUTORS
from support.rank_nets import Training
from tazza import Unavailable
from tazza_bench.cli import failures, main
from tazza_bench.cli.run_output import Printer
from tazza_bench.core import timing
from tazza_bench.core.scenario import RunLength
from tazza_bench.core.target import Target
from tazza_bench.machine import quota
from tazza_bench.running.ranks import launcher, scaling, training
from tazza_bench.running.ranks.job import Job
from tazza_bench.running.ranks.monitor import describe_failure
from tazza_bench.running.ranks.rank import Rank, RankCores, own_target
from tazza_bench.running.ranks.settings import TORCHRUN, Position, RankSettings
from tazza_bench.scenarios import FullyConnected
from tazza_gate.system import affinity
from tazza_gate.system.errors import BadInput, Broken

FC = "run fc --backend pytorch --layer 2 --node 16 --batch_size 3"
ENDLESS = [sys.executable, "-m", "tazza_bench", *FC.split(), "--train_steps", "1000000000"]
PATIENCE_SECONDS = 300


def job_of(work, target, **settings):
    return Job(work, RankSettings(target, **settings), failures.report)


@pytest.mark.slow
def test_two_real_ranks_train_as_caffe2_did_until_one_is_killed(tmp_path):
    """`rank_work` says what they do."""
    with pytest.raises(Broken) as ending:
        launcher.launch(job_of(functools.partial(rank_work.work, tmp_path), Target("pytorch")), 2)
    assert (tmp_path / "found1").exists(), ending.value
    first, second = (pickle.loads((tmp_path / f"found{rank}").read_bytes()) for rank in range(2))

    for name in rank_work.GOLDEN:
        case = Case(name)
        for executor in EXECUTORS:
            case.assert_matches(first[name, executor])
            shared = {key: array for key, array in case.expected.items() if key != "trace/loss"}
            case.assert_matches(second[name, executor], shared)
    for seed in rank_work.SEEDS:
        Training(seed, 2).assert_like_one_process([first[seed], second[seed]])

    letters = {"product": "p", "StartAllReduce": "S", "in flight": "<", "complete": ">", "WaitAllReduce": "W"}
    before, _, after = "".join(letters.get(event, "") for event in first["events"]).partition("Sp<>")
    assert after.count("p") >= 8, (before, after)  # of the backward pass's 11
    assert "W" not in before + after.rpartition("p")[0]

    assert first["drift"] == second["drift"] == "fc0/w of replica 1 has drifted from that of replica 0"
    for fault in ("silence", "excess"):
        assert first[fault] == second[fault]
        assert first[fault].startswith("the update of fc0/w is off")
    assert first["hosts"] | second["hosts"] in ({"127.0.0.1"}, {"::1"})

    resnet = json.loads((tmp_path / "resnet.json").read_text())
    assert (resnet["items"], resnet["ranks"]["count"], len(resnet["losses"])) == (4, 2, 1)
    assert 15 < resnet["ranks"]["buckets"] < 26  # 102 MB of gradients

    assert str(ending.value).startswith("rank 1 was ended by signal 9")
    assert not any(psutil.pid_exists(each["pid"]) for each in (first, second))


@pytest.mark.slow
def test_the_command_reports_throughput_and_efficiency(tmp_path, capfd):
    assert main([*f"{FC} --replicas 2 --train_steps 25 --bucket_mb 0.001".split(), f"--json={tmp_path / 'r'}"]) == 0
    result, (out, err) = json.loads((tmp_path / "r").read_text()), capfd.readouterr()
    ranks = result["ranks"]
    assert (result["items"], result["steps"], result["params"]["num_gpus"], err) == (6, 25, 2, "")
    assert [ranks[key] for key in ("count", "machines", "library", "buckets")] == [2, 1, "gloo", 3]
    assert result["machine"]["cores"] == quota.usable_cores()
    assert ranks["efficiency"] == pytest.approx(result["items_per_second"] / 2 / ranks["single_items_per_second"])
    assert f": {ranks['efficiency']:.0%} (half of the " in out
    assert ("on shared cores" in out, out.count("The result was checked")) == (ranks["share_cores"], 1)


@pytest.mark.gpu
@pytest.mark.parametrize("cuda_graph", [True, False])
@pytest.mark.parametrize("count", [1, 2])
def test_ranks_train_over_nccl(count, cuda_graph, tmp_path):
    """The scenario checks the update against NumPy, and the ranks against each other."""
    import torch

    if torch.cuda.device_count() < count:
        pytest.skip(f"{count} ranks need a GPU each")
    work = functools.partial(training.work, FullyConnected(batch_size=8, num_gpus=count), None, Printer(tmp_path / "r"))
    launcher.launch(job_of(work, Target(device="cuda", cuda_graph=cuda_graph), bucket_mb=0.1), count)
    ranks = json.loads((tmp_path / "r").read_text())["ranks"]
    assert (ranks["library"], ranks["count"], ranks["buckets"]) == ("nccl", count, 5)


def test_the_figures_come_from_the_slowest_rank_and_from_rank_0_alone(monkeypatch):
    def gather(own):
        return [*own, 0] if isinstance(own[0], int) else [*own, [[1.25 * x for x in each] for each in own[0]]]

    monkeypatch.setattr(timing, "sample", lambda step, *_: [step()])
    rank = SimpleNamespace(
        settings=RankSettings(Target()), begin=lambda *_, **__: None, meet=lambda: None, gather=gather
    )
    together, alone = iter([99, *[4] * 50]), iter([99, *[3] * 50])
    workload, single = (SimpleNamespace(step=each.__next__, loss=lambda: 8) for each in (together, alone))
    timings = scaling.measure(rank, workload, single, RunLength(1, 50, 10), lambda _: None)
    figures = timings.scaling(single_items=6)
    assert (timings.samples, timings.losses) == ([5] * 50, [9] * 51)  # the loss is the ranks' mean
    assert (figures.single_items_per_second, figures.efficiency) == (2, 0.6)
    assert figures.efficiency_quartiles == pytest.approx([0.6, 0.6])


@pytest.mark.parametrize(
    ("others", "threads", "has_cores"),
    [
        ([RankCores("here", [0, 1, 2, 3])], 1, True),
        ([RankCores("here", [0, 1, 2, 3])], 2, False),
        ([RankCores("here", [0, 1, 2, 3])] * 2, 1, False),
        ([RankCores("here", [0, 1, 2, 3])] * 4, 1, False),
        ([RankCores("here", [4, 5, 6, 7])], 2, True),
        ([RankCores("there", [0, 1, 2, 3])] * 4, 2, True),
    ],
)
def test_ranks_know_whether_they_share_physical_cores(others, threads, has_cores, monkeypatch):
    """Rank 0 may use two cores, of two hardware threads each."""
    monkeypatch.setattr(affinity, "cores", lambda: [0, 1, 2, 3])
    monkeypatch.setattr(affinity, "physical", lambda core: core // 2)
    monkeypatch.setattr(quota, "cpu_quota", lambda: None)
    monkeypatch.setattr(affinity, "divide", functools.partial(affinity.divide, unit=affinity.physical))
    everyone = [[each] for each in (RankCores("here", [0, 1, 2, 3]), *others)]
    group = SimpleNamespace(rank=0, ranks=len(everyone), library="gloo", gather=lambda _: everyone, meet=lambda: None)
    assert Rank(None, Target("pytorch"), group, None).has_cores_for(threads) == has_cores
    monkeypatch.setattr(quota, "cpu_quota", lambda: 0.9 * threads * sum(each.host == "here" for (each,) in everyone))
    assert not Rank(None, Target("pytorch"), group, None).has_cores_for(threads)


@contextlib.contextmanager
def started(command, **variables):
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    hear_interrupts = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores them
    with subprocess.Popen(
        command, env=os.environ | variables, text=True, preexec_fn=hear_interrupts, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_a_frozen_rank_is_named_by_the_rank_on_another_node():
    """The variables and the store are those of torchrun, whose own store would listen beyond loopback."""
    import torch.distributed as dist

    listener = socket.create_server((launcher.LOOPBACK, 0))
    port = listener.getsockname()[1]
    _store = dist.TCPStore(launcher.LOOPBACK, port, is_master=True, master_listen_fd=listener.detach())
    shared = launcher.on_loopback() | {"MASTER_PORT": str(port), "TORCHELASTIC_USE_AGENT_STORE": "True"}
    command = [*ENDLESS, "--timeout", "8"]
    places = [shared | dict(zip(TORCHRUN, numbers, strict=True)) for numbers in ("0201", "1201")]
    with started(command, **places[0]) as first, started(command, **places[1]) as second:
        assert "2 rank(s)" in first.stdout.readline()
        next(line for line in first.stdout if line.startswith("  step "))
        second.send_signal(signal.SIGSTOP)
        _, err = first.communicate(timeout=PATIENCE_SECONDS)
    assert first.returncode == 3
    assert err.startswith("tazza: broken: rank 1 died or froze: a step ")
    assert (err.count("\n"), "took more than 8 s" in err) == (1, True)


@pytest.mark.parametrize(
    ("begun", "blamed"),
    [
        ([7, None, 9], "rank 1 died or froze: "),
        ([7, 6, 6], "ranks 1, 2 fell behind: "),
        ([7, 7], ""),
        ([], "the node where the ranks met (MASTER_ADDR) does not answer: "),
    ],
)
def test_a_roll_call_names_the_ranks_at_fault(begun, blamed):
    assert describe_failure("too slow", begun, is_late=True) == f"{blamed}too slow"
    assert "behind" not in describe_failure("told to stop", begun, is_late=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "code", "message"),
    [
        (signal.SIGINT, 130, "interrupted"),
        (signal.SIGTERM, 3, "broken: the launcher was ended by signal 15"),
        (signal.SIGKILL, -9, "broken: the launcher has gone"),
    ],
)
def test_the_ranks_end_with_their_launcher(number, code, message, tmp_path):
    with started([*ENDLESS, "--replicas", "2"], TMPDIR=str(tmp_path)) as process:
        # A rank has a second thread once its monitor runs.
        while len(ranks := psutil.Process(process.pid).children()) < 2 or min(p.num_threads() for p in ranks) < 2:
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(number)
        _, err = process.communicate(timeout=PATIENCE_SECONDS)  # the ranks hold the pipes, too
    assert (process.returncode, err.count("\n"), list(tmp_path.iterdir())) == (code, 1, [])
    assert err.startswith(f"tazza: {message}")


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("signal.pause()", "signal.raise_signal(signal.SIGUSR1)", "rank 1 was ended by signal"),
        ("signal.pause()", "exit(7)", "rank 1 exited with code 7"),
        ("signal.pause()", "signal.raise_signal(signal.SIGSTOP)", "rank 1 has been stopped for more than 0.2 s"),
        ("exit(0)", "signal.pause()", "rank 1 has outlived the others for more than 0.2 s"),
    ],
)
def test_the_launcher_ends_the_job_for(first, second, message, monkeypatch):
    script = f"import signal, sys; from sys import exit; {second} if sys.stdin.read() == '1' else {first}"
    processes = []

    def start(job, place, environment):
        processes.append(subprocess.Popen([sys.executable, "-S", "-c", script], stdin=subprocess.PIPE))
        with processes[-1].stdin as orders:
            orders.write(b"%d" % place.rank)
        return processes[-1]

    monkeypatch.setattr(launcher, "_start", start)
    with pytest.raises(Broken, match=message):
        launcher.launch(job_of(None, Target(), timeout_seconds=0.2), 2)
    assert None not in [process.returncode for process in processes]


def test_without_torch_one_line_says_what_to_install(tmp_path, monkeypatch, capfd):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    monkeypatch.syspath_prepend(tmp_path)
    assert main([*FC.split(), "--replicas", "2"]) == 2
    out, err = capfd.readouterr()
    assert (out, err.count("\n"), "pip install 'torch>=2.11'" in err) == ("", 1, True)


def test_each_rank_needs_a_gpu(monkeypatch):
    target, place = Target(device="cuda"), Position(0, 3, 0, 3, 0)
    monkeypatch.setattr("torch.version.cuda", None)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    with pytest.raises(Unavailable, match="install a CUDA build"):
        own_target(target, place)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    with pytest.raises(BadInput, match="3 ranks need a GPU each, and this machine shows 2; start fewer"):
        own_target(target, place)


@pytest.mark.parametrize(
    ("command", "place", "message"),
    [
        (f"{FC} --replicas 0", "", "--num_gpus must be between"),
        (f"{FC} --replicas 2 --timeout nan", "", "--timeout must be between"),
        (f"{FC} --replicas 2 --bucket_mb -1", "", "--bucket_mb must be between"),
        (f"{FC} --replicas 2 --device cuda:1", "", "CUDA_VISIBLE_DEVICES"),
        (f"{FC} --replicas 2 --profile", "", "cannot be profiled"),
        (f"{FC} --replicas 200", "", "200 ranks need 50.0 GB"),
        (f"{FC} --replicas 3", "0202", "torchrun starts 2 ranks"),
        (FC, "2202", "RANK=2, WORLD_SIZE=2"),
        ("run fc", "0202", "--backend pytorch"),
        ("run lstm --backend pytorch", "0202", "only the training of fc and resnet_train"),
    ],
)
def test_bad_input_is_refused_before_any_rank_starts(command, place, message, monkeypatch, capsys):
    monkeypatch.setattr("tazza.backends.memory.available_bytes", lambda: 10**10)
    monkeypatch.delattr(launcher, "_start")
    monkeypatch.delattr("tazza_bench.running.ranks.process.run_rank")
    for name, value in {
        **dict(zip(TORCHRUN, place, strict=False)),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "0",
    }.items():
        monkeypatch.setenv(name, value)
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
