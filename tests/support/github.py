"""A stand-in for GitHub: its API on loopback, and a runner for a workflow's steps."""

import contextlib
import fnmatch
import functools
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

import yaml

from support.toy import HURRIED

BOT = {"login": "github-actions[bot]"}
SOURCE = {"id": 2, "owner": {"login": "them"}}
BRANCH = "fix/#1&more"

# Installing takes minutes, so unless TAZZA_TEST_INSTALLS is set, pip only notes its arguments, and every environment
# is this one.
PYTHON = f"""\
#!/bin/bash
case "$(basename "$0") $*" in
  "python -m venv"*) mkdir -p "${{!#}}" && cp -r "$(dirname "$0")" "${{!#}}";;
  "python -m pip"* | pip*) echo "$(basename "$(dirname "$(dirname "$0")")"): ${{*: -1}}" >>"$INSTALLED";;
  tazza*) exec "{sys.executable}" -P -c "$HURRIED" "$@";;
  *) exec "{sys.executable}" "$@";;
esac
"""
INSTALLS = bool(os.environ.get("TAZZA_TEST_INSTALLS"))


class Api(BaseHTTPRequestHandler):
    """The calls that the workflows make, for the repository us/toy with pull request 7."""

    def answer(self):
        state, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        content = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        status, reply = 200, {}

        def page(items):
            return items[(int(query["page"]) - 1) * int(query["per_page"]) :][: int(query["per_page"])]

        match self.command, *url.path.removeprefix("/repos/us/toy/").split("/"):
            case _ if self.headers["Authorization"] != "Bearer token":
                status = 403
            case _ if len(content.get("body", "")) > 65_536:
                status = 422
            case "GET", "pulls":
                reply = state.pulls if query["head"] == f"them:{BRANCH}" else []
            case "GET", "issues":
                reply = page([each for each in state.issues if each["state"] == query["state"]])
            case "POST", "issues":
                state.issues.append({"number": 100 + len(state.issues), "state": "open", "user": BOT, **content})
            case "GET", "issues", number, "comments":
                reply = page([each for each in state.comments if each["on"] == int(number)])
            case "POST", "issues", number, "comments":
                state.comments.append({"id": len(state.comments), "on": int(number), "user": BOT, **content})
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


def finished_run(**changes):
    """The `workflow_run` of an event, for pull request 7."""
    run = {"id": 1, "event": "pull_request", "head_sha": "abc", "head_branch": BRANCH, "head_repository": SOURCE}
    return run | {"pull_requests": [], "html_url": "https://example.com/run", "conclusion": "failure"} | changes


@contextlib.contextmanager
def serving(handler=Api):
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        server.pulls, server.comments, server.issues = [pull()], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.variables = {"GITHUB_API_URL": server.url, "GITHUB_SERVER_URL": server.url, "GITHUB_RUN_ID": "1"}
        server.variables["GITHUB_REPOSITORY"] = "us/toy"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def evaluate(expression, context):
    """The value of one of GitHub's expressions. What the context lacks is empty."""

    def translate(word):
        if word[0].startswith("'"):
            return word[0]
        if word[0] in ("&&", "||", "always()"):
            return {"&&": "and", "||": "or", "always()": "True"}[word[0]]
        return repr(functools.reduce(lambda table, key: (table or {}).get(key, ""), word[0].split("."), context))

    return eval(re.sub(r"'[^']*'|&&|\|\||always\(\)|[a-z][\w.-]*", translate, expression))


def filled(values, context):
    def fill(value):
        return re.sub(r"\${{(.*?)}}", lambda found: str(evaluate(found[1].strip(), context)), str(value))

    return {key: fill(value) for key, value in values.items()}


class Hub:
    """A repository on GitHub. Its jobs run on fresh runners, and only what they upload or push lasts."""

    def __init__(self, remote, api, variables):
        self.remote, self.api, self.variables = remote, api, variables
        self.artifacts, self.caches, self.site = {}, {}, None

    def run(self, workflow, job, commit, event_name, event=(), inputs=(), **more):
        """Run a job of a workflow. Returns None if its condition skips it."""
        document = yaml.safe_load(workflow.read_text())
        job, event = document["jobs"][job], {"repository": {"default_branch": "main"}, **dict(event)}
        if called := job.get("uses"):
            inner = workflow.with_name(Path(called).name)
            declared = yaml.safe_load(inner.read_text())
            ((name, inner_job),) = declared["jobs"].items()
            assert inner_job["permissions"].items() <= job["permissions"].items()
            defaults = {key: each.get("default") for key, each in declared[True]["workflow_call"]["inputs"].items()}
            return self.run(inner, name, commit, event_name, event, defaults | job["with"])
        github = {"event_name": event_name, "event": event, "token": "token", "run_id": 1, "run_attempt": 1}
        context = {"github": github | {"ref_name": "main"}, "inputs": dict(inputs), "steps": {}, **more}
        if not evaluate(job.get("if", "always()"), context):
            return None
        folder = (job.get("defaults") or document.get("defaults") or {}).get("run", {}).get("working-directory", "")
        return Runner(self, commit, context, filled(job.get("env", {}), context)).run(job["steps"], folder)


class Runner:
    def __init__(self, hub, commit, context, variables):
        self.hub, self.commit, self.context = hub, commit, context
        self.top = Path(tempfile.mkdtemp(dir=hub.remote.parent))
        self.home, self.temp, self.workspace = (self.top / name for name in ("home", "temp", "work"))
        for each in (self.home, self.temp, self.workspace):
            each.mkdir()
        context["runner"] = {"temp": str(self.temp), "os": "Linux", "environment": "github-hosted"}
        (self.top / "event").write_text(json.dumps(context["github"]["event"]))
        self.env = {**os.environ, **hub.variables, **hub.api.variables, **variables, "HURRIED": HURRIED}
        self.env |= {"HOME": str(self.home), "RUNNER_TEMP": str(self.temp), "INSTALLED": str(self.top / "installed")}
        self.env |= {"GITHUB_EVENT_NAME": context["github"]["event_name"], "GITHUB_EVENT_PATH": str(self.top / "event")}
        self.env["GITHUB_BASE_REF"] = "main" * (context["github"]["event_name"] == "pull_request")
        self.env |= dict.fromkeys(("XDG_CACHE_HOME", "TAZZA_CACHE_DIR", "TAZZA_BUILD_CACHE_DIR", "GITHUB_TOKEN"), "")

    def run(self, steps, folder):
        failed, log = {}, ""
        for step in steps:
            condition = step.get("if", "always()")
            if (failed and "always()" not in step.get("if", "")) or not evaluate(condition, self.context):
                continue
            outputs, code = {}, 0
            if "run" in step:
                code, text, outputs = self.shell(step, folder)
                log += text
            else:
                action = step["uses"].removeprefix("actions/").partition("@")[0]
                code = getattr(self, re.sub("[-/]", "_", action))(filled(step.get("with", {}), self.context)) or 0
            self.context["steps"][step.get("id")] = {"outcome": "failure" if code else "success", "outputs": outputs}
            if code and not step.get("continue-on-error"):
                failed[step.get("name") or step["uses"]] = code
        installed = (self.top / "installed").read_text().splitlines() if (self.top / "installed").exists() else []
        return SimpleNamespace(failed=failed, log=log, installed=installed, steps=self.context["steps"], home=self.home)

    def shell(self, step, folder):
        files = {name: self.top / name for name in ("GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_PATH")}
        for file in files.values():
            file.write_text("")
        env = self.env | filled(step.get("env", {}), self.context) | files
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(["bash", "-ec", step["run"]], cwd=self.workspace / folder, env=env, **streams)
        outputs, variables, paths = (file.read_text().splitlines() for file in files.values())
        self.env |= dict(line.split("=", 1) for line in variables)
        self.env["PATH"] = os.pathsep.join([*paths, self.env["PATH"]])
        return done.returncode, done.stdout, dict(line.split("=", 1) for line in outputs)

    def checkout(self, given):
        folder, depth = self.workspace / given.get("path", ""), ["--depth=1"] * (given.get("fetch-depth") != "0")
        subprocess.run(["git", "clone", "-q", *depth, self.hub.remote.as_uri(), folder], env=self.env, check=True)
        if self.commit != "main":
            for words in (["fetch", "-q", *depth, "origin", self.commit], ["checkout", "-q", "FETCH_HEAD"]):
                subprocess.run(["git", *words], cwd=folder, env=self.env, check=True)

    def setup_python(self, given):
        folder = self.top / "python/bin"
        if INSTALLS:
            subprocess.run([sys.executable, "-m", "venv", folder.parent], check=True)
        else:
            folder.mkdir(parents=True)
            for name in ("python", "pip", "tazza"):
                (folder / name).write_text(PYTHON)
                (folder / name).chmod(0o755)
        self.env["PATH"] = os.pathsep.join([str(folder), self.env["PATH"]])

    def upload_artifact(self, given):
        self.hub.artifacts[given["name"]] = self.workspace / given["path"]

    upload_pages_artifact = upload_artifact

    def deploy_pages(self, given):
        self.hub.site = self.hub.artifacts[given["artifact_name"]]

    def download_artifact(self, given):
        names = fnmatch.filter(self.hub.artifacts, given.get("name") or given.get("pattern", "*"))
        for name in names:  # the action makes no folder for an only one
            shutil.copytree(self.hub.artifacts[name], Path(given["path"], name * (len(names) > 1)), dirs_exist_ok=True)
        return int("name" in given and not names)

    def cache_save(self, given):
        self.hub.caches[given["path"], given["key"]] = self.home

    def cache_restore(self, given):
        for (paths, key), home in self.hub.caches.items():
            if paths == given["path"] and key.startswith(given["restore-keys"]):
                for path in (each.removeprefix("~/") for each in paths.split() if (home / each[2:]).exists()):
                    shutil.copytree(home / path, self.home / path, dirs_exist_ok=True)
