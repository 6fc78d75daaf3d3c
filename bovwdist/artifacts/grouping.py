"""Which images are not independent of each other, and so share their side of every split."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Grouping:
    """Each array gives, for every row of the manifest, the first row of its group.

    Attributes
    ----------
    copies : ndarray of int, shape (rows,)
        Groups of one picture: the same bytes, or resized or saved again.
    groups : ndarray of int, shape (rows,)
        Those joined with the related images, and with the groups that the user has named.
    background_share : float
        Links that no larger share of the picture confirms were put down to a shared background. It is usually 0.
    """

    copies: np.ndarray
    groups: np.ndarray
    background_share: float = 0
