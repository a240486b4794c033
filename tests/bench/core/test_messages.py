"""One line stands for all the kernels that the engine compiles."""

import contextlib
import logging

import pytest

from tazza_bench.core.messages import BELOW, COMPILING, ERASE, NOTICE, EngineMessages


def shown(is_terminal):
    """What is written for two kernels, a warning, and a third kernel that Ctrl-C cuts short."""
    written, log = [], logging.getLogger(COMPILING)
    with contextlib.suppress(KeyboardInterrupt), EngineMessages(written.append, lambda: is_terminal, "{}\n").shown():
        for name in ("gemm", "pack"):
            log.info("compiling kernel %s", name)
            log.debug("compiled kernel %s", name)
        log.warning("no room")
        log.info("compiling kernel softmax")
        raise KeyboardInterrupt
    log.warning("after the end")
    return written


@pytest.mark.parametrize(("is_terminal", "kind"), [(False, "xterm"), (True, "dumb")])
def test_a_log_gets_one_plain_line(is_terminal, kind, monkeypatch):
    monkeypatch.setenv("TERM", kind)
    assert shown(is_terminal) == [f"{NOTICE}\n", "no room\n"]


def test_a_terminal_counts_the_kernels_on_a_line_that_is_erased_before_anything_else(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    first, second, third = (BELOW.format(f"tazza: {NOTICE}: {count} so far") for count in (1, 2, 3))
    assert shown(is_terminal=True) == [first, ERASE, second, ERASE, "no room\n", third, ERASE]
