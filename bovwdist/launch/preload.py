"""What the fork server imports, so that local workers start with it all in memory."""

import gc
from importlib import import_module

gc.disable()
for module in ("zarr", "bovwdist.pipeline.run", "bovwdist.launch.worker"):
    import_module(module)
import_module("numba.core.registry").cpu_target.target_context.refresh()  # most of what the first kernel takes to load
gc.freeze()  # a collection would otherwise visit all of this, and so copy its pages into every worker
gc.enable()
