"""How Numba kernels are compiled here, and the array helpers that they share."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np

from bovwdist.simd.cache import KernelCache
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


class Origin(NamedTuple):
    """How another process finds a kernel."""

    module: str
    name: str
    constant: int | None = None  # of a `specialised` one


KERNELS: dict[Origin, Any] = {}


def kernel(function: Function, origin: Origin | None = None, **changes: Any) -> Function:
    """Compile on first use, for one thread, and keep the machine code on disk."""
    dispatcher = numba.njit(**_OPTIONS | changes)(function)
    dispatcher._cache = KernelCache(function)  # what cache=True does, with our own class
    KERNELS[origin or Origin(function.__module__, function.__name__)] = dispatcher
    return cast(Function, dispatcher)


def specialised(make: Callable[[int], Function]) -> Callable[[int], Function]:
    """Decorate a function that makes a kernel around a constant, so that only the branches it chooses are compiled."""

    @functools.cache
    def kernel_for(constant: int) -> Function:
        function = make(constant)
        function.__qualname__ += f"_{constant}"  # Numba files cached code under this
        return kernel(function, Origin(make.__module__, make.__name__, constant))

    return kernel_for


def is_cold(compiled: Any) -> bool:
    """Whether no process has compiled this kernel yet, though all could share it if one did."""
    return compiled._cache.is_cold


def strict_kernel(function: Function) -> Function:
    """Compile a kernel without fused multiply-adds, which round a * b - c * d differently from its mirror image."""
    return kernel(function, fastmath={"reassoc", "nsz"})


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call. It compiles sooner, and its machine code is kept with theirs."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile into each kernel that calls it."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


def whole_lanes(count: int) -> int:
    """Return `count` rounded up to a whole number of SIMD vectors."""
    return -(-count // LANES) * LANES


def aligned(*shape: int, dtype: type[np.number] = np.float32) -> np.ndarray:
    """Return an empty array that starts on a cache line, so that no vector load straddles two."""
    spare = np.empty(math.prod(shape) + _CACHE_LINE, dtype)
    address = ctypes.addressof(ctypes.c_char.from_buffer(spare.data))  # several times faster than `spare.ctypes`
    return np.ndarray(shape, dtype, spare, offset=-address % _CACHE_LINE)


def padded(array: np.ndarray, fill: float = 0) -> np.ndarray:
    """Return an aligned float32 copy whose last axis is filled up to whole vectors."""
    width = array.shape[-1]
    copy = aligned(*array.shape[:-1], whole_lanes(width))
    copy[..., :width] = array
    copy[..., width:] = fill
    return copy
