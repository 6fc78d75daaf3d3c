"""Scoring the saved classifier on other labelled images, by the very rows that `predict` gives for them."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypedDict, cast

import numpy as np

from bovwdist.artifacts.headline import saved_row
from bovwdist.artifacts.model import FittedModel
from bovwdist.artifacts.status import Status, by_reason, require_most_readable
from bovwdist.engine.executor import Engine
from bovwdist.errors import InputError
from bovwdist.evaluation.scores import Scores, accuracy_row, report
from bovwdist.evaluation.splits import content_keys
from bovwdist.inputs.contents import content_id
from bovwdist.inputs.labels.labelling import Labelling, label_images
from bovwdist.inputs.labels.schemes import is_scheme
from bovwdist.inputs.listing import Listing
from bovwdist.inputs.survey import LabelRequest
from bovwdist.serving.prediction import answer_files
from bovwdist.serving.queries import Classified, Given, classified
from bovwdist.stages.listing import list_sources
from bovwdist.storage import files
from bovwdist.store.summary import ClassRow, Findings, ImageAccount, ResultRow, RunSummary
from bovwdist.text import counted, examples, natural_key, percent

_RUNS_OWN_SCORES = ("validation", "c", "converged", "non_exclusive", "repeats", "deviation")


class UnknownClass(TypedDict):
    name: str
    images: int


class Evaluation(Findings, ImageAccount, total=False):
    """With `results`, `classes`, `confusion` and `coverage`; or for search, only `retrieval`."""

    unknown_classes: list[UnknownClass]  # whose images count as errors
    trained_on: int  # images with the bytes of one that the run had a label for
    comparable: Scores | None  # on the images that are in neither group
    notes: list[str]


class _Tested(NamedTuple):
    answer: Classified
    content: np.uint64 | None


def score_classifier(
    engine: Engine,
    sources: Sequence[str],
    labels: LabelRequest,
    model: FittedModel,
    summary: RunSummary,
    trained_on: np.ndarray,
) -> Evaluation:
    """As in a run, an image without features is an error, and a file that cannot be read is left out."""
    assert model.classifier
    known = model.classifier.classes
    listing = list_sources(list(map(files.recordable, sources)), model.variant.limits, engine.progress)
    labelling = _labelling(listing, labels, summary.get("labels", "auto"), known)
    label_of = {file.path: label for file, label in zip(listing.files, labelling.labels, strict=True) if label}
    by_path = answer_files(engine, [file for file in listing.files if file.path in label_of], model, _tested)

    reasons = {path: tested.answer.prediction["reason"] for path, tested in by_path.items()}
    failed = listing.failed | {path: reason for path, reason in reasons.items() if reason}
    paths = [path for path in by_path if path not in failed]
    require_most_readable(len(paths), by_reason(failed))
    sizes = Counter(label_of[path] for path in paths)
    unknown = sorted(sizes.keys() - set(known), key=natural_key)
    classes = [*known, *unknown]
    numbers = {name: number for number, name in enumerate(classes)}
    truth = np.array([numbers[label_of[path]] for path in paths])
    predicted, scores, confidences = _as_arrays([by_path[path].answer for path in paths], numbers)

    per_class = model.variant.is_per_class
    found = report(truth, predicted, scores, confidences, per_class)
    recipe = {key: value for key, value in saved_row(summary).items() if key not in _RUNS_OWN_SCORES}
    is_old = np.isin(np.array([by_path[path].content for path in paths], np.uint64), trained_on)
    is_fair = ~is_old & (truth < len(known))
    evaluation: Evaluation = {
        "results": [cast(ResultRow, recipe | found["scores"])],
        "classes": [
            cast(ClassRow, {"name": name, "images": sizes[name], **row})
            for name, row in zip(classes, found["classes"], strict=True)
        ],
        "confusion": found["confusion"],
        "coverage": found["coverage"],
        "images": {
            Status.OK.value: int(np.sum(predicted >= 0)),
            Status.NO_FEATURES.value: int(np.sum(predicted < 0)),
            Status.FAILED.value: len(failed),
            "unlabelled": len(listing.files) - len(label_of),
        },
        "failures": by_reason(failed),
        "unknown_classes": [{"name": name, "images": sizes[name]} for name in unknown],
        "trained_on": int(is_old.sum()),
        "comparable": accuracy_row(truth[is_fair], predicted[is_fair], per_class) if is_fair.any() else None,
    }
    evaluation["notes"] = [f"Labels: {labelling.scheme}.", *_notes(labelling)]
    return evaluation


def caveats(evaluation: Evaluation) -> Iterator[str]:
    """Why its accuracy is not that on new images of the model's classes."""
    unknown, trained_on = evaluation["unknown_classes"], evaluation["trained_on"]
    if unknown:
        images = counted(sum(row["images"] for row in unknown), "image")
        names = examples([row["name"] for row in unknown], most=10)
        yield f"The model lacks the classes of {images}, which count as errors: {names}."
    if trained_on:
        yield f"The model was trained on {trained_on:,} of these images, which flatters its score."
    if (unknown or trained_on) and (others := evaluation["comparable"]):
        yield f"On the other {others['tested']:,}, accuracy is {percent(others['accuracy'])}."


def _labelling(listing: Listing, asked: LabelRequest, runs_scheme: str, known: Sequence[str]) -> Labelling:
    """Unless labels are asked for, the run's scheme comes before a guess."""
    scheme = asked.read()
    if not asked.where and is_scheme(runs_scheme):
        with contextlib.suppress(InputError):
            labelling = label_images(listing.sources, runs_scheme)
            if set(labelling.labels) & set(known):
                return labelling
    labelling = label_images(listing.sources, scheme)
    found = sorted(set(labelling.labels) - {""}, key=natural_key)
    if not found:
        raise InputError("these images have no labels; give --labels, or --truth to score search")
    if not set(found) & set(known):
        raise InputError(
            f"none of these images' labels ({examples(found)}) is a class of the model ({examples(known)}); "
            "give others with --labels"
        )
    return labelling


def _notes(labelling: Labelling) -> list[str]:
    if any(labelling.subsets):
        return ["The images come with a split of their own. Both of its sides are scored."]
    return labelling.notes


def _tested(paths: Sequence[str | None], contents: Iterable[Given], model: FittedModel) -> list[_Tested]:
    keys: list[np.uint64 | None] = []

    def noting_key(content: Given) -> Given:
        ids = np.frombuffer(content_id(content), np.uint8)[None] if isinstance(content, bytes) else None
        keys.append(None if ids is None else content_keys(ids)[0])
        return content

    return list(map(_Tested, classified(paths, map(noting_key, contents), model), keys))


def _as_arrays(answers: Sequence[Classified], numbers: dict[str, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The predicted classes, all classes' scores, and the predictions' probabilities."""
    predicted, confidences = np.full(len(answers), -1), np.zeros(len(answers))
    scores = np.full((len(answers), len(numbers)), -np.inf, np.float32)
    for index, (prediction, known_scores) in enumerate(answers):
        if known_scores is not None:
            predicted[index], confidences[index] = numbers[str(prediction["label"])], prediction["score"]
            scores[index, : len(known_scores)] = known_scores
    return predicted, scores, confidences
