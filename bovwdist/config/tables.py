"""A config as it is written: nested tables, in which a key is the path to one value."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Key = tuple[str, ...]
Tables = Mapping[str, Any]
CHANNEL_TABLES = ("features", "vocabulary", "encoding")
_FREE_FORM = "options"  # a plug-in's own settings: any keys, and a list there is not a sweep


def leaves(tables: Tables, prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in tables.items():
        if isinstance(value, Mapping) and name != _FREE_FORM:
            yield from leaves(value, (*prefix, name))
        else:
            yield (*prefix, name), value


def dotted(tables: Tables) -> dict[str, Any]:
    """Return each value under its dotted key, as `--set` writes it."""
    return {".".join(key): value for key, value in leaves(tables)}


def nested(key: Key, value: Any) -> dict[str, Any]:
    """Return the tables that hold just this value."""
    return {key[0]: nested(key[1:], value) if key[1:] else value}


def merged(base: Tables, changes: Tables) -> dict[str, Any]:
    tables = dict(base)
    for name, value in changes.items():
        are_both_tables = isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
        tables[name] = merged(base[name], value) if are_both_tables else value
    return tables


def overridden(base: Tables, changes: Tables) -> dict[str, Any]:
    """Merge changes into tables.

    A change to `vocabulary.words`, say, also displaces the values that the base gives its channels.
    """
    for_all_channels = {key for key, _ in leaves(changes) if key[0] in CHANNEL_TABLES}
    kept: dict[str, Any] = {}
    for key, value in leaves(base):
        is_displaced = key[0] == "channels" and key[2:] in for_all_channels
        kept = merged(kept, nested(key[:2], {}) if is_displaced else nested(key, value))
    return merged(kept, changes)


def suggestion(word: str, options: Iterable[str], cutoff: float = 0.6) -> str:
    close = difflib.get_close_matches(word.lower(), list(options), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]!r}?" if close else ""
