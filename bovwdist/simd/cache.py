"""Where kernels' machine code is kept: in Numba's cache, and with the package if it has been precompiled.

Numba numbers a function's cache files without a lock. So where a cluster shares its home, two unlike CPUs can take
the same number, and one then loads the other's machine code. Each kind of CPU therefore has a folder of its own.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator, NullCache

from bovwdist.simd.target import CPU_KIND, CPU_LEVEL
from bovwdist.version import __version__

PRECOMPILED = Path(__file__).with_name("precompiled")


def _per_cpu(locator: Any) -> type:
    class PerCpuLocator(locator):
        def get_cache_path(self) -> str:
            return os.path.join(super().get_cache_path(), CPU_KIND)

        def get_source_stamp(self) -> object:
            return super().get_source_stamp(), __version__  # what a kernel calls may lie in another file

    return PerCpuLocator


class _PerCpuImpl(CompileResultCacheImpl):
    _locator_classes: ClassVar = [_per_cpu(locator) for locator in CompileResultCacheImpl._locator_classes]


class _PerCpuCache(FunctionCache):
    """Beneath the first of Numba's usual folders that is writable. Raises RuntimeError if none is."""

    _impl_class = _PerCpuImpl


class _PrecompiledLocator(InTreeCacheLocator):
    def get_cache_path(self) -> str:
        return str(PRECOMPILED / str(CPU_LEVEL) / Path(self._py_file).parent.name)

    def get_source_stamp(self) -> object:
        """Identify the source by its hash and the version. A container image's layers round the file's time."""
        return hashlib.sha256(Path(self._py_file).read_bytes()).digest(), __version__

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_PrecompiledLocator":
        return cls(function, file)  # it need not be writable


class _PrecompiledImpl(CompileResultCacheImpl):
    _locator_classes: ClassVar = [_PrecompiledLocator]


class PrecompiledCache(FunctionCache):
    """Code for the level of x86-64 that this CPU is of, which serves every model of that level."""

    _impl_class = _PrecompiledImpl

    def _index_key(self, signature: Any, codegen: Any) -> object:
        _, _cpu, code = super()._index_key(signature, codegen)
        return signature, code


class KernelCache(NullCache):
    """Reads precompiled code first. What it has to compile goes to Numba's cache, if any folder is writable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _writable(self) -> Any:
        with contextlib.suppress(RuntimeError):  # as in many containers
            return _PerCpuCache(self._function)
        return None

    @cached_property
    def _sources(self) -> list[Any]:
        is_precompiled = CPU_LEVEL and (PRECOMPILED / CPU_LEVEL).is_dir()
        return list(filter(None, [is_precompiled and PrecompiledCache(self._function), self._writable]))

    @property
    def cache_path(self) -> str | None:
        return self._writable.cache_path if self._writable else None

    @property
    def is_cold(self) -> bool:
        """Whether the kernel has yet to be compiled, and can then be kept for other processes."""
        return bool(self._writable) and not any(source._cache_file._load_index() for source in self._sources)

    def load_overload(self, signature: Any, context: Any) -> Any:
        return next(filter(None, (source.load_overload(signature, context) for source in self._sources)), None)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._writable:
            self._writable.save_overload(signature, compiled)
