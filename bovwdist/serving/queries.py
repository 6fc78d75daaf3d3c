"""New images through a fitted model: the same steps as a run, without the store's shards."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, TypedDict

import numpy as np

from bovwdist.artifacts.classifier import Answers
from bovwdist.artifacts.model import FittedModel
from bovwdist.artifacts.status import Status
from bovwdist.errors import OutOfMemory, UnreadableFile
from bovwdist.features.base import Resizings
from bovwdist.inputs.decoding.pixels import Content, pixels_of


class Prediction(TypedDict):
    """What a model says of one image. Unless its status is `ok`, it has no label."""

    path: str | None  # `None` for an image in memory
    label: str | None
    score: float | None  # a calibrated probability
    status: str
    runner_up: str | None
    runner_up_score: float | None
    reason: str | None  # why it has failed
    nearest: str | None  # the best class, whatever the status
    familiarity: float | None  # the share of known images that look less familiar, if the model can tell


class Classified(NamedTuple):
    """A prediction, with what scoring it needs."""

    prediction: Prediction
    scores: np.ndarray | None  # the classifier's own, for each class


Vector = np.ndarray | UnreadableFile | None  # or why there is none; `None` if no channel finds features
Given = Content | UnreadableFile
_BATCH_SIZE = 16


def vectors_of(paths: Sequence[str | None], contents: Iterable[Given], model: FittedModel) -> list[Vector]:
    """Decode, describe and encode images."""
    images = (
        pixels_or_fault(path or f"image {index}", content, model)
        for index, (path, content) in enumerate(zip(paths, contents, strict=True))
    )
    vectors: list[Vector] = []
    while batch := list(islice(images, _BATCH_SIZE)):
        in_turn = iter(encoded([image for image in batch if isinstance(image, np.ndarray)], model))
        vectors += [next(in_turn) if isinstance(image, np.ndarray) else image for image in batch]
    return vectors


def encoded(images: Sequence[np.ndarray], model: FittedModel) -> list[np.ndarray | None]:
    """Encode images that have the working size. An image without features gets `None`."""
    resizings: list[Resizings] = [{} for _ in images]
    parts: list[list[np.ndarray]] = [[] for _ in images]
    has_features = [False] * len(images)
    for extractor, encoder, scale in zip(
        model.extractors(), model.encoders(), model.variant.channel_scales, strict=True
    ):
        for index, descriptors in enumerate(extractor.describe_each(images, resizings)):
            parts[index].append(encoder.encode(descriptors) * np.float32(scale))
            has_features[index] |= len(descriptors.rows) > 0
    return [
        np.concatenate(of_image) if is_found else None for of_image, is_found in zip(parts, has_features, strict=True)
    ]


def predictions_of(paths: Sequence[str | None], contents: Iterable[Given], model: FittedModel) -> list[Prediction]:
    return [found.prediction for found in classified(paths, contents, model)]


def classified(paths: Sequence[str | None], contents: Iterable[Given], model: FittedModel) -> list[Classified]:
    assert model.classifier
    vectors = vectors_of(paths, contents, model)
    described = [vector for vector in vectors if isinstance(vector, np.ndarray)]
    in_turn = zip(*model.classifier.answer(np.stack(described)), strict=True) if described else iter(())
    answers = []
    for path, vector in zip(paths, vectors, strict=True):
        if isinstance(vector, np.ndarray):
            answers.append(_labelled(path, Answers(*next(in_turn)), model.classifier.classes))
        elif vector is None:
            answers.append(Classified(unlabelled(path, Status.NO_FEATURES), None))
        else:
            answers.append(Classified(unlabelled(path, Status.FAILED, str(vector)), None))
    return answers


def unless_in_doubt(prediction: Prediction, min_score: float, unknown_rate: float) -> Prediction:
    """Take the label from an image that is unknown, or that scores too little. It keeps all else."""
    if is_unknown(prediction, unknown_rate):
        return prediction | {"label": None, "status": Status.UNKNOWN.value}
    if prediction["score"] is not None and prediction["score"] < min_score:
        return prediction | {"label": None, "status": Status.UNSURE.value}
    return prediction


def is_unknown(prediction: Prediction, unknown_rate: float) -> bool:
    return prediction["familiarity"] is not None and prediction["familiarity"] < unknown_rate


def unlabelled(path: str | None, status: Status, reason: str | None = None) -> Prediction:
    return {
        "path": path,
        "label": None,
        "score": None,
        "status": status.value,
        "runner_up": None,
        "runner_up_score": None,
        "reason": reason,
        "nearest": None,
        "familiarity": None,
    }


def pixels_or_fault(name: str, content: Given, model: FittedModel) -> np.ndarray | UnreadableFile:
    if isinstance(content, UnreadableFile):
        return content
    try:
        return pixels_of(content, model.variant.images.max_side, model.variant.limits)
    except UnreadableFile as error:
        return error
    except OutOfMemory as error:
        raise OutOfMemory(f"{name}: {error}") from None


def _labelled(path: str | None, answer: Answers, classes: Sequence[str]) -> Classified:
    """Make a prediction from the answer for one image."""
    shares = answer.probabilities
    best, second = np.argsort(-shares, kind="stable")[:2]
    prediction = unlabelled(path, Status.OK)
    prediction["label"] = prediction["nearest"] = classes[best]
    prediction["score"] = round(float(shares[best]), 6)
    prediction["runner_up"] = classes[second]
    prediction["runner_up_score"] = round(float(shares[second]), 6)
    if not math.isnan(answer.familiarity):
        prediction["familiarity"] = float(f"{answer.familiarity:.4g}")
    return Classified(prediction, answer.scores)
