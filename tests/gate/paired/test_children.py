"""The peak memory of child processes."""

import os
import subprocess
import sys

import pytest

from tazza_gate.paired.children import ChildWatcher


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_workers_peak_in_one_benchmark_does_not_hide_a_lower_one_in_the_next():
    command = [sys.executable, "-ISuc", "import sys\nfor size in sys.stdin: print(len(b'x' * int(size)))"]
    watcher, peaks = ChildWatcher(os.getpid()), []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as worker:
        for size in (80_000_000, 40_000_000):
            with watcher.watching():
                worker.stdin.write(b"%d\n" % size)
                worker.stdout.readline()
            peaks.append(watcher.peak_bytes())
    assert peaks[0] > 80e6
    assert peaks[1] == pytest.approx(40e6, rel=0.1)
