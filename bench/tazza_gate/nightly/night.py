"""`tazza nightly`, from a request to a report."""

import contextlib
import dataclasses
import fcntl
import functools
import os
import random
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tazza_gate import dashboard
from tazza_gate import settings as policy
from tazza_gate.history import Change, History
from tazza_gate.history.changes import analyse
from tazza_gate.nightly import alerts, hardware, judging, ledger, site
from tazza_gate.nightly.ledger import Finding, Ledger
from tazza_gate.nightly.measuring import ONCE_A_NIGHT, Station
from tazza_gate.nightly.paired import Compare
from tazza_gate.nightly.project import Project
from tazza_gate.paired import gate
from tazza_gate.paired.gate import Tell
from tazza_gate.result import Result
from tazza_gate.saved.histories import read_history
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.scratch import Scratch, scratch
from tazza_gate.system.text import first_few

FORMAT = 1


@dataclass(frozen=True)
class Request:
    project: Project
    comparisons: Callable[[History], Sequence[dashboard.Comparison]]
    machine: str | None = None
    commits: int = 20
    patterns: Sequence[str] = ()
    confirm: bool = True
    pytest_args: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # of the environment, unless asv's sets them
    settings: Mapping[str, Any] = field(default_factory=dict)  # of the gate
    publish_only: bool = False


@dataclass
class Report:
    measured: list[str] = field(default_factory=list)  # commits, oldest first
    new: dict[str, list[Finding]] = field(default_factory=dict)  # regressions, by runner
    open: list[Change] = field(default_factory=list)  # on every runner in the store
    subjects: dict[str, str] = field(default_factory=dict)
    site: str | None = None
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Literal["pass", "regression", "broken"]:
        """A regression is reported only once, so it comes first."""
        return "regression" if self.new else "broken" if self.errors else "pass"

    def to_json(self) -> dict[str, Any]:
        new = [{"runner": name, **vars(each)} for name, findings in self.new.items() for each in findings]
        return {"format": FORMAT, "verdict": self.verdict, **dataclasses.asdict(self), "new": new}


@contextlib.contextmanager
def night(request: Request, tell: Tell = lambda _: None) -> Iterator[Report]:
    """The regressions count as reported once the block has ended well, so that a kill cannot lose one."""
    project, report = request.project, Report()
    machine = hardware.describe(request.machine)
    rules = dataclasses.replace(
        policy.read(project.config.with_name("pyproject.toml"), "the project"), **request.settings
    )
    with (
        _locked(project.workshop, tell),
        _locked(project.results / machine["machine"], tell),
        scratch(request.variables) as room,
    ):
        try:
            hardware.register(machine)
        except BadInput as error:
            report.warnings.append(f"asv's own commands will not know this machine: {error}")
        run = _Night(request, rules, report, tell)
        stations = [Station(project, machine, each, room) for each in project.environments if not request.publish_only]
        ledgers = [ledger.read_own(station.ledger, report.warnings) for station in stations]
        starts = [run.measure(*each) for each in zip(stations, ledgers, strict=True)]
        past = run.history(stations)
        for station, own, since in zip(stations, ledgers, starts, strict=True):
            run.judge(station, own, since, past)
        run.publish(room, machine, past)
        yield report
        for station, own in zip(stations, ledgers, strict=True):
            for finding in report.new.get(station.name, []):
                finding.reported = True
            own.save(station.ledger)


class _Night:
    def __init__(self, request: Request, rules: policy.Policy, report: Report, tell: Tell) -> None:
        self.request, self.rules, self.report, self.tell = request, rules, report, tell
        self.project, self.repository = request.project, request.project.repository
        self.tip = self.repository.commit(self.project.branch)
        self.places = alerts.places(self.repository, self.tip)

    def measure(self, station: Station, own: Ledger) -> str | None:
        """Gives the commit that tonight's follow."""
        own.problems = []
        self._follow_rewrite(station, own)
        since, window = own.checked, self._window(own.checked)
        self._measure(station, own, window)
        ran = {commit: units for commit in window if (units := station.units(commit))}
        for number, (commit, units) in enumerate(ran.items()):
            own.bases = dict.fromkeys(units, since if since and not number else commit) | own.bases
            own.checked = commit
        own.save(station.ledger)
        return since or next(iter(ran), None)

    def history(self, stations: Sequence[Station]) -> History:
        self.tell("reading the history")
        tips = ledger.tips(self.project.results) | {station.name: self.tip for station in stations}
        try:
            past = read_history(self.project.results, self.repository.root, tips)
        except (BadInput, Broken) as error:
            raise Broken("\n".join(["nothing has been measured", *self.report.errors, str(error)])) from None
        analyse(past, self.rules.threshold)
        return past

    def judge(self, station: Station, own: Ledger, since: str | None, past: History) -> None:
        known = alerts.Alerts(past, station.name, own, self.places)
        compare = self._comparer(station) if self.request.confirm else None
        if compare and since and own.checked:
            units = station.units(own.checked)
            units = {name: unit for name, unit in units.items() if not name.startswith(ONCE_A_NIGHT)}
            for warning in judging.sweep(known, self.repository, compare, since, own.checked, units):
                _note(own, self.report.warnings, f"{station.name}: {warning}")
            own.save(station.ledger)
        for _ in judging.judge(known, self.repository, compare):
            own.save(station.ledger)
        if new := known.unreported():
            self.report.new[station.name] = new

    def publish(self, room: Scratch, machine: Mapping[str, str], past: History) -> None:
        self.tell("publishing")
        alerts.annotate(past, self.project.results, self.repository)
        known = {*self.report.warnings, *map(_gist, self.report.errors)}
        self.report.warnings += [each for each in past.warnings if each not in known]
        self.report.open = [change for change in past.changes if change.open]
        subjects = dashboard.subjects(past, self.repository.root)
        named = [each.bad for findings in self.report.new.values() for each in findings]
        self.report.subjects = {commit: subjects[commit] for commit in named if commit in subjects}
        folder, failure = site.draft(self.project, room, machine)
        if failure:
            self.report.errors.append(f"asv could not publish its site\n{failure}")
        past.warnings = [*map(_gist, self.report.errors), *self.report.warnings]
        page = dashboard.page(
            past,
            title=self.project.name,
            subjects=subjects,
            commit_url=self.project.commit_url,
            asv_site=None if failure else f"{site.ASV_FOLDER}/index.html",
            comparisons=self.request.comparisons(past),
        )
        site.publish(folder, page, self.project.site)
        self.report.site = str(self.project.site / site.FRONT_PAGE)

    def _measure(self, station: Station, own: Ledger, window: list[str]) -> None:
        missing, measured = [commit for commit in window if not os.path.lexists(station.file(commit))], []
        if lacking := station.lacking(self.tip, self.request.patterns):
            self.tell(f"{self.tip[:10]} is being completed with {first_few(lacking)}")
            measured += [self.tip] * station.complete(self.tip, lacking)
        random.Random(self.tip).shuffle(missing)  # in their order, a drift of the machine would look like a change
        for number, commit in enumerate(sorted(missing, key=lambda commit: commit != self.tip), 1):
            self.tell(f"{commit[:10]} is being measured, {number} of {len(missing)}")
            try:
                station.measure(commit, self.request.patterns, commit == self.tip)
            except Broken as error:
                problem = f"{commit[:10]} does not build or run on {station.name}"
                if commit == self.tip:
                    _note(own, self.report.errors, f"{problem}\n{error}")
                else:
                    _note(own, self.report.warnings, f"{problem}, so it was left out")
        measured += [commit for commit in missing if station.file(commit).exists()]
        self.report.measured = sorted({*self.report.measured, *measured}, key=self.places.__getitem__)
        if failed := [name for name, each in station.entries(self.tip).items() if each.value == "failed"]:
            flags = [f"--config={self.project.config}", f"--machine={station.machine['machine']}", f"{self.tip[:10]}^!"]
            advice = f"To see why: asv run --quick --dry-run --show-stderr {shlex.join(flags)}"
            problem = f"{len(failed):,} benchmark(s) fail on {station.name}: {first_few(failed)}"
            _note(own, self.report.errors, f"{problem}\n{advice}")
        elif os.path.lexists(file := station.file(self.tip)) and not station.units(self.tip):
            problem = f"{self.tip[:10]} has no usable result on {station.name}"
            advice = f"Every benchmark was skipped, or {file} is damaged; delete it to measure the commit again."
            _note(own, self.report.errors, f"{problem}\n{advice}")

    def _follow_rewrite(self, station: Station, own: Ledger) -> None:
        """Moves the ledger's commits back to where they left the branch. A fresh clone does not even know them."""

        @functools.cache
        def common(commit: str) -> str | None:
            found = self.repository.find(commit)
            return self.repository.try_git("merge-base", found, self.tip) if found else None

        if own.checked:
            line = self.repository.git("rev-list", "--first-parent", self.tip, "--").split()
            own.checked = common(own.checked) or next((each for each in line if station.file(each).exists()), None)
        own.bases = {name: base for name, old in own.bases.items() if (base := common(old) or own.checked)}
        own.save(station.ledger)

    def _window(self, since: str | None) -> list[str]:
        """The commits since the last night, thinned evenly if they are too many. At first, the latest ones."""
        most = self.request.commits
        limit = f"^{since}" if since else f"--max-count={most}"
        commits = self.repository.git("rev-list", "--first-parent", self.tip, limit, "--").split()
        if since:  # after a merge the wrong way round, some first parents lack the last night's code
            heirs = set(self.repository.git("rev-list", "--ancestry-path", self.tip, limit, "--").split())
            commits = [each for each in commits if each in heirs] or [self.tip]
        return [commits[k * len(commits) // most] for k in reversed(range(most))] if commits[most:] else commits[::-1]

    def _comparer(self, station: Station) -> Compare:
        common = gate.Request(
            self.project.config.parent,
            base_python=station.environment.python,
            head_python=station.environment.python,
            pytest_args=self.request.pytest_args,
            settings=self.request.settings,
            variables={**self.request.variables, **station.environment.variables},
        )

        def compare(base: str, head: str, tests: Collection[str]) -> Result:
            pair = dataclasses.replace(common, base=base, head=head, only=tests)
            return gate.gate(pair, lambda doing: self.tell(f"{base[:10]}..{head[:10]} {doing}"))

        return compare


def _note(own: Ledger, messages: list[str], message: str) -> None:
    messages.append(message)
    own.problems.append(_gist(message))


def _gist(message: str) -> str:
    return message.partition("\n")[0][:1000]


@contextlib.contextmanager
def _locked(folder: Path, tell: Tell) -> Iterator[None]:
    """The system lets go of the lock when its process ends, however that happens."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("a")
    except OSError as error:
        raise BadInput(
            f"cannot write in {folder}: {error.strerror}; check the folders in asv's configuration"
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            tell(f"waiting for another nightly, which is using {folder}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
