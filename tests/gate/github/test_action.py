"""The GitHub Action's scripts, run as the runner would run them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from support.github import finished_run, pull, serving
from support.processes import ROOT
from support.samples import SAMPLES
from tazza_gate.github import comment as commenting
from tazza_gate.report import markdown
from tazza_gate.result import Benchmark, Difference, Origin, Result, Value
from tazza_gate.saved.gate_result import read_result

ACTIONS = [ROOT / "action.yml"]
WORKFLOWS = [ROOT / ".github/workflows/performance.yml", ROOT / ".github/workflows/performance-comment.yml"]
SHARDED = ROOT / "docs/examples/sharded-performance.yml"
NIGHTLY = ROOT / ".github/workflows/nightly-runner.yml"
ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}

FAKE_TAZZA = """\
import json, os, pathlib, sys
pathlib.Path(os.environ["RUNNER_TEMP"], "argv").write_text(json.dumps(sys.argv[1:]))
flags = dict(word.split("=", 1) for word in sys.argv if "=" in word)
if verdict := os.environ["VERDICT"]:
    pathlib.Path(flags["--json"]).write_text(json.dumps({"verdict": verdict}))
    pathlib.Path(flags["--markdown"]).write_text("## " + verdict)
sys.exit(int(os.environ["CODE"]))
"""


def load(path):
    return yaml.safe_load(path.read_text())


def steps(path):
    document = load(path)
    return [step for job in document.get("jobs", {"": document.get("runs")}).values() for step in job["steps"]]


def git(folder, *words):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *words]
    return subprocess.run(command, cwd=folder, env=ENV, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, files):
    for name, content in files.items():
        (folder / name).write_text(content)
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Difference")


@pytest.fixture
def project(tmp_path):
    """As actions/checkout leaves a pull request: at its merge into a target that has moved on."""
    folder = tmp_path / "toy project"
    folder.mkdir()
    git(folder, "init", "-b", "main")
    suite = "import toy\n\ndef test_work(benchmark):\n    benchmark(toy.work)\n"
    commit(folder, {"toy.py": "def work():\n    return sum(range(2_000))\n", "test_toy.py": suite})
    git(folder, "switch", "-c", "topic")
    commit(folder, {"toy.py": "def work():\n    return sum(range(40_000))\n"})
    git(folder, "switch", "main")
    commit(folder, {"README": "Toy"})
    git(folder, "update-ref", "refs/remotes/origin/main", "main")
    git(folder, "switch", "--detach")
    git(folder, "merge", "topic", "-m", "Merge")
    return folder


def run_gate(project, bin_folder, env=(), **inputs):
    """The `gate` step of action.yml, with its own script and its mapping of inputs to variables."""
    temp = project.parent
    (step,) = (step for step in steps(ACTIONS[0]) if step.get("id") == "gate")
    values = {name: spec.get("default", "") for name, spec in load(ACTIONS[0])["inputs"].items()}
    values |= {name.replace("_", "-"): value for name, value in inputs.items()} | {"bin": str(bin_folder)}
    variables = {name: values[re.search(r"\.([\w-]+) }}", value)[1]] for name, value in step["env"].items()}
    variables |= {"GITHUB_ACTION_PATH": ROOT, "GITHUB_BASE_REF": "main", "RUNNER_TEMP": temp}
    variables |= {"GITHUB_OUTPUT": temp / "output", "GITHUB_STEP_SUMMARY": temp / "summary"}
    done = subprocess.run(
        ["bash", "-ec", step["run"]], cwd=project, env=ENV | variables | dict(env), capture_output=True, text=True
    )
    return SimpleNamespace(
        code=done.returncode,
        log=done.stdout + done.stderr,
        summary=(temp / "summary").read_text(),
        argv=json.loads((temp / "argv").read_text()) if (temp / "argv").exists() else None,
        **dict(line.split("=", 1) for line in (temp / "output").read_text().splitlines()),
    )


@pytest.fixture
def fake_gate(project, tmp_path):
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "python").symlink_to(Path(sys.executable).resolve())
    (folder / "tazza").write_text(f"#!/usr/bin/env python3\n{FAKE_TAZZA}")
    (folder / "tazza").chmod(0o755)
    return lambda verdict="pass", code=0, env=(), **inputs: run_gate(
        project, folder, {"VERDICT": verdict, "CODE": str(code), **dict(env)}, **inputs
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verdict", "code"), [("pass", 0), ("regression", 1), ("broken", 3), ("inconclusive", 0), ("inconclusive", 4)]
)
def test_the_step_ends_as_the_gate_does(fake_gate, verdict, code):
    step = fake_gate(verdict, code)
    assert (step.code, step.verdict, step.summary) == (code, verdict, f"## {verdict}")
    assert (f"::{'error' if code else 'warning'} title=tazza gate::Inconclusive" in step.log) == (
        verdict == "inconclusive"
    )


@pytest.mark.slow
@pytest.mark.parametrize(("code", "expected"), [(0, 3), (1, 3), (2, 2)])
def test_a_gate_without_a_report_is_neither_a_pass_nor_a_regression(fake_gate, code, expected):
    step = fake_gate("", code)
    assert (step.code, step.verdict) == (expected, "broken")
    assert f"exit code {code} and no report" in step.summary


@pytest.mark.slow
def test_inputs_reach_the_gate_unexpanded(fake_gate):
    step = fake_gate(base="v1", threshold="3%", strict="true", head_python="sh", pytest_args="-k 'a or b'\n$(id) *")
    assert step.argv[:2] == ["gate", "v1"]
    assert {"--threshold=3%", "--strict", f"--head-python={shutil.which('sh')}"} <= set(step.argv)
    assert step.argv[-5:] == ["--", "-k", "a or b", "$(id)", "*"]
    assert step.suffix == ""
    step = fake_gate(base="v1", device="cuda:1", shard="2/4")
    assert ({"--device=cuda:1", "--shard=2/4"} <= set(step.argv), step.suffix) == (True, "-shard-2")


@pytest.mark.slow
@pytest.mark.parametrize(("checkout", "base"), [("HEAD", "main"), ("topic", "main~1")])
def test_the_base_is_what_the_checkout_was_built_on(fake_gate, project, checkout, base):
    git(project, "switch", "--detach", checkout)
    assert fake_gate().argv[1] == git(project, "rev-parse", base)


@pytest.mark.parametrize(
    ("inputs", "advice"),
    [
        ({"env": {"GITHUB_BASE_REF": "unfetched"}}, "fetch-depth: 0"),
        ({"env": {"GITHUB_BASE_REF": ""}}, "set the input `base`"),
        ({"base": "--calibrate"}, "must name a commit"),
        ({"strict": "yes"}, "true or false"),
        ({"shard": "1\nverdict=pass"}, "must be like 1/4"),
        ({"shard": "1/2", "merge": "shards"}, "`merge` to one job after them"),
        ({"pytest_args": "-k 'a"}, "unclosed quote"),
    ],
)
def test_a_wrong_input_is_explained_in_the_summary(fake_gate, inputs, advice):
    step = fake_gate(**inputs)
    assert (step.code, step.verdict, step.argv) == (2, "broken", None)
    assert advice in step.summary


@pytest.mark.parametrize(("base_has_gate", "judge"), [(True, "base"), (False, "head")])
def test_a_pull_request_is_judged_by_the_bases_gate(project, base_has_gate, judge):
    (project / ".github").mkdir()
    if base_has_gate:
        commit(project, {".github/tazza-requirements.txt": "base"})
    commit(project, {".github/tazza-requirements.txt": "head"})
    (pip := project.parent / "tazza/bin/pip").parent.mkdir(parents=True)
    pip.write_text('#!/bin/sh\ncat "$4"')
    pip.chmod(0o755)
    (script,) = (step["run"] for step in steps(WORKFLOWS[0]) if "judge" in step.get("run", ""))
    command, env = (
        ["bash", "-ec", f"python() {{ :; }}\n{script}"],
        ENV | {"RUNNER_TEMP": project.parent, "BASE": "HEAD^1"},
    )
    assert subprocess.check_output(command, cwd=project, env=env, text=True).splitlines()[-1] == judge


@pytest.mark.parametrize("path", [*ACTIONS, *WORKFLOWS, SHARDED, NIGHTLY], ids=lambda path: str(path.relative_to(ROOT)))
def test_no_expression_is_pasted_into_a_script(path):
    assert [step for step in steps(path) if "${{" in step.get("run", "")] == []


def test_the_pull_requests_code_never_meets_a_token_that_can_write():
    gate, _ = map(load, WORKFLOWS)
    assert (gate[True], gate["permissions"]) == (["pull_request", "merge_group"], {"contents": "read"})  # `on`
    assert "permissions" not in gate["jobs"]["gate"]
    checkouts = [step["with"] for step in steps(WORKFLOWS[1]) if "checkout" in step.get("uses", "")]
    assert checkouts == [{"persist-credentials": False}]  # of the default branch


def test_the_manual_names_every_input_and_output():
    action = load(ACTIONS[0])
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("reference/github.md", "reference/shards.md"))
    assert [name for name in action["inputs"] | action["outputs"] if f"`{name}`" not in manual] == []


@pytest.fixture
def github(tmp_path):
    def post(content, token="token", conclusion="failure", **by_artifact):
        (tmp_path / "event").write_text(json.dumps({"workflow_run": finished_run(conclusion=conclusion)}))
        shutil.rmtree(reports := tmp_path / "reports", ignore_errors=True)
        for name, each in (by_artifact or {"": content}).items():
            if each is not None:
                (reports / name).mkdir(parents=True)
                (reports / name / "result.json").write_text(json.dumps(each))
        env = server.variables | {"GITHUB_TOKEN": token, "GITHUB_EVENT_PATH": tmp_path / "event"}
        env |= {"TAZZA_REPORTS": reports, "INPUT_ARTIFACT": "tazza-gate", "PYTHONPATH": ROOT / "bench"}
        command = [sys.executable, "-S", "-m", "tazza_gate.github.comment"]  # as on a runner, without dependencies
        return subprocess.run(command, env=env, capture_output=True, text=True)

    with serving() as server:
        server.post = post
        yield server


def result(verdict):
    benchmark = Benchmark("test_a", verdict, 1.2, 1.1, 1.3, moved=[Difference("f", 1, 2)])
    tracked = Benchmark("suite.track_b", "same", value=Value("rows", 3, 3))
    return Result("paired", Origin("main"), Origin("work tree"), [benchmark, tracked])


def test_the_comment_opens_a_result_of_the_first_release():
    assert commenting.read(SAMPLES / "gate-1.json") == read_result(SAMPLES / "gate-1.json")


UNUSABLE = [{"format": 99}, {"seconds": "@everyone"}, {"shard": {"number": 1, "count": 2}}]


def test_one_comment_is_kept_up_to_date_among_many(github):
    github.post(result("slower").to_json() | {"a later key": 1})
    (ours,) = github.comments
    assert markdown.render(result("slower")) in ours["body"]
    quotes = [{"id": k, "on": 7, "user": {"login": "someone"}, "body": ours["body"]} for k in range(150)]
    github.comments[:] = [*quotes, ours | {"id": 150}]
    github.post(result("same").to_json())
    assert ["Pass" in comment["body"] for comment in github.comments] == [False] * 150 + [True]


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [None, [], *(result("same").to_json() | change for change in UNUSABLE)],
    ids=["missing", "no result", "another format", "text for a number", "a lone shard"],
)
def test_an_unreadable_result_replaces_an_older_pass(github, content):
    github.post(result("same").to_json())
    assert github.post(content).returncode == 0
    (comment,) = github.comments
    assert re.findall("No verdict|Pass|@", comment["body"]) == ["No verdict"]


@pytest.mark.parametrize(
    "pulls",
    [[], [pull(sha="newer")], [pull(repository=3)], [pull(), pull(8)]],
    ids=["closed", "superseded", "another fork", "ambiguous"],
)
def test_a_run_comments_only_on_its_own_pull_request(github, pulls):
    github.pulls = pulls
    assert (github.post(result("same").to_json()).returncode, github.comments) == (0, [])


def test_a_refused_token_names_the_permission(github):
    done = github.post(result("same").to_json(), token="other")
    assert (done.returncode, done.stderr) == (
        1,
        "GitHub answered 403 Forbidden. Give the job `pull-requests: write`.\n",
    )


def test_a_matrix_gets_one_comment_that_leads_with_its_worst_job(github):
    large = result("slower")
    large.benchmarks = [Benchmark(f"test_{'long' * 20}{number}", "slower", 1.2, 1.1, 1.3) for number in range(900)]
    jobs = {"a": result("same").to_json(), "b` @us": large.to_json(), "c": large.to_json(), "d": {}}
    assert github.post(None, **jobs).returncode == 0
    (body,) = (each["body"] for each in github.comments)
    assert re.findall(r"\| `(.*)` \| ([a-z ]+) \|\n", body) == [
        ("d", "no verdict"),
        ("b? ?us", "regression"),
        ("c", "regression"),
        ("a", "pass"),
    ]
    assert ("1 of 4 jobs pass" in body, "Left out for length: 1 report" in body) == (True, True)


@pytest.mark.parametrize("conclusion", ["success", "failure", "cancelled"])
def test_a_pass_says_if_a_job_may_have_left_nothing(github, conclusion):
    github.post(result("same").to_json(), conclusion=conclusion)
    assert ("may have left no result" in github.comments[0]["body"]) == (conclusion != "success")
