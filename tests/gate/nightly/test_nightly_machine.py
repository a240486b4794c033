"""The nightly's entry in ~/.asv-machine.json follows the machine, and the user's is left as it is."""

import json

import pytest
from asv.machine import MachineCollection

from tazza_gate.nightly import hardware

DETECTED = {"machine": "box", "os": "Linux 6.8", "arch": "x86_64", "num_cpu": "4", "ram": "17GB", "gpu": "none"}
DETECTED["cpu"] = "Intel(R) Xeon(R) Gold 6148 CPU @ 2.40GHz"
BY_HAND = {"machine": "box", "os": "Ubuntu", "cpu": "The büro's old Xeon", "num_cpu": 4, "rack": "B7"}


@pytest.fixture
def entries(home):
    return home / ".asv-machine.json"


@pytest.fixture
def register(tmp_path):
    def run(**changes):
        warnings = []
        return hardware.register(DETECTED | changes, tmp_path, warnings), "\n".join(warnings)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("nights_before", [0, 1])
def test_an_entry_of_the_users_is_recorded_and_never_written(entries, register, encoding, nights_before):
    for _ in range(nights_before):
        register()
    written = json.dumps({"box": BY_HAND, "version": 1}, ensure_ascii=False, indent=3).encode(encoding)
    entries.write_bytes(written)
    assert register() == register(os="Linux 6.9", cpu="Xeon Gold 6148") == (BY_HAND, "")
    recorded, warning = register(cpu="AMD EPYC 7763")
    assert (recorded, "cpu is now AMD EPYC 7763" in warning) == (BY_HAND | {"cpu": "AMD EPYC 7763"}, True)
    assert entries.read_bytes() == written


def test_the_nightlys_entry_follows_the_machine_but_not_its_spelling(entries, register):
    entries.write_text(json.dumps({"laptop": BY_HAND, "version": 1}))
    assert register() == register(cpu="Xeon Gold 6148", ram="16GB") == (DETECTED, "")
    assert register(gpu="H100") == (DETECTED | {"gpu": "H100"}, "")
    assert [MachineCollection.load(name) for name in ("laptop", "box")] == [BY_HAND, DETECTED | {"gpu": "H100"}]


def test_a_fresh_home_keeps_the_spelling_of_the_stored_results_until_the_hardware_changes(entries, register, tmp_path):
    by_asv = DETECTED | {"os": "Linux 6.8.0-41-generic", "ram": "16769269760"}
    del by_asv["gpu"]
    (tmp_path / "machine.json").write_text(json.dumps(by_asv | {"version": 1}))
    assert register() == (by_asv, "")
    entries.unlink()
    assert register(gpu="H100") == (DETECTED | {"gpu": "H100"}, "")
    assert json.loads((tmp_path / "machine.json").read_text())["gpu"] == "H100"


def test_a_machine_json_that_was_edited_stays(register, tmp_path):
    register()
    (file := tmp_path / "machine.json").write_text(written := json.dumps(BY_HAND))
    register(cpu="AMD EPYC 7763")
    assert file.read_text() == written


@pytest.mark.parametrize("text", ['{"a": {},}', '// mine\n{"version": 1}', "[1]", '{"version": 2}', '{"a": 1}', ""])
def test_a_file_that_is_not_understood_is_named_and_kept(entries, register, text):
    entries.write_text(text)
    recorded, warning = register()
    assert (recorded, str(entries) in warning, entries.read_text()) == (DETECTED, True, text)


def test_a_link_to_the_users_dotfiles_stays_a_link(entries, register, home):
    (home / "dotfile").write_text('{"version": 1}')
    entries.symlink_to("dotfile")
    register()
    assert (entries.is_symlink(), MachineCollection.load("box")) == (True, DETECTED)
