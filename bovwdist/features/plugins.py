"""A user's own extractors, named by an installed entry point or as `module:attribute`."""

import json
import pkgutil
from collections.abc import Collection
from functools import lru_cache
from importlib.metadata import entry_points

import numpy as np

from bovwdist.errors import InputError
from bovwdist.features.descriptors import Descriptors, Extractor
from bovwdist.settings import FEATURE_KINDS, Features

ENTRY_POINT_GROUP = "bovwdist.extractors"


def is_plugin(features: Features) -> bool:
    return features.kind not in FEATURE_KINDS


def require_trusted(features: Features, named: Collection[str]) -> None:
    """A store may come from anyone, so its word alone never gets a module imported."""
    if is_plugin(features) and features.kind not in {*named, *entry_points(group=ENTRY_POINT_GROUP).names}:
        raise InputError(
            f"this model uses the extractor {features.kind!r}, which is not an installed plug-in. If you trust that "
            f"code, allow it with --plugin, or with plugins=[{features.kind!r}] in Python"
        )


def extractor_for(features: Features) -> Extractor:
    return _build(features.kind, json.dumps(features.options, sort_keys=True))


@lru_cache(maxsize=8)
def _build(kind: str, options: str) -> Extractor:
    """Built once per process, since it may load a network."""
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if kind not in installed.names and ":" not in kind:
        known = ", ".join([*FEATURE_KINDS, *sorted(installed.names)])
        raise InputError(f"features.kind cannot be {kind!r}. Use one of {known}, or a plug-in as module:attribute.")
    try:
        factory = installed[kind].load() if kind in installed.names else pkgutil.resolve_name(kind)
        return factory(**json.loads(options))
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"cannot load the extractor {kind!r}: {error}") from error


def describe_with_plugin(rgb: np.ndarray, features: Features) -> Descriptors:
    result = extractor_for(features)(rgb)
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(f"the extractor {features.kind!r} must return a pair: rows and points")
    rows, points = (np.array(part, np.float32, order="C") for part in result)  # copies, as it may reuse its arrays
    if not rows.size:
        return Descriptors.none()
    if rows.ndim != 2 or points.shape != (len(rows), 2):
        raise InputError(
            f"the extractor {features.kind!r} must return shapes (n, width) and (n, 2), "
            f"not {rows.shape} and {points.shape}"
        )
    if not np.isfinite(rows).all():
        raise InputError(f"the extractor {features.kind!r} returned NaN or infinity")
    if not (points.min() >= 0 and points.max() <= 1):
        raise InputError(f"the extractor {features.kind!r} must give points as fractions of the image, from 0 to 1")
    return Descriptors(rows, points)
