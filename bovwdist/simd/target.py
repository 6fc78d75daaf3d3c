"""The kind of CPU that Numba compiles for: the host's, unless NUMBA_CPU_NAME or NUMBA_CPU_FEATURES says otherwise."""

import hashlib

from numba.core.registry import cpu_target


def load_compiler() -> None:
    """Most of what a process's first kernel takes to load."""
    cpu_target.target_context.refresh()


_triple, _name, _features = cpu_target.target_context.codegen().magic_tuple()

CPU_FEATURES = {flag[1:] for flag in _features.split(",") if flag.startswith("+")}
# A name alone is not enough: a hypervisor may hide some of a model's features.
CPU_KIND = f"{_name}-{hashlib.sha256(f'{_triple} {_features}'.encode()).hexdigest()[:12]}"
