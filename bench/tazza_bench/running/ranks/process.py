"""The life of a rank's process, under either launcher."""

import contextlib
import functools
import os
import pickle
import shutil
import sys
import traceback
from typing import NoReturn

from tazza_bench.core.checks import WrongResult
from tazza_bench.running.ranks.job import Job
from tazza_bench.running.ranks.launcher import on_loopback
from tazza_bench.running.ranks.monitor import Monitor
from tazza_bench.running.ranks.rank import Rank, own_target
from tazza_bench.running.ranks.settings import LONG_STAGE, Position
from tazza_gate.system.errors import BadInput, Broken

FAILED = 3  # the exit code of a broken run; 1 would mean a regression
EXPECTED = (BadInput, WrongResult, Broken, MemoryError, BrokenPipeError)


def run_rank(job: Job, position: Position) -> NoReturn:
    """Do the job as the rank at `position`, and end the process."""
    monitor = Monitor(position, functools.partial(_end_with_error, job, position))
    try:
        _work(job, position, monitor)
        sys.stdout.flush()
    except EXPECTED as error:
        monitor.end(error)
    except Exception:
        traceback.print_exc()
        monitor.end(Broken(f"rank {position.rank} met a bug in tazza; please report it with the lines above"))
    _exit(0)


def _work(job: Job, position: Position, monitor: Monitor) -> None:
    import tazza
    from tazza.errors import RankError

    _configure_torch(position)
    monitor.start_stage("starting all the ranks", LONG_STAGE * job.settings.timeout_seconds)
    try:
        target = own_target(job.settings.target, position)
        from tazza.backends.pytorch.group import Group

        file = position.folder and position.folder / "store"
        group = Group(position.rank, position.ranks, target.device, 2 * LONG_STAGE * job.settings.timeout_seconds, file)
        monitor.answer_for(group)
        job.work(Rank(job.settings, target, group, monitor))
    except RankError as error:
        monitor.end_with_cause(f"rank {position.rank} {error}")
    except tazza.TazzaError as error:
        raise BadInput(str(error)) from None


def _configure_torch(position: Position) -> None:
    """Set the variables that torch reads when it is imported."""
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"  # it would abort the process before the monitor could say why
    os.environ["TORCH_NCCL_BLOCKING_WAIT"] = "0"  # a wait on the host would break a graph's capture
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # the warning of a lost store holds a stack trace
    if position.local_ranks == position.ranks:
        os.environ.update({**on_loopback(), **os.environ})


def _end_with_error(job: Job, position: Position, error: BaseException) -> NoReturn:
    """Hand the error to our launcher, which reports one for all the ranks, or else report it here. Then exit."""
    code = FAILED
    try:
        if not position.folder:
            code = job.report_error(error)
        elif os.getppid() == position.launcher:
            (position.folder / f"failure{position.rank}").write_bytes(pickle.dumps(error))
        else:
            shutil.rmtree(position.folder, ignore_errors=True)
            if not position.rank:
                job.report_error(Broken("the launcher has gone, so its ranks end"))
    finally:
        _exit(code)


def _exit(code: int) -> NoReturn:
    """Exit without tearing down the process groups, which can hang with a rank gone or once a CUDA graph holds NCCL."""
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    os._exit(code)
