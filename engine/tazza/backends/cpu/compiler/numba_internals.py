"""Everything that this backend takes from outside Numba's public interface. Importing it checks that each exists."""

import functools

from tazza.backends.internals import find_internal

SUPPORTED = "numba>=0.62,<0.69"  # as in pyproject.toml; any minor release of Numba may change what follows

_find = functools.partial(find_internal, supported=SUPPORTED)

# For writing LLVM code.
alloca_once = _find("numba.core.cgutils.alloca_once")
alloca_once_value = _find("numba.core.cgutils.alloca_once_value")
get_or_insert_function = _find("numba.core.cgutils.get_or_insert_function")
is_not_null = _find("numba.core.cgutils.is_not_null")
is_true = _find("numba.core.cgutils.is_true")
memset = _find("numba.core.cgutils.memset")
raw_memcpy = _find("numba.core.cgutils.raw_memcpy")

# For giving Numba new functions. These two methods belong to the `context` that it passes to their code.
AbstractTemplate = _find("numba.core.typing.templates.AbstractTemplate")
infer_global = _find("numba.core.typing.templates.infer_global")
signature = _find("numba.core.typing.templates.signature")
_find("numba.core.base.BaseContext.cast")
_find("numba.core.base.BaseContext.get_dummy_value")

# Options of `njit` and `cfunc`.
WITHOUT_ALLOCATION = {"_nrt": False}
INLINE_ONLY = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
for _option in WITHOUT_ALLOCATION | INLINE_ONLY:
    _find(f"numba.core.cpu.CPUTargetOptions.{_option}")
