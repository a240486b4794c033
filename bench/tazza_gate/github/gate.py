"""Run `tazza gate` or `tazza merge` with the inputs in INPUT_*, write the job summary, and exit as that did."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

REPORTS = {"json": "result.json", "markdown": "report.md", "html": "report.html", "junit": "junit.xml"}
USAGE, BROKEN = 2, 3


class BadInput(Exception):
    """Its message never quotes an input, so it is safe in a workflow command and in Markdown."""

    code = USAGE


class NoShards(BadInput):
    code = BROKEN


def git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], stdout=subprocess.PIPE, text=True, check=False).stdout.strip()


def base(env: Mapping[str, str]) -> str:
    if given := env.get("INPUT_BASE"):
        if given.startswith("-"):
            raise BadInput("The input `base` must name a commit.")
        return given
    if env.get("GITHUB_EVENT_NAME") == "merge_group":
        commit = str(json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())["merge_group"]["base_sha"])
        if not git("merge-base", "HEAD", commit):
            raise BadInput("The merge queue's history is missing. Give actions/checkout `fetch-depth: 0`.")
        return commit
    if not (target := env.get("GITHUB_BASE_REF")):
        raise BadInput("Outside a pull request or a merge queue, set the input `base` to the commit to compare with.")
    # Of GitHub's test merge this is the first parent; of the branch itself, the commit where it left its target.
    commit = git("merge-base", "HEAD", f"refs/remotes/origin/{target}")
    if not commit:
        raise BadInput("The target branch's history is missing. Give actions/checkout `fetch-depth: 0`.")
    return commit


def arguments(env: Mapping[str, str], reports: Path) -> list[str]:
    strict = env.get("INPUT_STRICT", "").lower()
    if strict not in ("true", "false", ""):
        raise BadInput("The input `strict` must be true or false.")
    flags = [f"--{kind}={reports / name}" for kind, name in REPORTS.items()] + ["--strict"] * (strict == "true")
    return ["merge", *shard_results(env), *flags] if env.get("INPUT_MERGE") else ["gate", *gate_arguments(env, flags)]


def shard_results(env: Mapping[str, str]) -> list[str]:
    if env.get("INPUT_SHARD"):
        raise BadInput("Give the input `shard` to the jobs of the matrix, and `merge` to one job after them.")
    if not (results := sorted(Path(env["INPUT_MERGE"]).absolute().rglob(REPORTS["json"]))):
        raise NoShards("No shard left a result in the folder that the input `merge` names. The shards' logs say why.")
    return list(map(str, results))


def artifact_suffix(env: Mapping[str, str]) -> str:
    """What keeps a shard's artifact apart from the other shards', and from the one that the comment is made of."""
    if not (shard := env.get("INPUT_SHARD")):
        return ""
    if not (parts := re.fullmatch(r"([0-9]+) */ *[0-9]+", shard.strip())):
        raise BadInput("The input `shard` must be like 1/4: this job's number, from 1, and the number of jobs.")
    return f"-shard-{parts[1]}"


def gate_arguments(env: Mapping[str, str], flags: list[str]) -> list[str]:
    words = [base(env), *flags]
    for flag in ("python", "base-python", "head-python", "threshold", "budget", "device", "shard"):
        if value := env.get(f"INPUT_{flag.upper().replace('-', '_')}"):
            words.append(f"--{flag}={(shutil.which(value) or value) if flag.endswith('python') else value}")
    try:
        selection = shlex.split(env.get("INPUT_PYTEST_ARGS", ""))
    except ValueError:
        raise BadInput("The input `pytest-args` has an unclosed quote or ends with a backslash.") from None
    return [*words, "--", *selection] if selection else words


def append(path: str | None, text: str) -> None:
    if path:
        with open(path, "a", encoding="utf-8") as file:
            file.write(text)


def main(env: Mapping[str, str]) -> int:
    reports = Path(tempfile.mkdtemp(prefix="tazza-reports-", dir=env.get("RUNNER_TEMP")))
    result, summary = reports / REPORTS["json"], reports / REPORTS["markdown"]
    append(env.get("GITHUB_OUTPUT"), f"reports={reports}\n")
    try:
        append(env.get("GITHUB_OUTPUT"), f"suffix={artifact_suffix(env)}\n")
        code = subprocess.call([Path(env.get("TAZZA_BIN", ""), "tazza"), *arguments(env, reports)])
        code = 128 - code if code < 0 else code
        problem = f"The gate ended with exit code {code} and no report. The job's log says why."
    except BadInput as error:
        code, problem = error.code, str(error)

    if result.exists() and summary.exists():
        verdict = json.loads(result.read_bytes())["verdict"]
    else:
        verdict, code = "broken", code if code > 1 else BROKEN  # Python's own crashes exit 1, like a regression
        summary.write_text(f"## 💥 Broken: there is no report\n\n{problem}\n", encoding="utf-8")
        print(f"::error title=tazza gate::{problem}")
    if verdict == "inconclusive":
        level = "error" if code else "warning"
        print(f"::{level} title=tazza gate::Inconclusive: a regression was not ruled out. The summary says why.")
    append(env.get("GITHUB_STEP_SUMMARY"), summary.read_text(encoding="utf-8"))
    append(env.get("GITHUB_OUTPUT"), f"verdict={verdict}\n")
    return code


if __name__ == "__main__":
    sys.exit(main(os.environ))
