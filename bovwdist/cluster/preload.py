"""What the fork server imports, so that local workers start with it all in memory."""

import gc

gc.disable()

import zarr  # noqa: F401
from numba.core.registry import cpu_target

import bovwdist.cluster.worker
import bovwdist.pipeline  # noqa: F401

cpu_target.target_context.refresh()  # most of what loading the first kernel takes
gc.freeze()  # collections would otherwise visit all of this, and so copy its pages into every worker
gc.enable()
