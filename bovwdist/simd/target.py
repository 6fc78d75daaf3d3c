"""The kind of CPU that Numba compiles for: the host's, unless NUMBA_CPU_NAME or NUMBA_CPU_FEATURES says otherwise."""

import hashlib

from numba.core.registry import cpu_target


def load_compiler() -> None:
    """Load Numba's compiler, which is most of what a process's first kernel takes to load."""
    cpu_target.target_context.refresh()


_triple, _name, _features = cpu_target.target_context.codegen().magic_tuple()

CPU_FEATURES = {flag[1:] for flag in _features.split(",") if flag.startswith("+")}
# A name alone is not enough: a hypervisor may hide some of a model's features.
CPU_KIND = f"{_name}-{hashlib.sha256(f'{_triple} {_features}'.encode()).hexdigest()[:12]}"

_V3 = {"64bit", "avx", "avx2", "bmi", "bmi2", "cx16", "f16c", "fma", "lzcnt", "movbe", "popcnt", "sse4.2", "xsave"}
LEVELS = {"x86-64-v3": _V3, "x86-64-v4": _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}}
CPU_LEVEL = max((level for level, features in LEVELS.items() if features <= CPU_FEATURES), default=None)
