"""New images through a fitted model: the same steps as a run, without the store's shards."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

import numpy as np

from bovwdist.artifacts.model import FittedModel
from bovwdist.artifacts.status import Status
from bovwdist.errors import OutOfMemory, UnreadableFile
from bovwdist.features.base import Resizings
from bovwdist.inputs.contents import read_all
from bovwdist.inputs.decoding.pixels import Content, pixels_of
from bovwdist.store.columns import File


class Prediction(TypedDict):
    """What a model says of one image. Unless its status is `ok`, it has no label."""

    path: str | None  # `None` for an image in memory
    label: str | None
    score: float | None  # a calibrated probability
    status: str
    runner_up: str | None
    runner_up_score: float | None
    reason: str | None  # why it has failed


def vector_of(content: Content, model: FittedModel) -> np.ndarray | None:
    """Decode, describe and encode an image. `None` if no channel finds features."""
    return encoded(pixels_of(content, model.variant.images.max_side, model.variant.limits), model)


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


def predict_files(files: Sequence[File], model: FittedModel) -> list[Prediction]:
    return _predict([file.path for file in files], read_all(files, model.variant.limits), model)


def predict_contents(contents: Sequence[Content], model: FittedModel) -> list[Prediction]:
    return _predict([None] * len(contents), contents, model)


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


def _predict(
    paths: Sequence[str | None], contents: Iterable[Content | UnreadableFile], model: FittedModel
) -> list[Prediction]:
    assert model.classifier
    predictions, vectors = [], {}
    for index, (path, content) in enumerate(zip(paths, contents, strict=True)):
        try:
            if isinstance(content, UnreadableFile):
                raise content
            vector = vector_of(content, model)
        except UnreadableFile as error:
            predictions.append(unlabelled(path, Status.FAILED, str(error)))
        except OutOfMemory as error:
            raise OutOfMemory(f"{path or f'image {index}'}: {error}") from None
        else:
            predictions.append(unlabelled(path, Status.NO_FEATURES if vector is None else Status.OK))
            if vector is not None:
                vectors[index] = vector
    if not vectors:
        return predictions

    classes = model.classifier.classes
    all_probabilities = model.classifier.probabilities(np.stack(list(vectors.values())))
    for index, probabilities in zip(vectors, all_probabilities, strict=True):
        best, second = np.argsort(-probabilities, kind="stable")[:2]
        predictions[index] |= {
            "label": classes[best],
            "score": round(float(probabilities[best]), 6),
            "runner_up": classes[second],
            "runner_up_score": round(float(probabilities[second]), 6),
        }
    return predictions
