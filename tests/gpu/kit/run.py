"""Verifies tazza on this machine's GPU, without a network. It installs only into a scratch folder.

Run it with the Python that has torch. Each stage can run alone, takes under eight minutes, and leaves one log.
"""

import argparse
import contextlib
import os
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

KIT = Path(__file__).resolve().parent
STAGE_SECONDS = 450  # with the installation, under eight minutes
STOP_SECONDS = 10  # for an interrupted command to report, and to end its own processes
MOST_WORKERS = 8  # each takes about 1 GB of the GPU for its context
GIT = "git -c user.name=tazza -c user.email=tazza@localhost -c commit.gpgsign=false -c advice.detachedHead=false"
COMPARED = ["Large LSTM", "Large FC, sgd", "Small FC, rmsprop", "Sinusoid, random", "ResNet-50"]
GATED = "fused-h128-n16-fixed-forward or train-l4-w512-n128-relu-adam or squeezenet"
# Every operator reads its inputs once more, which changes neither the results nor the memory.
SLOWDOWN = """
_call = Call.__call__
Call.__call__ = lambda call: ([x.sum() for slot in call.inputs if torch.is_tensor(x := slot.read())], _call(call))
"""


class Command(NamedTuple):
    name: str
    line: str
    expected: int = 0  # exit code
    folder: Path | None = None  # the clone, unless it is given


class Stages:
    """Each public method yields one stage's commands, and prepares what the next one needs."""

    def __init__(self, scratch: Path, device: str) -> None:
        self.scratch, self.device, self.is_gpu = scratch, device, device != "cpu"
        self.target = f"--backend pytorch --device {device}"

    def tests(self) -> Iterator[Command]:
        """Results, which can share the GPU. A rehearsal runs their twins on the CPU."""
        workers = min(len(os.sched_getaffinity(0)) // 2, MOST_WORKERS)
        shared = f"-n {workers} --dist worksteal" if workers > 1 else ""
        onnx = "tests/engine/formats/test_onnx_standard.py " * self.is_gpu
        paths = f"{onnx}tests/gpu --ignore tests/gpu/test_measures.py"
        yield Command("results", f"{self._pytest} {paths} {shared}")

    def measures(self) -> Iterator[Command]:
        if self.is_gpu:
            yield Command("measures", f"{self._pytest} tests/gpu/test_measures.py tests/bench/running/test_ranks.py")

    def tools(self) -> Iterator[Command]:
        if self.is_gpu:
            yield Command("driver", "nvidia-smi")
        yield Command("doctor", "tazza doctor")
        yield Command("cold", f"tazza run transformer --mode decode --cold-cache {self.target}")
        yield Command("profile", f"tazza profile inference --model squeezenet --batch_size 2 {self.target}")

    def suite(self) -> Iterator[Command]:
        yield Command("float32", f"pytest --benchmark-only {self.target} {'--require-gpu' * self.is_gpu}")

    def precisions(self) -> Iterator[Command]:
        for precision in ["tf32"] * self.is_gpu + ["bfloat16"]:
            line = f"pytest --benchmark-only {self.target} --precision {precision} {'--require-gpu' * self.is_gpu}"
            yield Command(precision, f"{line} -k 'not net_construct and not dispatch'")

    def versus(self) -> Iterator[Command]:
        chosen = " ".join(f"-k '{title}'" for title in COMPARED)
        yield Command("pytorch", f"tazza versus {self.target} --peer pytorch {chosen}")

    def transformers(self) -> Iterator[Command]:
        """Training, prefill and decoding, and then training beside torch.compile."""
        line = f"tazza versus {self.target} --set transformers"
        yield Command("pytorch", f"{line} --peer pytorch -k transformer")
        yield Command("torch-compile", f"{line} --peer torch-compile -k training")

    def attention(self) -> Iterator[Command]:
        yield Command("pytorch", f"tazza versus {self.target} --set transformers --peer pytorch -k attention")

    def compiled(self) -> Iterator[Command]:
        """The comparison with torch.compile, on the workloads that it compiles in seconds."""
        yield Command("torch-compile", f"tazza versus {self.target} --peer torch-compile -k 'Small FC, rmsprop'")

    def gate(self) -> Iterator[Command]:
        """tazza's own suite, after a harmless edit of the engine and after a slowdown."""
        line = f"tazza gate HEAD --no-build --device {self.device} -- --backend pytorch -k '{GATED}'"
        file = self.scratch / "tazza/engine/tazza/backends/pytorch/calls.py"
        original = file.read_text()
        try:
            for name, edit, expected in [("harmless", "\nUNUSED = 1\n", 0), ("slowed", SLOWDOWN, 1)]:
                file.write_text(original + edit)
                yield Command(name, line, expected)
        finally:
            file.write_text(original)

    def plain(self) -> Iterator[Command]:
        """A suite that knows nothing of tazza and never waits for the GPU."""
        line = f"tazza gate HEAD --device {self.device}"
        changes = {"unchanged": (100, 1, 0), "slower": (110, 1, 1), "larger": (100, 2, 1)}
        for name, (products, blocks, expected) in changes.items():
            shutil.rmtree(folder := self.scratch / name, ignore_errors=True)
            shutil.copytree(self.scratch / "tazza/tests/gpu/kit/plain", folder)
            (folder / "suite.py").rename(folder / "test_plain.py")
            (folder / "options.py").rename(folder / "conftest.py")
            subprocess.run(f"git init -q && git add . && {GIT} commit -qm Begin", shell=True, cwd=folder, check=True)
            with (folder / "work.py").open("a") as file:
                file.write(f"PRODUCTS, BLOCKS = {products}, {blocks}\n")
            yield Command(name, line, expected, folder)

    def selftest(self) -> Iterator[Command]:
        """A few of the self-test's gates. They show that it works, and are too few for its error rates."""
        device = f"--device {self.device}" * self.is_gpu
        yield Command("calibrate", f"tazza gate --calibrate --runs 1 --slowdowns 10% --slowed-runs 1 {device}")

    @property
    def _pytest(self) -> str:
        chosen = f"-m gpu --require-gpu --device {self.device}" if self.is_gpu else "-m 'not gpu'"
        return f"pytest -q -ra --tb=short --durations=5 {chosen}"


STAGES = [name for name in vars(Stages) if not name.startswith("_")]


def install(scratch: Path) -> None:
    """Make a clone, and an environment that has the kit's wheels in front of this interpreter's packages."""
    if (done := scratch / "installed").exists():
        return
    venv.create(scratch / "env", symlinks=True, clear=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(scratch / "env")}))
    python, wheels = scratch / "env/bin/python", sorted(KIT.glob("wheels/*.whl"))
    pip = [python, next(KIT.glob("wheels/pip-*.whl")) / "pip", "install", "--quiet", "--no-index", "--no-deps"]
    subprocess.run([*pip, *wheels], check=True)
    shutil.rmtree(clone := scratch / "tazza", ignore_errors=True)
    subprocess.run([*GIT.split(), "clone", "--quiet", KIT / "tazza.bundle", clone], check=True)
    subprocess.run([*pip, "--no-build-isolation", "--editable", clone], check=True)
    # `--system-site-packages` would skip this interpreter's, if it is in a virtual environment itself.
    (packages / "machine.pth").write_text("\n".join([*site.getsitepackages(), site.getusersitepackages()]))
    done.touch()


def run_stage(commands: Iterator[Command], scratch: Path, log: Path, seconds: float) -> Iterator[tuple[bool, str]]:
    """Run every command, even after a failure. Yield whether each did as expected, and a line for the summary."""
    deadline = time.monotonic() + seconds
    variables = {
        **os.environ,
        "PATH": f"{scratch / 'env/bin'}{os.pathsep}{os.environ['PATH']}",
        "VIRTUAL_ENV": str(scratch / "env"),
        "XDG_CACHE_HOME": str(scratch / "cache"),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": (KIT / "wheels").as_uri(),
        "PYTHONUNBUFFERED": "1",
        "COLUMNS": "160",
    }
    with log.open("w") as output:
        for command in commands:
            print(f"\n$ {command.line}", file=output, flush=True)
            started, folder = time.monotonic(), command.folder or scratch / "tazza"
            if started >= deadline:
                yield False, f"{command.name}: no time was left"
                continue
            process = subprocess.Popen(
                f"exec {command.line}",
                shell=True,
                cwd=folder,
                env=variables,
                stdout=output,
                stderr=output,
                process_group=0,
            )
            code = _wait(process, deadline - started)
            failure = "ran out of time" if code is None else f"FAILED: exit code {code}, not {command.expected}"
            outcome = "ok" if code == command.expected else failure
            yield code == command.expected, f"{command.name}: {outcome} ({time.monotonic() - started:.0f} s)"


def _wait(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    """The exit code, or None if the process had to be stopped."""
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        for number in (signal.SIGINT, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(STOP_SECONDS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"of {', '.join(STAGES)} (all)")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu for a rehearsal (cuda)")
    parser.add_argument("--reports", type=Path, default=Path("reports"), help="the folder for the logs (reports)")
    parser.add_argument("--scratch", type=Path, help="install here, and keep it for the next run of this kit")
    parser.add_argument("--seconds", type=float, default=STAGE_SECONDS, help=f"for each stage ({STAGE_SECONDS})")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"there is no stage {min(unknown)}; choose from {', '.join(STAGES)}")
    options.reports.mkdir(parents=True, exist_ok=True)
    has_failed = False
    with tempfile.TemporaryDirectory(prefix="tazza-kit-") as temporary:
        install(scratch := (options.scratch or Path(temporary)).resolve())
        for stage in options.stages or STAGES:
            commands = getattr(Stages(scratch, options.device), stage)()
            for is_ok, line in run_stage(commands, scratch, options.reports / f"{stage}.log", options.seconds):
                has_failed |= not is_ok
                print(f"{stage}, {line}", flush=True)
                with (options.reports / "summary.txt").open("a") as summary:
                    print(f"{stage}, {line}", file=summary)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
