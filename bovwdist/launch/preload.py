"""What the fork server imports, so that local workers start with it all in memory."""

import gc
from importlib import import_module

gc.disable()
for module in ("zarr", "bovwdist.pipeline.run", "bovwdist.launch.worker"):
    import_module(module)
import_module("bovwdist.simd.target").load_compiler()
gc.freeze()  # a collection would otherwise visit all of this, and so copy its pages into every worker
gc.enable()
