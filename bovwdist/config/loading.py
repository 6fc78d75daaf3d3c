"""Reading a config in layers: a preset, a file or a dictionary that may extend it, and overrides."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import Any

from bovwdist.artifacts.headline import saved_row
from bovwdist.artifacts.variant import Config, Variant
from bovwdist.config.keys import require_applicable, require_known_keys
from bovwdist.config.sweep import expand
from bovwdist.config.tables import Tables, merged, nested, overridden, suggestion
from bovwdist.config.variants import tables_of
from bovwdist.errors import InputError
from bovwdist.inputs.toml_files import read_toml
from bovwdist.kinds import Allowed
from bovwdist.storage import files
from bovwdist.store.summary import RunSummary

DEFAULT_PRESET = "photos"
ConfigSource = str | PathLike[str] | Tables | None


def load_config(source: ConfigSource = None, overrides: Iterable[str] | Tables = (), allowed: Allowed = None) -> Config:
    """Read a config and expand it into variants.

    `overrides` are `key=value` strings as `--set` takes them, or a mapping from dotted keys to values.
    """
    name, layers = _read(DEFAULT_PRESET if source is None else source)
    changes = _changes(overrides)
    tables = dict(reduce(overridden, [*layers, *changes]))
    return Config(name, tables, *_expanded(tables, [*layers, reduce(merged, changes, {})], allowed))


def config_of_saved(
    summary: RunSummary, variant: Variant, overrides: Iterable[str] | Tables, allowed: Allowed
) -> Config:
    """Return the config of a run's saved variant.

    It keeps the defaults that were in force, but shows only what was written.
    """
    changes = _changes(overrides)
    in_force = reduce(overridden, changes, tables_of(variant))
    chosen = reduce(merged, _changes(saved_row(summary).get("settings", {})), summary["config"]["tables"])
    written = reduce(overridden, changes, chosen)
    return Config(summary["config"]["name"], written, *_expanded(in_force, [reduce(merged, changes, {})], allowed))


def _changes(overrides: Iterable[str] | Tables) -> list[dict[str, Any]]:
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(parse_override, overrides)
    return [nested(tuple(key.split(".")), value) for key, value in pairs]


def _expanded(tables: Tables, layers: Sequence[Tables], allowed: Allowed) -> tuple[list[Variant], list[dict[str, Any]]]:
    """Check that every setting of the `layers` has a use, and expand the tables into variants."""
    require_known_keys(tables, allowed)
    variants, choices = expand(tables, allowed)
    require_applicable(layers, tables, variants)
    return variants, choices


def presets() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    is_checkout = (package.parent / "pyproject.toml").is_file() and (package.parent / "configs").is_dir()
    folder = package.parent / "configs" if is_checkout else package / "presets"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def parse_override(text: str) -> tuple[str, Any]:
    """Parse `key=value`, where the value is TOML, a bare word, or a bracketed list of either."""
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


def _read(source: str | PathLike[str] | Tables) -> tuple[str, list[Tables]]:
    """Return a config's name, and its tables after those of the presets that it extends."""
    if isinstance(source, Mapping):
        name, tables = "custom", dict(source)
    else:
        name, tables = files.without_query(str(source)), _read_file(str(source))
    base = tables.pop("extends", None)
    if base is None:
        return name, [tables]
    if not isinstance(base, str) or base not in presets():
        raise InputError(f"extends must name a preset ({', '.join(presets())}), not {base!r}")
    return name, [*_read(base)[1], tables]


def _read_file(location: str) -> dict[str, Any]:
    known = presets()
    if location not in known and files.is_local(location) and not Path(location).expanduser().is_file():
        hint = suggestion(location, known) or f" The presets are {', '.join(known)}."
        raise InputError(f"the config {location!r} is neither a preset nor a file.{hint}")
    if not (tables := read_toml(str(known.get(location, location)))):
        raise InputError(f"the config {location} holds no settings")
    return tables
