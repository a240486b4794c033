"""Holds what a command writes today against the kept samples of its format."""

import json
import os
import re

from support.processes import ROOT

SAMPLES = ROOT / "tests/data/formats"
BY_NAME = {"facts", "skipped", "subjects", "trial"}  # their keys depend on the run


def keys(content, path=""):
    if isinstance(content, list):
        for each in content:
            yield from keys(each, f"{path}[]")
    elif isinstance(content, dict):
        for key, each in content.items():
            yield f"{path}.{key}"
            yield from () if key in BY_NAME else keys(each, f"{path}.{key}")


def assert_keeps_its_keys(name, written):
    sample = SAMPLES / f"{name}-{written['format']}.json"
    if os.environ.get("TAZZA_RECORD_SAMPLES") and not sample.exists():
        sample.write_text(re.sub(r'(?<=[" ])/[^" ]*/', "", json.dumps(written, indent=1)) + "\n")  # without folders
    assert sample.exists(), f"a new format needs a sample; set TAZZA_RECORD_SAMPLES=1 to write {sample.name}"
    for kept in SAMPLES.glob(f"{name}-*.json"):
        lost = set(keys(json.loads(kept.read_text()))) - set(keys(written))
        assert not lost, f"scripts may read {sorted(lost)}, which {kept.name} has"
