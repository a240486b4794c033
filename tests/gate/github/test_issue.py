"""The issue that reports a night's regressions."""

import json

import pytest
from markdown_it import MarkdownIt

from support.github import serving
from tazza_gate.github import issue
from tazza_gate.nightly.state import Finding
from tazza_gate.nightly.summary import NightSummary


@pytest.fixture
def api(tmp_path):
    def report(*names, subject="Validate"):
        findings = [Finding(name, "a" * 40, "b" * 40, 1.2, 1.1, 1.3, "confirmed", named=True) for name in names]
        summary = NightSummary(new={"box": findings} if names else {}, subjects={"b" * 40: subject})
        (tmp_path / "night.json").write_text(json.dumps(summary.to_json()))
        issue.main(tmp_path / "night.json", server.variables | {"GITHUB_TOKEN": "token"})

    with serving() as server:
        server.report = report
        yield server


def test_one_issue_is_open_at_a_time(api, tmp_path):
    issue.main(tmp_path / "a night that crashed", {})
    api.report()
    api.issues += [{"number": 1, "state": "open", "user": {"login": "someone"}, "body": issue.MARKER}] * 150
    api.issues.append({"number": 2, "state": "open", "user": {"login": "github-actions[bot]"}, "body": None})
    api.report("test_a")
    api.report("test_b")
    (ours,), (comment,) = api.issues[151:], api.comments
    assert ("+20.0%  test_a" in ours["body"], "test_b" in comment["body"], comment["on"]) == (
        True,
        True,
        ours["number"],
    )
    ours["state"] = "closed"
    api.report("test_c")
    assert ("test_c" in api.issues[152]["body"], len(api.comments)) == (True, 1)


def test_users_text_stays_code_and_a_long_list_is_cut(api):
    hostile = "@everyone\n\n[a](b) <img> ```\r# c"
    api.report(*(f"{hostile}{number}" for number in range(3000)), subject=hostile)
    tokens = MarkdownIt().parse(api.issues[0]["body"])
    assert [each.type for each in tokens if "everyone" in each.content] == ["code_block"]
    assert "cut short" in api.issues[0]["body"]
