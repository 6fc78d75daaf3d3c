"""A key that nothing reads is a mistake: it is misspelt, or it is for a kind that no channel has."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from bovwdist.artifacts.variant import Channel, RunSettings, Variant
from bovwdist.classifiers import CLASSIFIERS
from bovwdist.config.tables import CHANNEL_TABLES, Key, Tables, leaves, suggestion
from bovwdist.encoding import ENCODINGS
from bovwdist.errors import InputError
from bovwdist.features import EXTRACTORS
from bovwdist.features.function import FunctionExtractor
from bovwdist.kinds import Allowed, Kind, Registry
from bovwdist.retrieval.modes import SEARCH_MODES
from bovwdist.settings import VocabularySettings

_KINDS_BY_TABLE: dict[str, Registry] = {"features": EXTRACTORS, "encoding": ENCODINGS, "search": SEARCH_MODES}
_FOR_WORDS_ONLY = ("words", "rounds")  # of the vocabulary's settings


def known_keys() -> list[Key]:
    """Return the keys of the built-in kinds' settings, as they are written at the top level of a config."""
    keys = [*_keys_of(RunSettings), *_keys_of(VocabularySettings, ("vocabulary",)), ("classifier",)]
    for table, registry in _KINDS_BY_TABLE.items():
        keys += [key for kind in registry.built_in.values() for key in _keys_of(kind, (table,))]
    keys += _keys_of(FunctionExtractor, ("features",))
    keys += [key for name, kind in CLASSIFIERS.built_in.items() for key in _keys_of(kind, (name,))]
    named_elsewhere = {(table, "kind") for table in ("search", *CLASSIFIERS.built_in)}
    return [key for key in dict.fromkeys(keys) if key not in named_elsewhere]


def require_known_keys(tables: Tables, allowed: Allowed) -> None:
    top_level = known_keys()
    in_a_channel = [("weight",), *(key for key in top_level if key[0] in CHANNEL_TABLES)]
    for key, _ in leaves(tables):
        is_in_channel = key[0] == "channels" and len(key) > 1
        valid = [(*key[:2], *rest) for rest in in_a_channel] if is_in_channel else top_level
        if key not in valid and not _is_a_plugins(_within_channel(key), tables, allowed):
            names = [".".join(option) for option in valid]
            same_ending = [name for name in names if name.endswith(f".{key[-1]}")]
            if len(key) == 1:  # with no table to go by, the first is the most used
                same_ending = same_ending[:1]
            hint = suggestion(".".join(key), same_ending, cutoff=0) or suggestion(".".join(key), names, cutoff=0.5)
            raise InputError(f"unknown config key {'.'.join(key)!r}.{hint}")


def require_applicable(layers: Sequence[Tables], tables: Tables, variants: Sequence[Variant]) -> None:
    """Refuse a setting that no channel takes.

    A layer that changes a kind, or removes a channel, may leave the earlier layers' settings without a use.
    """
    written: set[Key] = set()
    for layer in layers:
        keys = {key for key, _ in leaves(layer)}
        changes_channels = any(
            _within_channel(key) in (("features", "kind"), ("encoding", "kind"), ("weight",)) for key in keys
        )
        written = keys if changes_channels else written | keys

    channels = {(name, channel) for variant in variants for name, channel in variant.channels.items()}
    for key, _ in leaves(tables):
        if key in written and _within_channel(key)[0] in CHANNEL_TABLES:
            table, setting = _within_channel(key)
            reached = [channel for name, channel in channels if key[0] != "channels" or name == key[1]]
            if reached and not any(_takes(channel, table, setting) for channel in reached):
                kinds = sorted({_kind_for(channel, table, setting).kind for channel in reached})
                raise InputError(f"{'.'.join(key)} applies to no channel: it is not a setting of {' or '.join(kinds)}")


def _within_channel(key: Key) -> Key:
    return key[2:] if key[0] == "channels" else key


def _keys_of(model: type[BaseModel], prefix: Key = ()) -> Iterator[Key]:
    for name, setting in model.model_fields.items():
        if isinstance(setting.default, BaseModel):
            yield from _keys_of(type(setting.default), (*prefix, name))
        else:
            yield (*prefix, name)


def _is_a_plugins(key: Key, tables: Tables, allowed: Allowed) -> bool:
    """Whether a kind that the config names takes this setting."""
    if len(key) != 2 or key[0] not in _KINDS_BY_TABLE:
        return False
    registry = _KINDS_BY_TABLE[key[0]]
    values = [value for other, value in leaves(tables) if ".".join(_within_channel(other)) == registry.key]
    names = [name for value in values for name in (value if isinstance(value, list | tuple) else [value])]
    return key[1] != "kind" and any(registry.class_of(name, allowed).takes(key[1]) for name in names)


def _kind_for(channel: Channel, table: str, setting: str) -> Kind:
    is_for_extractor = table == "features" or setting == "symmetric"
    return channel.features if is_for_extractor else channel.encoding


def _takes(channel: Channel, table: str, setting: str) -> bool:
    if (table, setting) == ("vocabulary", "symmetric"):
        return channel.features.mirror_order is not None
    if table == "vocabulary":
        return setting not in _FOR_WORDS_ONLY or channel.encoding.words_class is not None
    return _kind_for(channel, table, setting).takes(setting)
