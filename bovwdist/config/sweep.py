"""A list in a config is a sweep: every combination of the lists' values is a variant."""

import itertools
import json
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from bovwdist.artifacts.variant import Variant
from bovwdist.classifiers import CLASSIFIERS
from bovwdist.config.tables import Key, Tables, leaves, merged, nested
from bovwdist.config.variants import DEFAULT_CLASSIFIER, tables_of, variant_of
from bovwdist.errors import InputError
from bovwdist.kinds import Allowed

MAX_VARIANTS = 20_000
_NEVER_SWEPT = ("limits", "search", "paper")


def expand(tables: Tables, allowed: Allowed) -> tuple[list[Variant], list[dict[str, Any]]]:
    """Return the distinct variants, and the value that each takes from every swept key."""
    swept = _swept_values(tables)
    distinct: dict[str, tuple[Variant, dict[str, Any]]] = {}
    for values in itertools.product(*swept.values()):
        choice = dict(zip(swept, values, strict=True))
        classifier = choice.get(("classifier",), tables.get("classifier", DEFAULT_CLASSIFIER))
        # The settings of a classifier that is not in use make no new variant.
        unused = [key for key in choice if key[0] in CLASSIFIERS.built_in and key[0] != classifier]
        if all(choice[key] == swept[key][0] for key in unused):
            variant = variant_of(reduce(merged, map(nested, choice, values), tables), allowed)
            shown = {".".join(key): value for key, value in choice.items() if key not in unused}
            distinct.setdefault(json.dumps(tables_of(variant)), (variant, shown))
    return [variant for variant, _ in distinct.values()], [choice for _, choice in distinct.values()]


def _swept_values(tables: Tables) -> dict[Key, Sequence[Any]]:
    swept: dict[Key, Sequence[Any]] = {
        key: values for key, values in leaves(tables) if isinstance(values, list | tuple)
    }
    for key, values in swept.items():
        if not values:
            raise InputError(f"{'.'.join(key)} is an empty list, which leaves nothing to run")
        if key[0] in _NEVER_SWEPT:
            raise InputError(f"{'.'.join(key)} takes one value; it cannot be swept")
    if (size := math.prod(map(len, swept.values()))) > MAX_VARIANTS:
        raise InputError(f"the sweep has {size:,} combinations, and the limit is {MAX_VARIANTS:,}")
    return swept
