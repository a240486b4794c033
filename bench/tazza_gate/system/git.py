"""Reads a git repository. Nothing here writes to its work tree, index or refs."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tazza_gate.system.errors import BadInput
from tazza_gate.system.scratch import inherited

DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master", "trunk")
SUBMODULE = "160000"  # its mode in a tree
UNSHALLOW = "this clone is shallow; run `git fetch --unshallow`, or set `fetch-depth: 0` in GitHub Actions"


class GitError(BadInput):
    pass


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> Self:
        """The repository that holds a folder."""
        try:
            return cls(Path(cls(folder).git("rev-parse", "--show-toplevel")).resolve())
        except GitError as error:
            raise BadInput(f"{error}; run the gate inside the repository that it should measure") from None

    def git(self, *words: str | Path, **variables: str) -> str:
        """Run git, and return its output."""
        environment = {**inherited(), "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", **variables}
        try:
            done = subprocess.run(
                ["git", *words], cwd=self.root, env=environment, stdin=subprocess.DEVNULL, capture_output=True
            )
        except FileNotFoundError:
            raise BadInput("git is not installed, or not on the PATH") from None
        if done.returncode:
            raise GitError(f"git: {os.fsdecode(done.stderr).strip().removeprefix('fatal: ')[:400]}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def try_git(self, *words: str) -> str | None:
        """Run git, and return its output, or None if it fails."""
        try:
            return self.git(*words)
        except GitError:
            return None

    @property
    def is_shallow(self) -> bool:
        return self.git("rev-parse", "--is-shallow-repository") == "true"

    def find(self, ref: str) -> str | None:
        """The commit that a ref names, or None."""
        return self.try_git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    def commit(self, ref: str) -> str:
        """The commit that a ref names, or an error that suggests a fix."""
        if found := self.find(ref):
            return found
        if ref == "HEAD":
            raise BadInput("this branch has no commit yet, so there is nothing to compare with; commit first")
        fix = "check its spelling, or fetch it"
        if self.find(f"origin/{ref}"):
            fix = f"did you mean origin/{ref}?"
        elif os.path.exists(ref.partition("::")[0]):
            fix = f"pytest's arguments go after `--`, as in `tazza gate -- {ref}`"
        elif self.is_shallow:
            fix = UNSHALLOW
        raise BadInput(f"no commit is called {ref!r}; {fix}")

    def fork_point(self, head: str) -> tuple[str, str]:
        """The default branch, and the commit where `head` left it."""
        branch = next((each for each in DEFAULT_BRANCHES if self.find(each)), None)
        base = branch and self.try_git("merge-base", branch, head)
        if not branch or not base:
            problem = f"there is no merge base with {branch}" if branch else "the default branch was not found"
            fix = f"{UNSHALLOW}, and fetch that branch" if self.is_shallow else "name the base: `tazza gate BASE`"
            raise BadInput(f"{problem}; {fix}")
        return self.try_git("rev-parse", "--abbrev-ref", branch) or branch, base

    def has_edits(self) -> bool:
        return bool(self.edited_files())

    def edited_files(self) -> list[str]:
        """The tracked files in which the work tree differs from HEAD, and Python sources that git does not track."""
        changes = self.git("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all").split("\0")
        return [each[3:] for each in changes if each and (not each.startswith("??") or each.endswith(".py"))]

    def subject(self, commit: str) -> str:
        return self.git("log", "-1", "--no-show-signature", "--format=%s", commit, "--")

    def trailers(self, key: str, base: str, head: str) -> list[str]:
        """The values of a trailer in the commits from base to head.

        Any line of a message counts, since git does not take a trailer that a blank line parts from the others.
        """
        lines = self.git("log", "--no-show-signature", "--format=%B", f"{base}..{head}", "--").replace("\n ", " ")
        return [
            line[len(key) + 1 :].strip() for line in lines.splitlines() if line.lower().startswith(f"{key.lower()}:")
        ]

    def export(self, commit: str | None, folder: Path) -> dict[str, str]:
        """Copy out a commit, or the work tree without its ignored files.

        Returns the submodules that were left out because they are not initialised, each with its commit.
        """
        folder.mkdir(parents=True, exist_ok=True)
        missing = {}
        for path, inner in (self._write_commit(commit, folder) if commit else self._copy_work_tree(folder)).items():
            if not (self.root / path / ".git").exists():
                missing[path] = inner
                continue
            submodule = Repository(self.root / path)
            if commit and submodule.try_git("cat-file", "-e", inner) is None:
                raise BadInput(f"the submodule {path} lacks commit {inner[:12]}; run `git fetch origin {inner}` in it")
            nested = submodule.export(commit and inner, folder / path)
            missing |= {f"{path}/{each}": its_commit for each, its_commit in nested.items()}
        return missing

    def link_history(self, commit: str, folder: Path) -> None:
        """Make an export a repository that borrows this one's objects, for builds that take a version from tags."""
        copy = Repository(folder)
        copy.git("init", "--quiet", "--template=", f"--object-format={self.git('rev-parse', '--show-object-format')}")
        objects, shallow = (self.root / self.git("rev-parse", "--git-path", each) for each in ("objects", "shallow"))
        (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(objects.resolve()) + b"\n")
        if shallow.exists():
            shutil.copy(shallow, folder / ".git")
        tags = self.git("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        (folder / ".git/packed-refs").write_bytes(os.fsencode(tags and f"{tags}\n"))
        (folder / ".git/HEAD").write_text(f"{commit}\n")
        copy.git("read-tree", commit)

    def _write_commit(self, commit: str, folder: Path) -> dict[str, str]:
        """Write a commit's files, and return its submodules. `git archive` would drop files marked export-ignore."""
        index = str(folder.with_name(f"{folder.name}.tazza-index"))
        settings = ["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "core.fsmonitor=false"]
        self.git(*settings, "read-tree", commit, GIT_INDEX_FILE=index)
        self.git(*settings, "checkout-index", "--all", f"--prefix={folder}/", GIT_INDEX_FILE=index)
        os.unlink(index)
        return _submodules(self.git("ls-tree", "-r", "-z", commit))

    def _copy_work_tree(self, folder: Path) -> dict[str, str]:
        """Copy the files that git does not ignore, except virtual environments, and return the repositories in it."""
        paths = dict.fromkeys(self.git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"))
        environments = tuple(path.removesuffix("pyvenv.cfg") for path in paths if path.endswith("/pyvenv.cfg"))
        inner = _submodules(self.git("ls-files", "-z", "--stage"))
        for path in paths:
            source = self.root / path
            if not path or path.startswith(environments):
                continue
            if source.is_symlink() or source.is_file():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, folder / path, follow_symlinks=False)
            elif (source / ".git").exists():
                inner.setdefault(path.rstrip("/"), "")
        return inner


def _submodules(listing: str) -> dict[str, str]:
    """Each submodule's commit by its path, from the entries of a tree or of the index."""
    entries = (re.fullmatch(rf"(?s){SUBMODULE} (?:commit )?(\w+)[ \d]*\t(.*)", each) for each in listing.split("\0"))
    return {entry[2]: entry[1] for entry in entries if entry}
