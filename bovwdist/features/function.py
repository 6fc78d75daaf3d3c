"""A plug-in that is a plain function: given its options, it builds a function from an image to rows and points."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import Field, JsonValue

from bovwdist.errors import InputError
from bovwdist.features.base import Extractor
from bovwdist.features.descriptors import Descriptors
from bovwdist.kinds import Registry

ENTRY_POINT_GROUP = "bovwdist.extractors"
Describe = Callable[[Any], object]  # what it returns is checked
_PLUGINS = Registry("features.kind", ENTRY_POINT_GROUP, Extractor, [])


class FunctionExtractor(Extractor):
    options: dict[str, JsonValue] = Field(default_factory=dict)
    batched: bool = False  # the function takes a list of images, and returns a list

    def require_usable(self) -> None:
        self._function()

    @property
    def takes_batches(self) -> bool:
        return self.batched

    def compute_batch(self, images: Sequence[np.ndarray]) -> list[Descriptors]:
        copies = [image.copy() for image in images]  # other channels go on to use the images
        if not self.batched:
            return [self._checked(self._function()(image)) for image in copies]
        results = self._function()(copies)
        if not isinstance(results, list) or len(results) != len(images):
            raise InputError(f"the batched extractor {self.kind!r} must return a list, with a pair for each image")
        return list(map(self._checked, results))

    def _checked(self, result: object) -> Descriptors:
        if not isinstance(result, tuple) or len(result) != 2:
            raise InputError(f"the extractor {self.kind!r} must return a pair: rows and points")
        rows, points = (np.array(part, np.float32, order="C") for part in result)  # copies, as it may reuse its arrays
        if not rows.size:
            return Descriptors.none()
        if rows.ndim != 2 or points.shape != (len(rows), 2):
            raise InputError(
                f"the extractor {self.kind!r} must return shapes (n, width) and (n, 2), "
                f"not {rows.shape} and {points.shape}"
            )
        if not np.isfinite(rows).all():
            raise InputError(f"the extractor {self.kind!r} returned NaN or infinity")
        if not (points.min() >= 0 and points.max() <= 1):
            raise InputError(f"the extractor {self.kind!r} must give points as fractions of the image, from 0 to 1")
        return Descriptors(rows, points)

    def _function(self) -> Describe:
        return _build(self.kind, json.dumps(self.options, sort_keys=True))


@lru_cache(maxsize=8)
def _build(name: str, options: str) -> Describe:
    """Build a plug-in's function. This is done once in each process, since it may load a network."""
    factory = _PLUGINS.load(name)
    try:
        return factory(**json.loads(options))
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"cannot load the extractor {name!r}: {error}") from error
