"""What the gate and the probe say to each other, as lines of JSON on a socket.

`Setup` is answered by a `Listing`. Then, for each wanted benchmark, `Start` is answered by `Ready`, any number of other
orders by their replies, and `Finish` by an `Ending`. A test that ends early answers any order with its `Ending`.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, TypeVar

TYPE_KEY = "type of message"  # it has spaces, so it is no field's or module's name
NOT_COLLECTED = "the suite does not have it"
SETUP_CACHES = "setup_cache"  # the folder in a side's TMPDIR that keeps what asv's `setup_cache` makes

# What to keep of a last call, for the test to check. A generator that has been run leaves no result, so the test then
# gets that of a further call; or a replay of its values, where there must be no further call.
Keep = Literal["nothing", "result", "replay"]
AsvKind = Literal["time", "timeraw", "peakmem", "mem", "track"]
Sighting = Literal["nothing", "dependent", "changed"]
Profiler = Literal["operators", "tracing", "sampling", "native"]


class Message:
    """A dataclass whose fields are JSON's own types or other messages."""


_TYPES: dict[str, type[Message]] = {}
Reply = TypeVar("Reply", bound=Message)


class Order(Message, Generic[Reply]):
    """A message from the gate, with the type of its reply."""


@dataclass
class Ending(Message):
    """How a test, the collection of a file or the whole process ended."""

    outcome: Literal["passed", "skipped", "failed"]
    message: str = ""
    details: str = ""
    is_absent: bool = False  # this process's suite has no benchmark of that name
    is_lost: bool = False  # the process is gone
    usage_error: str = ""  # why the suite's tool refused its arguments
    resident_bytes: int | None = None  # at the peak, where the system tells
    has_children: bool = False  # child processes ran during the test
    has_torch: bool = False  # PyTorch is loaded, and the benchmark does not count its operators itself
    counts: dict[str, int] = field(default_factory=dict)  # exact quantities that the benchmark handed over
    modules: dict[str, str] = field(default_factory=dict)  # the files of those loaded since the last message
    sighting: Sighting = "nothing"  # of what is watched, the most that the test or the suite's imports have touched
    value: float | None = None  # of a benchmark that gives one in place of a time
    unit: str = ""  # of that


@dataclass
class Running(Message):
    """Says which process runs the current test, and how long it may be silent. It answers no order."""

    process: int
    timeout: float | None  # None is the gate's own


@dataclass
class AsvAddress(Message):
    """Where one of asv's benchmarks is."""

    module: str  # within the suite's folder
    attribute: str
    method: str  # if the attribute is a class
    name: str  # asv's own, with the parameters
    index: int  # among the combinations of those
    kind: AsvKind


@dataclass
class AsvSetup(Message):
    """Its paths are from the repository's root."""

    config: str
    folder: str
    left_out: list[str]  # modules that are not to be listed
    variables: dict[str, str]  # of the environment
    timeout: float | None  # for the benchmarks that have none of their own
    forks: bool  # a process for each benchmark
    addresses: dict[str, AsvAddress]  # of the wanted benchmarks


@dataclass
class Description(Message):
    """What asv records of one of its benchmarks, or of a scenario's case."""

    benchmark: str  # its name, without the parameters
    labels: list[str]  # of this case's parameters
    param_names: list[str]
    version: str | None  # if it declares one
    unit: str
    counts_tensors: bool = False  # it is a scenario that runs on the engine


@dataclass
class Listed(Message):
    file: str
    fingerprint: str  # the same for a benchmark that was only renamed or moved
    asv: AsvAddress | None = None
    description: Description | None = None  # a plain test has none


@dataclass
class Searched(Message):
    """Where pytest looked and what it saw, to explain why a benchmark is not listed."""

    paths: list[str] = field(default_factory=list)  # from the folder that it ran in
    file_patterns: list[str] = field(default_factory=list)
    filters: dict[str, str] = field(default_factory=dict)  # the expressions of `-k` and `-m`
    files: list[str] = field(default_factory=list)  # that it collected
    tests: int = 0
    deselected_tests: int = 0
    deselected_benchmarks: int = 0
    bystanders: list[str] = field(default_factory=list)  # plain tests under a marker that is meant for others


@dataclass
class Listing(Message):
    """The benchmarks of a suite, by their ids and in its order."""

    benchmarks: dict[str, Listed] = field(default_factory=dict)
    uncollected: dict[str, Ending] = field(default_factory=dict)  # by file
    unseen_models: Literal["", "outside the paths", "inside the paths"] = ""  # if no name or mark deselects them
    modules: dict[str, str] = field(default_factory=dict)
    searched: Searched | None = None


@dataclass
class Watch(Message):
    """What a survey looks out for. Functions are given as their names, by the last part of their file's path."""

    changed: dict[str, list[str]]
    dependent: dict[str, list[str]]  # these use something that has changed
    files: list[str]  # changed ones, from the repository's root, that a test may open


@dataclass
class Setup(Order[Listing]):
    format: str  # a key of `formats.ADAPTERS`
    arguments: list[str]  # for the suite's tool
    wanted: list[str] | None  # the benchmarks to run, in order. None asks only for the list of all
    skip_missing_paths: bool  # an argument may name a file that only the other side has
    root: str  # of the exported repository
    project: str
    paths: list[str]  # searched first for imports
    log: str  # the file that holds this process's output
    stacks: str  # the file to which it appends its threads' stacks on SIGURG
    caches: dict[str, str]  # the variables that lead compilers to this side's caches
    timeout: float  # after so many seconds without a reply, the gate takes this process to have hung
    seed: int | None  # for the suite's random inputs
    models: list[str]  # the paths of those that the project lists
    watch: Watch | None = None  # watching slows the code, so such a process is not timed
    asv: AsvSetup | None = None


@dataclass
class Counts(Message):
    """The calls that a suite asks for, as `benchmark.pedantic` does."""

    rounds: int
    calls: int  # in each round
    warm_up_rounds: int


@dataclass
class Limits(Message):
    """How long the suite's own tool goes on calling, where the suite leaves the count to it."""

    seconds: float = 1.0
    least_rounds: int = 5
    warm_up_calls: int = 0  # at most: a warm-up, too, ends after `seconds`
    is_warm: bool = False  # the suite has made its warm-up calls itself
    may_run_once: bool = False  # the suite's tool may make a single call, so a test need not bear more


@dataclass
class Ready(Message):
    asked: Counts | Limits
    has_setup: bool  # or a teardown, so a round can hold only one call
    uses_gpu: bool


@dataclass
class Start(Order[Ready]):
    """Run the next test up to where it hands over its call."""

    is_checked: bool = False  # the test has passed in an earlier pair, so it may leave out a dear check


@dataclass
class Finish(Order[Ending]):
    """Give the test its result, and let it end."""


@dataclass
class Placed(Message):
    succeeded: bool


@dataclass
class Place(Order[Placed]):
    """Move the calling thread to a core and the other threads off it. Without a core, free them all."""

    core: int | None
    hold: bool  # keep it there


@dataclass
class Timing(Message):
    seconds: list[float]  # of each round
    elapsed: float  # with setups and teardowns
    lost: float  # of that, to other programs or to a virtual machine's host
    uses_gpu: bool
    uses_up_result: bool = False  # the calls return something like a generator, which the probe runs to its end
    has_compiled: bool = False  # torch.compile was at work in the calls


@dataclass
class Time(Order[Timing]):
    calls: int  # in each round
    rounds: int
    keep: Keep = "nothing"


@dataclass
class ThreadUse(Message):
    """Who did the work of some calls. Shares are of the elapsed time."""

    elapsed: float
    own_share: float  # of the calling thread
    helpers: int  # busy threads that outlive the calls
    transient_share: float  # of threads and processes that came and went


@dataclass
class WatchThreads(Order[ThreadUse]):
    calls: int
    rounds: int


@dataclass
class Counted(Message):
    """What some calls did with PyTorch. Without `devices`, they did nothing with it or met an obstacle."""

    counts: dict[str, int] = field(default_factory=dict)  # those that were the same in each call
    peak_bytes: int = 0  # of the tensors that the calls hold, use or make
    made_bytes: int = 0  # the peak of those that they make
    kept_bytes: int = 0  # by which each call adds to those
    devices: list[str] = field(default_factory=list)
    threads: int = 0
    version: str = ""
    obstacle: str = ""  # why nothing could be counted


@dataclass
class Peaks(Message):
    allocated_bytes: int
    gpu_bytes: int
    child_bytes: int  # resident in the largest child process that has ended, or 0 where the system cannot tell
    counted: Counted = field(default_factory=Counted)


@dataclass
class Trace(Order[Peaks]):
    calls: int
    allocations: bool  # trace those too, which can make a call ten times slower
    counted_calls: int | None = None  # further ones, for PyTorch's counts. With 0, the traced ones serve for both


@dataclass
class Part(Message):
    """A function in one stack of callers, or an operator."""

    file: str
    name: str
    seconds: float  # in itself, for each call of the benchmark
    caller: int | None = None  # a function's, as the index of an earlier part
    calls: float = 0  # of a traced function, for each call of the benchmark
    events: float = 0  # likewise, the calls and returns that tracing noted in it


@dataclass
class Parts(Message):
    parts: list[Part]
    failure: str = ""  # why this profiler gave none
    event_seconds: float = 0  # that tracing adds with each event


@dataclass
class Profile(Order[Parts]):
    calls: int
    rounds: int
    by: Profiler = "operators"
    program: str = ""  # py-spy, for native frames


class Site(NamedTuple):
    """Where a call that uses PyTorch spends time: in an operator or else in Python, inside a module or outside all."""

    phase: Literal["forward", "backward", "recomputed", "optimizer", "data"] = "forward"
    root: str = ""  # the class of the outermost module, or of the optimizer, or "DataLoader"
    path: str = ""  # of the module, from its root
    kind: str = ""  # the module's class
    file: str = ""
    function: str = ""  # the innermost one inside the module that is not torch's or Python's
    operator: str = ""  # the outermost one. In the backward pass, the one whose gradient is computed
    has_autograd: bool = False  # it was on, whether or not any input needed a gradient
    is_compiled: bool = False  # under `torch.compile`
    device: Literal["", "gpu", "wait"] = ""  # the time is a GPU's own, or that of waiting for one


class GraphBreak(NamedTuple):
    site: Site
    line: int  # or 0 where Dynamo has given the whole function up


@dataclass
class TorchPart(Message):
    """Its figures are for each call of the benchmark."""

    site: Site
    calls: float
    seconds: dict[str, float]  # by the innermost operator or library function. The site's own is under ""
    shapes: list[list[int]]  # of the inputs of the operator's largest call
    dtype: str
    flops: float = 0  # of the products, convolutions and attention that have a formula

    def __post_init__(self) -> None:
        self.site = Site(*self.site)  # JSON has only lists


@dataclass
class TorchParts(Message):
    parts: list[TorchPart]  # in the order in which they first ran
    breaks: list[GraphBreak]

    def __post_init__(self) -> None:
        self.breaks = [GraphBreak(Site(*site), line) for site, line in self.breaks]


@dataclass
class ProfileTorch(Order[TorchParts]):
    calls: int
    rounds: int


@dataclass
class Holder(Message):
    """The tensors of one site in one call."""

    site: Site
    peak_bytes: int  # of those that it made, alive at the call's peak
    left_bytes: int  # and at its end
    older_bytes: int  # of those from before the call that it is the first to use

    def __post_init__(self) -> None:
        self.site = Site(*self.site)


@dataclass
class Holders(Message):
    holders: list[Holder]


@dataclass
class FindHolders(Order[Holders]):
    pass


_TYPES.update((kind.__name__, kind) for kind in (*Message.__subclasses__(), *Order.__subclasses__()))


def encode(message: Message) -> bytes:
    return json.dumps(message, default=lambda each: {TYPE_KEY: type(each).__name__, **vars(each)}).encode() + b"\n"


def decode(line: bytes) -> Message:
    def typed(fields: dict[str, Any]) -> object:
        return _TYPES[fields.pop(TYPE_KEY)](**fields) if TYPE_KEY in fields else fields

    message: Message = json.loads(line, object_hook=typed)
    return message
