"""Numba's cache, with a folder for each kind of CPU.

Numba numbers a function's cache files without a lock. So where a cluster shares its home, two unlike CPUs can take
the same number, and one then loads the other's machine code.
"""

import os
from typing import Any, ClassVar

from numba.core.caching import CompileResultCacheImpl, FunctionCache

from bovwdist.simd.target import CPU_KIND


def _per_cpu(locator: Any) -> type:
    class PerCpuLocator(locator):
        def get_cache_path(self) -> str:
            return os.path.join(super().get_cache_path(), CPU_KIND)

    return PerCpuLocator


class _PerCpuImpl(CompileResultCacheImpl):
    _locator_classes: ClassVar = [_per_cpu(locator) for locator in CompileResultCacheImpl._locator_classes]


class PerCpuCache(FunctionCache):
    """Beneath the first of Numba's usual folders that is writable. Raises RuntimeError if none is."""

    _impl_class = _PerCpuImpl
