"""What two real ranks do for tests/bench/running/test_ranks.py. It is one job, since each rank must import torch."""

import os
import pickle
import signal
import time

import numpy as np

import tazza
from support.golden import Case
from support.nets import EXECUTORS
from support.rank_nets import Training, stack
from tazza import nn
from tazza_bench.cli.run_output import Printer
from tazza_bench.core.checks import WrongResult
from tazza_bench.running.ranks import training
from tazza_bench.scenarios import FullyConnected, ResNetTrain

GOLDEN = ("parallel_2_sgd", "parallel_2_convnet")
SEEDS = range(6)


def work(folder, rank):
    """Leaves each rank's findings in `folder`, and ends with rank 1 killed in the middle of training."""
    import psutil

    rank.begin("the exercises", long=True)
    found = {(name, how): Case(name, rank.number).replay("pytorch", how) for name in GOLDEN for how in EXECUTORS}
    found |= {seed: Training(seed, 2).as_rank(rank.number, "pytorch") for seed in SEEDS}
    found |= {"events": events(rank), "drift": objection(rank, drift), "silence": objection(rank, silence)}
    found["excess"] = objection(rank, excess)
    sockets = psutil.Process().net_connections()
    found |= {"pid": os.getpid(), "hosts": {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}}
    training.work(ResNetTrain(2, 33, 2, iterations=1, warmup_iterations=0), None, Printer(folder / "resnet.json"), rank)
    (folder / f"found{rank.number}").write_bytes(pickle.dumps(found))
    rank.meet()

    program = stack_program(rank)
    program.run()
    if rank.number == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    program.run()


def stack_program(rank):
    net = nn.data_parallel_rank(stack(), nn.SGD(0.1), rank.number, 2, bucket_bytes=0)
    program = tazza.Workspace("pytorch").compile(net)
    program.feed(x=np.ones((4, 32)))
    return program


def events(rank):
    """The order of one step's events, where overlap is forced in both directions.

    Rank 1 holds back its first bucket until rank 0 has sent its own and computed a further gradient, so a start that
    blocked would hang. Rank 0 then stays there until that bucket is complete, so a lazy one would hang as well.
    """
    from tazza.backends.pytorch.calls import Call
    from tazza.backends.pytorch.kernels.collectives import traffic

    program, plain, order = stack_program(rank), Call.__call__, []

    def watched(call):
        label = "product" if call.node.flops else call.op.label
        if rank.number == 1 and label == "StartAllReduce" and label not in order:
            rank.meet()
        plain(call)
        order.append(label)
        if rank.number == 0 and label == "product" and traffic.in_flight and "in flight" not in order:
            first = next(iter(traffic.in_flight.values()))
            order.append("complete" if first.is_completed() else "in flight")
            rank.meet()
            while not first.is_completed():
                time.sleep(0.001)
            order.append("complete")

    Call.__call__ = watched
    program.run()
    Call.__call__ = plain
    return order


def objection(rank, fault):
    """What `fc`'s check says after the fault."""
    workload = FullyConnected(layer=1, node=8, num_gpus=2).prepare_replicas(
        rank.target, np.random.default_rng(rank.number), rank
    )
    workload.step()
    try:
        fault(rank, workload)
    except WrongResult as error:
        return str(error)


def drift(rank, workload):
    with patched_all_reduce(lambda plain, x: plain(x.clone(), async_op=True)):
        workload.step()
    workload.verify()


def silence(rank, workload):
    """The ranks stay identical, but only rank 0's gradients count."""
    with patched_all_reduce(lambda plain, x: plain(x.mul_(2 - 2 * rank.number), async_op=True)):
        workload.verify()


def excess(rank, workload):
    """Rank 1's gradients are 2% too large."""
    with patched_all_reduce(lambda plain, x: plain(x.mul_(1 + 0.02 * rank.number), async_op=True)):
        workload.verify()


def patched_all_reduce(instead):
    from unittest import mock

    import torch.distributed as dist

    plain = dist.all_reduce
    return mock.patch.object(
        dist, "all_reduce", lambda x, async_op=False, **more: instead(plain, x) if async_op else plain(x, **more)
    )
