"""From vectors and labels to a finished run: the part that `run` and `update --refit` share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.classifier import TrainedClassifier, Trial
from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.holdout import Holdout
from bovwdist.artifacts.inverted_file import InvertedFile
from bovwdist.artifacts.model import Catalogue, FittedModel
from bovwdist.artifacts.status import PerShard
from bovwdist.artifacts.variant import Config
from bovwdist.classify.calibration import DEFAULT_INVERSE_TEMPERATURE
from bovwdist.engine.executor import Engine
from bovwdist.inputs.survey import Survey
from bovwdist.pipeline import notes
from bovwdist.pipeline.session import Outcome
from bovwdist.stages.calibration import false_alarms_of, fit_detector, hold_out
from bovwdist.stages.holdout import record_holdout
from bovwdist.stages.index import build_index
from bovwdist.stages.inspection import report_images
from bovwdist.stages.retrieval import score_retrieval
from bovwdist.stages.selection import select
from bovwdist.store.outputs import Output
from bovwdist.store.summary import Findings


class Searchable(NamedTuple):
    """All of a model and an index that no label has a part in."""

    model: FittedModel
    projected: PerShard
    postings: PerShard
    quantizer: Output | None = None  # an earlier run's


def train(
    engine: Engine,
    survey: Survey,
    config: Config,
    collection: Collection,
    trials: Sequence[Trial],
    make_searchable: Callable[[Trial], Searchable],
    earlier: Holdout,
) -> Outcome:
    """Score the trials, and finish the one that is saved. `make_searchable` works beside its classifier."""
    report_images(engine, trials[0].data.vectors.statuses)
    trainable = [trial for trial in trials if trial.data.can_train]
    for text in notes.on_trials(collection, config, trainable):
        engine.progress.note(text)
    is_sweep = len({trial.variant_index for trial in trainable}) > 1
    selection = select(engine, config, trainable) if is_sweep else None
    saved = selection.saved if selection else (trainable or trials)[0]
    manifest, vectors, split = collection.manifest, saved.data.vectors, saved.data.split
    report_images(engine, vectors.statuses)

    with (
        engine.in_background(lambda: saved.classifier.fit(engine, saved) if trainable else None) as refitting,
        engine.in_background(lambda: make_searchable(saved)) as indexing,
    ):
        if trainable and not is_sweep:  # a lone variant is sure to be saved, so nothing has waited for its scores
            selection = select(engine, config, trainable)
        details = selection.details if selection else None
        held_out = hold_out(engine, saved, details) if selection else None
        inverse_temperature = held_out.inverse_temperature if held_out else DEFAULT_INVERSE_TEMPERATURE
        record = partial(record_holdout, engine, manifest, split, details, inverse_temperature, earlier)
        with (
            engine.in_background(record) as recording,
            engine.in_background(
                lambda: fit_detector(engine, saved.data, held_out) if selection else None
            ) as detecting,
        ):
            model, projected, postings, quantizer = indexing()
            inverted_file = InvertedFile.of(model.word_tree, postings, manifest) if model.word_tree else None
            retrieval = (
                score_retrieval(engine, collection, selection, model, projected, inverted_file) if selection else []
            )
            holdout, detector = recording(), detecting()
        fit = refitting()

    classes = [manifest.classes[label] for label in np.unique(split.labels[saved.data.usable])]
    classifier = TrainedClassifier(saved.classifier, fit, classes, inverse_temperature, detector) if fit else None
    model = replace(model, classifier=classifier)
    index = build_index(engine, collection, vectors, projected, postings, model, quantizer)

    findings: Findings = {"retrieval": retrieval}
    if selection:
        findings |= selection.findings | notes.listed_groups(collection, split.grouping)
        findings["unknown"] = false_alarms_of(detector, manifest.classes) if detector else None
    if held_out:
        findings["coverage"] = held_out.assessment.info["coverage"]
    rules = survey.labelling.rules
    catalogue = Catalogue(collection, vectors, index, details, holdout, survey.sources, survey.request, rules)
    return Outcome(model, catalogue, findings)
