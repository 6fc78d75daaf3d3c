"""An extractor whose pace a test sets, and which logs each image that it describes, with its Slurm job."""

import os
import time
import zlib
from pathlib import Path

import numpy as np


def extractor(folder, seconds):
    def describe(rgb):
        time.sleep(seconds)
        with open(Path(folder) / "described", "a") as log:
            print(os.environ["SLURM_JOB_ID"], zlib.crc32(rgb.tobytes()), file=log)
        _hold_first(Path(folder))
        rows = rgb[:8, :8].reshape(16, 12)
        return rows, np.full((len(rows), 2), 0.5)

    return describe


def _hold_first(folder):
    """The one task that finds the file `hold` stays for as long as `held` exists."""
    try:
        (folder / "hold").rename(folder / "held")
    except FileNotFoundError:
        return
    (folder / "held").write_text(os.environ["SLURM_JOB_ID"])
    while (folder / "held").exists():
        time.sleep(0.1)
