"""The site that real asv publishes from two runners' results, in Chromium with no route to a CDN."""

import functools
import json
import os
import re
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.browsing import watch
from support.processes import python
from tazza_bench.cli import main
from tazza_gate.nightly import offline
from tazza_gate.system.git import Repository

pytestmark = pytest.mark.slow

BENCHMARK, CASES = "pr.lstm.track_seconds", ["'own'", "'fused'"]
RUNNERS = {
    "cpu-runner": {"seconds": 4e-3, "requirements": {"numba": ""}, "hardware": {"cpu": "EPYC"}},
    "gpu-runner": {"seconds": 1e-3, "requirements": {"torch": ""}, "hardware": {"cpu": "Xeon", "gpu": "L4"}},
}
COMMITS, SLOWED = 12, 6


@pytest.fixture(scope="module")
def project(browser, tmp_path_factory):
    """A repository, with a store in which one commit slows the fused case on the GPU, and its published site."""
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
    offline.bundle(root / "asv/index.html")
    return root, commits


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


def test_graphs_draw_for_both_runners_and_the_regression_is_listed(browser, project, server):
    if not (project[0] / "asv" / offline.FOLDER).exists():
        (pytest.fail if os.environ.get("TAZZA_REQUIRE_BROWSER") else pytest.skip)("needs tazza's whole `asv` extra")
    page = browser.new_page(viewport={"width": 1200, "height": 500})
    errors = watch(page)
    page.route(lambda url: not url.startswith(server), lambda route: errors.append(route.request.url) or route.abort())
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

    assert page.locator("#graphdisplay-navigation b.caret-right").all_text_contents() == ["", ""]  # the tree's folders
    page.locator(".panel", has_text="x-axis").get_by_text("case").click()
    page.wait_for_function("$('#main-graph').data('plot').getData()[0].bars.show")
    places = page.evaluate("$('#main-graph').data('plot').getData().map(s => s.datapoints.points[0])")
    assert sorted(places) == pytest.approx([-0.15, 0.15])  # each runner's bar for the first case

    page.get_by_role("link", name="Benchmark list").click()
    for order in (["fused", "own"], ["own", "fused"]):
        page.locator("#summarylist-body th", has_text="Value").click()
        assert re.findall("own|fused", page.locator("#summarylist-body tbody").inner_text()) == order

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
