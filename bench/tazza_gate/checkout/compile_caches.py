"""Where a side's processes keep what PyTorch, Triton and JAX compile."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

REMOTE_CACHES = ("FX_GRAPH", "AUTOGRAD", "AUTOTUNE", "BUNDLED_AUTOTUNE")  # of inductor's, which both sides would share


@dataclass(frozen=True)
class CompileCaches:
    folder: Path

    def variables(self) -> dict[str, str]:
        """The variables that lead there, in place of the user's own."""
        variables = {
            "TORCHINDUCTOR_CACHE_DIR": str(self.folder / "inductor"),  # AOTAutograd's too
            "TRITON_CACHE_DIR": str(self.folder / "triton"),
            **{f"TORCHINDUCTOR_{name}_REMOTE_CACHE": "0" for name in REMOTE_CACHES},
        }
        if os.environ.get("JAX_COMPILATION_CACHE_DIR"):  # JAX has none by default
            variables["JAX_COMPILATION_CACHE_DIR"] = str(self.folder / "jax")
            variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"  # or only the slower side might be cached
        return variables

    def count_files(self) -> int:
        return sum(len(files) for _, _, files in os.walk(self.folder))

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
