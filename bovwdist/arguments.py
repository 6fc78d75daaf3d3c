"""Checking what the Python interface is given as images, where one may stand for many."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from bovwdist.errors import InputError
from bovwdist.inputs.decoding.pixels import Box, Content
from bovwdist.inputs.survey import Location
from bovwdist.storage import files

Image = Location | Content  # a path or URL, a file's bytes, an array or a PIL image


def locations_in(given: Location | Iterable[Location], what: str = "images to index") -> list[str]:
    """Return the given locations as absolute paths or URLs."""
    locations = _one_or_many(given)
    for location in locations:
        if not isinstance(location, str | os.PathLike):
            raise InputError(f"{what} are given by their paths, and not as {type(location).__name__}")
    return [files.absolute(location) for location in locations]


def images_in(given: Image | Iterable[Image]) -> list[Any]:
    is_stack = isinstance(given, np.ndarray) and (given.ndim == 4 or given.dtype.kind in "OU")
    return [checked_image(image) for image in (list(cast(np.ndarray, given)) if is_stack else _one_or_many(given))]


def checked_image(image: Any) -> Any:
    if not isinstance(image, str | os.PathLike | Content):
        kinds = "a path, a file's bytes, a NumPy array or a PIL image"
        raise InputError(f"an image must be {kinds}, not {type(image).__name__}")
    return image


def checked_box(box: Sequence[float | str] | None) -> Box | None:
    if box is None:
        return None
    try:
        x, y, width, height = (round(float(value)) for value in box)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"a box is four numbers: x, y, width and height, not {box!r}") from None
    return x, y, width, height


def _one_or_many(given: Any) -> list[Any]:
    """Text, bytes, arrays, open files and dictionaries can be iterated too, but none is a list of images."""
    is_many = isinstance(given, Iterable) and not isinstance(given, str | Content | io.IOBase | Mapping)
    return list(given) if is_many else [given]
