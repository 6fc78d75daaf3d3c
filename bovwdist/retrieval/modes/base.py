"""The contract that every search mode keeps, and what it may ask of the query and of the collection."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from bovwdist.kinds import Kind


class Scored(NamedTuple):
    """Some images of the gallery, with a score for each. Higher is better, and the others are no hits.

    Attributes
    ----------
    rows : ndarray of int, shape (n,)
    scores : ndarray of float32, shape (n,)
    """

    rows: np.ndarray
    scores: np.ndarray


class Query(NamedTuple):
    """What can be known of a query. Each is computed only if a mode calls it.

    Attributes
    ----------
    similarities : callable
        Gives `Scored`: the cosine of projected vectors, with every image or at least with the nearest ones.
    probabilities : callable
        Gives the classifier's, of shape (classes,).
    colours : callable
        Gives the colour histogram, of shape (72,).
    objects : callable
        Gives how surely each image holds the query's object, of shape (images,). For subclasses of `ObjectSearch`.
    """

    similarities: Callable[[], Scored]
    probabilities: Callable[[], np.ndarray]
    colours: Callable[[], np.ndarray]
    objects: Callable[[], np.ndarray]


class Gallery:
    """The images that are searched. Each array is loaded on its first use."""

    def __init__(self, load_classes: Callable[[], np.ndarray], load_colours: Callable[[], np.ndarray]) -> None:
        self._load_classes, self._load_colours = load_classes, load_colours
        self.members_of = cache(self._members_of)

    @cached_property
    def classes(self) -> np.ndarray:
        """The index of each image's class among the query's probabilities, or -1."""
        return self._load_classes()

    @cached_property
    def colours(self) -> np.ndarray:
        """The images' colour histograms, with shape (images, 72)."""
        return self._load_colours()

    def _members_of(self, label: int) -> np.ndarray:
        return np.flatnonzero(self.classes == label)


class SearchMode(Kind):
    """Ranks a gallery for a query. A subclass declares its settings as fields, and defines `score`.

    Examples
    --------
    >>> class LeastSimilar(SearchMode):
    ...     def score(self, query, gallery):
    ...         rows, similarities = query.similarities()
    ...         return Scored(rows, -similarities)
    """

    meaning: ClassVar[str] = ""  # as the dashboard explains it
    needs_classifier: ClassVar[bool] = False  # if so, a run scores it on held-out queries only

    def score(self, query: Query, gallery: Gallery) -> Scored:
        """Score the images that may be hits.

        Parameters
        ----------
        query : Query
        gallery : Gallery

        Returns
        -------
        Scored
        """
        raise NotImplementedError
