"""Scoring every variant, choosing one without looking at the test images, and refitting it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from bovwdist.cluster.engine import Engine
from bovwdist.config import Config
from bovwdist.evaluation.headline import headline_json
from bovwdist.stages import svm
from bovwdist.stages.classifier import Classifier, save_classifier
from bovwdist.stages.knn import Votes
from bovwdist.stages.nesting import nested_over_folds
from bovwdist.stages.trials import Trial
from bovwdist.stages.vocabulary import words_used
from bovwdist.store.manifest import Manifest


def select(engine: Engine, config: Config, trials: Sequence[Trial]) -> Trial:
    manifest, repeats = trials[0].data.vectors.manifest, defaultdict(list)
    for trial in trials:
        repeats[trial.index].append(trial)
    is_sweep, class_count = len(repeats) > 1, len(manifest.classes)

    svms = [trial for trial in trials if trial.variant.classifier == "svm"]
    folds = [fit for trial in svms for fit in svm.fold_fits(trial)]
    if svms:
        # Under leave-one-out, an SVM beside k-NN is for comparison only.
        validate = is_sweep and (len(svms) == len(trials) or any(t.variant.split.kind != "leave-one-out" for t in svms))
        # With nothing to choose, the refit need not wait for the scores.
        svm.train(engine, folds, validate, later=[] if is_sweep else [svm.final_fit(svms[0])])
        svm.assess_fits(engine, svms, folds, class_count)
    voters = [trial for trial in trials if trial.variant.classifier == "knn"]
    votes = Votes(engine, voters) if voters else None

    rows = {index: _result_row(own, config.choices[index]) for index, own in repeats.items()}
    saved = repeats[max(rows, key=lambda index: _merit(repeats[index][0], rows[index]))][0]
    engine.progress.update(results=[row | {"saved": index == saved.index} for index, row in rows.items()])

    if votes and saved in voters:
        votes.assess(saved, class_count)
    if is_sweep and saved.variant.split.kind != "holdout" and rows[saved.index]["accuracy"] is not None:
        if votes and saved.variant.split.kind == "leave-one-out":
            nested: dict[str, Any] | None = votes.nested_estimate(saved)
        else:
            nested = nested_over_folds(saved, [own[0] for own in repeats.values()])
        engine.progress.update(nested=nested)
        remedy = " The headline is a nested estimate, which does not." if nested else ""
        engine.progress.note(f"The saved variant was picked on the score in its row, which flatters it.{remedy}")
    engine.progress.update(**_details(saved, manifest), headline=headline_json(engine.progress.snapshot()))
    return saved


def refit(engine: Engine, trial: Trial) -> Classifier:
    if trial.variant.classifier == "knn":
        return save_classifier(engine, trial, None)
    svm.train(engine, [final := svm.final_fit(trial)], validate=False)
    return save_classifier(engine, trial, final.outputs[0])


def _merit(trial: Trial, row: dict[str, Any]) -> tuple[bool, float]:
    """An SVM cannot afford leave-one-out, so there its k-fold score is for comparison only."""
    kind = trial.variant.split.kind
    comparable = kind != "leave-one-out" or trial.variant.classifier == "knn"
    return comparable, row.get("validation" if kind == "holdout" else "accuracy") or 0


def _result_row(repeats: Sequence[Trial], choice: dict[str, Any]) -> dict[str, Any]:
    variant, (name, channel) = repeats[0].variant, next(iter(repeats[0].variant.channels.items()))
    row: dict[str, Any] = {"encoding": channel.encoding.kind, "words": channel.vocabulary.words}
    row |= {"words_used": words_used(repeats[0].data.vocabularies[name]), "classifier": variant.classifier}
    if variant.classifier == "svm":
        row["kernel"] = variant.svm.kernel
    else:
        row |= {"metric": variant.knn.metric, "normalize": variant.knn.normalize, "k": variant.knn.k}
    if len(variant.channels) > 1:
        row["channels"] = list(variant.channels)
    row |= {"accuracy": None} | _mean_scores([trial.scores for trial in repeats])
    if len(repeats) > 1 and row["accuracy"] is not None:
        spread = float(np.std([trial.scores["accuracy"] for trial in repeats], ddof=1))
        row |= {"repeats": len(repeats), "deviation": spread}
    return row | {"settings": choice}


def _mean_scores(repeats: Sequence[dict[str, Any]]) -> dict[str, Any]:
    means = dict(repeats[0])
    for name, first in repeats[0].items():
        values = [scores.get(name) for scores in repeats]
        if isinstance(first, dict):
            means[name] = _mean_scores([scores[name] for scores in repeats])
        elif isinstance(first, bool):
            means[name] = all(values)
        elif name not in ("tested", "c") and None not in values:
            means[name] = np.mean(np.array(values), axis=0).tolist()
    return means


def _details(saved: Trial, manifest: Manifest) -> dict[str, Any]:
    labels = saved.data.labels
    sizes = np.bincount(labels[labels >= 0], minlength=len(manifest.classes)).tolist()
    info = saved.assessment.info if saved.assessment else {"classes": [{}] * len(sizes), "confusion": []}
    classes = [
        {"name": name, "images": size} | row
        for name, size, row in zip(manifest.classes, sizes, info["classes"], strict=True)
    ]
    return {"classes": classes, "confusion": info["confusion"]}
