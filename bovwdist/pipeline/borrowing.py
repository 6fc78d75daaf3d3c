"""Describing images with the vocabularies of another run, which may lie in another store."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bovwdist.artifacts.extractor_files import as_result, read_files
from bovwdist.artifacts.holdout import NO_CONTENTS, Holdout
from bovwdist.artifacts.model import FittedModel
from bovwdist.artifacts.variant import Channel, Config, Variant
from bovwdist.artifacts.vectors import Encoded
from bovwdist.config.loading import ConfigSource, config_of_saved, load_config
from bovwdist.config.tables import Tables
from bovwdist.engine.executor import Engine
from bovwdist.errors import InputError
from bovwdist.inputs.survey import Location
from bovwdist.pipeline.description import Described, split_inspected, under_earlier_vocabularies, uninspected
from bovwdist.pipeline.saved import read_model, read_seen
from bovwdist.stages.encoding import encode
from bovwdist.stages.extraction import FILES, extract
from bovwdist.stages.inspection import report_images
from bovwdist.stages.vocabulary import VOCABULARY
from bovwdist.store import Store, current
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import DamagedOutput, Result


@dataclass(frozen=True)
class Lender:
    """The run whose vocabularies are borrowed."""

    run: str
    model: FittedModel
    vocabularies: dict[str, Result]  # by channel, read before any work starts
    files: dict[str, Result]  # likewise
    seen: np.ndarray | None  # the contents that they have learned from, if that is known


def borrow(
    location: Location, source: ConfigSource, overrides: Iterable[str] | Tables, plugins: Sequence[str]
) -> tuple[Lender, Config]:
    """Open the current run of a store or of an exported model, and return it with the new run's config.

    That config is by default the lender's own.
    """
    store = Store.open(location)
    summary = current.answering(store, None)
    if source is None:
        model = read_model(store, summary["run"], plugins)
        config = config_of_saved(summary, model.variant, overrides, plugins)
    else:
        config = load_config(source, overrides).pinned()
        model = read_model(store, summary["run"], config.kind_names)
    for variant in config.variants:
        _require_same_words(variant, model.variant)
    try:
        vocabularies = {name: Result(output.read_all(), output.info) for name, output in model.vocabularies.items()}
        files = {name: as_result(read_files(output)) for name, output in model.files.items()}
        return Lender(summary["run"], model, vocabularies, files, read_seen(store, summary, model)), config
    except DamagedOutput as damage:
        raise InputError(f"cannot use the vocabularies of {store.root}: {damage}") from None


def describe_with_borrowed_words(engine: Engine, manifest: Manifest, config: Config, lender: Lender) -> Described:
    """Describe the images with a lender's vocabularies.

    Nothing is fitted, so the images are encoded and inspected in one pass, and are split afterwards.
    """
    copied = {name: engine.save(VOCABULARY, saved) for name, saved in lender.vocabularies.items()}
    variants = {_encoding_of(variant): variant for variant in config.variants}
    recipes = [(variant, {name: copied[name] for name in variant.channels}) for variant in variants.values()]
    lent = replace(lender.model, files={name: engine.save(FILES, saved) for name, saved in lender.files.items()})
    collection = uninspected(manifest, config)
    collection, descriptors = extract(
        engine, collection, list(collection.shards()), variants.values(), lent.files_by_extractor
    )
    collection, encoded = encode(engine, collection, list(collection.shards()), descriptors, recipes)
    report_images(engine, collection.statuses)

    if lender.seen is None:
        engine.progress.note(
            "That model does not say which images its vocabularies have seen, so some of those may be tested here. "
            "Export it again from a new run to rule that out."
        )
    seen = NO_CONTENTS if lender.seen is None else lender.seen
    by_encoding = dict(zip(variants, zip(recipes, encoded, strict=True), strict=True))
    representations = {}
    for setup in split_inspected(engine, collection, config):
        (variant, vocabularies), channels = by_encoding[_encoding_of(setup.variant)]
        vectors = Encoded.of(collection, channels, variant.channel_scales)
        representations[setup] = under_earlier_vocabularies(engine, setup, vocabularies, vectors, seen, Holdout.none())
    return Described(collection, descriptors, representations, {})


def _encoding_of(variant: Variant) -> tuple[tuple[str, Channel], ...]:
    """Equal for variants that have the same vectors."""
    return tuple(variant.channels.items())


def _require_same_words(variant: Variant, lent: Variant) -> None:
    """Weights, pyramids and bits are free, and so is the choice between encodings that have the same kind of words."""
    for name, channel in variant.channels.items():
        if name not in lent.channels:
            raise InputError(f"--vocabulary has no channel {name!r}; its channels are {', '.join(lent.channels)}")
        ours, theirs = _origin_of_words(variant, channel), _origin_of_words(lent, lent.channels[name])
        if key := next((key for key in ours if ours[key] != theirs.get(key)), None):
            raise InputError(
                f"--vocabulary does not fit the config: in the channel {name}, {key} is {theirs.get(key)!r} there "
                f"and {ours[key]!r} here. Without --config, the run takes the vocabulary's own settings"
            )


def _origin_of_words(variant: Variant, channel: Channel) -> dict[str, object]:
    words_class = channel.encoding.words_class
    return {
        **{f"features.{key}": value for key, value in channel.features.model_dump().items()},
        "the kind of words": words_class and words_class.title,
        **{f"vocabulary.{key}": value for key, value in channel.vocabulary.model_dump().items()},
        "images.max_side": variant.images.max_side,
    }
