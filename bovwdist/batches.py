"""Cutting a list or an array into batches, which are of its own type."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

import numpy as np

Items = TypeVar("Items", bound=Sequence[Any] | np.ndarray)


def batched(items: Items, size: int) -> list[Items]:
    """Cut items into batches, of which all but the last have `size` items."""
    return [cast(Items, items[start : start + size]) for start in range(0, len(items), size)]


def evenly_batched(rows: np.ndarray, most: int) -> list[np.ndarray]:
    """Cut rows into as few batches of up to `most` as can be.

    The batches have nearly one size, so that no task is left with a sliver.
    """
    return np.array_split(rows, -(-len(rows) // most)) if len(rows) else []
