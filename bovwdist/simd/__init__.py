"""How Numba kernels are compiled here, and the array helpers that they share."""

import contextlib
import ctypes
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from bovwdist.simd.cache import PerCpuCache
from bovwdist.simd.simd import LANES

Function = TypeVar("Function", bound=Callable[..., Any])

_CACHE_LINE = 64
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},  # not the whole of it: kernels rely on infinities
    # Otherwise a caller uses either its own copy of a callee or the first that the process has loaded. Those can round
    # differently, and a result would depend on what had been compiled before.
    "forceinline": True,
    "no_cfunc_wrapper": True,
}


def kernel(function: Function, **changes: Any) -> Function:
    """Compile on first use, for one thread, and keep the machine code on disk."""
    dispatcher = numba.njit(**_OPTIONS | changes)(function)
    with contextlib.suppress(RuntimeError):  # no writable cache folder, as in many containers
        dispatcher._cache = PerCpuCache(function)  # what cache=True does, with our own class
    return cast(Function, dispatcher)


def strict_kernel(function: Function) -> Function:
    """Without fused multiply-adds, which round a * b - c * d differently from its mirror image."""
    return kernel(function, fastmath={"reassoc", "nsz"})


def subroutine(function: Function) -> Function:
    """For one that only kernels call. It compiles sooner, and its machine code is kept with theirs."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile into each kernel that calls it."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


def whole_lanes(count: int) -> int:
    """`count` rounded up to a whole number of SIMD vectors."""
    return -(-count // LANES) * LANES


def aligned(*shape: int, dtype: type[np.number] = np.float32) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector load straddles two."""
    spare = np.empty(math.prod(shape) + _CACHE_LINE, dtype)
    address = ctypes.addressof(ctypes.c_char.from_buffer(spare.data))  # several times faster than `spare.ctypes`
    return np.ndarray(shape, dtype, spare, offset=-address % _CACHE_LINE)


def padded(array: np.ndarray, fill: float = 0) -> np.ndarray:
    """An aligned float32 copy whose last axis is filled up to whole vectors."""
    width = array.shape[-1]
    copy = aligned(*array.shape[:-1], whole_lanes(width))
    copy[..., :width] = array
    copy[..., width:] = fill
    return copy
