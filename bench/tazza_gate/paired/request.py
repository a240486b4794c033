"""What a gate is asked to do, and which commits and suites that selects."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tazza_gate.checkout import formats, prepare
from tazza_gate.checkout.side import Side
from tazza_gate.paired import nothing_selected
from tazza_gate.paired.pairs import Both, PairFactory
from tazza_gate.paired.routes import Routes
from tazza_gate.probe.messages import Listing
from tazza_gate.result import Origin
from tazza_gate.settings import FILE, GateSettings, read_models
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.git import Repository

UNSEEN_MODELS = {
    "inside the paths": "pytest does not load tazza's plugin in time; add `-p tazza_bench.plugin` to its `addopts`",
    "outside the paths": "the paths in `pytest_args` leave them out; add pyproject.toml there",
}

Tell = Callable[[str], None]


@dataclass(frozen=True)
class Request:
    folder: Path
    base: str | None = None
    head: str | None = None  # by default the work tree
    base_python: str | None = None
    head_python: str | None = None
    pytest_args: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)  # fields of GateSettings, which override the project's
    device: str | None = None  # for the suite's own --device, so that a suite without one refuses it
    only: Collection[str] = ()  # exact ids; the other benchmarks that pytest selects are left out
    variables: Mapping[str, str] = field(default_factory=dict)  # of the environment, on both sides
    asv_config: Path | None = None  # in the work tree. It stands for all of either side's own
    fixed_versions: Collection[str] = ()  # distributions that stay as installed, whatever a side asks for
    shard: tuple[int, int] | None = None  # its number, from 1, and how many there are
    is_full: bool = False  # give each benchmark a full trial, whatever changed
    is_pass_or_fail: bool = False  # one regression settles the matter, unlike in a bisection or a night

    def head_origin(self, repository: Repository) -> Origin:
        if self.head is None:
            return Origin(prepare.WORK_TREE, repository.commit("HEAD"), has_edits=repository.has_edits())
        return _origin(repository, self.head, repository.commit(self.head))

    def origins(self, repository: Repository) -> Both[Origin]:
        head = self.head_origin(repository)
        if self.base is not None:
            return Both(_origin(repository, self.base, repository.commit(self.base)), head)
        if self.base_python != self.head_python:
            return Both(head, head)
        branch, commit = repository.fork_point(str(head.commit))
        return Both(_origin(repository, f"merge base with {branch}", commit), head)

    def routes(self, sides: Both[Side], chosen: GateSettings, warnings: list[str]) -> Routes:
        """Find the exported sides' suites, and give each side an interpreter that can run them."""
        for side in sides:
            side.asv_config, side.fixed_versions = self.asv_config, self.fixed_versions
        routes = Routes.of(formats.find(*sides, chosen, warnings), self.pytest_args, sides)
        if routes.suites.has_pytest:
            prepare.require_pytest(sides.base, self.base_python, sides)
            prepare.require_pytest(sides.head, self.head_python, sides)
        elif self.device:
            raise BadInput("--device is an option for pytest, and only asv's benchmarks are selected; leave it out")
        warnings += sorted({side.python.notice for side in sides if side.python.notice})
        return routes

    def factory(self, sides: Both[Side], routes: Routes, chosen: GateSettings) -> PairFactory:
        device = [f"--device={self.device}"] if self.device else []
        arguments = [*(self.pytest_args or chosen.pytest_args), *device]
        models = [] if self.only else _listed_models(sides.head)
        uses_gpu = (self.device or "").lower().startswith("cuda")  # so that the first pair, too, takes turns
        return PairFactory(sides, arguments, chosen.timeout, routes, uses_gpu=uses_gpu, models=models)

    def unseen_models(self, head: Listing) -> Iterator[str]:
        """The error for a listing that lacks the project's models, if it does."""
        # Paths on the command line are a choice for one run. Those in the settings would leave models out for good.
        if head.unseen_models == "inside the paths" or (head.unseen_models and not self.pytest_args):
            problem = f"the models that {FILE} lists were not collected: {UNSEEN_MODELS[head.unseen_models]}"
            yield f"{problem}. To gate without them, give pytest `-k 'not test_inference'`"

    def explain_nothing(self, factory: PairFactory, head: Listing) -> str:
        """The error for a listing of which nothing is selected."""
        pythons = {"--base-python": self.base_python, "--head-python": self.head_python}
        if self.base_python == self.head_python:
            pythons = {"--python": self.head_python}
        flags = [word for flag, python in pythons.items() if python for word in (flag, python)]
        command = ["tazza", "gate", *filter(None, (self.base, self.head)), *flags]
        asv_folders = [suite.folder for suite in factory.routes.suites.asv]
        return nothing_selected.explain(factory.sides.head, head, command, factory.arguments, asv_folders)


def _origin(repository: Repository, label: str, commit: str) -> Origin:
    return Origin(label, commit, repository.subject(commit))


def _listed_models(side: Side) -> list[str]:
    """The paths of the models that a pull request is to be gated on."""
    try:
        return [model.path for model in read_models(side.project / FILE) if model.size == "pr"]
    except BadInput as error:
        raise Broken(f"{side.name}'s {FILE}: {error}") from None
