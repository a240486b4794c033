"""The processor that kernels are compiled for: this one, or the one in NUMBA_CPU_NAME and NUMBA_CPU_FEATURES."""

import os

import llvmlite.binding as llvm

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
llvm.initialize_native_asmparser()

TRIPLE: str = llvm.get_process_triple()
IS_X86 = TRIPLE.startswith("x86_64")
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
CPU: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
IS_ZEN = CPU.startswith("znver")
FEATURES: str = os.environ.get(
    "NUMBA_CPU_FEATURES", "" if os.environ.get("NUMBA_CPU_NAME") else llvm.get_host_cpu_features().flatten()
)


def target_machine() -> llvm.TargetMachine:
    return llvm.Target.from_triple(TRIPLE).create_target_machine(CPU, FEATURES, opt=3, jit=True)


def _widest_vector() -> int:
    """Count the floats in a vector register. Only the code generator, which is 18 MB, knows what a name implies."""
    if not os.environ.get("NUMBA_CPU_NAME") and "NUMBA_CPU_FEATURES" not in os.environ:
        present = FEATURES.split(",")
        return 16 if "+avx512f" in present else 8 if "+avx" in present else 4
    probe = "define <16 x float> @f(<16 x float> %x) { %y = fadd <16 x float> %x, %x \n ret <16 x float> %y }"
    assembly = target_machine().emit_assembly(llvm.parse_assembly(probe))
    return 16 if "zmm" in assembly else 8 if "ymm" in assembly else 4


LANES = _widest_vector()  # float32 values in a vector register
REGISTERS = 32 if LANES == 16 or IS_ARM else 16  # vector registers
INSTRUCTIONS = {16: "AVX-512", 8: "AVX"}.get(LANES, "NEON" if IS_ARM else "SSE")
HAS_SPARE_ADDERS = IS_ZEN and LANES == 16  # two adders beside the two multipliers, and the registers to feed them
PREFERS_ONE_STREAM = CPU == "znver5"  # it reads memory fastest from one place, and others from several at once
