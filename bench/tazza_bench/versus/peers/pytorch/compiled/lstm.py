"""The LSTM and its loss."""

from tazza_bench.versus.peers.pytorch import lstm
from tazza_bench.versus.peers.pytorch.compiled.common import compiled_form
from tazza_bench.versus.peers.pytorch.gpu import on_device
from tazza_bench.versus.peers.task import Forms, Task

MAX_UNROLLED_CELLS = 64  # each takes about a second to compile


def forms(task: Task) -> Forms:
    found = {"nn.LSTM, with the loss compiled": compiled_form(task, lstm.layered)}
    if sum(task.scenario.lengths) * task.scenario.num_layers <= MAX_UNROLLED_CELLS:
        found["unrolled cells"] = compiled_form(task, lstm.unrolled)
    return on_device(task, found)
