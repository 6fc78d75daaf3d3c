"""A run's model and its catalogue as records of the store. Their keys are part of the store's format."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from bovwdist.artifacts.classifier import Fit, TrainedClassifier
from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.detector import UnknownDetector
from bovwdist.artifacts.holdout import Holdout
from bovwdist.artifacts.index import Index
from bovwdist.artifacts.model import Catalogue, FittedModel
from bovwdist.artifacts.status import PerShard
from bovwdist.artifacts.variant import Variant
from bovwdist.artifacts.vectors import Encoded
from bovwdist.config.variants import tables_of, variant_of
from bovwdist.errors import InputError
from bovwdist.evaluation.splits import Subset, content_keys
from bovwdist.inputs.labels.labelling import Rule
from bovwdist.inputs.labels.table_columns import ColumnNames
from bovwdist.inputs.survey import LabelRequest
from bovwdist.sizes import PREVIEW_SIDE
from bovwdist.store import Store, runs
from bovwdist.store.layout import CATALOGUE, MODEL
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Output
from bovwdist.store.summary import RunSummary


def write_model(store: Store, run: str, model: FittedModel) -> None:
    classifier = model.classifier and {
        "classes": model.classifier.classes,
        "fit": model.classifier.fit.parameters,
        "references": model.classifier.fit.references,
        "sharpness": model.classifier.inverse_temperature,
        "unknown": model.classifier.detector and vars(model.classifier.detector),
    }
    record = {
        "variant": tables_of(model.variant),
        "vocabularies": model.vocabularies,
        "classifier": classifier,
        "projection": model.projection,
        "word_tree": model.word_tree,
        "seen": model.seen,
        "files": model.files,
        "smoothing": model.smoothing,
    }
    store.write_record(f"runs/{run}/{MODEL}", record)


def read_model(store: Store, run: str, allowed: Sequence[str]) -> FittedModel:
    """Read a run's model. Of the plug-ins that it names, only those that are installed or `allowed` are imported."""
    record = store.require_record(f"runs/{run}/{MODEL}")
    variant, classifier = variant_of(record["variant"], allowed), None
    if saved := record["classifier"]:
        fit = Fit(saved["fit"], tuple(saved["references"]))
        unknown = saved.get("unknown")  # release 0.2.0 saved none
        detector = UnknownDetector(tuple(unknown["prototypes"]), unknown["scale"]) if unknown else None
        classifier = TrainedClassifier(variant.classifier, fit, saved["classes"], saved["sharpness"], detector)
    return FittedModel(
        variant,
        record["vocabularies"],
        classifier,
        record["projection"],
        record.get("word_tree"),
        record.get("seen"),
        record.get("files", {}),
        record.get("smoothing"),
    )


def write_catalogue(store: Store, run: str, catalogue: Catalogue) -> None:
    record = {
        "manifest": catalogue.collection.manifest.output,
        "previews": catalogue.collection.previews,
        "preview_side": catalogue.collection.preview_side,
        "vectors": catalogue.vectors.channels,
        "index": vars(catalogue.index),
        "assessment": catalogue.assessment,
        "holdout": catalogue.holdout,
        "sources": catalogue.sources,
        "labels": catalogue.labels.where,
        "columns": catalogue.labels.columns,
        "group_pattern": catalogue.labels.group_pattern,
        "rules": [[root, dataclasses.asdict(rule)] for root, rule in catalogue.rules.items()],
    }
    store.write_record(f"runs/{run}/{CATALOGUE}", record)


def read_catalogue(store: Store, summary: RunSummary, variant: Variant) -> Catalogue:
    """Format 1 has no `columns`, `rules`, `packs`, `postings`, `holdout` or `preview_side`."""
    if summary["command"] == "export":
        raise InputError(f"{store.root} is an exported model: it can predict, but it holds no images")
    record = store.require_record(f"runs/{summary['run']}/{CATALOGUE}")
    manifest = Manifest(record["manifest"])
    manifest.preload("bounds", "slots", "paths", "labels", "classes")
    collection = Collection(
        manifest, _by_shard(record["previews"]), variant.limits, record.get("preview_side", PREVIEW_SIDE)
    )
    saved_index = record["index"]
    index = Index(
        _by_shard(saved_index["shards"]),
        _by_shard(saved_index["predicted"]),
        saved_index["quantizer"],
        _by_shard(saved_index["codes"]),
        {name: _by_shard(packs) for name, packs in saved_index.get("packs", {}).items()},
        _by_shard(saved_index.get("postings", {})),
    )
    return Catalogue(
        collection,
        Encoded.of(collection, [_by_shard(channel) for channel in record["vectors"]], variant.channel_scales),
        index,
        record["assessment"],
        record.get("holdout"),
        record["sources"],
        LabelRequest(record["labels"], ColumnNames(*record.get("columns", ())), record.get("group_pattern")),
        {root: Rule.from_json(rule) for root, rule in record.get("rules", ())},
    )


def read_holdout(store: Store, summary: RunSummary, variant: Variant, catalogue: Catalogue) -> Holdout:
    """Format 1 has only the test images, in the run that fitted the model. The other labelled ones were trained on."""
    if catalogue.holdout:
        return Holdout.load(catalogue.holdout)
    scored = _catalogue_of_fit(store, summary, variant) or catalogue
    manifest = scored.collection.manifest
    holdout = Holdout.blank(content_keys(manifest.ids), manifest.classes)
    if scored.assessment:
        info = scored.assessment.info
        holdout.fill_in(scored.assessment, info.get("inverse_temperature") or info["sharpness"])
        if variant.split.kind == "holdout":
            holdout.sides[:] = Subset.TRAIN
            holdout.sides[scored.assessment.read("rows")] = Subset.TEST
    return holdout.take(manifest.labels >= 0)


def read_seen(store: Store, summary: RunSummary, model: FittedModel) -> np.ndarray | None:
    """Return the contents that the vocabularies may have learned from.

    `None` for a model that format 1 has exported.
    """
    if model.seen:
        return model.seen.read("contents")
    if summary["command"] == "export":
        return None
    variant = model.variant
    fitted_on = _catalogue_of_fit(store, summary, variant) or read_catalogue(store, summary, variant)
    contents = content_keys(fitted_on.collection.manifest.ids)
    saw_no_test_image = variant.split.kind == "holdout" and all(
        channel.vocabulary.fit_on == "training" for channel in variant.channels.values()
    )
    if fitted_on.assessment and saw_no_test_image:
        return np.delete(contents, fitted_on.assessment.read("rows"))
    return contents


def _catalogue_of_fit(store: Store, summary: RunSummary, variant: Variant) -> Catalogue | None:
    """Return the catalogue of the run that fitted an update's model, unless that run has been removed."""
    fit = runs.read_summary(store, summary["model_run"]) if "model_run" in summary else None
    return read_catalogue(store, fit, variant) if fit and fit["state"] == "finished" else None


def _by_shard(saved: Mapping[str, Output]) -> PerShard:
    return {int(index): output for index, output in saved.items()}
