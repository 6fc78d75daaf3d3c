"""How every scheduler and worker that bovwdist starts is set up."""

from typing import Any

DASK_SETTINGS = {
    "distributed.scheduler.worker-saturation": 1.0,  # a dying worker then takes only its running task with it
    "distributed.scheduler.allowed-failures": 5,
    "distributed.worker.memory.pause": False,  # tasks hold no results, so a paused worker would never recover
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.target": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",  # at Dask's pace, these two cost the driver some 3% of a core
    "distributed.admin.system-monitor.interval": "2s",
}
PRIVATE_HTTP = "127.0.0.1:0"  # Dask's own web pages ask for no password, even under TLS
# One large task, such as an SVM's, may take more than an equal share of the memory.
WORKER_OPTIONS: dict[str, Any] = {"nthreads": 1, "memory_limit": 0, "dashboard_address": PRIVATE_HTTP}
