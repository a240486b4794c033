"""The cache of folders: whole entries or none, within its limit."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tazza_gate.system.cache import SUFFIX, Cache, key_of


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "source").mkdir()
    (folder / "empty").mkdir()
    (folder / "program").write_bytes(random.Random(0).randbytes(1000))
    (folder / "program").chmod(0o755)
    (folder / "link").symlink_to("/nowhere")
    return folder


def held(folder):
    return {
        each.name: (
            each.lstat().st_mode,
            os.readlink(each) if each.is_symlink() else each.is_dir() or each.read_bytes(),
        )
        for each in folder.iterdir()
    }


def test_an_entry_comes_back_as_it_was_or_not_at_all(tmp_path, source):
    cache, chance = Cache(tmp_path / "cache"), random.Random(1)
    cache.put("a", source)
    assert cache.get("a", tmp_path / "copy")
    assert held(tmp_path / "copy") == held(source)
    (entry,) = cache.folder.iterdir()
    sound = entry.read_bytes()
    entry.with_name(f"b{SUFFIX}").write_bytes(sound)
    assert not cache.get("b", tmp_path / "misfiled")
    for at in [0, 5, len(sound) - 1, *chance.sample(range(len(sound)), 30)]:
        for damaged in (sound[:at], sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :]):
            entry.write_bytes(damaged)
            assert not cache.get("a", tmp_path / "damaged")
            assert not (tmp_path / "damaged").exists()


def test_the_least_recently_used_goes_first_and_other_files_stay(tmp_path, source):
    cache = Cache(tmp_path / "cache", max_bytes=35_000)  # three entries of 10 kB
    for age, key in enumerate("abc"):
        cache.put(key, source)
        os.utime(cache.folder / f"{key}{SUFFIX}", (age + 1, age + 1))
    for name in ("notes.txt", f"draft-killed{SUFFIX}"):
        (cache.folder / name).write_bytes(bytes(9000))
        os.utime(cache.folder / name, (0, 0))
    assert cache.get("a", tmp_path / "copy")
    cache.put("d", source)
    (source / "large").write_bytes(bytes(9000))
    cache.put("too large", source)
    assert {each.name.removesuffix(SUFFIX) for each in cache.folder.iterdir()} == {"a", "c", "d", "notes.txt"}


def test_writers_and_readers_need_no_turns(tmp_path, source):
    cache = Cache(tmp_path / "cache", max_bytes=25_000)

    def use(number):
        cache.put(str(number % 3), source)
        copy = tmp_path / f"copy {number}"
        return held(copy) if cache.get(str(number % 3), copy) else None

    with ThreadPoolExecutor(4) as workers:
        found = list(filter(None, workers.map(use, range(24))))
    assert found
    assert found == [held(source)] * len(found)


def test_a_cache_that_cannot_be_written_holds_nothing(tmp_path, source):
    cache = Cache(Path(os.devnull))
    cache.put("a", source)
    assert not cache.get("a", tmp_path / "copy")


def test_keys_keep_their_inputs_apart():
    inputs = [("ab", "c"), ("a", "bc"), (["a"], "bc"), ("a", None), ("a", "None"), ("\udcff",), ("\udcfe",)]
    assert len({key_of(*each) for each in inputs}) == len(inputs)
