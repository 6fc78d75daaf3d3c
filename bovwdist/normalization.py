"""The two normalisations that vectors get at many steps."""

import numpy as np


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Scale the last axis to unit L2 length, in place. Zero rows stay zero."""
    lengths = np.sqrt(np.vecdot(rows, rows))[..., None]
    rows /= np.where(lengths > 0, lengths, 1)
    return rows


def signed_root(values: np.ndarray) -> np.ndarray:
    """Power normalisation, with the exponent 1/2."""
    return np.copysign(np.sqrt(np.abs(values)), values)
