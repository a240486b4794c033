"""Gives asv's environment the versions of dependencies that a commit asks for, once asv has installed that commit.

asv's install commands read no lock file, often take requirements from the work tree, and keep any version that a range
allows. So a commit that only changes a version would be measured with another commit's. This runs in asv's process,
and leaves a report for the nightly.
"""

import dataclasses
import os
import re
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tazza_gate.checkout import interpreter
from tazza_gate.checkout.build import BUILD_SECONDS
from tazza_gate.checkout.dependencies import declared, distribution
from tazza_gate.checkout.dependencies.distribution import Distribution
from tazza_gate.checkout.dependencies.requirement import Kind, Requirement
from tazza_gate.checkout.dependencies.wants import combine
from tazza_gate.checkout.interpreter import Interpreter
from tazza_gate.checkout.side import Side
from tazza_gate.system.files import write_json, write_text
from tazza_gate.system.git import Repository
from tazza_gate.system.scratch import Scratch

TOOLS = ("pip", "asv-runner", "pytest", "pytest-benchmark", "tazza")  # they measure, so they are not the commit's
OLDEST_VERSIONS = re.compile(r"(?i)(?<![a-z])(min|minimal|minimum|oldest|lowest)(?![a-z])")  # in a file's path
STUBS = "TAZZA_STUBS"  # the variable that puts a folder first on the benchmarks' path. asv removes PYTHONPATH from it
STUBS_PTH = f"import os, sys; sys.path[:0] = filter(None, [os.environ.get({STUBS!r})])\n"
PIP_OPTIONS = ("--no-user", "--no-input", "--no-warn-conflicts", "--disable-pip-version-check", "--quiet")
LAST_RANGES = "tazza-ranges.json"  # in the environment's folder: what the commit that was installed last allowed


@dataclass(frozen=True)
class Installation:
    """A commit that asv has just installed in an environment."""

    commit: str
    project: str  # its name in asv's configuration
    work_tree: Path
    start: Path  # the folder of the project or of asv's configuration, from the repository's root
    checkout: Path  # asv's, of the commit
    environment: Path
    python: str
    fixed: Collection[str]  # the distributions to which asv's matrix gives a version, and so the series its name
    commands: str  # the text of the configuration's build and install commands
    variables: Mapping[str, str]  # that those commands get


@dataclass
class Report:
    versions: dict[str, str] = field(default_factory=dict)  # as installed, of the distributions that the commit names
    problems: list[str] = field(default_factory=list)  # one line each


def read_report(scratch: Scratch, environment: Path, commit: str) -> Report:
    """Read what `install` has reported tonight, if asv got so far with the commit."""
    file = _report_file(scratch, environment, commit)
    return msgspec.json.decode(file.read_bytes(), type=Report) if file.exists() else Report()


def install(installation: Installation, scratch: Scratch) -> Path | None:
    """Install the commit's versions, and write the report.

    If some cannot be had, return a folder for the variable `STUBS`. It makes their import fail with the reason, so
    the wrong version is never measured, and one that no benchmark loads does no harm.
    """
    python = interpreter.describe(installation.python, scratch)
    declaration = _read_checkout(installation, python, scratch)
    installer = _Installer(installation, python, declaration, scratch)
    failures = installer.install_all()

    unread = [f"the dependencies in {file} were left out: {why}" for file, why in declaration.unreadable.items()]
    present = {name: installer.installed[name] for name in sorted(installer.wanted.keys() & installer.installed.keys())}
    report = Report({name: each.version for name, each in present.items()}, [*unread, *failures.values()])
    write_json(_report_file(scratch, installation.environment, installation.commit), dataclasses.asdict(report))

    if not (wrong := failures.keys() & present.keys()) or not installer.is_asvs_own:
        return None
    write_text(Path(python.facts.sites[0], "tazza-stubs.pth"), STUBS_PTH)
    stubs = Path(tempfile.mkdtemp(prefix="stubs-", dir=scratch.folder))
    for name in wrong:
        for module in present[name].top_modules:
            (file := stubs / f"{module.replace('.', '/')}.py").parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"raise RuntimeError({failures[name]!a})\n")
    return stubs


def _read_checkout(installation: Installation, python: Interpreter, scratch: Scratch) -> declared.Declared:
    """Read the dependencies in asv's checkout as the gate reads those of a side."""
    name = os.path.basename(tempfile.mkdtemp(prefix="commit-", dir=scratch.folder))
    side = Side(name, python, installation.work_tree, scratch, installation.start)
    side.tree.parent.mkdir()
    side.tree.symlink_to(installation.checkout)
    listing = Repository(installation.work_tree).git("ls-tree", "-r", "-z", "--name-only", installation.commit)
    side.files, side.paths = [*filter(None, listing.split("\0"))], [side.cwd]
    return declared.read(side)


class _Installer:
    """Brings one environment to what one commit declares."""

    def __init__(
        self, installation: Installation, python: Interpreter, declaration: declared.Declared, scratch: Scratch
    ) -> None:
        self.installation, self.python, self.scratch = installation, python, scratch
        # A plugin's kind of environment may borrow the user's packages.
        self.is_asvs_own = python.prefix.is_relative_to(installation.environment.resolve())
        self.pip_options = list(dict.fromkeys(declaration.pip_options))
        self.installed = self._find_installed()
        self.project_names = {*declaration.project_names, canonicalize_name(installation.project)}
        self.fixed = {*map(canonicalize_name, installation.fixed)}
        built = [
            each for name in self.project_names & self.installed.keys() for each in self.installed[name].requires()
        ]
        self.wanted = self._choose([*built, *declaration.requirements], {*built})

    def install_all(self) -> dict[str, str]:
        """Install the versions that the environment lacks. Return why that failed, by distribution."""
        failures, ranges_file = {}, self.installation.environment / LAST_RANGES
        last = msgspec.json.decode(ranges_file.read_bytes(), type=dict[str, str]) if ranges_file.exists() else {}
        for name in sorted((self.wanted.keys() | last.keys()) - self.fixed):
            wanted = self.wanted.get(name, Requirement(name, kind=Kind.CONSTRAINT))
            # Once an upper limit is lifted, a fresh environment would have a newer version than this one.
            is_lifted = wanted.may_allow_newer_than(Requirement(name, SpecifierSet(last.get(name, ""))))
            is_due = self._is_unmet(wanted) or (is_lifted and name in self.installed)
            if is_due and (failure := self._pip(self._within_limits(wanted), "--upgrade")):
                failures[name] = failure
        # One version's own requirements may have moved another, and the commit's pin overrules them.
        for name, wanted in self.wanted.items():
            is_moved = wanted.pin and name not in failures and self._is_unmet(wanted)
            if is_moved and (failure := self._pip(wanted, "--no-deps")):
                failures[name] = failure
        ranges = {name: str(wanted.specifier) for name, wanted in self.wanted.items()}
        write_json(ranges_file, ranges | {name: last[name] for name in failures.keys() & last.keys()})
        return failures

    def _choose(self, requirements: list[Requirement], built: set[Requirement]) -> dict[str, Requirement]:
        """Make one requirement for each distribution.

        Where files disagree, the project's own metadata and the files that asv's commands name win.
        """
        left_alone = {*TOOLS, *self.project_names, *self.fixed}
        usable = [
            each
            for each in requirements
            if each.name not in left_alone and each.kind != Kind.OPTIONAL and not each.unreadable
            if self._is_named(each) or not OLDEST_VERSIONS.search(each.file)
        ]
        preferred = built | {each for each in usable if each.file.endswith("pyproject.toml") or self._is_named(each)}
        return dict(combine(self.installation.commit, usable, set(usable) - preferred, self.pip_options).requirements)

    def _is_named(self, requirement: Requirement) -> bool:
        """Whether asv's commands name the requirement's file."""
        file = requirement.file.removeprefix(f"{self.installation.start}/")
        return bool(re.search(rf"(?<![\w.-]){re.escape(file)}(?![\w.-])", self.installation.commands))

    def _is_unmet(self, wanted: Requirement) -> bool:
        """Whether another version is installed, or none although asv's commands install the requirement's file."""
        if present := self.installed.get(wanted.name):
            return not wanted.allows(present.version)
        return wanted.kind == Kind.REQUIRED and self._is_named(wanted)

    def _within_limits(self, wanted: Requirement) -> Requirement:
        """Narrow a range to what the other installed distributions allow, which pip would not do by itself."""
        specifier = wanted.specifier
        for other in () if wanted.is_exact else self.installed.values():
            for limit in other.requires():
                if limit.name == wanted.name and other.name not in self.project_names:
                    specifier &= limit.specifier
        return dataclasses.replace(wanted, specifier=specifier)

    def _pip(self, wanted: Requirement, option: str) -> str | None:
        """Install one requirement. Return why that failed, if it did."""
        if self.is_asvs_own:
            fixed = [f"{name}=={self.installed[name].version}" for name in self.installed.keys() & self.fixed]
            line = f"{wanted.name} @ {wanted.url}" if wanted.url else f"{wanted.name}{wanted.specifier}"
            options = [option, *PIP_OPTIONS, *self.pip_options, *wanted.pip_options]
            command = [*self.python.pip, "install", *options, line, *fixed]
            variables = {**self.installation.variables, "PYTHONPATH": "", "PIP_CONSTRAINT": os.devnull}
            is_done, log = self.scratch.run(command, BUILD_SECONDS, variables=variables)
            self.installed = self._find_installed()
        else:
            is_done, log = False, f"the packages in {self.python.prefix} are not asv's to change"
        needed = f"{wanted} (from {wanted.file})" if wanted.file else str(wanted)
        fix = "let pip find it, or give it a version in asv's matrix"
        return None if is_done else f"{needed} could not be installed: {cause_in(log)}; {fix}"

    def _find_installed(self) -> dict[str, Distribution]:
        return distribution.find(map(Path, self.python.facts.sites), self.python.facts.markers)


def cause_in(log: str) -> str:
    """Find the line of a log that best says why a command failed: the last error, or else the last line."""
    lines = [line.strip() for line in log.strip().splitlines()] or ["it gave no reason"]
    errors = [line for line in lines if re.match(r"(?i)\w*error: ", line)]
    return (errors or lines)[-1].removeprefix("ERROR: ")


def _report_file(scratch: Scratch, environment: Path, commit: str) -> Path:
    return scratch.folder / f"dependencies-{environment.name}-{commit}.json"
