"""`tazza doctor` and the default thread counts, on folders that stand in for /proc and /sys."""

import json
import math
import os
import sys
from types import SimpleNamespace

import pytest
import threadpoolctl
from hypothesis import given, settings
from hypothesis import strategies as st

import tazza
from support.processes import python
from tazza.backends import control_groups
from tazza.backends.memory import available_bytes
from tazza_bench import plugin
from tazza_bench.cli import main
from tazza_bench.core.target import Target
from tazza_bench.machine import description, doctor, quota
from tazza_bench.machine.doctor import noise, processor, software
from tazza_bench.scenarios.fc import FullyConnected
from tazza_gate.system import affinity

V2 = "30 24 0:26 {} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "31 24 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 24 0:28 {} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 24 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
)


def lay(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def version_2(path, limits, start="/"):
    files = {f"sys/fs/cgroup/{group}/cpu.max": f"{limit}\n" for group, limit in limits.items()}
    return {"proc/self/cgroup": f"0::{path}\n", "proc/self/mountinfo": V2.format(start), **files}


def version_1(path, limits, start="/"):
    files = {"proc/self/cgroup": f"5:cpuset:/\n4:cpu,cpuacct:{path}\n0::/\n", "proc/self/mountinfo": V1.format(start)}
    for group, limit in limits.items():
        folder = f"sys/fs/cgroup/cpu,cpuacct/{group}"
        files |= {f"{folder}/cpu.cfs_quota_us": f"{limit}\n", f"{folder}/cpu.cfs_period_us": "50000\n"}
    return files


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(affinity, "CAN_PIN", True)
    description._host.cache_clear()
    yield
    description._host.cache_clear()


@pytest.mark.parametrize(
    ("files", "limit", "cores", "status"),
    [
        (version_2("/", {".": "250000 100000"}), 2.5, 2, "warning"),
        (version_2("/", {".": "5000 10000"}), 0.5, 1, "warning"),
        (version_2("/", {".": "1600000 100000"}), 16, 8, "ok"),
        (version_2("/a", {"a": "max 100000", "b": "1000 100000"}), math.inf, 8, "ok"),
        (version_2("/a/b/c", {"a": "3000 1000", "a/b": "max 1000", "a/b/c": "4000 1000"}), 3, 3, "warning"),
        (version_2("/a b/c:d", {".": "max 1000", "c:d": "2000 1000"}, r"/a\040b"), 2, 2, "warning"),
        (version_2("/../elsewhere", {".": "1000 1000"}), None, 8, "unknown"),
        (version_2("/", {".": "plenty"}), None, 8, "unknown"),
        (version_1("/", {".": -1}), math.inf, 8, "ok"),
        (version_1("/docker/abc", {".": 200_000}, "/docker/abc"), 4, 4, "warning"),
        (version_1("/pods/one/job", {".": -1, "pods/one": 150_000, "pods/one/job": -1}), 3, 3, "warning"),
        (version_1("/other", {".": 50_000}, "/docker/abc"), None, 8, "unknown"),
        ({}, None, 8, "unknown"),
    ],
)
def test_the_quota_is_the_tightest_above_the_process(tmp_path, files, limit, cores, status):
    root = lay(tmp_path, files)
    assert (quota.cpu_quota(root), quota.usable_cores(root), processor.quota(root).status) == (limit, cores, status)


@pytest.mark.parametrize(
    ("groups", "limits", "limit"),
    [
        ("0::/", {"memory.max": 500}, 500),
        ("0::/jobs/7/step", {"jobs/7/step/memory.max": "max", "jobs/7/memory.max": 300, "jobs/memory.max": 400}, 300),
        ("0::/jobs/7", {"jobs/8/memory.max": 300}, 1000),
        ("5:cpu:/a\n4:memory:/b:c\n0::/", {"memory/b:c/memory.limit_in_bytes": 200}, 200),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 600}, 600),
        ("mangled", {"memory.max": 500}, 500),
    ],
)
def test_the_memory_limit_is_the_tightest_above_the_process(tmp_path, monkeypatch, groups, limits, limit):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=990))
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(rss=10))
    files = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in limits.items()}
    mounts = V2.format("/") + "35 24 0:30 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
    root = lay(tmp_path, files | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts})
    assert available_bytes(root) == limit - 10


def test_the_memory_limit_is_found_below_a_mount_of_part_of_the_hierarchy(tmp_path):
    files = version_2("/pods/7/job", {}, start="/pods/7") | {"sys/fs/cgroup/job/memory.max": "300\n"}
    assert control_groups.memory_limit_bytes(lay(tmp_path, files)) == 300


@pytest.mark.slow
def test_the_machine_is_described_without_numba():
    code = "import sys, tazza_bench.machine.description as d; d.basics(); sys.exit('numba' in sys.modules)"
    assert python("-c", code).returncode == 0


@settings(max_examples=40, derandomize=True)
@given(st.data())
def test_mangled_groups_still_give_a_usable_count(tmp_path_factory, data):
    files = data.draw(st.sampled_from([version_1("/a", {"a": 70_000}), version_2("/a", {"a": "2000 1000"})]))
    name = data.draw(st.sampled_from(sorted(files)))
    cut = data.draw(st.integers(0, len(files[name])))
    text = files[name][:cut] + data.draw(st.text("0-: /\\\n", max_size=4)) + files[name][cut + 3 :]
    root = lay(tmp_path_factory.mktemp("root"), files | {name: text})
    assert 1 <= quota.usable_cores(root) <= 8
    assert control_groups.memory_limit_bytes(root) is None


@pytest.mark.parametrize(("limit", "count"), [(None, 8), (3.5, 3)])
def test_pools_and_workers_default_to_what_affinity_and_quota_allow(monkeypatch, limit, count):
    monkeypatch.setattr(quota, "cpu_quota", lambda *_: limit)
    pooled = FullyConnected(layer=1, node=4, proto_type="pool")
    assert pooled.workload(Target("reference")).threads == count
    config = SimpleNamespace(getoption={"numprocesses": "logical", "benchmark_only": True}.get)
    assert plugin.pytest_xdist_auto_num_workers(config) == count


def each_core(name, value, cores=8):
    return {f"cpu{core}/{name}": f"{value(core)}\n" for core in range(cores)}


GOVERNOR, SIBLINGS = "cpufreq/scaling_governor", "topology/thread_siblings_list"


@pytest.mark.parametrize(
    ("check", "files", "status", "words"),
    [
        (processor.cores, each_core(SIBLINGS, str), "ok", "8 allowed, on 8 physical"),
        (processor.cores, each_core(SIBLINGS, lambda n: f"{n % 4},{n % 4 + 4}"), "warning", "taskset -c 0,1,2,3`"),
        (processor.cores, {}, "ok", "an unknown number of physical"),
        (processor.governor, each_core(GOVERNOR, lambda _: "performance"), "ok", "performance"),
        (processor.governor, each_core(GOVERNOR, lambda n: "performance" if n < 7 else "powersave"), "warning", "sudo"),
        (processor.governor, each_core(GOVERNOR, lambda n: "performance" if n < 8 else "powersave", 9), "ok", ""),
        (processor.governor, each_core(GOVERNOR, lambda _: "performance", 7), "unknown", "does not say"),
        (processor.turbo, {"intel_pstate/no_turbo": "0\n"}, "warning", "echo 1 | sudo tee /sys/devices"),
        (processor.turbo, {"intel_pstate/no_turbo": "1\n"}, "ok", "off"),
        (processor.turbo, {"cpufreq/boost": "1\n"}, "warning", "echo 0 | sudo tee /sys/devices"),
        (processor.turbo, {"cpufreq/boost": "0\n"}, "ok", "off"),
        (processor.turbo, {}, "unknown", "does not say"),
    ],
)
def test_the_processors_settings_are_read_for_the_allowed_cores(tmp_path, check, files, status, words):
    lay(tmp_path / processor.CPUS, files)
    found = check(tmp_path)
    assert (found.status, words in f"{found.summary} {found.remedy}") == (status, True)
    assert bool(found.remedy) == (status == "warning")


@pytest.mark.parametrize(
    ("first", "second", "busy", "figures"),
    [
        ([1, 1, 1, 1, 9], [1] * 5, 1, (0, 0, 0)),
        ([0.9, 0.9, 1, 1.1, 1.1], [0.9, 0.9, 1, 1.1, 1.1], 1, (0.2, 0, 0)),
        ([1] * 20, [1.1] * 2, 1, (0, 0.1, 0)),
        ([1] * 5, [1] * 5, 0.5, (0, 0, 0.25)),
    ],
)
def test_spread_drift_and_waiting_each_make_a_machine_noisy(first, second, busy, figures):
    found = noise.judge([noise.Period(first, 1, 1), noise.Period(second, busy, 1)])
    assert [found.facts[name] for name in ("spread", "drift", "waiting")] == pytest.approx(figures)
    assert found.status == ("warning" if any(figures) else "ok")


@pytest.mark.parametrize(
    ("variables", "pools", "remedy"),
    [
        ({"OMP_NUM_THREADS": "2,1"}, {"libgomp": 2}, None),
        ({"MKL_NUM_THREADS": "3"}, {}, "set MKL_NUM_THREADS to a number from 1 to 2"),
        ({"TAZZA_THREADS": "many"}, {}, "set TAZZA_THREADS to"),
        ({}, {"libopenblas": 8}, "set OMP_NUM_THREADS=2"),
        ({}, {"libgomp": 1, "libiomp": 1}, "libgomp and libiomp compete"),
    ],
)
def test_thread_libraries_are_held_against_the_quota(monkeypatch, variables, pools, remedy):
    monkeypatch.setattr(quota, "cpu_quota", lambda *_: 2)
    monkeypatch.setattr(os, "environ", variables)
    listed = [{"prefix": name, "version": None, "num_threads": count} for name, count in pools.items()]
    monkeypatch.setattr(threadpoolctl, "threadpool_info", lambda: listed)
    found = software.threads()
    assert remedy in found.remedy if remedy else (found.status, found.remedy) == ("ok", None)


@pytest.fixture
def examine(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(noise, "SECONDS", 0.01)
    monkeypatch.setattr(doctor, "ROOT", tmp_path)

    def run():
        code = main(["doctor", "--json", str(tmp_path / "doctor.json")])
        checks, out = json.loads((tmp_path / "doctor.json").read_text())["checks"], capsys.readouterr().out
        assert all(each["summary"] in out and (each["remedy"] or "") in out for each in checks)
        assert all(each["remedy"] for each in checks if each["status"] in ("warning", "broken"))
        return code, {each["name"]: (each["status"], each["remedy"]) for each in checks}

    return run


def test_working_backends_pass_and_what_the_system_hides_is_unknown(examine):
    code, found = examine()
    assert code == 0
    assert {found[f"backend {name}"][0] for name in ("cpu", "reference", "pytorch")} == {"ok"}
    assert {found[name][0] for name in ("quota", "governor", "turbo")} == {"unknown"}


def test_a_missing_torch_matters_only_beside_a_gpu(examine, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    code, found = examine()
    assert (code, found["backend pytorch"][0], found["gpu"][0]) == (0, "absent", "absent")
    lay(tmp_path, {"proc/driver/nvidia/gpus/0000:01:00.0/information": ""})
    assert examine()[1]["gpu"] == ("warning", "install it with: pip install 'torch>=2.11'")


def test_a_backend_that_computes_wrongly_is_broken(examine, monkeypatch):
    monkeypatch.setattr(tazza.ops, "mul", tazza.ops.add)
    code, found = examine()
    assert (code, found["backend reference"][0]) == (3, "broken")


def test_the_kernel_cache_is_tried_and_measured(monkeypatch, tmp_path):
    monkeypatch.setenv("TAZZA_CACHE_DIR", str(lay(tmp_path, {"kernels/older/gemm.o": "12345"})))
    found = software.kernel_cache()
    assert (found.status, found.facts["kernels"], found.facts["bytes"]) == ("ok", 0, 5)
    monkeypatch.setattr(software, "LARGE_CACHE_BYTES", 4)
    assert "delete" in software.kernel_cache().remedy
    monkeypatch.setenv("TAZZA_CACHE_DIR", str(tmp_path / "kernels/older/gemm.o"))
    assert "set TAZZA_CACHE_DIR" in software.kernel_cache().remedy
