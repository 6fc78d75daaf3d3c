"""The real command in a process of its own, which starts at once because it is forked with its imports made."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_IMPORTS = ["bovwdist.cli", "bovwdist.model", "bovwdist.report.tables", "bovwdist.launch.worker", "s3fs", "zarr"]
STALLED_AFTER_SECONDS = 0.4
OUTAGE_SECONDS = 1


class Command:
    """Its clocks run fast: a heartbeat is soon missed, and an outage soon given up on."""

    def __init__(self, *arguments, env=None):
        self.arguments = list(map(str, arguments))
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        _CONTEXT.set_forkserver_preload(_IMPORTS)
        self.process = _CONTEXT.Process(target=_main, args=(self.arguments, os.environ | (env or {}), self._log.name))
        self.process.start()

    def wait(self):
        self.process.join(120)
        self.process.kill()
        self.process.join()
        self.status, self.output = self.process.exitcode, Path(self._log.name).read_text()
        self._log.close()
        # A signal may catch Dask with an object half made, whose finaliser then complains.
        assert self.output.count("Traceback") == self.output.count("Exception ignored in"), self
        return self

    def __repr__(self):
        return f"bovwdist {' '.join(self.arguments)}\n{getattr(self, 'output', '')}"


def _main(arguments, environment, log):
    from bovwdist.cli import main
    from bovwdist.storage import faults
    from bovwdist.store import runs

    os.environ.update(environment)
    runs.HEARTBEAT_SECONDS, runs.STALLED_AFTER_SECONDS = 0.1, STALLED_AFTER_SECONDS
    faults.OUTAGE_SECONDS = OUTAGE_SECONDS
    with open(log, "w", buffering=1) as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["bovwdist", *arguments]
    main()
