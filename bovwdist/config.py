"""From a preset, a TOML file or a dictionary, plus overrides, to the variants that a run computes."""

import difflib
import itertools
import math
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from bovwdist.errors import InputError
from bovwdist.settings import Channel, Knn, Svm, Variant, first_problem
from bovwdist.store import faults, files

DEFAULT_PRESET = "photos"
MAX_VARIANTS = 20_000
SINGLE_CHANNEL = "main"
ConfigSource = str | PathLike[str] | Mapping[str, Any] | None
_CHANNEL_TABLES = ("features", "vocabulary", "encoding")
_FREE_FORM = "options"  # a plug-in's own settings: any keys, and a list there is not a sweep
Key = tuple[str, ...]


@dataclass(frozen=True)
class Config:
    name: str
    tables: dict[str, Any]  # as written, with overrides applied
    variants: list[Variant]
    choices: list[dict[str, Any]]  # per variant, the value that it takes from each swept key


def load_config(source: ConfigSource = None, overrides: Iterable[str] | Mapping[str, Any] = ()) -> Config:
    """`overrides` are `key=value` strings as `--set` takes them, or a mapping from dotted keys to values."""
    name, tables = _read(DEFAULT_PRESET if source is None else source)
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(parse_override, overrides)
    for key, value in pairs:
        tables = _overridden(tables, _nested(tuple(key.split(".")), value))
    _check_keys(tables)
    return Config(name, tables, *_expand(tables))


def presets() -> dict[str, Path]:
    installed, checkout = Path(__file__).with_name("presets"), Path(__file__).parents[1] / "configs"
    folder = checkout if (checkout.parent / "pyproject.toml").is_file() and checkout.is_dir() else installed
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def parse_override(text: str) -> tuple[str, Any]:
    """`key=value`, where the value is TOML, a bare word, or a bracketed list of either."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (equals and value and re.fullmatch(r"[\w-]+(\.[\w-]+)*", key)) or "\n" in value:
        raise InputError(f"--set takes KEY=VALUE, such as svm.kernel=linear, not {text!r}")
    return key, _parse_value(value)


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):
            return [_parse_value(item.strip()) for item in text[1:-1].split(",") if item.strip()]
        return {"true": True, "false": False}.get(text.lower(), text)


def read_toml(location: str) -> dict[str, Any]:
    with faults.as_mistake(f"cannot read {location}"):
        data = files.read(files.absolute(location))
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{location} is not UTF-8 text; save it again as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{location} is not valid TOML: {error}") from error


def _read(source: str | PathLike[str] | Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    known = presets()
    if isinstance(source, Mapping):
        name, tables = "custom", dict(source)
    else:
        name = files.without_query(location := str(source))
        if name not in known and "://" not in name and not Path(name).expanduser().is_file():
            hint = _suggestion(name, known) or f" The presets are {', '.join(known)}."
            raise InputError(f"the config {name!r} is neither a preset nor a file.{hint}")
        if not (tables := read_toml(str(known.get(name, location)))):
            raise InputError(f"the config {name} holds no settings")
    base = tables.pop("extends", None)
    if base is None:
        return name, tables
    if not isinstance(base, str) or base not in known:
        raise InputError(f"extends must name a preset ({', '.join(known)}), not {base!r}")
    return name, _overridden(_read(base)[1], tables)


def _nested(key: Key, value: Any) -> dict[str, Any]:
    return {key[0]: _nested(key[1:], value) if key[1:] else value}


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merged(base[key], value) if both_tables else value
    return merged


def _overridden(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A change to `vocabulary.words`, say, also displaces the values that the base gives its channels."""
    shared = {key for key, _ in leaves(changes) if key[0] in _CHANNEL_TABLES}
    kept: dict[str, Any] = {}
    for key, value in leaves(base):
        displaced = key[0] == "channels" and key[2:] in shared
        kept = _merged(kept, _nested(key[:2], {}) if displaced else _nested(key, value))
    return _merged(kept, changes)


def leaves(tables: Mapping[str, Any], prefix: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in tables.items():
        if isinstance(value, Mapping) and name != _FREE_FORM:
            yield from leaves(value, (*prefix, name))
        else:
            yield (*prefix, name), value


def _keys_of(model: type[BaseModel], prefix: Key = ()) -> Iterator[Key]:
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _keys_of(type(field.default), (*prefix, name))
        elif name != "channels":
            yield (*prefix, name)


def _check_keys(tables: Mapping[str, Any]) -> None:
    shared = [*_keys_of(Variant), *(key for key in _keys_of(Channel) if key[0] in _CHANNEL_TABLES)]
    for key, _ in leaves(tables):
        valid = list(_keys_of(Channel, key[:2])) if key[0] == "channels" and len(key) > 1 else shared
        if key not in valid:
            names = [".".join(option) for option in valid]
            same_ending = [name for name in names if name.endswith(f".{key[-1]}")]
            hint = _suggestion(".".join(key), same_ending, cutoff=0) or _suggestion(".".join(key), names, cutoff=0.5)
            raise InputError(f"unknown config key {'.'.join(key)!r}.{hint}")


def _suggestion(word: str, options: Iterable[str], cutoff: float = 0.6) -> str:
    close = difflib.get_close_matches(word.lower(), list(options), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]!r}?" if close else ""


def _expand(tables: dict[str, Any]) -> tuple[list[Variant], list[dict[str, Any]]]:
    swept = {key: values for key, values in leaves(tables) if isinstance(values, list | tuple)}
    for key, values in swept.items():
        if not values:
            raise InputError(f"{'.'.join(key)} is an empty list, which leaves nothing to run")
        if key[0] in ("limits", "search", "paper"):
            raise InputError(f"{'.'.join(key)} takes one value; it cannot be swept")
    if (size := math.prod(map(len, swept.values()))) > MAX_VARIANTS:
        raise InputError(f"the sweep has {size:,} combinations, and the limit is {MAX_VARIANTS:,}")

    distinct: dict[str, tuple[Variant, dict[str, Any]]] = {}
    for values in itertools.product(*swept.values()):
        choice, chosen = dict(zip(swept, values, strict=True)), tables
        # Settings of the classifier that is not in use make no new variant.
        is_knn = choice.get(("classifier",), tables.get("classifier")) == "knn"
        unused, default = ("svm", Svm()) if is_knn else ("knn", Knn())
        if any(key[0] == unused and value != swept[key][0] for key, value in choice.items()):
            continue
        for key, value in choice.items():
            chosen = _merged(chosen, _nested(key, value))
        variant = _validate(chosen)
        variant = variant.model_copy(update={unused: default})
        shown = {".".join(key): value for key, value in choice.items() if key[0] != unused}
        distinct.setdefault(variant.model_dump_json(), (variant, shown))
    return [variant for variant, _ in distinct.values()], [choice for _, choice in distinct.values()]


def _validate(tables: dict[str, Any]) -> Variant:
    """Top-level features, vocabulary and encoding hold for every channel that does not set its own."""
    shared = {name: table for name, table in tables.items() if name in _CHANNEL_TABLES}
    rest = {name: table for name, table in tables.items() if name not in _CHANNEL_TABLES}
    named = tables.get("channels") or {SINGLE_CHANNEL: {}}
    channels = {name: _merged(shared, own) for name, own in named.items() if own.get("weight") != 0}
    try:
        return Variant.model_validate({**rest, "channels": channels})
    except ValidationError as error:
        key, fault = first_problem(error)
        written = [option for option, _ in leaves(tables) if option in (key[: len(option)], key[2 : 2 + len(option)])]
        key = max(written, key=len, default=key)
        raise InputError(f"{'.'.join(key)} {fault}".strip()) from None
