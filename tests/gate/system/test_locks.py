import contextlib
import subprocess
import sys

import pytest

from tazza_gate.system.locks import locked, locked_at_once


@pytest.mark.parametrize("first_shared", [False, True])
@pytest.mark.parametrize("second_shared", [False, True])
def test_only_shared_locks_are_held_together(tmp_path, first_shared, second_shared):
    path = tmp_path / "lock"
    outcome = contextlib.nullcontext() if first_shared and second_shared else pytest.raises(BlockingIOError)
    with locked(path, shared=first_shared), outcome, locked_at_once(path, shared=second_shared):
        pass
    with locked(path, before_waiting=lambda: pytest.fail("the lock was not released")):
        pass


def test_a_wait_is_reported_and_ends_with_the_death_of_the_holder(tmp_path):
    path, waits = tmp_path / "lock", []
    program = (
        "import pathlib, sys; from tazza_gate.system.locks import locked\n"
        "with locked(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        with locked(path, before_waiting=lambda: waits.append(holder.kill())):
            assert len(waits) == 1
