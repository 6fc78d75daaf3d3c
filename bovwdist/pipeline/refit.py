"""Training and scoring the classifier again, on the present labels and under the same vocabularies."""

import numpy as np

from bovwdist.artifacts.classifier import Trial
from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.headline import saved_row
from bovwdist.artifacts.holdout import Holdout
from bovwdist.artifacts.split import Representation
from bovwdist.artifacts.variant import Config
from bovwdist.artifacts.vectors import Encoded
from bovwdist.engine.executor import Engine
from bovwdist.inputs.survey import Survey
from bovwdist.pipeline import notes
from bovwdist.pipeline.description import split_inspected
from bovwdist.pipeline.session import Outcome
from bovwdist.pipeline.training import Searchable, train
from bovwdist.stages.splitting import under_fitted_vocabularies
from bovwdist.store.summary import RunSummary


def refit(
    engine: Engine,
    survey: Survey,
    collection: Collection,
    vectors: Encoded,
    searchable: Searchable,
    base: RunSummary,
    earlier: Holdout,
    seen: np.ndarray,
) -> Outcome:
    """Of a sweep, only the saved variant is refitted; and of repeats the first, whose vocabularies were kept."""
    model, manifest = searchable.model, collection.manifest
    variant = model.variant.model_copy(update={"split": model.variant.split.model_copy(update={"repeats": 1})})
    choices = saved_row(base).get("settings", {})
    config = Config(base["config"]["name"], base["config"]["tables"], [variant], [choices])
    if choices and variant.split.kind != "holdout":
        engine.progress.note("This variant was picked from a sweep on most of these images, which flatters its score.")

    [setup] = split_inspected(engine, collection, config)
    split = under_fitted_vocabularies(setup, manifest, seen, earlier).within(vectors.statuses.readable)
    for text in notes.on_seen(manifest, split, seen):
        engine.progress.note(text)
    data = Representation(split, model.vocabularies, vectors, seen)
    trial = Trial(0, variant.classifier, data, per_class=variant.accuracy == "per-class")
    return train(engine, survey, config, collection, [trial], lambda _: searchable, earlier)
