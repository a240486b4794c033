"""The site that real asv publishes from two runners' results, in Chromium."""

import functools
import json
import re
import subprocess
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.browsing import program, watch
from support.processes import python
from tazza_bench.cli import main
from tazza_gate.system.git import Repository

pytestmark = [pytest.mark.network, pytest.mark.slow]

BENCHMARK, CASES = "pr.lstm.track_seconds", ["'own'", "'fused'"]
RUNNERS = {
    "cpu-runner": {"seconds": 4e-3, "requirements": {"numba": ""}, "hardware": {"cpu": "EPYC"}},
    "gpu-runner": {"seconds": 1e-3, "requirements": {"torch": ""}, "hardware": {"cpu": "Xeon", "gpu": "L4"}},
}
COMMITS, SLOWED = 12, 6

CDN = re.compile(
    r"https://[^/\"]+/(?:npm/|ajax/libs/)?(?P<name>[a-z][a-z0-9-]*?)[-@/](?P<version>\d+\.\d+\.\d+)(?P<file>[^\"]+)"
)
FILES = {"jquery": "dist/jquery{}", "flot": "{}"}
RENAMED = {"stupidtable": "stupid-table-plugin@1.1.3"}  # its only release on npm
REBUILT = ("flot", "stupidtable")  # npm has other bytes than the CDN, so their integrity cannot be checked


@pytest.fixture(scope="module")
def project(browser, tmp_path_factory):
    """A repository, with a store in which one commit slows the fused case on the GPU, and its published site."""
    program("install Node.js", "npm")
    root = tmp_path_factory.mktemp("project")
    git, commits = Repository(root).git, []
    git("init")
    for k in range(COMMITS):
        git("-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "--allow-empty", "-m", f"Change {k}")
        commits.append(git("rev-parse", "HEAD"))
    listed = {"name": BENCHMARK, "params": [CASES], "param_names": ["case"], "unit": "seconds", "type": "track"}
    files = {
        "asv.conf.json": {"version": 1, "project": "toy", "repo": ".", "branches": ["HEAD"]},
        "results/benchmarks.json": {"version": 2, BENCHMARK: {**listed, "code": "", "version": "1"}},
    }
    for name, runner in RUNNERS.items():
        machine = {"machine": name, **runner["hardware"]}
        files[f"results/{name}/machine.json"] = {"version": 1, **machine}
        for k, commit in enumerate(commits):
            seconds = [runner["seconds"], runner["seconds"] * (0.75 if "gpu" in machine and k >= SLOWED else 0.5)]
            files[f"results/{name}/{commit[:8]}-py3.json"] = {
                "version": 2,
                "commit_hash": commit,
                "date": 1_700_000_000_000 + k * 86_400_000,
                "env_name": "py3",
                "python": "3",
                "params": {**machine, **runner["requirements"]},
                "requirements": runner["requirements"],
                "result_columns": ["result", "params", "version"],
                "results": {BENCHMARK: [seconds, [CASES], "1"]},
            }
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(json.dumps(content))
    done = python("-m", "asv", "publish", "--html-dir", "asv", cwd=root)
    assert done.returncode == 0, done.stdout + done.stderr
    return root, commits


@pytest.fixture(scope="module")
def libraries(project, tmp_path_factory):
    """Each file that asv's page wants from a CDN, by its address."""
    index, folder = project[0] / "asv/index.html", tmp_path_factory.mktemp("npm")
    wanted = list(CDN.finditer(page := index.read_text()))
    packages = {each["name"]: RENAMED.get(each["name"], f"{each['name']}@{each['version']}") for each in wanted}
    command = ["npm", "pack", "--ignore-scripts", "--prefer-offline", "--no-update-notifier", *packages.values()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    found = {}
    for each in wanted:
        name, file = each["name"], each["file"].removeprefix("/")
        path = FILES.get(name, "{}").format(file.replace(".min", "") if name == "flot" else file)
        with tarfile.open(folder / f"{packages[name].replace('@', '-')}.tgz") as archive:
            found[each[0]] = archive.extractfile(f"package/{path}").read()
        if name in REBUILT:
            page = re.sub(rf'(?<={re.escape(each[0])}") integrity="[^"]*"', "", page)
    index.write_text(page)
    return found


@pytest.fixture(scope="module")
def server(project):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=project[0])
    ) as httpd:
        threading.Thread(target=httpd.serve_forever).start()
        yield f"http://127.0.0.1:{httpd.server_port}/"
        httpd.shutdown()


def lines(page, count):
    """The legend and the values of what flot has drawn, once that is `count` lines."""
    plotted = "$('#main-graph').data('plot')?.getData()"
    page.wait_for_function(f"{plotted}?.length === {count}")
    return dict(page.evaluate(f"{plotted}.map(s => [s.label, s.data.map(p => p[1])])"))


def test_graphs_draw_for_both_runners_and_the_regression_is_listed(browser, project, libraries, server):
    page = browser.new_page(viewport={"width": 800, "height": 500})
    errors = watch(page)

    def answer(route):
        if (url := route.request.url) not in libraries:
            errors.append(f"asked for {url}")
            return route.abort()
        kind = "text/css" if url.endswith(".css") else "text/javascript"
        return route.fulfill(body=libraries[url], content_type=kind, headers={"Access-Control-Allow-Origin": "*"})

    page.route(lambda url: not url.startswith(server), answer)
    page.goto(f"{server}asv/")
    page.locator("#summarygrid-display canvas").first.wait_for()
    page.locator(f"#summarygrid-display a[href='#{BENCHMARK}']").click()
    drawn = lines(page, 4)
    for name, runner in RUNNERS.items():
        assert [values for label, values in drawn.items() if name in label and "own" in label] == [
            [runner["seconds"]] * COMMITS
        ]
    pixels = "canvas => new Set(canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data).size"
    assert page.locator("#main-graph canvas.flot-base").evaluate(pixels) > 10

    page.get_by_role("link", name="Regressions").click()
    (rows := page.locator("#regressions-body tbody tr:visible")).wait_for()
    assert re.search(rf"fused.*{project[1][SLOWED][:8]}.*1\.50x", rows.inner_text(), re.DOTALL)
    rows.get_by_role("link", name="fused").click()
    ((label, values),) = lines(page, 1).items()
    assert values == [0.5e-3] * SLOWED + [0.75e-3] * (COMMITS - SLOWED), label
    assert errors == []


def test_the_front_page_names_the_same_commit_and_may_replace_itself(project):
    root, commits = project
    for _ in range(2):
        assert main(["history", str(root), "--html", str(root / "index.html")]) == 1
    page = (root / "index.html").read_text()
    listed = page.partition('id="regressions"')[2].partition("</section>")[0]
    assert re.findall(r"<code>(\w+)</code> (Change \d+)", listed) == [(commits[SLOWED][:10], f"Change {SLOWED}")]
    assert "on gpu-runner" in page
