"""Recording what a run has learned from, so that later scores can be compared with its own, and are as honest."""

from dataclasses import replace

import numpy as np

from bovwdist.artifacts.holdout import Holdout
from bovwdist.artifacts.split import Split
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.evaluation.splits import Subset, content_keys
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Output, Result

HOLDOUT = Stage("holdout", 1, Step.CLASSIFY)


def record_seen(engine: Engine, contents: np.ndarray) -> Output:
    """Store the contents of the images that the vocabularies were fitted on."""
    return engine.save(HOLDOUT, Result({"contents": np.unique(contents)}))


def record_holdout(
    engine: Engine,
    manifest: Manifest,
    split: Split,
    assessment: Output | None,
    inverse_temperature: float,
    earlier: Holdout,
) -> Output:
    """Store each image's side and prediction.

    An image that has lost its label or its file keeps its `earlier` side, in case it comes back.
    """
    keys, is_labelled = content_keys(manifest.ids), split.labels >= 0
    holdout = replace(Holdout.blank(keys, manifest.classes), pictures=keys[split.groups])
    if split.settings.kind == "holdout":
        holdout.sides[split.partition.tested] = Subset.TEST
        holdout.sides[np.isin(split.groups, split.groups[split.partition.trainable])] = Subset.TRAIN
    left = earlier.take(~np.isin(earlier.contents, keys[is_labelled]))
    remembered = replace(Holdout.blank(left.contents, []), sides=left.sides)
    task = Task(_with_predictions, holdout, assessment, inverse_temperature, is_labelled, remembered)
    return engine.run(HOLDOUT, [task])[0]


def _with_predictions(
    holdout: Holdout, assessment: Output | None, inverse_temperature: float, is_kept: np.ndarray, others: Holdout
) -> Result:
    holdout = holdout.take(np.arange(len(is_kept)))  # a copy, which may be written to
    if assessment:
        holdout.fill_in(assessment, inverse_temperature)
    return holdout.take(is_kept).followed_by(others).saved()
