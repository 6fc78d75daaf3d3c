"""Training and scoring the classifier again, on the present labels and under the same vocabularies."""

import numpy as np

from bovwdist.artifacts.classifier import Trial
from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.headline import saved_row
from bovwdist.artifacts.holdout import Holdout
from bovwdist.artifacts.variant import Config
from bovwdist.artifacts.vectors import Encoded
from bovwdist.engine.executor import Engine
from bovwdist.inputs.survey import Survey
from bovwdist.pipeline.description import split_inspected, under_earlier_vocabularies
from bovwdist.pipeline.session import Outcome
from bovwdist.pipeline.training import Searchable, train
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
    """Train and score the classifier again.

    Of a sweep, only the saved variant is refitted. Of repeats only the first is, since its vocabularies were kept.
    """
    model = searchable.model
    variant = model.variant.model_copy(update={"split": model.variant.split.model_copy(update={"repeats": 1})})
    choices = saved_row(base).get("settings", {})
    config = Config(base["config"]["name"], base["config"]["tables"], [variant], [choices])
    if choices and variant.split.kind != "holdout":
        engine.progress.note("This variant was picked from a sweep on most of these images, which flatters its score.")

    [setup] = split_inspected(engine, collection, config)
    data = under_earlier_vocabularies(engine, setup, model.vocabularies, vectors, seen, earlier)
    trial = Trial(0, variant.classifier, data, variant.is_per_class)
    return train(engine, survey, config, collection, [trial], lambda _: searchable, earlier)
