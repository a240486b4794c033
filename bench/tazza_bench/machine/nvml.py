"""Reads a GPU's clocks from NVML, the library that comes with NVIDIA's driver. The constants are those of nvml.h."""

import ctypes
from typing import Any, NamedTuple

LIBRARY = "libnvidia-ml.so.1"
SM_CLOCK, MEMORY_CLOCK = 1, 2
NOT_SUPPORTED, NOT_FOUND = 3, 6
# Why a clock is below its maximum: because the GPU reached a limit, or else because it is idle or was set so.
LIMITS = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
REASONS = {**LIMITS, 0x1: "idle", 0x2: "clock setting", 0x100: "display clock setting"}
# Newer drivers have both names, and deprecate the second.
REASON_FUNCTIONS = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")


class NvmlError(Exception):
    """The library is missing, or one of its calls failed."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class Reading(NamedTuple):
    sm_mhz: int
    memory_mhz: int
    reasons: int | None  # bits of REASONS, or None if this GPU does not tell


class Device:
    """One GPU. A MIG instance has the clocks of the GPU that it is a part of."""

    def __init__(self, uuid: str) -> None:
        try:
            self.library = ctypes.CDLL(LIBRARY)
        except OSError as error:
            raise NvmlError(str(error)) from None
        self._call("nvmlInit_v2")
        try:
            self.handle = self._read(ctypes.c_void_p, "nvmlDeviceGetHandleByUUID", f"GPU-{uuid}".encode())
        except NvmlError as error:
            if error.code != NOT_FOUND:
                raise
            part = self._read(ctypes.c_void_p, "nvmlDeviceGetHandleByUUID", f"MIG-{uuid}".encode())
            self.handle = self._read(ctypes.c_void_p, "nvmlDeviceGetDeviceHandleFromMigDeviceHandle", part)
        self.max_sm_mhz: int = self._read(ctypes.c_uint, "nvmlDeviceGetMaxClockInfo", self.handle, SM_CLOCK).value

    def read(self) -> Reading:
        sm, memory = (
            self._read(ctypes.c_uint, "nvmlDeviceGetClockInfo", self.handle, clock).value
            for clock in (SM_CLOCK, MEMORY_CLOCK)
        )
        return Reading(sm, memory, self._reasons())

    def _reasons(self) -> int | None:
        function = next((name for name in REASON_FUNCTIONS if hasattr(self.library, name)), REASON_FUNCTIONS[0])
        try:
            return int(self._read(ctypes.c_ulonglong, function, self.handle).value)
        except NvmlError as error:
            if error.code != NOT_SUPPORTED:
                raise
            return None

    def _read(self, type: Any, function: str, *arguments: object) -> Any:
        """Call a function whose last argument points to its result."""
        self._call(function, *arguments, ctypes.byref(result := type()))
        return result

    def _call(self, function: str, *arguments: object) -> None:
        if not hasattr(self.library, function):
            raise NvmlError(f"{LIBRARY} has no {function}")
        if code := getattr(self.library, function)(*arguments):
            self.library.nvmlErrorString.restype = ctypes.c_char_p
            raise NvmlError(f"{function}: {self.library.nvmlErrorString(code).decode(errors='replace')}", code)


def names(reasons: int) -> list[str]:
    """The names of these bits. One that a later driver adds is given as its number."""
    return [REASONS.get(1 << k, hex(1 << k)) for k in range(reasons.bit_length()) if reasons >> k & 1]
