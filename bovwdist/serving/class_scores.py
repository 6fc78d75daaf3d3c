"""Scoring the saved classifier on other labelled images, by the very rows that `predict` gives for them."""

import contextlib
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from statistics import fmean
from typing import NamedTuple, TypedDict, cast

import numpy as np

from bovwdist.artifacts.headline import headline_row, saved_row
from bovwdist.artifacts.model import FittedModel
from bovwdist.artifacts.status import Status, by_reason, require_most_readable
from bovwdist.engine.read_only import ReadOnlyEngine
from bovwdist.errors import InputError
from bovwdist.evaluation.scores import Scores, accuracy_row, report
from bovwdist.inputs.contents import content_id
from bovwdist.inputs.labels.groups import group_keys
from bovwdist.inputs.labels.labelling import Labelling, label_images, with_pattern
from bovwdist.inputs.labels.schemes import is_scheme
from bovwdist.inputs.listing import Listing
from bovwdist.inputs.survey import LabelRequest
from bovwdist.serving.overlap import NewImages, Overlap, TrainingImages, find_overlap
from bovwdist.serving.prediction import answer_files
from bovwdist.serving.queries import Classified, Given, classified, is_unknown, pixels_or_fault
from bovwdist.stages.grouping import level_of
from bovwdist.stages.inspection import thumbnail_of
from bovwdist.stages.listing import list_sources
from bovwdist.storage import files
from bovwdist.store.summary import Findings, ImageAccount, ResultRow, RunSummary, UnknownRow
from bovwdist.text import counted, examples, natural_key, percent

_RUNS_OWN_SCORES = {*Scores.__annotations__, "repeats", "deviation"}
_UNCHECKED = "An exported model holds no images, so it is not known whether these are related to its training images."


class UnknownClass(TypedDict):
    name: str
    images: int


class Evaluation(Findings, ImageAccount, total=False):
    """What `evaluate` finds.

    A classifier's has `results`, `headline`, `classes`, `confusion`, `coverage` and `unknown`. That of search has only
    `retrieval`.
    """

    unknown_classes: list[UnknownClass]  # whose images count as errors
    trained_on: int  # images with the bytes of one that the run had a label for
    related_to_training: int  # those, and the images that share a group with one; the scores leave them all out
    comparable: Scores | None  # without the classes that the model lacks, too
    notes: list[str]


class EvaluationRequest(NamedTuple):
    sources: Sequence[str]
    labels: LabelRequest
    runs_labels: LabelRequest  # whose groups are looked for too, unless others are asked for
    unknown_rate: float


class _Tested(NamedTuple):
    """What an image's bytes have given. A file that cannot be read has only its answer."""

    answer: Classified
    content_id: bytes = b""
    thumbnail: np.ndarray = np.zeros(0, np.uint8)


def score_classifier(
    engine: ReadOnlyEngine,
    request: EvaluationRequest,
    model: FittedModel,
    summary: RunSummary,
    training: TrainingImages | None,
) -> Evaluation:
    """Score the classifier on new images.

    As in a run, an image without features is an error, and a file that cannot be read is left out.
    """
    assert model.classifier
    known, variant = model.classifier.classes, model.variant
    listing = list_sources(list(map(files.recordable, request.sources)), variant.limits, engine.progress)
    labelling = _labelling(listing, request, summary.get("labels", "auto"), known)
    labelled = {file.path: index for index, file in enumerate(listing.files) if labelling.labels[index]}
    by_path = answer_files(engine, [file for file in listing.files if file.path in labelled], model, _tested)
    reasons = {path: tested.answer.prediction["reason"] for path, tested in by_path.items()}
    failed = listing.failed | {path: reason for path, reason in reasons.items() if reason}
    tested = {labelled[path]: found for path, found in by_path.items() if path not in failed}
    require_most_readable(len(tested), by_reason(failed))

    new = _new_images(listing, labelling, tested)
    overlap = find_overlap(engine, new, training, level_of(variant.split), variant.limits)
    labels, answers = [labelling.labels[index] for index in tested], [found.answer for found in tested.values()]
    evaluation = _scored(labels, answers, overlap, known, variant.is_per_class, request.unknown_rate)

    recipe = {key: value for key, value in saved_row(summary).items() if key not in _RUNS_OWN_SCORES}
    evaluation["results"] = [cast(ResultRow, recipe | {"accuracy": None} | evaluation["results"][0])]
    evaluation["headline"] = headline_row(cast(RunSummary, {"config": summary["config"], **evaluation}))
    with_features = sum(answer.scores is not None for answer in answers)
    evaluation["images"] = {
        Status.OK.value: with_features,
        Status.NO_FEATURES.value: len(answers) - with_features,
        Status.FAILED.value: len(failed),
        "unlabelled": len(listing.files) - len(labelled),
    }
    evaluation["failures"] = by_reason(failed)
    evaluation["notes"] = [f"Labels: {labelling.scheme}.", *_notes(labelling), *([] if training else [_UNCHECKED])]
    return evaluation


def caveats(evaluation: Evaluation) -> Iterator[str]:
    """Say what its accuracy leaves out, and why that may not be the accuracy on the model's own classes."""
    unknown, related = evaluation["unknown_classes"], evaluation["related_to_training"]
    if related:
        same = evaluation["trained_on"]
        yield (
            f"The scores leave out {counted(related, 'image')}: {same:,} that the model was trained on, "
            f"and {related - same:,} related to those it was trained on."
        )
    if unknown:
        images = counted(sum(row["images"] for row in unknown), "image")
        names = examples([row["name"] for row in unknown], most=10)
        yield f"The model lacks the classes of {images}, which count as errors: {names}."
    if unknown and (others := evaluation["comparable"]):
        yield f"On the other {others['tested']:,}, accuracy is {percent(others['accuracy'])}."


def _scored(
    labels: Sequence[str],
    answers: Sequence[Classified],
    overlap: Overlap,
    known: Sequence[str],
    per_class: bool,
    unknown_rate: float,
) -> Evaluation:
    """Score each image's nearest class, as a run does. What is called unknown is counted apart."""
    sizes = Counter(labels)
    lacking = sorted(sizes.keys() - set(known), key=natural_key)
    classes = [*known, *lacking]
    numbers = {name: number for number, name in enumerate(classes)}
    truth = np.array([numbers[label] for label in labels])
    predicted, scores, confidences = _as_arrays(answers, numbers)
    is_new, groups = ~overlap.is_related, overlap.groups
    is_fair = is_new & (truth < len(known))

    def accuracy_of(images: np.ndarray) -> Scores:
        return accuracy_row(truth[images], predicted[images], groups[images], per_class)

    evaluation: Evaluation = {
        "results": [{}],
        "classes": [{"name": name, "images": sizes[name]} for name in classes],
        "confusion": [],
        "coverage": [],
        "unknown": None,
        "unknown_classes": [{"name": name, "images": sizes[name]} for name in lacking],
        "trained_on": int(overlap.is_trained_on.sum()),
        "related_to_training": int(overlap.is_related.sum()),
        "comparable": accuracy_of(is_fair) if is_fair.any() else None,
    }
    if is_new.any():
        found = report(truth[is_new], predicted[is_new], scores[is_new], confidences[is_new], groups[is_new], per_class)
        evaluation["results"] = [cast(ResultRow, found["scores"])]
        evaluation["classes"] = [row | more for row, more in zip(evaluation["classes"], found["classes"], strict=True)]
        evaluation |= {"confusion": found["confusion"], "coverage": found["coverage"]}
    if not is_new.all():
        evaluation["results"][0]["as_given"] = accuracy_of(np.ones(len(truth), bool))
    judged = [
        (label, is_unknown(answer.prediction, unknown_rate))
        for label, answer in compress(zip(labels, answers, strict=True), is_new)
        if answer.prediction["familiarity"] is not None
    ]
    if judged:
        evaluation["unknown"] = _unknown_row(judged, set(known), unknown_rate)
    return evaluation


def _unknown_row(judged: Sequence[tuple[str, bool]], known: Container[str], rate: float) -> UnknownRow:
    """Count the false alarms and the catches, from each image's label and whether it was called unknown."""
    own = [is_called for label, is_called in judged if label in known]
    foreign = [is_called for label, is_called in judged if label not in known]
    return {
        "rate": rate,
        "tested": len(own),
        "false_alarms": fmean(own) if own else None,
        "by_class": dict(Counter(label for label, is_called in judged if is_called and label in known).most_common()),
        "foreign": len(foreign),
        "caught": fmean(foreign) if foreign else None,
    }


def _new_images(listing: Listing, labelling: Labelling, tested: Mapping[int, _Tested]) -> NewImages:
    """Gather the tested images. `tested` is keyed by their indices in the listing."""
    listed = listing.files
    return NewImages(
        files=[listed[index] for index in tested],
        ids=np.array([np.frombuffer(found.content_id, np.uint8) for found in tested.values()]),
        thumbnails=[found.thumbnail for found in tested.values()],
        group_keys=group_keys(labelling.groups, len(listed))[list(tested)],
    )


def _labelling(listing: Listing, request: EvaluationRequest, runs_scheme: str, known: Sequence[str]) -> Labelling:
    """Label the images. Unless others are asked for, the run's own scheme and groups come before a guess."""
    asked, runs = request.labels, request.runs_labels
    labelling = None
    if not asked.where and is_scheme(runs_scheme):
        with contextlib.suppress(InputError):
            asked.read()
            labelling = label_images(listing.sources, runs_scheme)
    elif runs.columns.group and not asked.columns.group:
        with contextlib.suppress(InputError):  # the new table may have no such column
            with_runs_column = asked._replace(columns=asked.columns._replace(group=runs.columns.group))
            labelling = label_images(listing.sources, with_runs_column.read())
    if labelling is None or not set(labelling.labels) & set(known):
        labelling = label_images(listing.sources, asked.read())

    found = sorted(set(labelling.labels) - {""}, key=natural_key)
    if not found:
        raise InputError("these images have no labels; give --labels, or --truth to score search")
    if not set(found) & set(known):
        raise InputError(
            f"none of these images' labels ({examples(found)}) is a class of the model ({examples(known)}); "
            "give others with --labels"
        )
    if asked.group_pattern:
        return with_pattern(labelling, listing.sources, asked.group_pattern)
    with contextlib.suppress(InputError):  # the run's pattern may fit none of these paths
        return with_pattern(labelling, listing.sources, runs.group_pattern)
    return labelling


def _notes(labelling: Labelling) -> list[str]:
    if any(labelling.subsets):
        return ["The images come with a split of their own. Both of its sides are scored."]
    return labelling.notes


def _tested(paths: Sequence[str | None], contents: Iterable[Given], model: FittedModel) -> list[_Tested]:
    """Classify files, each of which is decoded once for both its vector and its thumbnail."""
    found: list[tuple[bytes, np.ndarray] | tuple[()]] = []

    def decoded(path: str | None, content: Given) -> Given:
        pixels = pixels_or_fault(str(path), content, model)
        if isinstance(content, bytes) and isinstance(pixels, np.ndarray):
            found.append((content_id(content), thumbnail_of(pixels)))
        else:
            found.append(())
        return pixels

    answers = classified(paths, map(decoded, paths, contents), model)
    return [_Tested(answer, *more) for answer, more in zip(answers, found, strict=True)]


def _as_arrays(answers: Sequence[Classified], numbers: dict[str, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the predicted classes, all classes' scores, and the predictions' probabilities."""
    predicted, confidences = np.full(len(answers), -1), np.zeros(len(answers))
    scores = np.full((len(answers), len(numbers)), -np.inf, np.float32)
    for index, (prediction, known_scores) in enumerate(answers):
        if known_scores is not None:
            predicted[index], confidences[index] = numbers[str(prediction["nearest"])], prediction["score"]
            scores[index, : len(known_scores)] = known_scores
    return predicted, scores, confidences
