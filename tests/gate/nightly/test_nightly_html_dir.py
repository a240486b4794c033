"""Publishing replaces what tazza or asv wrote in html_dir, and nothing else."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tazza_gate.nightly.html_dir import MANIFEST, HtmlDir

ASV_PAGE = "asv's own page"


def publish(folder, night, graph="graphs/a/work.json"):
    """Publish a site whose data differs each night. Return the front page, asv's folder and the warnings."""
    html_dir = HtmlDir(folder, "toy", warnings := [])
    with html_dir.drafting() as draft:
        asv = html_dir.asv_folder()
        data = {"info.json": '{"asv-version": "0.6"}', "index.json": json.dumps({"project": "toy", "night": night})}
        write(draft / asv, {"index.html": ASV_PAGE, "asv.css": "style", graph: str(night), **data})
        page = html_dir.front_page(draft / asv / "index.html")
        write(draft, {f"{asv}/index.html": "asv's page with its scripts", page: f"dashboard {night}"})
        html_dir.publish(draft, page, is_complete=True)
    return page, asv, warnings


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_text() for file in folder.rglob("*") if file.is_file()}


PLACES = ["CNAME", ".nojekyll", ".git/HEAD", "blog/.git/HEAD", "index.html", "tazza.html", "asv/index.html"]
PLACES += ["asv/asv.css", "asv/notes.md", "asv/graphs/a/notes.md", "tazza-asv/mine", ".tazza-draft-00/mine"]


@pytest.mark.slow
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.sets(st.sampled_from(PLACES), max_size=4), min_size=1, max_size=3))
def test_whatever_the_user_writes_between_nights_stays(tmp_path_factory, writes):
    folder, theirs = tmp_path_factory.mktemp("html"), {}
    for night, names in enumerate(writes):
        theirs |= {name: f"{name} of {night}" for name in names}
        write(folder, {name: theirs[name] for name in names})
        page, asv, _ = publish(folder, night, graph=f"graphs/{'ab'[night % 2]}/work.json")
        found = contents(folder)
        assert found.items() >= theirs.items()
        assert found[page] == f"dashboard {night}"
        graphs = {name: text for name, text in found.items() if name.endswith("work.json")}
        assert graphs == {f"{asv}/graphs/{'ab'[night % 2]}/work.json": str(night)}


def test_a_front_page_of_the_users_is_named_and_that_of_asv_is_replaced(tmp_path):
    write(tmp_path, {"index.html": "Welcome"})
    assert publish(tmp_path, 0)[::2] == (
        "tazza.html",
        ["index.html in html_dir is not as tazza wrote it, so the dashboard is tazza.html"],
    )
    write(tmp_path, {"index.html": ASV_PAGE})
    assert publish(tmp_path, 1) == ("index.html", "asv", [])
    assert not (tmp_path / "tazza.html").exists()


def test_a_site_of_the_first_release_is_replaced_though_it_has_no_manifest(tmp_path):
    data = {"info.json": '{"asv-version": "0.6"}', "index.json": '{"project": "toy"}'}
    write(tmp_path / "asv", {"index.html": ASV_PAGE, **data})
    assert publish(tmp_path, 1) == ("index.html", "asv", [])
    assert contents(tmp_path)["asv/index.html"] == "asv's page with its scripts"


@pytest.mark.parametrize("name", ["index.html", "asv", "asv/graphs"])
def test_nothing_is_written_through_a_link(tmp_path, name):
    folder, elsewhere = tmp_path / "html", tmp_path / "elsewhere"
    publish(folder, 0)
    elsewhere.mkdir()
    (folder / name).rename(elsewhere / "moved")
    (folder / name).symlink_to(elsewhere / "moved")
    before = contents(elsewhere)
    publish(folder, 1)
    assert (contents(elsewhere), (folder / name).is_symlink()) == (before, True)


@pytest.mark.parametrize("moves", range(5))
def test_the_night_after_an_interrupted_one_knows_every_file(tmp_path, monkeypatch, moves):
    publish(tmp_path, 0)
    moved = []

    def replace(source, target):
        if Path(target).name != MANIFEST and len(moved) == moves:
            raise KeyboardInterrupt
        moved.extend([target] * (Path(target).name != MANIFEST))
        os.replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Path, "replace", replace)
        publish(tmp_path, 1)
    assert publish(tmp_path, 2) == ("index.html", "asv", [])
    assert sorted(os.listdir(tmp_path)) == [MANIFEST, "asv", "index.html"]


def test_a_damaged_manifest_is_kept_and_nothing_is_removed_on_its_word(tmp_path):
    write(tmp_path, {MANIFEST: '{"draft": "blog"}', "blog/post": "Mine"})
    assert "is damaged" in publish(tmp_path, 0)[2][0]
    assert contents(tmp_path).items() >= {f"{MANIFEST}.damaged-1": '{"draft": "blog"}', "blog/post": "Mine"}.items()
