"""The GitHub Action's scripts, run as the runner would run them."""

import fnmatch
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml

from support.processes import ROOT
from support.samples import SAMPLES
from tazza_gate.github import comment as commenting
from tazza_gate.paired.shards import digest_of_names
from tazza_gate.report import markdown
from tazza_gate.result import Benchmark, Difference, Origin, Result, Shard, Value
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
def test_the_real_gate_fails_a_pull_request_that_does_twenty_times_the_work(project):
    step = run_gate(project, Path(sys.executable).parent, python=sys.executable, threshold="50%", pytest_args="-k work")
    assert (step.code, step.verdict) == (1, "regression"), step.log
    assert "test_toy.py::test_work" in step.summary
    assert sorted(os.listdir(step.reports)) == ["junit.xml", "report.html", "report.md", "result.json"]
    assert json.loads(Path(step.reports, "result.json").read_text())["base"]["commit"] == git(
        project, "rev-parse", "main"
    )
    assert git(project, "status", "--porcelain") == ""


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
    command, env = ["bash", "-ec", f"python() {{ :; }}\n{script}"], ENV | {"RUNNER_TEMP": project.parent}
    assert subprocess.check_output(command, cwd=project, env=env, text=True).splitlines()[-1] == judge


@pytest.mark.parametrize("path", [*ACTIONS, *WORKFLOWS, SHARDED, NIGHTLY], ids=lambda path: str(path.relative_to(ROOT)))
def test_no_expression_is_pasted_into_a_script(path):
    assert [step for step in steps(path) if "${{" in step.get("run", "")] == []


def test_the_pull_requests_code_never_meets_a_token_that_can_write():
    gate, _ = map(load, WORKFLOWS)
    assert (gate[True], gate["permissions"]) == ("pull_request", {"contents": "read"})  # YAML reads `on` as true
    assert "permissions" not in gate["jobs"]["gate"]
    checkouts = [step["with"] for step in steps(WORKFLOWS[1]) if "checkout" in step.get("uses", "")]
    assert checkouts == [{"persist-credentials": False}]  # of the default branch


def test_the_manual_names_every_input_and_output():
    action = load(ACTIONS[0])
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("reference/github.md", "reference/shards.md"))
    assert [name for name in action["inputs"] | action["outputs"] if f"`{name}`" not in manual] == []


class GitHub(BaseHTTPRequestHandler):
    """The four calls that the comment needs, for a repository with pull request 7."""

    def answer(self):
        state, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        content = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        status, reply = 200, {}
        match self.command, *url.path.removeprefix("/repos/us/toy/").split("/"):
            case _ if self.headers["Authorization"] != "Bearer token":
                status = 403
            case "GET", "pulls":
                reply = state.pulls if query["head"] == "them:fix/#1&more" else []
            case "GET", "issues", "7", "comments":
                size = int(query["per_page"])
                reply = state.comments[(int(query["page"]) - 1) * size :][:size]
            case "POST", "issues", "7", "comments":
                state.comments.append({"id": len(state.comments), "user": {"login": "github-actions[bot]"}, **content})
            case "PATCH", "issues", "comments", number:
                state.comments[int(number)] |= content
            case _:
                status = 404
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_PATCH = answer


def pull(number=7, sha="abc", repository=2):
    return {"number": number, "head": {"sha": sha, "repo": {"id": repository}}}


@pytest.fixture
def github(tmp_path):
    source = {"id": 2, "owner": {"login": "them"}}
    run = {"event": "pull_request", "head_sha": "abc", "head_branch": "fix/#1&more", "head_repository": source}
    run |= {"pull_requests": [], "html_url": "https://example.com/run", "conclusion": "failure"}
    (tmp_path / "event").write_text(json.dumps({"workflow_run": run}))

    def post(content, token="token"):
        (tmp_path / "result.json").unlink(missing_ok=True)
        if content is not None:
            (tmp_path / "result.json").write_text(json.dumps(content))
        env = {"GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}", "GITHUB_REPOSITORY": "us/toy"}
        env |= {"GITHUB_TOKEN": token, "GITHUB_EVENT_PATH": tmp_path / "event"}
        env |= {"TAZZA_REPORTS": tmp_path, "INPUT_ARTIFACT": "tazza-gate", "PYTHONPATH": ROOT / "bench"}
        command = [sys.executable, "-S", "-m", "tazza_gate.github.comment"]  # as on a runner, without dependencies
        return subprocess.run(command, env=env, capture_output=True, text=True)

    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        server.pulls, server.comments, server.post = [pull()], [], post
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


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
    quotes = [{"id": k, "user": {"login": "someone"}, "body": ours["body"]} for k in range(150)]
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


# Its gate gives a shard's prepared result, or dies if there is none. Its merge is the real one.
PREPARED_TAZZA = """\
#!/bin/bash
if [ "$1" = merge ]; then exec "$PYTHON" -m tazza_bench "$@"; fi
for word; do case $word in --json=*) json=${word#*=};; --shard=*) shard=${word#*=};; esac; done
cp "$PREPARED/${shard/\\//-of-}.json" "$json" && echo report >"${json%/*}/report.md"
"""


def run_job(job, project, artifacts, prepared, context=()):
    """Run the gate's step of a job on a fresh runner, with the artifacts that the job downloads and uploads."""
    temp = Path(tempfile.mkdtemp(dir=project.parent))
    (temp / "tazza/bin").mkdir(parents=True)
    for name, script in (("tazza", PREPARED_TAZZA), ("python", '#!/bin/sh\nexec "$PYTHON" "$@"')):
        (temp / "tazza/bin" / name).write_text(script)
        (temp / "tazza/bin" / name).chmod(0o755)
    context = {"runner.temp": temp, **dict(context)}

    def filled(values):
        return {
            key: re.sub(r"\${{ (\S+) }}", lambda it: str(context[it[1]]), str(each)) for key, each in values.items()
        }

    for step in job["steps"]:
        if "download-artifact" in step.get("uses", ""):
            for name in fnmatch.filter(artifacts, step["with"]["pattern"]):
                shutil.copytree(artifacts[name], Path(filled(step["with"])["path"], name))
        elif step.get("id") == "gate":
            env = {"RUNNER_TEMP": temp, "GITHUB_OUTPUT": temp / "output", "GITHUB_BASE_REF": "main"}
            env |= {"PYTHON": sys.executable, "PREPARED": prepared, **ENV, **filled(step["env"])}
            code = subprocess.run(["bash", "-ec", step["run"]], cwd=project, env=env).returncode
            outputs = dict(line.split("=", 1) for line in (temp / "output").read_text().splitlines())
            context["steps.gate.outputs.reports"] = outputs["reports"]
        elif "upload-artifact" in step.get("uses", ""):
            artifacts[filled(step["with"])["name"]] = Path(filled(step["with"])["path"])
    return code, outputs["verdict"]


@pytest.mark.slow
def test_the_manuals_matrix_ends_in_one_verdict_and_one_comment(project, github, tmp_path):
    workflow, artifacts = load(SHARDED), {}
    matrix, last = workflow["jobs"]["shard"], workflow["jobs"]["gate"]
    assert (matrix["strategy"]["fail-fast"], last["needs"], last["if"]) == (False, "shard", "always()")
    assert (workflow["name"], workflow["permissions"]) == (load(WORKFLOWS[0])["name"], {"contents": "read"})
    (commented,) = (step["with"]["name"] for step in steps(WORKFLOWS[1]) if "download" in step.get("uses", ""))
    numbers = matrix["strategy"]["matrix"]["shard"]
    rows = [Benchmark(f"test_{number}", "slower" if number == 3 else "same") for number in numbers]

    def run_shard(number, survives):
        shard = Shard(number, len(rows), suite_size=len(rows), suite_digest=digest_of_names(rows))
        if survives:
            found = Result("paired", Origin("main"), Origin("work tree"), [rows[number - 1]], shard=shard)
            (tmp_path / f"{number}-of-{len(rows)}.json").write_text(json.dumps(found.to_json()))
        run_job(matrix, project, artifacts, tmp_path, {"matrix.shard": number, "strategy.job-total": len(numbers)})

    def merge_and_comment():
        ending = run_job(last, project, artifacts, tmp_path)
        github.post(json.loads((artifacts[commented] / "result.json").read_text()))
        (comment,) = github.comments
        return ending, comment["body"]

    assert run_job(last, project, artifacts, tmp_path) == (3, "broken")
    for number in numbers:
        run_shard(number, survives=number != 3)
    ending, comment = merge_and_comment()
    assert (ending, "shard 3 of 4 is missing" in comment) == ((3, "broken"), True)
    run_shard(3, survives=True)
    ending, comment = merge_and_comment()
    assert (ending, "Regression in 1 of 4 compared benchmarks" in comment) == ((1, "regression"), True)
