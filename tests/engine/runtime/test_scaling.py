"""Building and compiling ten times the net takes about ten times the work. Calls are counted, so no clock is read."""

import cProfile

import pytest

from tazza_bench.core.target import Target
from tazza_bench.scenarios.fc import FullyConnected
from tazza_bench.scenarios.lstm import LSTM

SIZED = {
    "depth": lambda n: FullyConnected("train", 3 * n, 8, 2, 3, optimizer="adam", proto_type="pool"),
    "devices": lambda n: FullyConnected("train", 1, 8, 2, 3, num_gpus=4 * n),
    "unrolled steps": lambda n: LSTM("static", 8, 4, 2, 4 * n, fixed_shape=True, memory_optimization=True),
    "steps of a loop": lambda n: LSTM("own", 8, 4, 2, 20 * n, fixed_shape=True, rnn_executor=True),
    "layers in a loop": lambda n: LSTM("own", 8, 4, 2, 2, 3 * n, fixed_shape=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("size", SIZED)
def test_work_and_memory_grow_linearly(size):
    def cost(n):
        SIZED[size](n).workload(Target())  # loads the kernels
        profile = cProfile.Profile()
        workload = profile.runcall(SIZED[size](n).workload, Target())
        return sum(each.callcount for each in profile.getstats()), workload.peak_bytes

    (calls, peak_bytes), (more_calls, more_bytes) = cost(1), cost(10)
    assert more_calls < 11.5 * calls
    assert more_bytes < 11.5 * peak_bytes
