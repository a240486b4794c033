"""The backends, the GPU, the libraries that start threads, and the kernel cache."""

import contextlib
import importlib.util
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tazza_bench.core.checks import require_close
from tazza_bench.core.target import BACKENDS, Target
from tazza_bench.machine import description, quota
from tazza_bench.machine.doctor.diagnosis import Diagnosis
from tazza_gate.system.units import scaled

THREAD_COUNTS = ("TAZZA_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
THREAD_SETTINGS = ("OMP_WAIT_POLICY", "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
OTHER_PROCESSOR = ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES")
REINSTALL = {"cpu": "numba llvmlite", "reference": "numpy", "pytorch": "torch"}
TRIAL_BYTES = 1 << 20  # more than any one kernel
LARGE_CACHE_BYTES = 500e6  # far more than one version's kernels take


def backends() -> Iterator[Diagnosis]:
    """Try a small net on each backend that is installed."""
    for backend in BACKENDS:
        name = f"backend {backend}"
        if backend == "pytorch" and not importlib.util.find_spec("torch"):
            yield Diagnosis(
                name, "absent", "torch is not installed", "if you want this backend, run `pip install torch`"
            )
            continue
        found = _try_backend(
            name, Target(backend), f"run `pip install --upgrade --force-reinstall {REINSTALL[backend]}`"
        )
        if backend == "cpu" and found.status == "ok" and (given := [*filter(os.environ.get, OTHER_PROCESSOR)]):
            remedy = f"the kernels may be for another processor; unset {' and '.join(given)}"
            found = Diagnosis(name, "warning", found.summary, remedy)
        yield found


def gpu(root: Path) -> Diagnosis:
    """Try a small net on the GPU, or warn if the driver shows one that torch cannot use."""
    target = Target("pytorch", "cuda")
    try:
        reason = target.missing_gpu()
    except Exception as error:
        return Diagnosis("gpu", "unknown", f"torch cannot be asked: {_shortened(error)}")
    if not reason:
        return _try_backend("gpu", target, "check the driver with nvidia-smi, and that torch was built for this GPU")
    if any(root.glob("proc/driver/nvidia/gpus/*")) or any(root.glob("dev/nvidia[0-9]*")):
        cause, _, remedy = reason.rpartition("; ")
        return Diagnosis("gpu", "warning", f"NVIDIA's driver shows a GPU, but {cause}", remedy)
    return Diagnosis("gpu", "absent", "no NVIDIA driver shows a GPU")


def threads() -> Diagnosis:
    """Warn if a library would start more threads than can run. The `cpu` backend uses none of these libraries."""
    from threadpoolctl import threadpool_info

    usable = quota.usable_cores()
    pools = [
        {"library": each["prefix"], "version": each["version"], "threads": each["num_threads"]}
        for each in threadpool_info()
    ]
    variables = {name: os.environ[name] for name in (*THREAD_COUNTS, *THREAD_SETTINGS) if os.environ.get(name)}
    loaded = ", ".join(dict.fromkeys("{library} with {threads}".format(**each) for each in pools))
    given = ", ".join(f"{name}={value:.40}" for name, value in variables.items())
    remedies = [
        f"set {name} to a number from 1 to {usable}, or unset it"
        for name in THREAD_COUNTS
        if not 1 <= _count(variables.get(name, "1")) <= usable
    ]
    if not remedies and any((each["threads"] or 0) > usable for each in pools):
        remedies.append(f"a library starts more threads than can run; set OMP_NUM_THREADS={usable}")
    if len(runtimes := {each["library"] for each in pools} & {"libgomp", "libomp", "libiomp"}) > 1:
        remedies.append(f"{' and '.join(sorted(runtimes))} compete; install NumPy and torch from one source")
    summary = f"{loaded or 'no known library is loaded'}; {given or 'no variable is set'}"
    facts = {"libraries": pools, "variables": variables}
    return Diagnosis("threads", "warning" if remedies else "ok", summary, "; ".join(remedies) or None, facts)


def kernel_cache() -> Diagnosis:
    """Warn if the folder of compiled kernels cannot be written, or has grown large."""
    try:
        from tazza.backends.cpu.compiler.cache import cache_folder
    except Exception:
        return Diagnosis("kernel cache", "unknown", "the cpu backend does not load")
    try:
        (folder := cache_folder()).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(bytes(TRIAL_BYTES))
    except OSError as error:
        remedy = "every run compiles its kernels again; set TAZZA_CACHE_DIR to a writable folder with room"
        return Diagnosis("kernel cache", "warning", f"it cannot be written: {error}", remedy)
    sizes = {}
    for path in folder.parent.glob("*/*.o"):
        with contextlib.suppress(OSError):
            sizes[path] = path.stat().st_size
    count, total = sum(path.parent == folder for path in sizes), sum(sizes.values())
    summary = f"{count} kernel(s) of this version, and {scaled(total, 'B')} in all, in {folder.parent}"
    remedy = "other versions' kernels take room; delete the folder" * (total > LARGE_CACHE_BYTES)
    facts = {"folder": str(folder.parent), "kernels": count, "bytes": total}
    return Diagnosis("kernel cache", "warning" if remedy else "ok", summary, remedy or None, facts)


def _try_backend(name: str, target: Target, remedy: str) -> Diagnosis:
    """Run a small net on a target. `remedy` is for errors that name none, as the engine's own do."""
    try:
        import tazza

        try:
            if target.backend == "cpu":  # cached kernels would run even with a broken Numba
                importlib.import_module("tazza.backends.cpu.compiler.frontend")
            x = tazza.input("x", (3,))
            program = target.workspace().compile(tazza.Net({"y": tazza.ops.mul(x, x)}))
            program.feed(x=[1.0, 2.0, 3.0])
            program.run()
            require_close("a square", program.fetch("y"), [1, 4, 9])
        except tazza.TazzaError as error:
            cause, _, fix = str(error).rpartition("; ")
            return Diagnosis(name, "broken", cause or fix, fix if cause else remedy)
        tools = {
            "cpu": "numba {numba}, for {kernel_target} with {vector_instructions}",
            "reference": "numpy {numpy}",
            "pytorch": "{gpu}, CUDA {cuda}, cuDNN {cudnn}" if target.is_gpu else "torch {torch}",
        }
        facts = description.basics() if target.backend == "reference" else description.describe(target)
        return Diagnosis(name, "ok", f"works ({tools[target.backend].format(**facts)})")
    except Exception as error:
        return Diagnosis(name, "broken", _shortened(error), remedy)


def _shortened(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.200}"


def _count(text: str) -> int:
    """The thread count in a variable, or 0 if it holds none. OpenMP takes a list, for nested regions."""
    match = re.fullmatch(r"\s*([0-9]{1,9})(,[0-9]+)*\s*", text)
    return int(match[1]) if match else 0
