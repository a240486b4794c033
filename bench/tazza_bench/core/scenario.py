"""What a scenario is. Its fields become flags and case names; it touches the engine only inside `prepare`."""

import dataclasses
import typing
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from tazza_bench.core.checks import TOLERANCE, WrongResult
from tazza_bench.core.target import SEED, Target
from tazza_gate.system.errors import BadInput

if TYPE_CHECKING:
    from numpy.random import Generator

    import tazza

Size = Literal["smoke", "pr", "nightly"]
SIZES: tuple[Size, ...] = typing.get_args(Size)


class PeerInputs(NamedTuple):
    """What a peer needs to do the same work."""

    workspace: "tazza.Workspace"
    net: "tazza.Net"
    batches: Sequence[tuple["tazza.Program", Mapping[str, Any]]]  # each with its arrays, in the order of the steps


class TimedPeer(NamedTuple):
    """A library that is timed in the engine's place, as a saved result describes it."""

    name: str
    version: str | None
    form: str
    failed_forms: Mapping[str, str]  # each with its error


class NodeTime(NamedTuple):
    """One run of a node, as a runtime's own profiler saw it."""

    layers: tuple[str, ...]
    type: str
    start_seconds: float  # from the start of the step
    seconds: float
    bytes: int
    input_shapes: tuple[tuple[int, ...], ...]
    output_shapes: tuple[tuple[int, ...], ...]


class Runtime(NamedTuple):
    """A library that runs a model's file by itself."""

    name: str
    version: str
    profile: Callable[[], Sequence[NodeTime]]  # of one warm step


class Framework(NamedTuple):
    """The library that a project's own step computes with."""

    name: str
    version: str
    device: str
    threads: int | None = None  # JAX does not tell


@dataclass(frozen=True)
class Workload:
    """A scenario, ready to time. Every call of `step` does the same work: `items` of `unit`, and `flops`."""

    step: Callable[[], object]
    check: Callable[[], None] | None  # raises WrongResult; a project's own scenario may have none
    items: int
    unit: str
    peak_bytes: int | None  # None for a plain callable, unless `frameworks.counted` finds that it uses PyTorch
    flops: int = 0
    threads: int = 1
    batches: int = 1  # in a step
    programs: Sequence["tazza.Program"] = ()
    loss: Callable[[], float] | None = None  # of the last step, if it is worth watching
    peer_inputs: PeerInputs | None = None
    peer: TimedPeer | None = None  # if another library runs in the engine's place
    runtime: Runtime | None = None  # then there are no programs, and no FLOPs or peak bytes are known
    framework: Framework | None = None

    @property
    def known_threads(self) -> int | None:
        """None where a plain callable may use any number."""
        if self.framework:
            return self.framework.threads
        return self.threads if self.runtime or self.peak_bytes is not None else None

    def counts(self) -> dict[str, int]:
        """The exact quantities of a step."""
        if not self.programs:
            flops = {"FLOPs": self.flops} if self.flops else {}
            return {self.unit: self.items, **flops}  # its peak bytes are measured, and vary a little
        operators = sum(sum(program.operators.values()) for program in self.programs)
        return {"operators": operators, "FLOPs": self.flops, "peak bytes": self.peak_bytes or 0}

    def operator_seconds(self) -> dict[str, float]:
        """Run a step's programs, and give the time spent in each kind of operator. A runtime's are by layer too."""
        seconds: dict[str, float] = defaultdict(float)
        for node in self.runtime.profile() if self.runtime else ():
            seconds[f"{node.layers[0]}: {node.type}"] += node.seconds
        for program in self.programs:
            for event in program.profile()[0]:
                seconds[event.operator] += event.end_seconds - event.start_seconds
        return seconds

    @property
    def fallbacks(self) -> list[str]:
        return sorted({name for program in self.programs for name in program.fallbacks})

    def verify(self) -> None:
        """Raise WrongResult if an operator fell back to NumPy, or the result is wrong."""
        self.refuse_fallbacks()
        self.check_result()

    def refuse_fallbacks(self) -> None:
        if self.fallbacks:
            raise WrongResult(f"the backend has no kernel for {', '.join(self.fallbacks)}, so NumPy was timed instead")

    def check_result(self) -> None:
        """Run the check, on one thread: idle BLAS threads spin for a while, and would disturb the next timing."""
        from threadpoolctl import threadpool_limits

        if self.check:
            with threadpool_limits(1):
                self.check()


class RunLength(NamedTuple):
    """How long `tazza run` runs, in steps."""

    warmup: int
    timed: int
    report_every: int
    calls: int = 1  # of a quick step, which are timed together and count as one above

    @classmethod
    def of_batches(cls, batches: int, report_every: int, workload: Workload) -> "RunLength":
        """Round a number of batches to whole steps. The first batch warms up, as in Caffe2's scripts."""
        return cls(1, max(round((batches - 1) / workload.batches), 1), max(report_every // workload.batches, 1))


def flag(default: Any, help: str, *, short: str | None = None, least: float = 1, most: float = 2**31 - 1) -> Any:
    """A field of a scenario. Numbers must lie between `least` and `most`.

    In a case's name, the value follows `short`. A field without `short` stays out of the name, and out of the suite.
    """
    return dataclasses.field(default=default, metadata={"help": help, "short": short, "least": least, "most": most})


class Variant(NamedTuple):
    """The dashboard sets cases side by side if they have the same `settings`."""

    name: str
    settings: str


class Flag(NamedTuple):
    """A scenario's field or a project's parameter, as a flag of the command line."""

    name: str
    type: type
    choices: tuple[str, ...]
    default: Any
    help: str
    short: str | None
    least: float
    most: float


@dataclass(frozen=True)
class Scenario:
    """A workload with flags. A subclass is a scenario, and an instance is one of its cases.

    A subclass must have `name`, `revision`, `chosen`, `prepare` and `run_length`. The rest is optional.
    """

    name: ClassVar[str]
    revision: ClassVar[int]  # raise it when the timed work changes: saved timings are then no longer comparable
    always_named: ClassVar[int] = 1  # how many of the first fields a case's name shows even at their defaults
    aliases: ClassVar[Mapping[str, str]] = {}  # other words for a choice
    origin: ClassVar[str | None] = None  # the file of a project's own scenario, from the project's folder
    follows_target: ClassVar[bool] = True  # whether the backend, the device and the threads reach its work
    is_slow: ClassVar[bool] = False  # xdist's workers start with such cases, so that they finish close together
    takes_project_models: ClassVar[bool] = False  # whether the models in a pyproject.toml are further cases of it
    # For each peer that can run it, the module with that code, in the peer's package under versus/peers.
    peers: ClassVar[Mapping[str, str]] = {}
    random_outputs: ClassVar[tuple[str, ...]] = ()  # drawn anew for each batch; peers get them among their inputs

    def __post_init__(self) -> None:
        for each in self.flags():
            value = getattr(self, each.name)
            if each.choices and value is not None:
                if value not in each.choices:
                    raise BadInput(
                        f"--{each.name} cannot be {value!r}; choose from {', '.join(filter(None, each.choices))}"
                    )
                object.__setattr__(self, each.name, self.aliases.get(value, value))
            elif each.type in (int, float) and value is not None and not each.least <= value <= each.most:
                raise BadInput(f"--{each.name} must be between {each.least:,} and {each.most:,}, not {value:,}")

    @classmethod
    def flags(cls) -> Iterator[Flag]:
        for field in dataclasses.fields(cls):
            kind: Any = field.type
            if type(None) in typing.get_args(kind):
                kind = typing.get_args(kind)[0]
            choices = typing.get_args(kind)
            yield Flag(field.name, str if choices else kind, choices, field.default, **field.metadata)

    @classmethod
    def cases(cls, size: Size) -> list[Self]:
        """The cases that a run of this size has: those `chosen` for it, and at night also those for pull requests."""
        return list(dict.fromkeys(cls.chosen(size) + (cls.chosen("pr") if size == "nightly" else [])))

    @classmethod
    def chosen(cls, size: Size) -> list[Self]:
        """Override this to list the cases of one size. The case with every default must be among the nightly's."""
        raise NotImplementedError

    @classmethod
    def versus_cases(cls) -> Mapping[str, Mapping[str, "Scenario"]]:
        """For each fixed set of `tazza versus` that this scenario is in, its cases by title."""
        return {}

    @classmethod
    def random_cases(cls, random: Random) -> Iterator[tuple[Self, int]]:
        """Draw cases without end for the sweep of `tazza versus`, each with the FLOPs of its forward pass."""
        yield from ()

    @property
    def trains(self) -> bool:
        """Whether a step computes gradients."""
        return False

    @property
    def replica_count(self) -> int:
        return 1

    @property
    def is_pooled(self) -> bool:
        """Whether a step runs on the pool executor."""
        return False

    @property
    def own_runtime(self) -> str | None:
        """The library that runs this case in the engine's place, if the case names one."""
        return None

    @property
    def variants(self) -> Sequence[Variant]:
        """Which way of doing the same work this case is, in each comparison that it takes part in."""
        return ()

    @property
    def params(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @property
    def case_name(self) -> str:
        """The case's name: its first fields, and each other that is not at its default and has an effect."""
        parts, ignored = [], dict(self.ignored_flags())
        for number, each in enumerate(self.flags()):
            value = getattr(self, each.name)
            if (
                each.short is not None
                and each.name not in ignored
                and (value != each.default or number < self.always_named)
            ):
                parts.append(each.short if each.type is bool else f"{each.short}{value}")
        return "-".join(parts)

    def obstacle(self, target: Target) -> str | None:
        """Why one process cannot run this case there. pytest and asv then skip it."""
        return None

    def prepare(self, target: Target, rng: "Generator") -> Workload:
        """Build, compile and feed the work. Only the workload's `step` is timed."""
        raise NotImplementedError

    def workload(self, target: Target) -> Workload:
        """Prepare the case with the fixed seed, so that every run gets the same data."""
        import numpy as np

        return self.prepare(target, np.random.default_rng(SEED))

    def run_length(self, workload: Workload) -> RunLength:
        """How many steps `tazza run` takes."""
        raise NotImplementedError

    def metric(self, workload: Workload, seconds_per_step: float) -> tuple[float, str]:
        """The figure that Caffe2's script printed, and its unit."""
        return workload.items / seconds_per_step, f"{workload.unit}/s"

    def ignored_flags(self) -> Iterator[tuple[str, str]]:
        """The flags that the others leave without effect, each with the circumstance."""
        yield from ()

    def notes(self) -> Iterator[str]:
        """What a reader of the result should know, such as that a flag had no effect."""
        ignored = dict(self.ignored_flags())
        for each in self.flags():
            if each.name in ignored and getattr(self, each.name) != each.default:
                yield f"--{each.name} has no effect {ignored[each.name]}"

    def target_notes(self, target: Target) -> Iterator[str]:
        """Further notes, which depend on the target."""
        yield from ()

    def wants_profile(self) -> bool:
        """Whether its flags ask `tazza run` for a profile as well."""
        return False

    def peer_obstacles(self) -> Mapping[str, str]:
        """The peers that cannot run this case, each with the reason."""
        return {}

    def peer_tolerance(self, name: str) -> float | None:
        """The relative error allowed in a peer's value of this output, or in its change of this parameter.

        None leaves the tensor out of the comparison.
        """
        return TOLERANCE


def batch_count(data_size: int, per_batch: int) -> int:
    """The number of whole batches in the data. There must be two: one to warm up, and one to time."""
    if data_size < 2 * per_batch:
        raise BadInput(
            f"--data_size {data_size:,} gives no batch to time after the warm-up; use at least {2 * per_batch:,}"
        )
    return data_size // per_batch
