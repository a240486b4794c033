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
from tazza_bench.running.ranks.job import LONG_STAGE, Job, Place
from tazza_bench.running.ranks.launcher import on_loopback
from tazza_bench.running.ranks.rank import Rank, own_target
from tazza_bench.running.ranks.watch import Watch
from tazza_gate.system.errors import BadInput, Broken

EXPECTED = (BadInput, WrongResult, Broken, MemoryError, BrokenPipeError)


def serve(job: Job, place: Place) -> NoReturn:
    watch = Watch(place, functools.partial(_leave, place))
    try:
        _work(job, place, watch)
        sys.stdout.flush()
    except EXPECTED as error:
        watch.end(error)
    except Exception:
        traceback.print_exc()
        watch.end(Broken(f"rank {place.rank} met a bug in tazza; please report it with the lines above"))
    _exit(0)


def _work(job: Job, place: Place, watch: Watch) -> None:
    import tazza
    from tazza.errors import RankError

    _configure_torch(place)
    watch.allow("starting all the ranks", LONG_STAGE * job.timeout_seconds)
    try:
        target = own_target(job.target, place)
        from tazza.backends.pytorch.group import Group

        file = place.folder and place.folder / "store"
        group = Group(place.rank, place.ranks, target.device, 2 * LONG_STAGE * job.timeout_seconds, file)
        watch.attend(group)
        job.work(Rank(job, target, group, watch))
    except RankError as error:
        watch.blame(f"rank {place.rank} {error}")
    except tazza.TazzaError as error:
        raise BadInput(str(error)) from None


def _configure_torch(place: Place) -> None:
    """Before it is imported."""
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"  # it would abort the process before the watch could say why
    os.environ["TORCH_NCCL_BLOCKING_WAIT"] = "0"  # a wait on the host would break a graph's capture
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # the warning of a lost store holds a stack trace
    if place.local_ranks == place.ranks:
        os.environ.update({**on_loopback(), **os.environ})


def _leave(place: Place, error: BaseException) -> NoReturn:
    """Our launcher reports the error of one rank for all. Under torchrun, each speaks for itself."""
    from tazza_bench.cli import failed
    from tazza_bench.cli.parsing import BROKEN

    code = BROKEN
    try:
        if not place.folder:
            code = failed(error)
        elif os.getppid() == place.launcher:
            (place.folder / f"failure{place.rank}").write_bytes(pickle.dumps(error))
        else:
            shutil.rmtree(place.folder, ignore_errors=True)
            if not place.rank:
                failed(Broken("the launcher has gone, so its ranks end"))
    finally:
        _exit(code)


def _exit(code: int) -> NoReturn:
    """Without tearing down the process groups, which can hang: with a rank gone, or once a CUDA graph holds NCCL."""
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    os._exit(code)
