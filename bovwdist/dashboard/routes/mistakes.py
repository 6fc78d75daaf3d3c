"""The images behind the scores: a cell of the confusion matrix, all of a class's mistakes, and doubtful labels."""

from collections import Counter

import numpy as np
from fastapi import FastAPI, Response

from bovwdist.dashboard.reader import Missing, Reader
from bovwdist.dashboard.responses import Paging, page_response
from bovwdist.model import Model
from bovwdist.report import pictures

_IMAGES_PER_PAGE = 96
_SUSPECTS_PER_PAGE = 20
_NO_FEATURES = -1


def add_routes(app: FastAPI, reader: Reader) -> None:
    """Add the pages that the results link to, and the audit's."""

    def listing(run: str, true: int, rows: np.ndarray, predicted: np.ndarray, page: int) -> Response:
        """Render some test images of one class, in a group for each prediction, beside examples of that class."""
        model = reader.model(run)
        classes, paging = model.catalogue.collection.manifest.classes, Paging.of(len(rows), page, _IMAGES_PER_PAGE)
        names = dict(enumerate(classes))  # and none for an image without features
        counts = Counter(predicted.tolist())
        group_sizes = np.array([counts[label] for label in predicted.tolist()])
        commonest_first = np.lexsort((predicted, -group_sizes))[paging.span]
        groups: dict[str | None, list[int]] = {}
        for row, label in zip(rows[commonest_first].tolist(), predicted[commonest_first].tolist(), strict=True):
            groups.setdefault(names.get(label), []).append(row)
        return page_response(
            reader,
            "mistakes",
            run,
            true_class=classes[true],
            groups={name: reader.images(run, of_group) for name, of_group in groups.items()},
            counts={names.get(label): count for label, count in counts.items()},
            examples=pictures.examples_of(model, set(filter(None, groups)), avoided=rows.tolist()),
            paging=paging,
        )

    @app.get("/runs/{run}/confusion/{true}/{predicted}")
    def confusion_cell(run: str, true: int, predicted: int, page: int = 1) -> Response:
        rows, predictions = _tested(reader.model(run), true)
        if not _NO_FEATURES <= predicted < len(reader.summary(run)["classes"]):
            raise Missing("This run has no such cell.")
        return listing(run, true, rows[predictions == predicted], predictions[predictions == predicted], page)

    @app.get("/runs/{run}/mistakes/{true}")
    def class_mistakes(run: str, true: int, page: int = 1) -> Response:
        rows, predictions = _tested(reader.model(run), true)
        return listing(run, true, rows[predictions != true], predictions[predictions != true], page)

    @app.get("/runs/{run}/audit")
    def audit(run: str, page: int = 1) -> Response:
        model = reader.model(run)
        known = model.known_suspects()
        first = known.first if known else []
        paging = Paging.of(len(first), page, _SUSPECTS_PER_PAGE)
        examples = pictures.examples_beside(model, first[paging.span], first)
        return page_response(
            reader, "audit", run, known=known, suspects=first[paging.span], examples=examples, paging=paging
        )


def _tested(model: Model, true: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the test images of a class, and what was predicted for each."""
    assessment, manifest = model.catalogue.assessment, model.catalogue.collection.manifest
    if assessment is None or not 0 <= true < len(manifest.classes):
        raise Missing("This run has tested no such class.")
    rows, predictions = assessment.read_each("rows", "predicted")
    is_of_class = manifest.labels[rows] == true
    return rows[is_of_class], predictions[is_of_class]
