"""Scoring every variant, and choosing one without looking at the test images."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from bovwdist.artifacts.classifier import Assessment, Trial
from bovwdist.artifacts.split import Representation
from bovwdist.artifacts.variant import Config, Variant
from bovwdist.artifacts.vocabulary import word_count
from bovwdist.engine.executor import Engine
from bovwdist.evaluation.scores import Scores
from bovwdist.stages.nesting import nested_estimate
from bovwdist.store.outputs import Output
from bovwdist.store.summary import ClassRow, Findings, ResultRow


@dataclass(frozen=True)
class Selection:
    saved: Trial
    details: Output | None  # the saved variant on the held-out images, from `stages.assess`
    findings: Findings


def select(engine: Engine, config: Config, trials: Sequence[Trial]) -> Selection:
    repeats = defaultdict(list)
    for trial in trials:
        repeats[trial.variant_index].append(trial)
    first_repeats = [group[0] for group in repeats.values()]
    contenders = [trial for trial in first_repeats if _is_comparable(trial)] or first_repeats
    assessments = _assess_all(engine, trials, contenders, is_sweep=len(repeats) > 1)

    rows = {}
    for index, group in repeats.items():
        scores = [assessments[trial].scores for trial in group]
        rows[index] = _result_row(config.variants[index], group[0].data, scores) | {"settings": config.choices[index]}
    saved = max(contenders, key=lambda trial: _merit(trial, rows[trial.variant_index]))
    details = assessments[saved].details()

    findings = _class_findings(saved.data, details)
    findings["results"] = [row | {"saved": index == saved.variant_index} for index, row in rows.items()]
    was_picked_on_its_score = len(repeats) > 1 and saved.data.split.settings.kind != "holdout"
    if was_picked_on_its_score and rows[saved.variant_index]["accuracy"] is not None:
        findings["nested"] = nested_estimate(engine, saved, {trial: assessments[trial] for trial in first_repeats})
        remedy = " The headline is a nested estimate, which does not." if findings["nested"] else ""
        engine.progress.note(f"The saved variant was picked on the score in its row, which flatters it.{remedy}")
    return Selection(saved, details, findings)


def _is_comparable(trial: Trial) -> bool:
    return trial.data.split.settings.kind != "leave-one-out" or trial.classifier.can_leave_one_out


def _assess_all(
    engine: Engine, trials: Sequence[Trial], contenders: Sequence[Trial], is_sweep: bool
) -> dict[Trial, Assessment]:
    by_class = defaultdict(list)
    for trial in trials:
        by_class[type(trial.classifier)].append(trial)
    contending = {type(trial.classifier) for trial in contenders}
    assessments: dict[Trial, Assessment] = {}
    for kind, group in by_class.items():
        found = kind.assess(engine, group, validate=is_sweep and kind in contending)
        assessments |= dict(zip(group, found, strict=True))
    return assessments


def _merit(trial: Trial, row: ResultRow) -> float:
    """Return the score by which a sweep's variant is chosen. Under a holdout, the test images have no say."""
    return (row.get("validation") if trial.data.split.settings.kind == "holdout" else row["accuracy"]) or 0


def _result_row(variant: Variant, data: Representation, repeats: Sequence[Scores]) -> ResultRow:
    name, first_channel = next(iter(variant.channels.items()))
    row: ResultRow = {
        "encoding": first_channel.encoding.kind,
        "words": first_channel.vocabulary.words,
        "words_used": word_count(data.vocabularies[name], first_channel.encoding),
        "classifier": variant.classifier.kind,
    }
    row |= variant.classifier.columns()
    if len(variant.channels) > 1:
        row["channels"] = list(variant.channels)
    row["accuracy"] = None
    row |= cast(ResultRow, _mean_scores(repeats))
    if len(repeats) > 1 and row["accuracy"] is not None:
        row["repeats"] = len(repeats)
        row["deviation"] = float(np.std([scores["accuracy"] for scores in repeats], ddof=1))
    return row


def _mean_scores(repeats: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Average the scores of the repeats. The numbers tested and the chosen C are the first repeat's."""
    means = dict(repeats[0])
    for name, first in repeats[0].items():
        values = [scores.get(name) for scores in repeats]
        if isinstance(first, dict):
            means[name] = _mean_scores([scores[name] for scores in repeats])
        elif isinstance(first, bool):
            means[name] = all(values)
        elif name not in ("tested", "groups", "c") and None not in values:
            means[name] = np.mean(np.array(values), axis=0).tolist()
    return means


def _class_findings(data: Representation, details: Output | None) -> Findings:
    names, labels = data.vectors.manifest.classes, data.split.labels
    sizes = np.bincount(labels[labels >= 0], minlength=len(names)).tolist()
    classes: list[ClassRow] = [{"name": name, "images": size} for name, size in zip(names, sizes, strict=True)]
    if details is None:
        return {"classes": classes, "confusion": []}
    classes = [row | scores for row, scores in zip(classes, details.info["classes"], strict=True)]
    return {"classes": classes, "confusion": details.info["confusion"]}
