"""A scenario that a project declares with a function."""

import inspect
import numbers
import re
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tazza_bench.core import frameworks, timing
from tazza_bench.core.checks import WrongResult
from tazza_bench.core.scenario import Flag, RunLength, Scenario, Size, Workload
from tazza_bench.core.target import Target
from tazza_bench.project import parameters, tracked
from tazza_bench.scenarios import SCENARIOS
from tazza_gate.history.calibration import is_calibration
from tazza_gate.system.errors import BadInput

if TYPE_CHECKING:
    from numpy.random import Generator

    import tazza

PLUGIN = "tazza_bench.plugin"
RUN_SECONDS = 2.0  # of timing in `tazza run`, since a project's scenario has no flag for its steps
ROUND_SECONDS = 5e-5  # there, a longer step is timed singly, and so has percentiles. The clock adds under 0.5% to it
MOST_FLOPS = 1e24  # more is a slip, or infinite
NO_WORKSPACE = "it takes no `workspace`, so the backend, the device and the threads do not reach it"


@dataclass(frozen=True)
class Step:
    """The work to time: a callable without arguments, or a program that has been fed. A call does `items` of `unit`.

    After the timing, `check` gets the result of one more call, or the program. It fails by raising AssertionError or by
    giving False. `flops` are those of one call. Without them, a program's and PyTorch's are counted.
    """

    run: "Callable[[], object] | tazza.Program"
    _: KW_ONLY
    check: Callable[[Any], object] | None = None
    items: int = 1
    unit: str = "steps"
    flops: float | None = None


@dataclass(frozen=True)
class Declared(Scenario):
    """The base of a project's scenarios. Its parameters are not fields, whose names could hide a scenario's own."""

    values: parameters.Values

    function: ClassVar[Callable[..., Any]]
    file: ClassVar[Path]
    parameter_flags: ClassVar[list[Flag]]
    by_size: ClassVar[dict[Size, list[parameters.Values]]]

    def __post_init__(self) -> None:
        pass

    @classmethod
    def flags(cls) -> Iterator[Flag]:
        return iter(cls.parameter_flags)

    @classmethod
    def chosen(cls, size: Size) -> list[Self]:
        return list(map(cls, cls.by_size[size]))

    @property
    def params(self) -> dict[str, Any]:
        """The parameters for JSON, with infinities and NaN as text, since JSON has no such numbers."""
        return {name: str(value) if str(value) in ("inf", "-inf", "nan") else value for name, value in self.values}

    @property
    def case_name(self) -> str:
        return parameters.case_name(self.values)

    def obstacle(self, target: Target) -> str | None:
        """Skip a plain callable on other backends, where it would be timed again under their name."""
        return None if self.follows_target or target.backend == "cpu" else NO_WORKSPACE

    def target_notes(self, target: Target) -> Iterator[str]:
        if not self.follows_target and (target.backend, target.threads) != ("cpu", 1):
            yield NO_WORKSPACE

    def prepare(self, target: Target, rng: "Generator") -> Workload:
        import tazza

        given = {parameters.WORKSPACE: target.workspace()} if self.follows_target else {}
        made = type(self).function(**dict(self.values), **given)
        step = made if isinstance(made, Step) else Step(made)
        owner = getattr(step.run, "__self__", None) if getattr(step.run, "__name__", "") == "run" else step.run
        program = owner if isinstance(owner, tazza.Program) else None
        run: Any = program.run if program else step.run
        if problem := _step_problem(step, run):
            raise BadInput(f"scenario {self.name}: {problem}")
        run = run if program else frameworks.finishing(run)

        def check() -> None:
            result = run()
            _run_check(step.check, program or result)

        own = Workload(run, check if step.check else None, int(step.items), step.unit, None, round(step.flops or 0))
        if not program:
            return own
        figures = program.peak_bytes, own.flops or program.flops, program.threads
        return Workload(run, own.check, own.items, own.unit, *figures, programs=[program])

    def run_length(self, workload: Workload) -> RunLength:
        def length(step: timing.Step, rounds: int, calls: int) -> RunLength:
            return RunLength(0, rounds, max(rounds // 4, 1), calls)

        return timing.measure(workload.step, timing.Budget(RUN_SECONDS, round_seconds=ROUND_SECONDS), length)


def declare(function: Any, cases: object, nightly: object, revision: object) -> type[Declared]:
    """Check what `@scenario` was given, and make the scenario's class."""
    plain = inspect.unwrap(function)
    if not inspect.isfunction(plain) or not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", plain.__name__):
        raise BadInput("put @scenario above a function whose name starts with a letter and is in ASCII")
    name, module = plain.__name__.removeprefix("test_"), plain.__globals__
    file = Path(module.get("__file__", "")).resolve()
    try:
        _check_name(name, file, module.get(plain.__name__))
        if type(revision) is not int or revision < 1:
            raise BadInput(f"revision must be a whole number from 1, not {revision!r:.40}")
        usual, later = (parameters.lists({} if each is None else each) for each in (cases, nightly))
        flags = parameters.flags(function, usual, later)
        pr, more = parameters.combinations(flags, usual), parameters.combinations(flags, usual | later)
        if len(set(map(parameters.case_name, pr + more))) < len({*pr, *more}):
            raise BadInput("two of its cases would have one name; take the hyphens out of their values")
    except BadInput as error:
        raise BadInput(f"scenario {name}: {error}") from None
    _request_plugin(module)
    members = {
        "__doc__": (inspect.getdoc(function) or "").partition("\n")[0],
        "name": name,
        "revision": revision,
        "function": function,
        "file": file,
        "origin": file.relative_to(tracked.project_root(file.parent)).as_posix(),
        "follows_target": parameters.WORKSPACE in inspect.signature(function).parameters,
        "parameter_flags": flags,
        "by_size": {"smoke": pr[:1], "pr": pr, "nightly": more},
    }
    return type(name, (Declared,), members)


def is_declared(value: object) -> bool:
    return isinstance(value, type) and Declared in value.__bases__


def require_distinct(kind: type[Declared], other: type[Declared]) -> None:
    """Refuse two scenarios of one name if they come from different files."""
    if other.file != kind.file:
        raise BadInput(f"{other.origin} and {kind.origin} both have a scenario {kind.name}; rename one")


def _check_name(name: str, file: Path, earlier: object) -> None:
    if name in SCENARIOS:
        raise BadInput(f"tazza has a scenario of that name; rename the function, as in my_{name}")
    if is_calibration(f"test_{name}"):
        raise BadInput("the history takes a test of that name to measure the machine; rename it")
    if is_declared(earlier):
        raise BadInput("the file declares it twice; rename one")
    if not file.match("test_*.py"):
        raise BadInput(f"pytest and the gate would not find it; move it to a file such as test_{file.stem}.py")


def _request_plugin(module: dict[str, Any]) -> None:
    """Add tazza's plugin to a test module's `pytest_plugins`, so that only a run with a scenario loads it."""
    named = module.get("pytest_plugins", ())
    module["pytest_plugins"] = list(dict.fromkeys([*(named.split(",") if isinstance(named, str) else named), PLUGIN]))


def _step_problem(step: Step, run: Any) -> str | None:
    """Why a step cannot be timed, or None if it can. It calls the step once."""
    if not callable(run):
        return f"it gave a {type(run).__name__} to time; return Step(lambda: work()), or Step(program)"
    if not _accepts(run):
        return "its step needs arguments; wrap it, as in Step(lambda: work(data))"
    if step.check is not None and not (callable(step.check) and _accepts(step.check, None)):
        return "its check must take the step's result, as in check=lambda result: result == 42"
    if isinstance(step.items, bool) or not isinstance(step.items, numbers.Integral) or step.items < 1:
        return f"items must be a whole number from 1, not {step.items!r:.40}"
    if not isinstance(step.unit, str) or not re.fullmatch(r"\w[\w -]{0,29}", step.unit):
        return f'unit must be a word such as "rows", not {step.unit!r:.40}'
    is_number = isinstance(step.flops, numbers.Real) and not isinstance(step.flops, bool)
    if step.flops is not None and not (is_number and 1 <= step.flops <= MOST_FLOPS):
        return f"flops must be a number from 1 to {MOST_FLOPS:g}, not {step.flops!r:.40}"
    if _is_lazy(result := run()):
        getattr(result, "close", bool)()
        return f"its step only makes a {type(result).__name__}; do the work in it, with list() or asyncio.run()"
    return None


def _accepts(function: Callable[..., object], *arguments: object) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except ValueError:  # some built-in functions do not tell
        return True
    except TypeError:
        return False
    return True


def _is_lazy(result: object) -> bool:
    return (
        inspect.isgenerator(result)
        or inspect.isasyncgen(result)
        or isinstance(result, map | filter | zip)
        or inspect.iscoroutine(result)
    )


def _run_check(check: Any, result: object) -> None:
    """Call a project's check, and raise WrongResult if it fails."""
    import numpy as np

    try:
        verdict = check(result)
    except AssertionError as error:
        raise WrongResult(f"its check failed: {str(error).strip() or 'an assertion does not hold'}") from error
    if verdict is None:
        return
    found = np.asarray(verdict.tolist() if hasattr(verdict, "tolist") else verdict)  # also a tensor on a GPU
    if found.dtype != bool or not found.size:  # an error's size, say, would pass whenever it is not zero
        raise BadInput(f"a check must assert, or give True or False, but this one gave {verdict!r:.60}")
    if not found.all():
        raise WrongResult("its check gave False")
