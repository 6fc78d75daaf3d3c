"""Answering a query from a run's index. What a mode needs is loaded on its first use, and kept."""

import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple, get_args

import numpy as np

from bovwdist.errors import BovwError, BovwWarning, InputError, UnreadableFile
from bovwdist.features import extract
from bovwdist.features.colour import PAPER_BINS, paper_histogram
from bovwdist.features.descriptors import Descriptors
from bovwdist.retrieval import geometry
from bovwdist.retrieval.approximate import CompressedIndex
from bovwdist.retrieval.search import best_first, blend_scores, colour_scores
from bovwdist.settings import Features, SearchMode
from bovwdist.stages.collection import PREVIEW_SIDE
from bovwdist.stages.index import Index, load_projection
from bovwdist.stages.packs import read_by_row
from bovwdist.stages.queries import Content, pixels_of, vector_of
from bovwdist.stages.saved import Catalogue, Fitted
from bovwdist.stages.vectors import Vectors
from bovwdist.store import faults
from bovwdist.store.contents import CHANGED, is_unchanged, read_file
from bovwdist.store.filesystems import overlapped
from bovwdist.store.manifest import Manifest
from bovwdist.text import counted

MODES: tuple[str, ...] = get_args(SearchMode)
_FEWEST_CANDIDATES, _CANDIDATES_PER_HIT = 64, 4  # from the compressed index, for exact re-ranking
_FEWEST_VERIFIED = 24
_VERIFY_SIDE = 512
_VERIFY_FEATURES = Features(kind="sift", side=_VERIFY_SIDE, max_points=1000, contrast=0.02)


class Pictures(NamedTuple):
    """Images' files, with a thumbnail for each that is out of reach or has changed."""

    contents: dict[int, bytes]  # by row
    caveat: str | None  # what to tell the user if there are any thumbnails

    def warn(self) -> None:
        if self.caveat:
            warnings.warn(self.caveat, BovwWarning, stacklevel=2)


class Similarity:
    """Dot products of projected vectors: with all rows, or with those that the compressed index proposes."""

    def __init__(self, manifest: Manifest, index: Index, described: np.ndarray) -> None:
        self._index, self._rows, self._projected = index, np.flatnonzero(described), Vectors(manifest, [index.shards])

    @cached_property
    def _all(self) -> np.ndarray:
        packs = self._index.packs.get("vectors", self._index.shards)
        return read_by_row(self._projected.manifest, packs, "vectors", self._rows)

    @cached_property
    def _compressed(self) -> CompressedIndex:
        assert self._index.quantizer
        packs = self._index.packs.get("codes", self._index.codes)
        codes = read_by_row(self._projected.manifest, packs, "codes", self._rows)
        return CompressedIndex(self._index.quantizer.read_all(), codes, self._rows)

    def near(self, query: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows that include the `count` nearest, and their exact similarities."""
        if self._index.quantizer is None:
            return self._rows, self._all @ query
        rows = self._compressed.candidates(query, max(_FEWEST_CANDIDATES, _CANDIDATES_PER_HIT * count))
        return rows, self._projected.block(rows).read() @ query


class Searcher:
    def __init__(self, fitted: Fitted, catalogue: Catalogue) -> None:
        self._fitted, self._catalogue, self._manifest = fitted, catalogue, catalogue.collection.manifest
        self._similarity = Similarity(self._manifest, catalogue.index, catalogue.vectors.described)

    @property
    def modes(self) -> list[str]:
        """Those that this run supports, its default first."""
        default = self._fitted.variant.search.mode
        return sorted(MODES, key=default.__ne__) if self._fitted.classifier else ["similar"]

    def search(self, content: Content, top: int, mode: str | None, verify: bool) -> list[dict[str, Any]]:
        if top < 1:
            raise InputError(f"the number of hits must be at least 1, not {top}")
        if (mode := mode or self.modes[0]) not in self.modes:
            cause = "needs a classifier, and this run has none" if mode in MODES else "does not exist"
            raise InputError(f"the search mode {mode!r} {cause}; use {' or '.join(self.modes)}")
        if (vector := vector_of(content, self._fitted)) is None:
            return []
        count = max(top, _FEWEST_VERIFIED) if verify else top
        rows, scores = self._score(content, vector[None], mode, count)
        best, manifest = best_first(scores, count), self._manifest
        hits = [
            {"path": manifest.paths[row], "label": manifest.label(row), "score": round(score, 6), "row": row}
            for row, score in zip(rows[best].tolist(), scores[best].tolist(), strict=True)
        ]
        return self._verified(content, hits)[:top] if verify else hits

    def _score(self, content: Content, vector: np.ndarray, mode: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        classifier, variant = self._fitted.classifier, self._fitted.variant
        beliefs = classifier.probabilities(vector.copy())[0] if classifier and mode != "similar" else np.zeros(0)
        if mode == "class-colour":
            rows = np.flatnonzero(self._classes == beliefs.argmax())
            query = paper_histogram(pixels_of(content, PREVIEW_SIDE, variant.limits))
            return rows, colour_scores(query, self._colours[rows])
        assert self._fitted.projection
        rows, scores = self._similarity.near(load_projection(self._fitted.projection).apply(vector)[0], count)
        if mode == "blend":
            scores = blend_scores(scores, self._classes[rows], beliefs, variant.search.blend)
        return rows, scores

    @cached_property
    def _classes(self) -> np.ndarray:
        """Each row's class in the classifier's numbering: its label, or failing that the predicted one."""
        assert self._fitted.classifier
        manifest, known = self._manifest, {name: index for index, name in enumerate(self._fitted.classifier.classes)}
        classes = np.array([*(known.get(name, -1) for name in manifest.classes), -1])[manifest.labels]
        described, index = self._catalogue.vectors.described, self._catalogue.index
        if len(unlabelled := np.flatnonzero(described & (manifest.labels < 0))):
            packs = index.packs.get("classes", index.predicted)
            classes[unlabelled] = read_by_row(manifest, packs, "classes", unlabelled)
        return np.where(described, classes, -1)

    @cached_property
    def _colours(self) -> np.ndarray:
        rows = np.flatnonzero(self._catalogue.vectors.described)
        packs = self._catalogue.index.packs.get("colours", self._catalogue.collection.previews)
        colours = np.zeros((len(self._manifest), PAPER_BINS), np.float32)
        colours[rows] = read_by_row(self._manifest, packs, "colours", rows)
        return colours

    def pictures(self, rows: Iterable[int]) -> Pictures:
        rows, originals, problems = list(rows), {}, []

        def attempt(row: int) -> None:
            try:
                with faults.impatiently():
                    originals[row] = self._original(row)
            except UnreadableFile as error:
                problems.append((row, f"{self._manifest.paths[row]}: {error}"))
            except BovwError as error:
                problems.append((row, str(error)))

        def picture(row: int) -> bytes:
            return originals.get(row) or self._catalogue.collection.thumbnail(row)

        if rows:
            overlapped(self._manifest.paths[rows[0]], attempt, rows)
        contents = dict(zip(rows, overlapped(self._manifest.output.root, picture, rows), strict=True))
        if not problems:
            return Pictures(contents, None)
        missing = counted(len(contents) - len(originals), "image")
        caveat = f"Thumbnails stand in for {missing} out of reach, and match less well: {min(problems)[1]}."
        return Pictures(contents, f"{caveat} {self._catalogue.if_moved}.")

    def _original(self, row: int) -> bytes:
        data = read_file(self._manifest.file(row), self._fitted.variant.limits)
        if not is_unchanged(data, self._manifest.ids[row]):
            raise UnreadableFile(CHANGED)
        return data

    def matched_points(self, content: Content, pictures: Iterable[bytes]) -> list[np.ndarray]:
        query = self._keypoints(content)
        return [geometry.inliers(query, self._keypoints(picture)) for picture in pictures]

    def _keypoints(self, content: Content) -> Descriptors:
        return extract(pixels_of(content, _VERIFY_SIDE, self._fitted.variant.limits), _VERIFY_FEATURES)

    def _verified(self, content: Content, hits: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Confirmed hits gain their number of inliers, and so come first. The others keep their order."""
        pictures = self.pictures(hit["row"] for hit in hits)
        pictures.warn()
        for hit, points in zip(hits, self.matched_points(content, pictures.contents.values()), strict=True):
            hit["inliers"] = len(points) if len(points) >= geometry.FEWEST_INLIERS else 0
            hit["score"] = round(hit["score"] + hit["inliers"], 6)
        return sorted(hits, key=lambda hit: -hit["score"])
