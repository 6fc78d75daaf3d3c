"""New images through a fitted model: the same steps as a run, without the store's shards."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from bovwdist.artifacts.classifier import TrainedClassifier
from bovwdist.artifacts.model import FittedModel
from bovwdist.artifacts.status import Status
from bovwdist.classify.calibration import probabilities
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


class Classified(NamedTuple):
    """A prediction, with what scoring it needs."""

    prediction: Prediction
    scores: np.ndarray | None  # the classifier's own, for each class


Vector = np.ndarray | UnreadableFile | None  # or why there is none; `None` if no channel finds features
Given = Content | UnreadableFile


def vectors_of(paths: Sequence[str | None], contents: Iterable[Given], model: FittedModel) -> list[Vector]:
    """Decode, describe and encode images."""
    vectors: list[Vector] = []
    for index, (path, content) in enumerate(zip(paths, contents, strict=True)):
        try:
            if isinstance(content, UnreadableFile):
                raise content
            vectors.append(encoded(pixels_of(content, model.variant.images.max_side, model.variant.limits), model))
        except UnreadableFile as error:
            vectors.append(error)
        except OutOfMemory as error:
            raise OutOfMemory(f"{path or f'image {index}'}: {error}") from None
    return vectors


def encoded(image: np.ndarray, model: FittedModel) -> np.ndarray | None:
    """From pixels at the working size."""
    variant = model.variant
    channels = zip(variant.channels.values(), model.encoders(), variant.channel_scales, strict=True)
    resizings: Resizings = {}
    parts = []
    has_features = False
    for channel, encoder, scale in channels:
        descriptors = channel.features.describe(image, resizings)
        parts.append(encoder.encode(descriptors) * np.float32(scale))
        has_features |= len(descriptors.rows) > 0
    return np.concatenate(parts) if has_features else None


def predictions_of(paths: Sequence[str | None], contents: Iterable[Given], model: FittedModel) -> list[Prediction]:
    return [found.prediction for found in classified(paths, contents, model)]


def classified(paths: Sequence[str | None], contents: Iterable[Given], model: FittedModel) -> list[Classified]:
    assert model.classifier
    vectors = vectors_of(paths, contents, model)
    described = [vector for vector in vectors if isinstance(vector, np.ndarray)]
    scores = iter(model.classifier.scores(np.stack(described)) if described else ())
    answers = []
    for path, vector in zip(paths, vectors, strict=True):
        if isinstance(vector, np.ndarray):
            answers.append(_labelled(path, next(scores), model.classifier))
        elif vector is None:
            answers.append(Classified(unlabelled(path, Status.NO_FEATURES), None))
        else:
            answers.append(Classified(unlabelled(path, Status.FAILED, str(vector)), None))
    return answers


def unless_unsure(prediction: Prediction, min_score: float) -> Prediction:
    """It keeps its score, and the runner-up."""
    if prediction["score"] is None or prediction["score"] >= min_score:
        return prediction
    return prediction | {"label": None, "status": Status.UNSURE.value}


def unlabelled(path: str | None, status: Status, reason: str | None = None) -> Prediction:
    return {
        "path": path,
        "label": None,
        "score": None,
        "status": status.value,
        "runner_up": None,
        "runner_up_score": None,
        "reason": reason,
    }


def _labelled(path: str | None, scores: np.ndarray, classifier: TrainedClassifier) -> Classified:
    [shares] = probabilities(scores[None], classifier.inverse_temperature)
    best, second = np.argsort(-shares, kind="stable")[:2]
    prediction = unlabelled(path, Status.OK)
    prediction["label"], prediction["score"] = classifier.classes[best], round(float(shares[best]), 6)
    prediction["runner_up"] = classifier.classes[second]
    prediction["runner_up_score"] = round(float(shares[second]), 6)
    return Classified(prediction, scores)
