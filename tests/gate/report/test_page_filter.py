"""The report's page in Chromium, on a phone's screen."""

import pytest

from support.browsing import watch
from support.reports import KINDS, name_of, result_of, suite_of, timed
from tazza_gate.report import html
from tazza_gate.result import Flame, Frame

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_text(html.render(suite_of(**dict.fromkeys(KINDS, 25))), encoding="utf-8")
    return path.as_uri()


def opened(browser, address, **options):
    page = browser.new_page(viewport={"width": 360, "height": 640}, offline=True, **options)
    errors = watch(page)
    page.goto(address)
    return page, errors


def shown(page):
    script = "rows => rows.filter(row => row.checkVisibility()).map(row => row.querySelector('code').textContent)"
    return page.eval_on_selector_all("article", script)


def test_the_keyboard_filters_by_text_and_by_verdict(browser, address):
    page, errors = opened(browser, address)
    at_first, keys = shown(page), page.keyboard
    assert (name_of(99) in at_first, name_of(7) in at_first) == (True, False)

    keys.press("Tab")
    keys.insert_text("K7K test_op")
    keys.press("Enter")
    assert (shown(page), page.inner_text("output")) == ([name_of(7)], "1 of 300 match")
    assert page.locator("h2:visible").all_inner_texts() == ["Same", "To accept a regression"]
    keys.press("Control+a")
    keys.insert_text("budget ran out")  # which is said once, above its group
    assert sorted(shown(page)) == sorted(map(name_of, range(125, 150)))
    page.fill("input", "keyerror 200")  # which is also its group's example
    assert shown(page) == [name_of(200)]

    keys.press("Tab")
    keys.type("faster")
    assert (shown(page), page.inner_text("output")) == ([], "0 of 300 match")
    page.fill("input", "")
    assert shown(page) == [name_of(k) for k in range(199, 174, -1)]
    page.select_option("select", "")
    assert (shown(page), page.inner_text("output")) == (at_first, "")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert errors == []


def test_without_scripts_there_is_no_dead_control_and_every_fold_opens(browser, address):
    page, _ = opened(browser, address, java_script_enabled=False)
    row = page.get_by_text(name_of(7), exact=True)
    assert (page.is_visible("form"), row.is_visible()) == (False, False)
    page.locator("details", has=row).locator("summary").press("Enter")
    assert row.is_visible()


def test_a_flame_graph_works_on_a_phone_without_scripts(browser, tmp_path):
    frames = [Frame("all", 2, 4), Frame("<b>new", 0, 3, 1), Frame("old", 2, 1, 1)]
    (path := tmp_path / "report.html").write_text(html.render(result_of(timed(flames=[Flame("functions", frames)]))))
    page, errors = opened(browser, path.as_uri(), java_script_enabled=False, has_touch=True)

    def quarters():
        boxes = [page.get_by_text(each.name, exact=True).bounding_box() for each in frames]
        return [(round((box["x"] - 16) / 82), round(box["width"] / 82)) for box in boxes]

    assert quarters() == [(0, 4), (0, 3), (3, 1)]
    assert page.locator(".frames small:visible").count() == 0
    page.get_by_text("<b>new", exact=True).tap()
    assert page.locator(".frames small:visible").all_inner_texts() == ["<b>new: 0 to 3.00 s (+3.00 s)"]
    page.check(".flame input")
    assert (quarters(), errors) == ([(0, 2), (0, 0), (0, 2)], [])
