"""The dashboard's front page in Chromium, opened from a file with the network off."""

import re
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest

from support.browsing import watch
from tazza_bench.scenarios.variants import comparisons
from tazza_gate import dashboard
from tazza_gate.history import Change, History, Run, Runner, Series
from tazza_gate.history.changes import analyse
from tazza_gate.system.units import scaled

DESKTOP, PHONE = {"width": 800, "height": 500}, {"width": 375, "height": 700}
pytestmark = pytest.mark.slow

RUNS = [Run(f"{k:04}".ljust(40, "f"), str(date(2024, 1, 1) + timedelta(k))) for k in range(1000)]
SUBJECTS = {run.commit: f"Subject {k}" for k, run in enumerate(RUNS)}
NIGHTS = np.arange(60)


def series(name, values, first=0, unit="seconds", **fields):
    return Series(name, unit, fields.pop("conditions", {}), [*range(first, first + len(values))], [*values], **fields)


def asv(scenario, case, quantity="seconds"):
    return f"pr.{scenario}.track_{quantity}('{case}')"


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
        series(asv("lstm", "fused-h128-n16"), noisy(machine * (1 + 0.5 * (NIGHTS >= 50)))),
        series(asv("embedding", "table-tiled"), noisy(machine * 1.015 ** np.clip(NIGHTS - 24, 0, 15))),
        series(asv("fc", "refuted"), noisy(machine * (1 + 0.1 * (NIGHTS >= 40)))),
        series(asv("fc", "restarted"), noisy(np.ones(30)), conditions={"version": "1"}, current=False),
        series(asv("fc", "restarted"), noisy(np.full(30, 2)), 30, conditions={"version": "2"}),
    ]
    gpu = [
        series(asv("fc", "young"), [1e-3, 2e-3], 46),
        series(asv("fc", "large", "peak_bytes"), 1e6 * (1 + (NIGHTS[:48] >= 20)), unit="bytes"),
    ]
    history = History([Runner("cpu/py3", RUNS[:60], cpu), Runner("gpu/py3", RUNS[:48], gpu)])
    analyse(history, 0.05)
    steps = {change.benchmark: change for change in history.changes if change.open}
    steps[asv("lstm", "fused-h128-n16-fixed")].paired = "confirmed"
    vars(steps[asv("fc", "refuted")]).update(paired="refuted", open=False)
    place = {"commit": RUNS[47].commit, "date": RUNS[47].date, "series": 0, "run": 47, "last_run": 47}
    like = steps[asv("lstm", "fused-h128-n16-fixed")]
    history.changes.append(replace(like, benchmark=gpu[0].benchmark, runner="gpu/py3", confidence=None, **place))
    return history


@pytest.fixture(scope="module")
def tab(browser):
    context = browser.new_context(offline=True, has_touch=True)
    page, requests = context.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    return page, watch(page), requests


@pytest.fixture
def show(tab, tmp_path):
    """Opens a history's page. It must raise no error, and ask for no other file."""
    page, errors, requests = tab
    file = tmp_path / "index.html"

    def show(history, size=DESKTOP, **options):
        options = {"title": "Project", "subjects": SUBJECTS, "comparisons": comparisons(history), **options}
        file.write_text(dashboard.page(history, **options), encoding="utf-8")
        page.set_viewport_size(size)
        page.emulate_media(color_scheme="light")
        page.goto(file.as_uri())
        return page

    errors.clear()
    requests.clear()
    yield show
    assert (errors, {url.partition("#")[0] for url in requests}) == ([], {file.as_uri()})


def texts(scope, selector):
    return [" ".join(text.split()) for text in scope.locator(selector).all_text_contents()]


def chart(page, name):
    card = page.locator("#trends figure").filter(has=page.get_by_title(name, exact=True))
    card.evaluate("card => card.scrollIntoView({block: 'center'})")
    card.locator("svg").wait_for()
    return card


def corners(card, selector):
    paths = card.locator(selector).evaluate_all("paths => paths.map(path => path.getAttribute('d'))")
    return [np.array(re.findall(r"[ML]([\d.]+) ([\d.]+)", path), float) for path in paths]


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")


def test_regressions_come_first_by_commit_and_size_with_their_evidence(show, history):
    page = show(history, commit_url="https://example.org/commit/")
    assert texts(page, "h1") == ["5 open regressions, from 4 commits"]
    order = page.locator("section, #others").evaluate_all("parts => parts.map(part => part.id)")
    assert order == ["regressions", "warnings", "runners", "others", "trends", "variants"]
    assert [text.split()[-1] for text in texts(page, "#regressions h3")] == ["20", "50", "25", "47"]
    assert (
        page.locator("#regressions h3 a").first.get_attribute("href") == f"https://example.org/commit/{RUNS[20].commit}"
    )
    memory, confirmed, larger, creep, young = texts(page, "#regressions li")
    assert re.fullmatch(
        r"\+2\d\.\d%step pr\.lstm\.track_seconds\('fused-h128-n16-fixed'\) on cpu 1\.20 ms to 1\.50 ms, "
        r"95% interval \+24\.\d% to \+25\.\d%; confidence >99\.99%; within 0049f+\.\.0050f+ Confirmed by a paired test",
        confirmed,
    )
    assert larger.endswith("within 0049ffffff..0050ffffff")
    assert "not seen in the series itself" in young
    assert "creep" in creep
    assert "on gpu 1.00 MB to 2.00 MB" in memory
    assert texts(page, "#others .badge") == ["Refuted by a paired test"]
    assert "too few to judge" in texts(page, "#warnings")[0]
    assert texts(page, "#runners article:has(.late) :is(strong, .late)") == ["gpu", "12 commits behind"]


def test_charts_mark_changes_and_do_not_join_a_restart(show, history):
    page = show(history)
    assert texts(page, "#trends h3") == ["lstm 3", "embedding 1", "fc 2", "Calibration 1"]
    for name, tones in {
        asv("lstm", "fused-h128-n16"): ["regression", "machine"],
        asv("fc", "refuted"): ["machine", "refuted"],
        asv("fc", "restarted"): ["restart"],
    }.items():
        marks = chart(page, name).locator("g:has(> .mark)")
        assert marks.evaluate_all("marks => marks.map(mark => mark.classList[0])") == tones
    old, new = corners(chart(page, asv("fc", "restarted")), ".trend")
    assert old[:, 0].max() < new[:, 0].min()
    assert np.ptp(old[:, 1]) == np.ptp(new[:, 1]) == 0
    assert chart(page, asv("embedding", "table-tiled")).locator(".regression .slope").count() == 1
    spiked = chart(page, asv("lstm", "own-h128-n16-fixed"))
    assert (spiked.locator(".beyond").count(), texts(spiked, ".tick")) == (1, ["0", "1 ms", "2 ms", "3 ms"])


def test_dots_lie_where_the_axis_says_and_noise_is_not_magnified(show, history):
    page, own = show(history), history.runners[0].series[3]
    for from_zero in (True, False):
        page.get_by_label("Axes from zero").set_checked(from_zero)
        card = chart(page, own.benchmark)
        ticks = [float(text.removesuffix(" ms")) for text in texts(card, ".tick")]
        heights = [path[0, 1] for path in corners(card, ".zero, .rule")]
        read = np.polyval(np.polyfit(heights, ticks, 1), corners(card, ".dots")[0][:, 1])
        assert read == pytest.approx(np.array(own.values) * 1e3, abs=0.004)
        assert (ticks[0] == 0) == from_zero
    page = show(History([Runner("", RUNS[:2], [series("flat", [1.0, 1.001])])]))
    page.get_by_label("Axes from zero").uncheck()
    assert np.ptp(corners(chart(page, "flat"), ".dots")[0][:, 1]) < 1


def test_the_keyboard_goes_from_a_regression_to_its_values(show, history):
    page = show(history)
    page.get_by_label("Filter by name").fill("LSTM fused")
    assert texts(page, "#trends figcaption code") == ["fused-h128-n16-fixed", "fused-h128-n16"]
    for _ in range(2):  # the second time, the address is already the link's
        page.get_by_role("link", name="track_peak_bytes").press("Enter")
        page.locator(".target .plot:focus").wait_for()
        assert texts(page, "#trends h2, .target figcaption") == ["Trends 1 chart on gpu", "large2.00 MB"]
        page.keyboard.press("Home")
        page.keyboard.press("ArrowRight")
        assert texts(page, "#tip > *") == ["1.00 MB", "0001ffffff 2024-01-02", "Subject 1"]
        page.keyboard.press("Escape")
        assert texts(page, "#tip") == [""]
        page.get_by_label("Runner").select_option(label="cpu")
    page.reload()
    assert texts(page, ".target figcaption code") == ["large"]


def test_variants_stand_side_by_side(show, history):
    page = show(history)
    own, fused = (each.values[-1] for each in history.runners[0].series[1:3])
    assert texts(page, "#variants figcaption > *") == ["h128-n16-fixed", "at 0059ffffff"]
    cells = ["own", scaled(own, "s"), f"{own / fused:.2f}\u00d7", "fused", scaled(fused, "s"), "1.00\u00d7"]
    assert texts(page, ".bars code, .bars span") == cells
    long, short = (bar.bounding_box()["width"] for bar in page.locator(".bars i").all())
    assert long / short == pytest.approx(own / fused, rel=0.01)


def test_a_phone_in_the_dark_shows_values_on_touch(show, history):
    page = show(history, PHONE)
    colours = "[getComputedStyle(document.body).backgroundColor, getComputedStyle(document.body).color]"
    paper, ink = (np.array(re.findall(r"\d+", colour), int) for colour in page.evaluate(colours))
    page.emulate_media(color_scheme="dark")
    dark_paper, dark_ink = (np.array(re.findall(r"\d+", colour), int) for colour in page.evaluate(colours))
    assert max(*ink, *dark_paper) < 60 < 200 < min(*paper, *dark_ink)
    page.locator("#others > summary").tap()
    own = history.runners[0].series[1]
    card = chart(page, own.benchmark)
    card.locator(".plot").tap(position={"x": corners(card, ".beyond")[0][0, 0], "y": 60})
    assert texts(page, "#tip > *")[::2] == [f"{scaled(own.values[30], 's')} a spike, set aside", "Subject 30"]
    assert not overflows(page)
    page.locator("#trends h2").tap()
    assert texts(page, "#tip") == [""]


def test_hostile_names_stay_text(show):
    name = "</script><img src=x onerror=alert(1)><!-- {{7*7}} \"'&amp;\u202e\ud800" + "w" * 150
    visible = name.replace("\u202e", r"\u202e").replace("\ud800", r"\ud800")
    runs = [Run(name, name, {"cpu": name})] * 20
    own = [series(name, np.repeat([1.0, 2.0], 10)), series("__proto__", [1.0], unit=name)]
    history = History([Runner(name, runs, own), Runner("constructor", runs, [series("a", [1.0])])], [name])
    analyse(history, 0.05)
    history.changes[0].reason = name
    variants = [dashboard.Comparison(name, name, name, {name: 0, "b": 0})]
    page = show(history, PHONE, title=name, subjects={name: name}, comparisons=variants)
    page.locator("#trends .plot").hover()
    assert texts(page, "header strong, #regressions li a, #trends figcaption code, #tip > :last-child") == [visible] * 4
    assert page.locator("img").count() == 0
    assert not overflows(page)
    page.get_by_label("Measure").select_option("Other")
    assert texts(chart(page, "__proto__"), "figcaption span") == [f"last seen at 1.00 {visible}"]
    assert not overflows(page)


def test_empty_and_one_run_histories_say_so(show):
    page = show(History([]))
    assert (texts(page, "h1"), page.locator("section").count()) == (["No results yet"], 0)
    values = [1.234e-9, 9.996e-7, 0.01, 0.9994, 61.3, 5432]
    history = History([Runner("", RUNS[:1], [series(f"case {k}", [value]) for k, value in enumerate(values)])])
    analyse(history, 0.05)
    page = show(history)
    assert texts(page, "h1") == ["Too few results to judge"]
    assert texts(page, "figcaption span") == [scaled(value, "s") for value in values]
    assert [len(dots) for dots in corners(chart(page, "case 0"), ".dots, .trend")] == [1]


def test_a_page_that_missed_a_night_says_so(show):
    page = show(History([]))
    assert texts(page, "#made.late") == []
    page.clock.set_fixed_time(datetime.now(UTC) + timedelta(3.5))
    page.reload()
    assert texts(page, "#made.late")[0].endswith("3 days ago")


def test_a_large_history_is_compact_and_drawn_only_where_it_is_seen(show, tmp_path):
    values = 1e-3 * np.exp(np.random.default_rng(0).normal(0, 0.03, (200, 1000)))
    trend = {"trend": [(0, 1e-3), (999, 1e-3)], "noise": 0.03}
    own = [series(asv("fc", f"case{k}"), row.tolist(), **trend) for k, row in enumerate(values)]
    commits = [RUNS[k].commit for k in (200, 200, 199, 200)]
    old = Change(own[199].benchmark, "box", "step", *commits, None, 0.9, 0.8, 1, 1, 1, 1, "seconds", 199, 200, 200)
    page = show(History([Runner("box", RUNS, own)], changes=[old]))
    assert (tmp_path / "index.html").stat().st_size < 6 * values.size
    page.get_by_role("button", name="Show 140 more").click()
    assert len(corners(chart(page, asv("fc", "case150")), ".dots")[0]) == 100
    assert page.locator(".plot svg").count() < 30 < page.locator(".plot").count() == 200

    page.locator("#others > summary").click()
    page.get_by_role("link", name="case199").click()
    page.locator(".target .faster .mark").wait_for(state="attached")
    page.keyboard.press("End")
    assert texts(page, "#tip strong") == [scaled(values[199, -1], "s")]
    assert len(corners(page, ".target .dots")[0]) == 1000
