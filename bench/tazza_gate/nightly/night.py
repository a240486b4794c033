"""`tazza nightly`, from a request to a report."""

import contextlib
import dataclasses
import fcntl
import os
import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tazza_gate import dashboard, gate, history, policy
from tazza_gate.errors import BadInput, Broken
from tazza_gate.gate import Tell
from tazza_gate.history import Change, History
from tazza_gate.history.series import some
from tazza_gate.nightly import alerts, hardware, judging, ledger, site
from tazza_gate.nightly.ledger import Finding, Ledger
from tazza_gate.nightly.measuring import ONCE_A_NIGHT, Station
from tazza_gate.nightly.paired import Compare
from tazza_gate.nightly.project import Project
from tazza_gate.result import Result
from tazza_gate.scratch import Scratch, scratch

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
        windows = [run.measure(*each) for each in zip(stations, ledgers, strict=True)]
        past = run.history()
        for station, own, window in zip(stations, ledgers, windows, strict=True):
            run.judge(station, own, window, past)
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

    def measure(self, station: Station, own: Ledger) -> list[str]:
        """Gives the commits of this night, oldest first."""
        window = self._window(own.checked)
        missing = [commit for commit in window if not os.path.lexists(station.file(commit))]
        random.Random(self.tip).shuffle(missing)  # in their order, a drift of the machine would look like a change
        for number, commit in enumerate(sorted(missing, key=lambda commit: commit != self.tip), 1):
            self.tell(f"{commit[:10]} is being measured, {number} of {len(missing)}")
            try:
                station.measure(commit, self.request.patterns, commit == self.tip)
            except Broken as error:
                problem = f"{commit[:10]} does not build or run on {station.name}"
                if commit == self.tip:
                    self.report.errors.append(f"{problem}\n{error}")
                else:
                    self.report.warnings.append(f"{problem}, so it was left out")
        measured = {*self.report.measured, *(commit for commit in missing if station.file(commit).exists())}
        self.report.measured = sorted(measured, key=self.places.__getitem__)
        if window and (failed := [name for name, each in station.entries(self.tip).items() if each.value == "failed"]):
            advice = f"To see why: asv run --quick --show-stderr {self.tip[:10]}^!"
            self.report.errors.append(f"{len(failed):,} benchmark(s) fail on {station.name}: {some(failed)}\n{advice}")
        return window

    def history(self) -> History:
        self.tell("reading the history")
        try:
            past = history.read(self.project.results, self.repository.root)
        except (BadInput, Broken) as error:
            raise Broken("\n".join(["nothing has been measured", *self.report.errors, str(error)])) from None
        history.analyse(past, self.rules.threshold)
        return past

    def judge(self, station: Station, own: Ledger, window: list[str], past: History) -> None:
        known = alerts.Alerts(past, station.name, own, self.places)
        compare = self._comparer(station) if self.request.confirm else None
        ran = [commit for commit in window if station.units(commit)]
        if ran:
            good = self._common(own.checked) or ran[0]
            units = {name: unit for name, unit in station.units(ran[-1]).items() if not name.startswith(ONCE_A_NIGHT)}
            if compare and units and good != ran[-1]:
                self.report.warnings += judging.sweep(known, self.repository, compare, good, ran[-1], units)
            own.checked = ran[-1]
            own.save(station.ledger)
        elif window and not self.report.errors:
            self.report.errors.append(f"no new commit has a usable result on {station.name}")
        for _ in judging.judge(known, self.repository, compare):
            own.save(station.ledger)
        if new := own.unreported():
            self.report.new[station.name] = new

    def publish(self, room: Scratch, machine: Mapping[str, str], past: History) -> None:
        self.tell("publishing")
        alerts.annotate(past, self.project.results, self.repository)
        self.report.warnings += past.warnings
        self.report.open = [change for change in past.changes if change.open]
        subjects = dashboard.subjects(past, self.repository.root)
        named = [each.bad for findings in self.report.new.values() for each in findings]
        self.report.subjects = {commit: subjects[commit] for commit in named if commit in subjects}
        folder, failure = site.draft(self.project, room, machine)
        if failure:
            self.report.errors.append(f"asv could not publish its site\n{failure}")
        past.warnings = [*(each.partition("\n")[0] for each in self.report.errors), *self.report.warnings]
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

    def _common(self, checked: str | None) -> str | None:
        """The commit itself, unless the branch has been rewritten."""
        found = checked and self.repository.find(checked)
        return self.repository.ask("merge-base", found, self.tip) if found else None

    def _window(self, checked: str | None) -> list[str]:
        """The commits since the last night, thinned evenly if they are too many. At first, the latest ones."""
        most, since = self.request.commits, self._common(checked)
        limit = f"^{since}" if since else f"--max-count={most}"
        commits = self.repository.git("rev-list", "--first-parent", self.tip, limit, "--").split()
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
