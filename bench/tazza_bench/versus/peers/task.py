"""What every side is given, and the test that it computed the same as the engine."""

import importlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tazza_bench.core.checks import WrongResult, require_alike, require_close
from tazza_bench.core.scenario import Scenario, Workload
from tazza_bench.versus.peers.registry import Peer

Array = Any
Arrays = Mapping[str, Array]

OPTIMIZER_STATE = ("/momentum", "_moment", "/square_sum", "/mean_square")  # each library scales it in its own way


class Prepared(NamedTuple):
    """One form of one side, ready to time."""

    step: Callable[[], object]
    results: Callable[[], Arrays]  # the last step's outputs, and the parameters that it changed


Form = Callable[[], AbstractContextManager[Prepared]]
Forms = dict[str, Form]


@dataclass(frozen=True)
class Task:
    """A scenario's first weights, its batches, and the results of the engine's first step."""

    scenario: Any  # each of a peer's modules knows the fields of the scenarios that name it
    threads: int
    weights: Arrays
    batches: list[dict[str, Array]]
    per_step: int  # batches
    expected: Arrays
    exported: Any = None  # the net as an ONNX file's bytes, or why there is none
    device: str = "cpu"  # or the GPU on which the peers run
    named_sizes: Mapping[str, int] = field(default_factory=dict)  # the values of those that an ONNX file leaves open

    @property
    def onnx_file(self) -> str | None:
        return onnx_file_of(self.scenario)

    @property
    def is_on_gpu(self) -> bool:
        return self.device != "cpu"

    @classmethod
    def of(
        cls, scenario: Scenario, workload: Workload, export: bool, device: str = "cpu", needs_weights: bool = True
    ) -> "Task":
        """Make the task from a new workload, whose first step it runs. With `export`, it also holds the net as ONNX.

        Without `needs_weights`, it leaves out those of an ONNX file, which a runtime reads itself.
        """
        import tazza
        from tazza.formats import onnx

        assert workload.peer_inputs
        workspace, net, batches = workload.peer_inputs
        file = onnx_file_of(scenario)
        given = [name for name in net.parameters if _is_given_to_peers(name, net) and (needs_weights or not file)]
        weights = {_unprefixed(name): workspace.read(name) for name in given}
        workload.refuse_fallbacks()
        workload.step()
        arrays = []
        for program, batch in batches:
            drawn = {name: program.fetch(name) for name in scenario.random_outputs}
            arrays.append({_unprefixed(name): array for name, array in {**batch, **drawn}.items()})
        exported: Any = None
        sizes = _named_sizes(file, arrays[0]) if export and file else {}
        if export and not file and not net.updates:
            try:
                exported = np.frombuffer(onnx.export(net, weights.__getitem__).SerializeToString(), np.uint8)
            except (tazza.TazzaError, ValueError) as error:
                exported = str(error)
        expected = of_engine(workload).results()
        return cls(scenario, workload.threads, weights, arrays, workload.batches, expected, exported, device, sizes)

    def forms(self, peer: Peer) -> Forms:
        """The ways in which a peer can do this task, by name."""
        loader = [importlib.import_module(peer.runtime).Model] if peer.runtime else []
        found: Forms = importlib.import_module(f"{peer.code}.{peer.module(self.scenario)}").forms(self, *loader)
        return found

    def steps(self, convert: Callable[[dict[str, Array]], Any]) -> Iterator[list[Any]]:
        """Yield the batches of each step without end, after converting each once."""
        batches = list(map(convert, self.batches))
        return itertools.cycle([batches[k : k + self.per_step] for k in range(0, len(batches), self.per_step)])

    def require_agreement(self, who: str, prepared: Prepared) -> None:
        """Run one step of a form, and raise WrongResult unless it gives what the engine's did."""
        prepared.step()
        found = prepared.results()
        try:
            for name in self.expected:
                if name not in found or np.shape(found[name]) != self.expected[name].shape:
                    raise WrongResult(f"{name!r:.80} is missing or has another shape")
                self._compare(name, np.asarray(found[name]))
        except WrongResult as error:
            raise WrongResult(f"{who} and the engine disagree: {error}. `tazza run` checks the engine alone") from None

    def require_finite(self, who: str, prepared: Prepared) -> None:
        """Raise WrongResult if a form has diverged, since arithmetic on infinities and NaN has another speed."""
        for name, array in prepared.results().items():
            if name in self.expected and np.isfinite(self.expected[name]).all() and not np.isfinite(array).all():
                raise WrongResult(f"{name!r:.80} diverged in {who} while it was timed; lower --learning_rate")

    def _compare(self, name: str, found: Array) -> None:
        expected, tolerance = self.expected[name], self.scenario.peer_tolerance(name)
        if tolerance is None:
            return
        if name in self.weights:  # a change is far smaller than a weight, so the change is compared
            before = self.weights[name]
            last_places = 2**-22 * float(abs(before).max()) * before.size**0.5
            require_close(f"the change of {name}", found - before, expected - before, tolerance, last_places)
        else:
            require_alike(f"{name!r:.80}", found, expected, tolerance)


def of_engine(workload: Workload) -> Prepared:
    """The engine's workload as a side of the comparison."""
    assert workload.peer_inputs
    workspace, net, batches = workload.peer_inputs
    program, _ = batches[workload.batches - 1]
    changed = [name for name, x in net.parameters.items() if x in net.updates and x.type.is_float]

    def results() -> Arrays:
        found = {name: program.fetch(name) for name in net.outputs}
        found |= {name: workspace.read(name) for name in changed if _is_given_to_peers(name, net)}
        return {_unprefixed(name): array for name, array in found.items()}

    return Prepared(workload.step, results)


def onnx_file_of(scenario: Scenario) -> str | None:
    """The ONNX file that a case runs. A runtime gets that, and never what the engine has made of it."""
    file: Path | None = getattr(scenario, "file", None)
    return str(file) if file and file.is_file() else None


def _named_sizes(file: str, batch: Arrays) -> dict[str, int]:
    """The values of the sizes that a file's inputs name. A name that stands for several sizes stays open."""
    import onnx

    sizes = defaultdict(set)
    for x in onnx.load(file, "protobuf", load_external_data=False).graph.input:
        for declared, size in zip(x.type.tensor_type.shape.dim, np.shape(batch.get(x.name, 0)), strict=False):
            sizes[declared.dim_param].add(size)
    return {name: min(found) for name, found in sizes.items() if name and len(found) == 1}


def _unprefixed(name: str) -> str:
    return name.removeprefix("replica_0/")


def _is_given_to_peers(parameter: str, net: Any) -> bool:
    return not (net.updates and parameter.endswith(OPTIMIZER_STATE))
