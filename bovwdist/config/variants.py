"""Between a variant and the tables that describe it, in a config or in a saved model."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import ValidationError

from bovwdist.artifacts.variant import SINGLE_CHANNEL, Channel, RunSettings, Variant
from bovwdist.classifiers import CLASSIFIERS
from bovwdist.config.tables import CHANNEL_TABLES, Key, Tables, leaves, merged
from bovwdist.encoding import ENCODINGS
from bovwdist.errors import InputError
from bovwdist.features import EXTRACTORS
from bovwdist.features.base import Extractor
from bovwdist.kinds import Allowed
from bovwdist.retrieval.modes import SEARCH_MODES
from bovwdist.retrieval.modes.objects import ObjectSearch
from bovwdist.settings import ImageSettings, NotNegative, SearchSettings, Table, VocabularySettings, first_problem
from bovwdist.sizes import SMALLEST_PREVIEW_SIDE

DEFAULT_EXTRACTOR, DEFAULT_ENCODING, DEFAULT_CLASSIFIER = "dense-sift", "fisher", "svm"


class _Weight(Table):
    weight: NotNegative = 1


def variant_of(tables: Tables, allowed: Allowed) -> Variant:
    """Build a variant from tables that hold no list.

    Each kind takes the settings that are its own, and passes over the others.
    """
    search = tables.get("search", {})
    plain = {name: value for name, value in tables.items() if name in RunSettings.model_fields}
    plain["search"] = {name: value for name, value in search.items() if name in SearchSettings.model_fields}
    with _blaming((), tables):
        settings = RunSettings.model_validate(plain)

    channels = {
        name: _channel_of(name, table, tables, allowed)
        for name, table in (tables.get("channels") or {SINGLE_CHANNEL: {}}).items()
        if table.get("weight") != 0
    }
    if not channels:
        raise InputError("every channel has weight 0, so nothing describes the images")

    name = tables.get("classifier", DEFAULT_CLASSIFIER)
    with _blaming((name,), tables):
        classifier = CLASSIFIERS.build(name, tables.get(str(name), {}), allowed)
    with _blaming(("search",), tables):
        always_offered = [name for name, mode in SEARCH_MODES.built_in.items() if mode is not ObjectSearch]
        names = dict.fromkeys([*always_offered, settings.search.mode])
        modes = {name: SEARCH_MODES.build(name, search, allowed) for name in names}

    variant = Variant(**dict(settings), channels=channels, classifier=classifier, search_modes=modes)
    variant.require_suited_metric(classifier.distance_metric)
    if "max_side" not in settings.images.model_fields_set:
        return variant.model_copy(update={"images": _sufficient_for(variant.extractors)})
    return variant


def tables_of(variant: Variant) -> dict[str, Any]:
    """Return a variant's settings as tables, with every default filled in."""
    tables = variant.model_dump(include=set(RunSettings.model_fields))
    tables["channels"] = {
        name: {
            "features": channel.features.model_dump(),
            "vocabulary": channel.vocabulary.model_dump(),
            "encoding": channel.encoding.model_dump(),
            "weight": channel.weight,
        }
        for name, channel in variant.channels.items()
    }
    tables["classifier"] = variant.classifier.kind
    tables[variant.classifier.kind] = variant.classifier.model_dump(exclude={"kind"})
    for mode in variant.search_modes.values():
        tables["search"] |= mode.model_dump(exclude={"kind"})
    return tables


def _sufficient_for(extractors: Iterable[Extractor]) -> ImageSettings:
    """Return the smallest working size that serves these extractors and the previews, up to the default one."""
    default = ImageSettings().max_side
    largest = max(extractor.side or default for extractor in extractors)
    return ImageSettings(max_side=min(max(largest, SMALLEST_PREVIEW_SIDE), default))


def _channel_of(name: str, table: Tables, tables: Tables, allowed: Allowed) -> Channel:
    """Return the top level's features, vocabulary and encoding hold for a channel unless it sets its own."""
    features, vocabulary, encoding = (merged(tables.get(part, {}), table.get(part, {})) for part in CHANNEL_TABLES)
    with _blaming(("channels", name, "features"), tables):
        extractor = EXTRACTORS.build(features.get("kind", DEFAULT_EXTRACTOR), features, allowed)
    with _blaming(("channels", name, "encoding"), tables):
        method = ENCODINGS.build(encoding.get("kind", DEFAULT_ENCODING), encoding, allowed)
    with _blaming(("channels", name, "vocabulary"), tables):
        settings = VocabularySettings.model_validate({**method.vocabulary_defaults, **vocabulary})
    with _blaming(("channels", name), tables):
        weight = _Weight(weight=table.get("weight", 1)).weight
    return Channel(extractor, settings, method, weight)


@contextlib.contextmanager
def _blaming(prefix: Key, tables: Tables) -> Iterator[None]:
    """Name a bad value by its key as the user wrote it, which for a channel's may be at the top level."""
    try:
        yield
    except ValidationError as error:
        within, fault = first_problem(error)
        full = (*prefix, *within)
        written = [key for key, _ in leaves(tables) if key in (full[: len(key)], full[2 : 2 + len(key)])]
        key = max(written, key=len) if written else full
        raise InputError(f"{'.'.join(key)} {fault}") from None
