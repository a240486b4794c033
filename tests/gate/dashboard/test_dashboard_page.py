"""A maintainer's tasks on the dashboard, in Chromium, from a file with the network off.

The tests share one browser, and most of them one loaded page, since those are what costs time.
"""

import itertools
import re
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest
from scipy import stats

from support.browsing import watch
from tazza_bench.scenarios.variants import comparisons
from tazza_gate import dashboard
from tazza_gate.dashboard.links import anchor
from tazza_gate.history import Change, History, Run, Runner, Series
from tazza_gate.history.changes import analyse
from tazza_gate.history.data import EnvironmentEffect
from tazza_gate.system.units import scaled

DESKTOP, PHONE = {"width": 1200, "height": 700}, {"width": 360, "height": 640}
pytestmark = pytest.mark.slow

TAGS = {5: ["v1.0"], 45: ["v2.0"]}
RUNS = [Run(f"{k:04}".ljust(40, "f"), str(date(2024, 1, 1) + timedelta(k)), tags=TAGS.get(k, [])) for k in range(1000)]
SUBJECTS = {run.commit: f"Subject {k}" for k, run in enumerate(RUNS)}
NIGHTS = np.arange(60)
STEP, FLAT, MOVED = (f"test_a.py::test_{name}" for name in ("step", "flat", "moved"))


def series(name, values, first=0, unit="seconds", **fields):
    return Series(name, unit, fields.pop("conditions", {}), [*range(first, first + len(values))], [*values], **fields)


def asv(scenario, case, quantity="seconds"):
    return f"pr.{scenario}.track_{quantity}('{case}')"


def change_at(run, runner, index, ratio, kind="step", **fields):
    own, commits = runner.series[index], [RUNS[k].commit for k in (run, run, run - 1, run)]
    sizes = (ratio, ratio * 0.99, ratio * 1.01, 1, 1e-3, 1e-3 * ratio)
    return Change(
        own.benchmark, runner.name, kind, *commits, RUNS[run].date, *sizes, own.unit, index, run, run, **fields
    )


def steady_runner(rng):
    """Steady series from run 20 on, with the raw values of a busy machine beside them and, for one, before them."""

    def steady(name, ratio, run):
        values = 1e-3 * np.where(NIGHTS[20:] >= run, ratio, 1) * rng.normal(1, 0.004, 40)
        trend = [(20, 1e-3), (run - 1, 1e-3), (run, 1e-3 * ratio), (59, 1e-3 * ratio)]
        intervals = {"lows": [*values * 0.99], "highs": [*values * 1.012], "raw": [*values * rng.uniform(1, 1.4, 40)]}
        return series(name, values, 20, paired=True, noise=0.004, trend=trend, **intervals)

    trend = {"noise": 0.1, "trend": [(0, 1.2e-3), (19, 1.2e-3)]}
    earlier = series(STEP, rng.uniform(1e-3, 1.4e-3, 20), current=False, continued=True, **trend)
    runs = [replace(run, packages={"numpy": "2.1" if k < 30 else "2.2"}) for k, run in enumerate(RUNS[:60])]
    own = [earlier, steady(STEP, 1.05, 44), steady(FLAT, 1, 44), steady(MOVED, 0.9, 30)]
    own[1].environment = [EnvironmentEffect(44, 1.002, 1.001, 1.003)]
    own[2].environment = [EnvironmentEffect(30, 1.002, 1.001, 1.003)]
    runner = Runner("shared/tazza", runs, own)
    return runner, [
        change_at(44, runner, 1, 1.05, open=True, caveats=["only 3 results since"]),
        change_at(30, runner, 3, 0.9, "environment", reason="numpy 2.1 to 2.2"),
    ]


@pytest.fixture(scope="module")
def history():
    rng = np.random.default_rng(5)

    def noisy(levels):
        return 1e-3 * levels * rng.uniform(0.995, 1.005, len(levels))

    machine = 1 + 0.2 * (NIGHTS >= 10)
    cpu = [
        series("calibration.track_python_loop", noisy(machine)),
        series(asv("lstm", "own-h128-n16-fixed"), noisy(3 * machine * np.where(NIGHTS == 30, 10, 1))),
        series(asv("lstm", "fused-h128-n16-fixed"), noisy(machine * (1 + 0.25 * (NIGHTS >= 50)))),
        series(asv("lstm", "fused-h128-n16"), noisy(machine * np.repeat([1, 2, 1.1], 20))),
        series(asv("embedding", "table-tiled"), noisy(machine * 1.012 ** np.clip(NIGHTS - 24, 0, 15))),
        series(asv("fc", "refuted"), noisy(machine * (1 + 0.1 * (NIGHTS >= 40)))),
        series(asv("fc", "restarted"), noisy(np.ones(30)), conditions={"version": "1"}, current=False),
        series(asv("fc", "restarted"), noisy(np.full(30, 2)), 30, conditions={"version": "2"}),
    ]
    gpu = [
        series(asv("fc", "young"), [1e-3, 2e-3], 46),
        series(asv("fc", "large", "peak_bytes"), 1e6 * (1 + 2 * (NIGHTS[:48] >= 8)), unit="bytes"),
        series(asv("fc", "spiking"), noisy(np.where(NIGHTS[:48] == 47, 2, 1))),
    ]
    history = History([Runner("cpu/py3", RUNS[:60], cpu), Runner("gpu/py3", RUNS[:48], gpu)])
    analyse(history, 0.05)
    steps = {change.benchmark: change for change in history.changes if change.open}
    steps[asv("lstm", "fused-h128-n16-fixed")].paired = "confirmed"
    vars(steps[asv("fc", "refuted")]).update(paired="refuted", open=False)
    runner, changes = steady_runner(rng)
    history.runners.append(runner)
    history.changes += changes
    return history


@pytest.fixture(scope="module")
def tab(browser):
    page, requests = browser.new_context(offline=True, has_touch=True, viewport=DESKTOP).new_page(), []
    page.set_default_timeout(20_000)
    page.on("request", lambda request: requests.append(request.url))
    return page, watch(page), requests


def write(file, history, **options):
    options = {"title": "Project", "subjects": SUBJECTS, "comparisons": comparisons(history), **options}
    file.write_text(dashboard.page(history, **options), encoding="utf-8")
    return file


@pytest.fixture(scope="module")
def main_file(history, tmp_path_factory):
    return write(tmp_path_factory.mktemp("page") / "index.html", history, commit_url="https://example.org/commit/")


@pytest.fixture
def show(tab, main_file, tmp_path):
    """Opens an address in the shared history's page, or in another's. It must raise no error, and ask for nothing."""
    (page, errors, requests), count = tab, itertools.count()

    def show(address="", size=DESKTOP, history=None, **options):
        file = write(tmp_path / f"{next(count)}.html", history, **options) if history else main_file
        if page.viewport_size != size:
            page.set_viewport_size(size)
        page.goto(f"{file.as_uri()}#{address}")
        return page

    errors.clear()
    requests.clear()
    yield show
    assert (errors, [url for url in requests if not re.match(r"file:[^#]*/\w+\.html", url)]) == ([], [])


def address_of(history, name):
    return next(anchor(runner, each) for runner in history.runners for each in runner.series if each.benchmark == name)


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def numbers(text):
    return [float(each) for each in re.findall(r"([+-][\d.]+)%", text)]


def corners(page, selector):
    paths = page.eval_on_selector_all(selector, "paths => paths.map(path => path.getAttribute('d'))")
    return [np.array(re.findall(r"[ML]([\d.]+) ([\d.]+)", path), float) for path in paths]


def milliseconds_at(page, heights):
    """Read heights in the large chart off its axis."""
    ticks = [float(text.removesuffix(" ms")) for text in texts(page, "#large-plot .tick")]
    rules = [path[0, 1] for path in corners(page, "#large-plot :is(.zero, .rule)")[: len(ticks)]]
    return np.polyval(np.polyfit(rules, ticks, 1), heights)


def selected(page):
    """The selected run's number, and the first and the last run in the large chart."""
    names = page.evaluate(
        "[document.querySelector('#selected code').textContent,"
        " ...[...document.querySelectorAll('#stretch [list]')].map(field => field.placeholder)]"
    )
    return tuple({"v1.0": 5, "v2.0": 45}.get(name) or int(name[:4]) for name in names)


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")


def test_the_worst_comes_first_in_one_list_that_fits_the_screen(show):
    page = show()
    assert texts(page, "#summary h1") == ["5 open regressions, from 5 commits"]
    oldest, confirmed, creep, mended, steady = rows = texts(page, "#regressions li")
    assert [numbers(row)[0] for row in rows] == pytest.approx([200, 25, 19.6, 10, 5], abs=1)
    assert page.locator("#regressions").evaluate("list => list.getBoundingClientRect().bottom") < DESKTOP["height"]
    assert re.fullmatch(
        r"\+2\d\.\d%step pr\.lstm\.track_seconds\('fused-h128-n16-fixed'\) on cpu Confirmed by a paired test "
        r"0050ffffff Subject 50 2024-02-20 . within 0049f+\.\.0050f+ "
        r"1\.20 ms to 1\.50 ms, 95% interval \+24\.\d% to \+25\.\d%; confidence >99\.99%",
        confirmed,
    )
    assert ("on gpu" in oldest, "1.00 MB to 3.00 MB" in oldest, "creep" in creep) == (True, True, True)
    assert re.search(r"what remains of \+(99|100)\.\d%", mended)
    assert steady.endswith("confidence >99.99%; only 3 results since")
    assert (
        page.locator("#regressions p a").first.get_attribute("href") == f"https://example.org/commit/{RUNS[8].commit}"
    )
    assert texts(page, "#environment :is(b, .remark)") == ["-10.0%environment", "numpy 2.1 to 2.2"]
    assert texts(page, "#others .badge") == ["Refuted by a paired test"]
    assert texts(page, "#runners article:has(.late) :is(strong, .late)") == ["gpu", "12 commits behind"]
    assert texts(page, "#trends h3") == ["lstm 3", "embedding 1", "fc 2", "Calibration 1"]
    assert texts(page, "#whole code") == [
        "Time, 6 benchmarks on cpu",
        "Time, 2 benchmarks on gpu",
        "Time, 3 benchmarks on shared",
    ]
    assert numbers(texts(page, "#whole span")[2]) == pytest.approx([100 * (1.05 * 0.9) ** (1 / 3) - 100], abs=0.7)


def test_a_chart_marks_changes_spikes_tags_and_restarts(show, history):
    for name, tones in {
        asv("fc", "refuted"): ["machine", "refuted"],
        MOVED: ["environment"],
        asv("fc", "restarted"): ["restart"],
    }.items():
        page = show(address_of(history, name))
        marks = page.eval_on_selector_all("#large-plot g:has(> .mark)", "all => all.map(mark => mark.classList[0])")
        assert sorted(marks) == tones
    old, new = corners(page, "#large-plot .trend")
    assert old[:, 0].max() < new[:, 0].min()
    assert texts(page, "#large-plot :is(.tag, .date)")[:2] == ["2024-01-01", "2024-02-29"]
    assert texts(page, "#large-plot .tag") == ["v2.0", "v1.0"]
    assert len(corners(show(address_of(history, asv("embedding", "table-tiled"))), "#large-plot .slope")) == 1
    page = show(address_of(history, asv("lstm", "own-h128-n16-fixed")))
    assert len(corners(page, "#large-plot .beyond")[0]) == 1
    assert milliseconds_at(page, 0) < 4  # the spike of 36 ms does not flatten the rest


def test_a_steady_step_of_five_percent_is_plain_and_noise_is_not(show, history):
    own = history.runners[2].series[1]
    page = show("trends?runner=shared/tazza")
    page.locator("#trends .plot svg").nth(2).wait_for()
    step, flat = (corners(page, f"#trends figure:has([title='{name}']) .trend")[0][:, 1] for name in (STEP, FLAT))
    height = 108  # of a small chart's axis
    assert step[:24].mean() - step[24:].mean() > height / 4 > np.ptp(flat)

    page = show(f"{address_of(history, STEP)}?run=0044")
    assert selected(page) == (44, 20, 59)
    assert milliseconds_at(page, corners(page, "#large-plot .dots")[0][:, 1]) == pytest.approx(
        np.array(own.values) * 1e3, abs=3e-4
    )
    assert milliseconds_at(page, corners(page, "#large-plot .band")[0][:, 1]) == pytest.approx(
        np.array(own.highs + own.lows[::-1]) * 1e3, abs=3e-4
    )
    told = [float(each) for each in re.findall(r"([\d.]+) ms", texts(page, "#selected > div")[0])]
    assert told == pytest.approx([each[24] * 1e3 for each in (own.values, own.lows, own.highs, own.raw)], rel=5e-3)
    assert corners(page, "#large-plot .raw") == []
    page.locator("#large").get_by_label("Raw values").check()
    assert milliseconds_at(page, corners(page, "#large-plot .raw")[0][:, 1]) == pytest.approx(
        np.array(own.raw) * 1e3, abs=1e-3
    )
    page.locator("#large").get_by_label("Axis from zero").check()
    assert texts(page, "#large-plot .tick")[0] == "0"
    page.keyboard.press("0")
    assert texts(page, "#large-plot .label") == ["paired from here", "+5.0% step, +0.2% environment"]
    page = show(f"{address_of(history, FLAT)}?run=0030")
    assert texts(page, "#selected .environment") == ["+0.2% environment", "Packages numpy 2.1 to 2.2"]


def test_keys_and_the_pointer_reach_every_run_and_the_address_follows(show, history):
    page = show()
    (link := page.locator("#regressions").get_by_role("link", name="'fused-h128-n16')")).press("Enter")
    assert selected(page) == (20, 0, 59)
    for keys, expected in {
        "n": (40, 0, 59),
        "+": (40, 25, 54),
        "ArrowLeft": (39, 25, 54),
        "p": (20, 5, 34),
        "Home ArrowRight": (1, 0, 29),
        "End": (59, 30, 59),
        "- n": (59, 0, 59),
    }.items():
        for key in keys.split():
            page.keyboard.press(key)
        assert selected(page) == expected, keys
    box, dots = page.locator("#large-plot").bounding_box(), corners(page, "#large-plot .dots")[0]
    x, y = box["x"] + dots[:, 0], box["y"] + 100
    page.mouse.move(x[12], y)
    assert texts(page, "#tip > div")[1] == "0012ffffff 2024-01-13 Subject 12"
    page.mouse.down()
    page.mouse.move(x[45], y)
    page.mouse.up()
    assert selected(page) == (45, 12, 45)
    page.get_by_label("From", exact=True).fill("2024-01-31")
    page.keyboard.press("Enter")
    page.mouse.click(box["x"] + corners(page, "#large-plot .dots")[0][3, 0], y)
    page.wait_for_url(re.compile(r"#chart-\w+\?from=0030ffffff&to=v2.0&run=0033ffffff$"))
    page.reload()
    assert selected(page) == (33, 30, 45)
    page.go_back()
    assert selected(page) == (45, 12, 45)

    page = show()
    link.press("Enter")
    page.keyboard.press("Escape")
    assert link.evaluate("link => link === document.activeElement && link.checkVisibility()")


def test_links_lead_to_charts_from_warnings_and_from_the_last_release(show):
    page = show()
    page.locator("#warnings").get_by_role("link", name="young").click()
    assert texts(page, "#large-name") == [asv("fc", "young")]
    page = show("chart-accca1d61b4f@8")
    assert (texts(page, "#large-name"), selected(page)) == ([asv("fc", "large", "peak_bytes")], (8, 0, 47))
    assert show("chart-000000000000").is_visible("#gone")
    assert show("others").is_visible("#others .refuted")


def test_search_covers_every_runner_and_measure_and_back_keeps_it(show):
    page = show("trends?runner=cpu/py3")
    page.keyboard.press("/")
    page.keyboard.type("FC")
    assert texts(page, "#trends h3") == [
        "fc \u00b7 Memory on gpu 1",
        "fc \u00b7 Time on cpu 2",
        "fc \u00b7 Time on gpu 2",
    ]
    assert not page.is_visible("#summary")
    page.keyboard.insert_text(" gpu memory")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    assert texts(page, "#large-name") == [asv("fc", "large", "peak_bytes")]
    page.go_back()
    assert (page.input_value("#search input"), texts(page, "#trends figcaption")) == ("FC gpu memory", ["large3.00 MB"])
    page.go_back()
    assert (page.input_value("#search input"), page.is_visible("#summary")) == ("", True)


def test_variants_stand_side_by_side(show, history):
    page = show("variants")
    own, fused = (each.values[-1] for each in history.runners[0].series[1:3])
    assert texts(page, "#variants figcaption > *") == ["h128-n16-fixed", "at 0059ffffff"]
    cells = ["own", scaled(own, "s"), f"{own / fused:.2f}\u00d7", "fused", scaled(fused, "s"), "1.00\u00d7"]
    assert texts(page, "#variants .bars :is(code, span)") == cells
    long, short = (bar.bounding_box()["width"] for bar in page.locator("#variants .bars i").all())
    assert long / short == pytest.approx(own / fused, rel=0.01)
    page.locator("#variants a").press("Enter")
    assert texts(page, "#selected > div")[:2] == [f"own {cells[1]}", f"fused {cells[4]}"]


def compared(page):
    """Each row's group and text, by its benchmark."""
    script = """rows => rows.map(row => [
        row.querySelector('code').textContent, [row.parentNode.rows[0].cells[0].firstChild.data.trim(), row.textContent]
    ])"""
    return dict(page.eval_on_selector_all("#differences tr:has(a)", script))


def test_two_tags_commits_or_dates_are_compared(show, history):
    page = show("?runner=shared/tazza")
    page.get_by_role("link", name="Compare", exact=True).click()
    page.wait_for_url(re.compile("base=v2.0&head=0059ffffff$"))
    page.get_by_label("Base").fill("2024-01-26")
    page.get_by_label("Head").fill(RUNS[50].commit)
    page.keyboard.press("Enter")
    rows, own = compared(page), history.runners[2].series[1:]
    assert [(name, group) for name, (group, _) in rows.items()] == [
        (STEP, "Worse"),
        (MOVED, "Better"),
        (FLAT, "No clear change"),
    ]
    assert "includes -10.0% environment" in rows[MOVED][1]
    # The independent figure: draw each true value from its interval, and take the quantiles of their ratios.
    rng, middle, error = np.random.default_rng(0), np.log(0.99 * 1.012) / 2, np.log(1.012 / 0.99) / 2 / 1.96
    draws = np.array([[rng.normal(np.log(s.values[k]) + middle, error, 50_000) for k in (5, 30)] for s in own])
    sizes, ratios = draws[:, 1] - draws[:, 0], [each.values[30] / each.values[5] for each in own]
    shown = [numbers(rows[each.benchmark][1])[-3:] for each in own] + [numbers(texts(page, "#overall > div")[0])]
    for figures, ratio, size in zip(shown, [*ratios, stats.gmean(ratios)], [*sizes, sizes.mean(0)], strict=True):
        assert figures == pytest.approx(
            100 * np.array([ratio, *np.exp(np.quantile(size, [0.025, 0.975]))]) - 100, abs=0.1
        )

    rows = compared(page := show("compare?runner=cpu/py3&base=v1.0&head=0030"))
    assert re.search(r"0029f+ stands in for a spike of 3\d.\d ms at 0030f+", rows[asv("lstm", "own-h128-n16-fixed")][1])
    assert rows[asv("fc", "restarted")][1].endswith("Its series restarted in between")
    assert texts(page, "#overall :is(.faint, .caveat)") == [
        "Geometric mean of 5 benchmarks",
        "Includes a change of the machine in 5",
    ]
    rows = compared(page := show("compare?runner=gpu/py3&base=0046&head=0047"))
    assert {name: group for name, (group, _) in rows.items()} == {
        asv("fc", "spiking"): "Spikes",
        asv("fc", "young"): "No interval",
        asv("fc", "large", "peak_bytes"): "No clear change",
    }
    assert texts(page, "#overall > :first-child > *")[1:3] == ["+100.0%", "Too few results for an interval"]
    for base, problem in {"v3": 'has the tag or commit "v3"', "2023-01-01": "or earlier", "0030": "one run"}.items():
        page = show(f"compare?base={base}&head=0030")
        assert (problem in page.inner_text("#compare-problem"), page.is_visible("#compared")) == (True, False)


def test_a_phone_in_the_dark_keeps_the_search_in_reach_and_reads_runs_by_touch(show, history):
    page = show("compare", PHONE)
    assert not overflows(page)
    colours = "[getComputedStyle(document.body).backgroundColor, getComputedStyle(document.body).color]"
    paper, ink = (np.array(re.findall(r"\d+", colour), int) for colour in page.evaluate(colours))
    page.emulate_media(color_scheme="dark")
    dark_paper, dark_ink = (np.array(re.findall(r"\d+", colour), int) for colour in page.evaluate(colours))
    page.emulate_media(color_scheme="light")
    assert max(*ink, *dark_paper) < 60 < 200 < min(*paper, *dark_ink)
    page, own = show("trends", PHONE), history.runners[0].series[1]
    assert not overflows(page)
    (card := page.locator("#trends figure").filter(has=page.get_by_title(own.benchmark))).scroll_into_view_if_needed()
    assert (scroll := page.evaluate("scrollY")) > 1000
    assert 0 <= page.locator("#search").bounding_box()["y"] < 1
    spike = float(card.locator(".beyond").get_attribute("d")[1:].split()[0])
    card.locator(".plot").tap(position={"x": spike, "y": 60})
    assert texts(page, "#selected > div")[0] == f"{scaled(own.values[30], 's')} a spike, set aside"
    for button, expected in {"Zoom in": (30, 15, 44), "Next run": (31, 15, 44), "Previous change": (10, 0, 29)}.items():
        page.get_by_role("button", name=button).tap()
        assert selected(page) == expected
    box, dots = page.locator("#all-runs").bounding_box(), corners(page, "#all-runs .trend")[0]
    x, touch = box["x"] + np.linspace(dots[0, 0], dots[-1, 0], 60), page.context.new_cdp_session(page)
    for kind, runs in [("touchStart", [40]), ("touchMove", [50]), ("touchMove", [55]), ("touchEnd", [])]:
        points = [{"x": x[run], "y": box["y"] + 20} for run in runs]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert selected(page) == (40, 40, 55)
    assert not overflows(page)
    page.get_by_role("link", name="Close").tap()
    assert page.evaluate("scrollY") == pytest.approx(scroll, abs=PHONE["height"] / 2)


def test_hostile_names_stay_text(show):
    name = "</script><img src=x onerror=alert(1)><!-- {{7*7}} \"'&amp;#?%\u202e\ud800" + "w" * 50
    visible = name.replace("\u202e", r"\u202e").replace("\ud800", r"\ud800")
    runs = [Run(name, name, {"cpu": name}, [name], {name: f"{name}{k}"}) for k in range(20)]
    own = [series(name, np.repeat([1.0, 2.0], 10)), series("__proto__", [1.0], unit=name)]
    history = History([Runner(name, runs, own), Runner("constructor", runs, [series("a", [1.0])])], [f"no: {name}"])
    analyse(history, 0.05)
    history.changes[0].reason = name
    variants = [dashboard.Comparison(name, name, name, {name: 0, "b": 0})]
    page = show("", PHONE, history, title=name, subjects={name: name}, comparisons=variants)
    assert (
        texts(page, "#home, #regressions li a, #warnings p:first-of-type a, #trends figcaption code") == [visible] * 4
    )
    assert not overflows(page)
    page.locator("#regressions li a").press("Enter")
    assert texts(page, "#large-name, #selected code, #selected .badge") == [visible, f"{visible}@11", visible]
    assert not overflows(page)
    page.get_by_role("link", name="Compare these").press("Enter")
    assert [group for group, _ in compared(page).values()] == ["Worse", "Not compared"]
    assert not overflows(page)
    assert page.locator("img").count() == 0


def test_empty_and_one_run_histories_say_so_and_a_page_tells_its_age(show):
    page = show(history=History([]))
    assert (texts(page, "h1, #made.late"), page.locator("section").count()) == (["No results yet"], 0)
    values = [1.234e-9, 9.996e-7, 0.01, 0.9994, 61.3, 5432]
    history = History([Runner("", RUNS[:1], [series(f"case {k}", [value]) for k, value in enumerate(values)])])
    analyse(history, 0.05)
    page.clock.set_system_time(datetime.now(UTC) + timedelta(3.5))
    page = show("?q=case", history=history)
    assert texts(page, "#summary h1") == ["Too few results to judge"]
    assert texts(page, "#made.late")[0].endswith("3 days ago")
    assert texts(page, "figcaption span") == [scaled(value, "s") for value in values]
    page.locator("figure a").first.press("Enter")
    assert [len(dots) for dots in corners(page, "#large-plot :is(.dots, .trend)")] == [1]
    assert texts(page, "#large-plot .tick")[0] == "0"  # nothing tells the noise


def test_a_large_history_is_compact_is_drawn_only_where_seen_and_has_honest_intervals(show, tmp_path):
    rng = np.random.default_rng(0)
    nights, own_noise = rng.normal(0, 0.02, 1000), rng.normal(0, 0.03, (200, 1000))
    logs, noise = nights + own_noise, np.hypot(0.02, 0.03)
    trend = {"trend": [(0, 1e-3), (999, 1e-3)], "noise": noise}
    own = [series(asv("fc", f"case{k}"), row.tolist(), **trend) for k, row in enumerate(1e-3 * np.exp(logs))]
    page = show("trends", history=History([Runner("box", RUNS, own)]))
    assert (tmp_path / "0.html").stat().st_size < 6.5 * logs.size
    page.get_by_role("button", name="Show 140 more").click()
    page.locator("figure:has(a:focus) svg").wait_for()
    assert len(corners(page, "figure:has(a:focus) .dots")[0]) == 100
    assert page.locator(".plot svg").count() < 30 < page.locator("#trends .plot").count() == 200
    page.keyboard.press("Enter")
    assert texts(page, "#selected strong") == [scaled(own[60].values[-1], "s")]
    assert len(corners(page, "#large-plot .dots")[0]) == 1000

    page.evaluate("location.hash = 'compare?base=0100&head=0900'")
    page.locator("#overall b").wait_for()
    rows, sizes = compared(page), logs[:, 900] - logs[:, 100]
    margin = stats.t.ppf(0.975, 999) * noise * np.sqrt(2)
    expected = 100 * np.expm1(sizes[:, None] + [0, -margin, margin])
    assert np.array([numbers(rows[each.benchmark][1]) for each in own]) == pytest.approx(expected, abs=0.07)
    assert {group for group, _ in rows.values()} <= {"No clear change", "Perhaps worse", "Perhaps better"}
    assert [rows[each.benchmark][0] != "No clear change" for each in own] == list(abs(sizes) > margin)
    # What a night's benchmarks share does not average out, so this is eight times what independence would give.
    margin = stats.t.ppf(0.975, 999) * logs.mean(0).std() * np.sqrt(2)
    overall = numbers(texts(page, "#overall > div")[0])
    assert overall == pytest.approx(100 * np.expm1(sizes.mean() + np.array([0, -margin, margin])), abs=0.07)
