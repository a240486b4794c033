"""What the operating system says of the cores and their speed. `root` holds /proc and /sys."""

import math
from pathlib import Path

from tazza_bench.machine.doctor.diagnosis import Diagnosis
from tazza_bench.machine.quota import cpu_quota, usable_cores
from tazza_gate.system import affinity

CPUS = "sys/devices/system/cpu"
HIDDEN = "the system does not say, as is usual in a virtual machine"
# Each driver's switch for turbo, and the value that turns it off.
TURBO_SWITCHES = {"intel_pstate/no_turbo": "1", "cpufreq/boost": "0"}


def cores(root: Path) -> Diagnosis:
    """Warn if the allowed cores include two hardware threads of one physical core."""
    allowed, usable = affinity.cores(), usable_cores(root)
    siblings = {core: _read(root, f"cpu{core}/topology/thread_siblings_list") for core in allowed}
    one_each = {name: core for core, name in reversed(siblings.items())}
    physical = None if None in one_each else len(one_each)
    summary = f"{len(allowed)} allowed, on {physical or 'an unknown number of'} physical; pools default to {usable}"
    facts = {"allowed": allowed, "physical": physical, "usable": usable}
    if physical and physical < usable:
        chosen = ",".join(map(str, sorted(one_each.values())))
        remedy = f"hardware threads of one core slow each other; for threaded cases, run under `taskset -c {chosen}`"
        return Diagnosis("cores", "warning", summary, remedy, facts)
    return Diagnosis("cores", "ok", summary, None, facts)


def quota(root: Path) -> Diagnosis:
    """Warn if a container allows less processor time than the cores could use."""
    limit, allowed = cpu_quota(root), len(affinity.cores())
    if limit is None:
        return Diagnosis("quota", "unknown", "this process's control group cannot be read")
    if limit == math.inf:
        return Diagnosis("quota", "ok", "none in the control groups that this process can see", None, {"cores": None})
    summary = f"the time of {limit:g} core(s), with {allowed} allowed"
    if limit >= allowed:
        return Diagnosis("quota", "ok", summary, None, {"cores": limit})
    remedy = "a process past its quota is paused; give the container whole cores (--cpuset-cpus in place of --cpus)"
    return Diagnosis("quota", "warning", summary, remedy, {"cores": limit})


def governor(root: Path) -> Diagnosis:
    """Warn if an allowed core's clock follows the load."""
    found = [_read(root, f"cpu{core}/cpufreq/scaling_governor") for core in affinity.cores()]
    names = sorted(set(filter(None, found)))
    if set(names) - {"performance"}:
        remedy = "the clock follows the load; run `sudo cpupower frequency-set --governor performance`"
        return Diagnosis("governor", "warning", ", ".join(names), remedy, {"governors": names})
    if not all(found):
        return Diagnosis("governor", "unknown", HIDDEN)
    return Diagnosis("governor", "ok", "performance", None, {"governors": names})


def turbo(root: Path) -> Diagnosis:
    """Warn if the clock may rise above its base, where it follows the temperature."""
    for switch, off in TURBO_SWITCHES.items():
        if (value := _read(root, switch)) == off:
            return Diagnosis("turbo", "ok", "off", None, {"on": False})
        if value in ("0", "1"):
            remedy = f"the clock follows the temperature; run `echo {off} | sudo tee /{CPUS}/{switch}`"
            return Diagnosis("turbo", "warning", "on", remedy, {"on": True})
    return Diagnosis("turbo", "unknown", HIDDEN)


def _read(root: Path, name: str) -> str | None:
    try:
        return (root / CPUS / name).read_text(errors="replace").strip() or None
    except OSError:
        return None
