"""New images through a fitted model: the same steps as a run, without the store's shards."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL.Image import Image

from bovwdist.errors import OutOfMemory, UnreadableFile, UnreadableImage
from bovwdist.features import describe
from bovwdist.features.resizing import resized
from bovwdist.images.decode import from_memory
from bovwdist.images.isolated import decode_isolated
from bovwdist.settings import Limits
from bovwdist.sizes import long_side_for
from bovwdist.stages.saved import Fitted
from bovwdist.stages.status import Status
from bovwdist.stages.trials import scales_of
from bovwdist.stages.vocabulary import load_encoders
from bovwdist.store.columns import File
from bovwdist.store.contents import read_all

Content = bytes | np.ndarray | Image  # an image file's bytes, or pixels


def pixels_of(content: Content, max_side: int, limits: Limits) -> np.ndarray:
    if isinstance(content, bytes):
        return decode_isolated(content, max_side, limits.megapixels, limits.decode_seconds)
    image = from_memory(content, max_side)
    long_side = long_side_for(image.shape[:2], max_side)
    if isinstance(content, np.ndarray) and max(image.shape[:2]) > long_side:
        image = resized(image, long_side)
    return image if image.ndim == 3 else np.repeat(image[..., None], 3, axis=2)


def vector_of(content: Content, fitted: Fitted) -> np.ndarray | None:
    """`None` if no channel finds features."""
    variant, parts, described = fitted.variant, [], False
    image = pixels_of(content, variant.images.max_side, variant.limits)
    encoders = load_encoders([(fitted.vocabularies[name], own.encoding) for name, own in variant.channels.items()])
    for channel, encoder, scale in zip(variant.channels.values(), encoders, scales_of(variant), strict=True):
        found = describe(image, channel.features)
        parts.append(encoder.encode(found) * np.float32(scale))
        described |= len(found.rows) > 0
    return np.concatenate(parts) if described else None


def predict_files(files: Sequence[File], fitted: Fitted) -> list[dict[str, Any]]:
    contents = read_all(files, fitted.variant.limits)
    return _predict([file.path for file in files], contents, fitted)


def predict_contents(contents: Sequence[Content], fitted: Fitted) -> list[dict[str, Any]]:
    return _predict([None] * len(contents), contents, fitted)


def prediction(path: str | None, status: Status, reason: str | None = None) -> dict[str, Any]:
    unknown = {"runner_up": None, "runner_up_score": None, "reason": reason}
    return {"path": path, "label": None, "score": None, "status": status.value} | unknown


def _predict(paths: Sequence[str | None], contents: Any, fitted: Fitted) -> list[dict[str, Any]]:
    assert fitted.classifier
    rows, vectors = [], {}
    for index, (path, content) in enumerate(zip(paths, contents, strict=True)):
        if isinstance(content, UnreadableFile):
            rows.append(prediction(path, Status.FAILED, str(content)))
            continue
        try:
            vector = vector_of(content, fitted)
        except UnreadableImage as error:
            rows.append(prediction(path, Status.FAILED, str(error)))
            continue
        except OutOfMemory as error:
            raise OutOfMemory(f"{path or f'image {index}'}: {error}") from None
        rows.append(prediction(path, Status.NO_FEATURES if vector is None else Status.OK))
        if vector is not None:
            vectors[index] = vector
    if vectors:
        classes, beliefs = fitted.classifier.classes, fitted.classifier.probabilities(np.stack(list(vectors.values())))
        for index, own in zip(vectors, beliefs, strict=True):
            best, second = np.argsort(-own, kind="stable")[:2]
            rows[index] |= {"label": classes[best], "score": round(float(own[best]), 6)}
            rows[index] |= {"runner_up": classes[second], "runner_up_score": round(float(own[second]), 6)}
    return rows
