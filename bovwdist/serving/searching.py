"""Answering a query from a run's index. What a mode needs is loaded on its first use, and kept."""

import warnings
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.index import Index
from bovwdist.artifacts.inverted_file import InvertedFile
from bovwdist.artifacts.model import Catalogue, FittedModel
from bovwdist.artifacts.vectors import Vectors
from bovwdist.errors import BovwWarning, InputError
from bovwdist.evaluation.ranking import best_first
from bovwdist.features.paper_colour import PAPER_BINS, paper_histogram
from bovwdist.inputs.contents import content_id
from bovwdist.inputs.decoding.pixels import Box, Content, cropped, pixels_of
from bovwdist.retrieval.approximate import CompressedIndex
from bovwdist.retrieval.modes.base import Gallery, Query, Scored, SearchMode
from bovwdist.retrieval.modes.objects import ObjectSearch
from bovwdist.retrieval.objects import two_images
from bovwdist.retrieval.objects.finder import FEWEST_INLIERS, Found, ObjectFinder
from bovwdist.retrieval.objects.keypoints import of_query
from bovwdist.serving.hits import Hit
from bovwdist.serving.originals import matched_points, read_originals
from bovwdist.serving.queries import encoded
from bovwdist.store.manifest import Manifest
from bovwdist.text import examples

_FEWEST_CANDIDATES, _CANDIDATES_PER_HIT = 64, 4  # from the compressed index, for exact re-ranking
_FEWEST_VERIFIED = 24
_BLOCK_ROWS = 65_536


@dataclass(frozen=True)
class SearchOptions:
    top: int = 12
    mode: str | None = None
    verify: bool = False
    box: Box | None = None
    label: str | None = None
    exclude_self: bool = False

    def __post_init__(self) -> None:
        if self.top < 1:
            raise InputError(f"the number of hits must be at least 1, not {self.top}")


class Ranking(NamedTuple):
    scored: Scored
    image: np.ndarray  # the query at the working size, or its box
    found: Found | None  # by object search


class Similarity:
    """Dot products of projected vectors: with all rows, or with those that the compressed index proposes."""

    def __init__(self, manifest: Manifest, index: Index, described: np.ndarray) -> None:
        self._manifest, self._index, self._rows = manifest, index, np.flatnonzero(described)

    def near(
        self, query: np.ndarray, count: int, among: np.ndarray | None = None, evidence: np.ndarray | None = None
    ) -> Scored:
        """Rows that include the `count` nearest, and their exact similarities. They may be wanted `among` a few.

        Those with the most `evidence` of another kind are included too, since they may be the best hits.
        """
        if self._index.quantizer is None:
            return Scored(self._rows, self._projected @ query)
        wanted = max(_FEWEST_CANDIDATES, _CANDIDATES_PER_HIT * count)
        rows = self._compressed.candidates(query, wanted) if among is None else among
        if evidence is not None:
            matched = self._rows[evidence[self._rows] > 0]
            rows = np.union1d(rows, matched[best_first(evidence[matched], max(_FEWEST_CANDIDATES, count))])
        blocks = Vectors(self._manifest, [self._index.shards]).blocks(rows, _BLOCK_ROWS)
        return Scored(rows, np.concatenate([np.zeros(0, np.float32), *(block.read() @ query for block in blocks)]))

    @cached_property
    def _projected(self) -> np.ndarray:
        return self._index.read(self._manifest, "vectors", self._index.shards, self._rows)

    @cached_property
    def _compressed(self) -> CompressedIndex:
        assert self._index.quantizer
        codes = self._index.read(self._manifest, "codes", self._index.codes, self._rows)
        return CompressedIndex(self._index.quantizer.read_all(), codes, self._rows)


class Searcher:
    def __init__(self, model: FittedModel, catalogue: Catalogue) -> None:
        self._model, self._catalogue, self._manifest = model, catalogue, catalogue.collection.manifest
        self._similarity = Similarity(self._manifest, catalogue.index, catalogue.vectors.described)
        self.limits = model.variant.limits
        self._gallery = Gallery(self._load_classes, self._load_colours)

    @property
    def modes(self) -> dict[str, SearchMode]:
        """The search modes that this run supports, with its default first."""
        variant = self._model.variant
        usable = [mode for mode in variant.search_modes.values() if self._model.classifier or not mode.needs_classifier]
        return {mode.kind: mode for mode in sorted(usable, key=lambda mode: mode.kind != variant.search.mode)}

    @property
    def default_mode(self) -> str:
        return next(iter(self.modes))

    def search(self, content: Content, path: str | None, options: SearchOptions) -> list[Hit]:
        """Return a query's hits. `path` is the query's own, if it is a file."""
        count = max(options.top, _FEWEST_VERIFIED) if options.verify else options.top
        if (ranking := self.rank(content, path, options, count)) is None:
            return []
        rows, scores = ranking.scored
        best = best_first(scores, count)
        hits: list[Hit] = [
            {
                "query": path,
                "path": self._manifest.paths[row],
                "label": self._manifest.label(row),
                "score": round(score, 6),
                "row": row,
            }
            for row, score in zip(rows[best].tolist(), scores[best].tolist(), strict=True)
        ]
        if ranking.found:  # which has verified its hits already
            return [self._located(hit, ranking.found, ranking.image) for hit in hits[: options.top]]
        query = ranking.image if options.box else content
        return self._verified(query, hits)[: options.top] if options.verify else hits

    def rank(self, content: Content, path: str | None, options: SearchOptions, count: int) -> Ranking | None:
        """Scores that include those of the `count` best hits. `None` if the query has no features."""
        model, variant = self._model, self._model.variant
        mode = self.mode_for(options)
        allowed = self._allowed(content, path, options)

        @cache
        def image_at(side: int) -> np.ndarray:
            if options.box:
                return cropped(content, options.box, side, variant.limits)
            return pixels_of(content, side, variant.limits)

        image = image_at(variant.images.max_side)
        if (vector := encoded([image], model)[0]) is None:
            return None
        found = self._find(image, path, allowed, mode) if isinstance(mode, ObjectSearch) else None

        # Classifying and projecting both overwrite their input, so each gets a copy.
        def similarities() -> Scored:
            [projected] = model.for_search(vector[None].copy())
            among = None if options.label is None else np.flatnonzero(allowed)
            return self._similarity.near(projected, count, among, found.scores if found else None)

        def probabilities() -> np.ndarray:
            assert model.classifier
            return model.classifier.probabilities(vector[None].copy())[0]

        def colours() -> np.ndarray:
            return paper_histogram(image_at(self._catalogue.collection.preview_side))

        def objects() -> np.ndarray:
            assert found
            return found.scores

        rows, scores = mode.score(Query(similarities, probabilities, colours, objects), self._gallery)
        is_allowed = allowed[rows]
        return Ranking(Scored(rows[is_allowed], scores[is_allowed]), image, found)

    def size_of(self, row: int) -> tuple[int, int]:
        """Return an image's width and height in pixels, for a run with object search."""
        width, height = self._finder.size_of(row).tolist()
        return width, height

    def mode_for(self, options: SearchOptions) -> SearchMode:
        """Raises `InputError` for options that this run cannot meet."""
        if options.label is not None and options.label not in self._manifest.classes:
            known = f"its labels are {examples(self._manifest.classes)}" if self._manifest.classes else "it has none"
            raise InputError(f"no image of the run has the label {options.label!r}; {known}")
        name = options.mode or self.default_mode
        if name in self.modes:
            return self.modes[name]
        if name == ObjectSearch().kind:
            raise InputError(
                "the search mode 'object' needs an inverted file, and this run has none; "
                "run with --config objects, or add --set search.mode=object to any config"
            )
        exists = name in self._model.variant.search_modes
        cause = "needs a classifier, and this run has none" if exists else "does not exist"
        raise InputError(f"the search mode {name!r} {cause}; use {' or '.join(self.modes)}")

    def _allowed(self, content: Content, path: str | None, options: SearchOptions) -> np.ndarray:
        """Mask of the rows that may be hits."""
        manifest = self._manifest
        allowed = self._catalogue.vectors.described.copy()
        if options.label is not None:
            allowed &= manifest.labels == manifest.classes.index(options.label)
        if options.exclude_self and isinstance(content, bytes):
            is_same = (manifest.ids.view(np.uint64) == np.frombuffer(content_id(content), np.uint64)).all(axis=1)
            same_bytes = np.flatnonzero(is_same).tolist()
            # Of several files with its bytes, the others are copies worth finding.
            allowed[[row for row in same_bytes if manifest.paths[row] == path] or same_bytes] = False
        return allowed

    @cached_property
    def _finder(self) -> ObjectFinder:
        assert self._model.word_tree
        return InvertedFile.of(self._model.word_tree, self._catalogue.index.postings, self._manifest).load()

    def _find(self, image: np.ndarray, path: str | None, allowed: np.ndarray, mode: ObjectSearch) -> Found:
        keypoints = of_query(image, mode.max_points)
        if not len(keypoints.rows):
            caveat = f"{path or 'The query'} has no keypoints, so its hits only look alike as a whole."
            warnings.warn(caveat, BovwWarning, stacklevel=2)
        return self._finder.find(keypoints, allowed, mode.expansions)

    def _located(self, hit: Hit, found: Found, image: np.ndarray) -> Hit:
        inliers = found.inliers.get(hit["row"])
        hit["inliers"], hit["outline"] = len(inliers.in_image) if inliers else 0, None
        if inliers and hit["inliers"] >= FEWEST_INLIERS:
            corners = self._finder.outline(hit["row"], inliers, (image.shape[1], image.shape[0]))
            hit["outline"] = corners.round(1).tolist()
        return hit

    def _load_classes(self) -> np.ndarray:
        """Return each row's class in the classifier's numbering: its label, or failing that the predicted one."""
        manifest, index, described = self._manifest, self._catalogue.index, self._catalogue.vectors.described
        if self._model.classifier is None:
            return np.full(len(manifest), -1)
        numbers = {name: number for number, name in enumerate(self._model.classifier.classes)}
        renumbered = np.array([*(numbers.get(name, -1) for name in manifest.classes), -1])  # the last is for no label
        classes = renumbered[manifest.labels]
        if len(unlabelled := np.flatnonzero(described & (manifest.labels < 0))):
            classes[unlabelled] = index.read(manifest, "classes", index.predicted, unlabelled)
        return np.where(described, classes, -1)

    def _load_colours(self) -> np.ndarray:
        rows, previews = np.flatnonzero(self._catalogue.vectors.described), self._catalogue.collection.previews
        colours = np.zeros((len(self._manifest), PAPER_BINS), np.float32)
        colours[rows] = self._catalogue.index.read(self._manifest, "colours", previews, rows)
        return colours

    def _verified(self, content: Content, hits: list[Hit]) -> list[Hit]:
        """Confirmed hits gain their number of inliers, and so come first. The others keep their order."""
        originals = read_originals(self._catalogue, [hit["row"] for hit in hits])
        originals.warn()
        matches = matched_points(content, originals.contents.values(), self._model.variant.limits)
        for hit, points in zip(hits, matches, strict=True):
            hit["inliers"] = len(points) if len(points) >= two_images.FEWEST_INLIERS else 0
            hit["score"] = round(hit["score"] + hit["inliers"], 6)
        return sorted(hits, key=lambda hit: -hit["score"])
