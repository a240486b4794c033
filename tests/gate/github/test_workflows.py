"""The workflows that `tazza init` writes, step by step, against a local remote and a stand-in for GitHub."""

import base64
import json
import os
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
import yaml

from support.github import INSTALLS, Hub, Runner, finished_run, serving
from support.processes import ROOT
from support.toy import BENCHMARK, library
from tazza_bench.project.init import writing
from tazza_gate.paired.shards import digest_of_names
from tazza_gate.result import Benchmark, Origin, Result, Shard

SOURCE = "git+https://example.com/us/tazza@abc"
SHARDED = ROOT / "docs/examples/sharded-performance.yml"
GITLAB = ROOT / "docs/examples/gitlab-ci.yml"


@pytest.fixture
def hub(toy):
    toy.write({"lib.py": library(), "benchmarks/test_speed.py": BENCHMARK, "conftest.py": ""})
    writing.set_up(toy.root, str(ROOT) if INSTALLS else SOURCE, pages=True)
    toy.commit({}, "Track performance")
    toy.git("init", "--bare", "-b", "main", str(remote := toy.outside / "remote"))
    toy.git("push", str(remote), "main")
    with serving() as api:
        yield Hub(remote, api, toy.variables)


def workflow(toy, name):
    return toy.root / ".github/workflows" / name


def propose(toy, hub, *changes):
    """Push some commits on main, as a pull request's merge or a merge group is pushed."""
    toy.git("switch", "--detach", "main")
    for files in changes:
        toy.commit(files)
    toy.git("push", "--force", str(hub.remote), "HEAD:refs/pull/7/merge")
    return "refs/pull/7/merge"


@pytest.mark.slow
def test_a_slow_pull_request_fails_and_gets_a_comment(toy, hub):
    commit = propose(toy, hub, {"lib.py": library(0.02)})
    gate = hub.run(workflow(toy, "performance.yml"), "gate", commit, "pull_request")
    assert gate.failed == {"Run the gate": 1}, gate.log
    assert INSTALLS or gate.installed == ["tazza: .github/tazza-requirements.txt", "measured: pytest-benchmark"]
    assert sorted(os.listdir(hub.artifacts["tazza-gate"])) == ["junit.xml", "report.html", "report.md", "result.json"]
    event = {"workflow_run": finished_run()}
    posted = hub.run(workflow(toy, "performance-comment.yml"), "comment", "main", "workflow_run", event)
    assert posted.failed == {}, posted.log
    (comment,) = hub.api.comments
    assert (comment["on"], "Regression in 1 of 1" in comment["body"]) == (7, True)


@pytest.mark.slow
def test_a_merge_group_is_judged_whole_and_by_its_bases_gate(toy, hub):
    commit = propose(toy, hub, {"lib.py": library(0.02), ".github/tazza-requirements.txt": "-"}, {"README.md": "Toy"})
    event = {"merge_group": {"base_sha": (base := toy.git("rev-parse", "main"))}}
    assert "merge_group" in yaml.safe_load(workflow(toy, "performance.yml").read_text())[True]
    gate = hub.run(workflow(toy, "performance.yml"), "gate", commit, "merge_group", event)
    assert gate.failed == {"Run the gate": 1}, gate.log
    assert json.loads((hub.artifacts["tazza-gate"] / "result.json").read_text())["base"]["commit"] == base
    assert (gate.home.parent / "work/judge/.git").exists()
    assert (gate.home.parent / "work/judge/lib.py").read_text() == library()


@pytest.mark.slow
def test_nights_keep_their_results_report_a_regression_and_publish_only_what_they_drew(toy, hub):
    first = hub.run(workflow(toy, "nightly.yml"), "cpu", "main", "schedule")
    assert (first.failed, hub.api.issues) == ({}, []), first.log
    (kept := first.home / ".cache/tazza/builds/entry").parent.mkdir(parents=True, exist_ok=True)
    kept.write_text("")

    slow = toy.commit({"lib.py": library(0.02)}, "Validate, as @someone asked in #1")
    toy.git("push", str(hub.remote), "main")
    second = hub.run(workflow(toy, "nightly.yml"), "cpu", "main", "workflow_dispatch")
    assert second.failed == {"Measure and judge": 1}, second.log
    (issue,) = hub.api.issues
    assert f"\n      Commit {slow[:10]}: Validate, as @someone asked in #1\n" in issue["body"]
    page = (hub.artifacts["tazza-dashboard"] / "index.html").read_text()
    assert toy.git("-C", str(hub.remote), "show", "results:dashboard.html") == page.strip()
    assert (slow[:8] in page, hub.site) == (True, None)

    def publish(**run):
        event = {"workflow_run": finished_run(**{"event": "schedule", "head_branch": "main"} | run)}
        return hub.run(workflow(toy, "nightly-pages.yml"), "publish", "main", "workflow_run", event)

    assert publish(event="pull_request") is publish(head_branch="topic") is publish(conclusion="skipped") is None
    assert (publish().failed, (hub.site / "index.html").read_text()) == ({}, page)

    gate = hub.run(workflow(toy, "performance.yml"), "gate", "main", "push")  # it has no base, so it ends at once
    assert (gate.failed, (gate.home / kept.relative_to(first.home)).exists()) == ({"Run the gate": 2}, True)


# Its gate gives a shard's prepared result, or dies if there is none. Its merge is the real one.
PREPARED = """
import pathlib, shutil, sys
from tazza_bench.cli import main
if sys.argv[1] == "merge":
    sys.exit(main())
flags = dict(word.split("=", 1) for word in sys.argv if "=" in word)
shutil.copy(pathlib.Path({folder!r}, flags["--shard"].replace("/", "-of-")), flags["--json"])
pathlib.Path(flags["--markdown"]).write_text("report")
"""


@pytest.mark.slow
@pytest.mark.skipif(INSTALLS, reason="its shards' results are prepared")
def test_the_manuals_matrix_ends_in_one_verdict_and_one_comment(toy, hub, monkeypatch):
    monkeypatch.setattr("support.github.HURRIED", PREPARED.format(folder=str(toy.outside)))
    document, own = (yaml.safe_load(each.read_text()) for each in (SHARDED, workflow(toy, "performance.yml")))
    assert [document[key] for key in ("name", True, "permissions")] == [own[x] for x in ("name", True, "permissions")]
    matrix, last = document["jobs"]["shard"]["strategy"], document["jobs"]["gate"]
    assert (matrix["fail-fast"], last["needs"], last["if"]) == (False, "shard", "always()")
    numbers, commit = matrix["matrix"]["shard"], propose(toy, hub, {"README.md": "Toy"})
    rows = [Benchmark(f"test_{number}", "slower" if number == 3 else "same") for number in numbers]

    def run_shard(number, survives):
        shard = Shard(number, len(rows), suite_size=len(rows), suite_digest=digest_of_names(rows))
        if survives:
            found = Result("paired", Origin("main"), Origin("work tree"), [rows[number - 1]], shard=shard)
            (toy.outside / f"{number}-of-{len(rows)}").write_text(json.dumps(found.to_json()))
        hub.run(SHARDED, "shard", commit, "pull_request", matrix={"shard": number}, strategy={"job-total": len(rows)})

    def merge_and_comment():
        failed = hub.run(SHARDED, "gate", commit, "pull_request").failed
        event = {"workflow_run": finished_run()}
        hub.run(workflow(toy, "performance-comment.yml"), "comment", "main", "workflow_run", event)
        (comment,) = hub.api.comments
        return failed["Merge the shards"], comment["body"]

    assert hub.run(SHARDED, "gate", commit, "pull_request").failed == {"Merge the shards": 3}
    for number in numbers:
        run_shard(number, survives=number != 3)
    code, comment = merge_and_comment()
    assert (code, "shard 3 of 4 is missing" in comment) == (3, True)
    run_shard(3, survives=True)
    code, comment = merge_and_comment()
    assert (code, "Regression in 1 of 4 compared benchmarks" in comment) == (1, True)


@pytest.mark.slow
def test_the_manuals_job_for_gitlab_fails_a_slow_merge_request(toy, hub):
    job, commit = yaml.safe_load(GITLAB.read_text())["performance"], propose(toy, hub, {"lib.py": library(0.02)})
    variables = {"CI_MERGE_REQUEST_DIFF_BASE_SHA": toy.git("rev-parse", "main"), "TAZZA_SOURCE": str(ROOT)}
    runner = Runner(hub, commit, {"github": {"event": {}, "event_name": ""}, "steps": {}}, variables)
    runner.checkout({"fetch-depth": str(job["variables"]["GIT_DEPTH"])})
    runner.setup_python({})
    script = "\n".join(job["script"]).replace("/tmp/", f"{runner.temp}/")
    done = runner.run([{"name": "script", "run": script.replace(" .\n", "\n") if INSTALLS else script}], "")
    assert done.failed == {"script": 1}, done.log
    assert "<failure" in (runner.workspace / job["artifacts"]["reports"]["junit"]).read_text()
    assert all((runner.workspace / each).is_file() for each in job["artifacts"]["paths"])


def test_the_results_script_gives_its_token_to_github_alone(toy):
    class Remote(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.seen.append(self.headers["Authorization"])
            self.send_response(404 if self.headers["Authorization"] else 401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

    def fetch(server_url):
        remote.seen = []
        env = os.environ | toy.variables | {"GITHUB_TOKEN": "token", "GITHUB_SERVER_URL": server_url}
        command = ["bash", ROOT / "bench/tazza_gate/github/results.sh", "fetch", "results", "results"]
        subprocess.run(command, cwd=toy.root, env=env | {"GIT_TERMINAL_PROMPT": "0", "no_proxy": "*"})
        return remote.seen[-1]

    with serving(Remote) as remote:
        toy.git("remote", "add", "origin", f"{remote.url}/us/toy")
        assert fetch(remote.url) == f"Basic {base64.b64encode(b'x-access-token:token').decode()}"
        assert fetch("https://example.com") is None


@pytest.mark.skipif(sys.platform != "linux", reason="the variable is Linux's")
@pytest.mark.parametrize("given", ["", "/a:/b"])
def test_the_actions_python_gets_its_library_path_and_does_not_pass_it_on(tmp_path, given):
    for name in ("bin", "lib"):
        (tmp_path / name).mkdir()
    (tmp_path / "lib/libpython3.stand-in.so").write_text("")
    (python := tmp_path / "bin/python").write_text(  # like setup-python's, it starts only with that path
        f"#!/bin/bash\n[[ $LD_LIBRARY_PATH == {tmp_path}/lib* ]] || exit 127\n"
        f'exec -a "${{AS:-{Path(sys.executable).resolve()}}}" {Path(sys.executable).resolve()} "$@"\n'
    )
    python.chmod(0o755)
    subprocess.run(["bash", ROOT / ".github/scripts/venv.sh", python, tmp_path / "venv"], check=True)
    inner = "import os, sys; print(sys.prefix, repr(os.environ.get('LD_LIBRARY_PATH')))"
    outer = f"{inner}; sys.stdout.flush(); os.execv(sys.executable, [sys.executable, '-I', '-c', {inner!r}])"
    env = {"AS": tmp_path / "venv/bin/python", "LD_LIBRARY_PATH": given}  # a script loses the name that it was run by
    said = subprocess.check_output([env["AS"], "-I", "-c", outer], env=env, text=True)
    assert said.splitlines() == [f"{tmp_path / 'venv'} {given or None!r}"] * 2


def test_zizmor_finds_nothing(toy, hub):
    zizmor = shutil.which("zizmor", path=Path(sys.executable).parent)
    files = [ROOT / "action.yml", SHARDED, *ROOT.glob(".github/workflows/*"), *toy.root.glob(".github/workflows/*")]
    done = subprocess.run([zizmor, "--offline", "--strict-collection", *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
