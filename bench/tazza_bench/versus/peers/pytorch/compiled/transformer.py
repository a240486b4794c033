"""The transformer. In training, the compiled passes are followed by the fused AdamW."""

from tazza_bench.versus.peers.pytorch import transformer
from tazza_bench.versus.peers.pytorch.compiled.common import compiled_form
from tazza_bench.versus.peers.pytorch.gpu import on_device
from tazza_bench.versus.peers.task import Forms, Task


def forms(task: Task) -> Forms:
    return on_device(
        task, {"SDPA" if task.scenario.trains else "SDPA, frozen": compiled_form(task, transformer.prepare)}
    )
