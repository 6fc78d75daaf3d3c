"""The contract that every extractor keeps, built-in or plug-in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, ClassVar, Self

import cv2
import numpy as np
from pydantic import Field

from bovwdist.batches import batched
from bovwdist.features.descriptors import Descriptors, LazyDescriptors
from bovwdist.features.resizing import resized
from bovwdist.kinds import Kind
from bovwdist.sizes import long_side_for

Resizings = dict[int, np.ndarray]  # of one image, by `Extractor.side`
SMALLEST_SIDE = 16  # no descriptor covers fewer pixels than this


class Extractor(Kind):
    """Finds an image's local descriptors. A subclass declares its settings as fields, and defines `compute`.

    One that is quicker on several images at once, as a network is, defines `compute_batch` in its place.

    Attributes
    ----------
    side : int
        The long side that an image is resized to first, in pixels. 0 leaves it as it is.
    store : bool
        Keep the descriptors in the store, even if they are quick to compute again.

    Examples
    --------
    >>> class MeanColour(Extractor):
    ...     def compute(self, rgb):
    ...         rows = rgb.mean(axis=(0, 1), dtype=np.float32)[None]
    ...         return Descriptors(rows, np.full((1, 2), 0.5, np.float32))
    """

    side: Annotated[int, Field(ge=0, le=4096)] = 0
    store: bool = False

    width: ClassVar[int] = 0  # of a descriptor, if that is known beforehand
    is_worth_storing: ClassVar[bool] = True  # slow to compute, or small to keep
    images_per_piece: ClassVar[int] = 16  # that are stored together; a whole shard's descriptors may take gigabytes
    batch_size: ClassVar[int] = 8  # the most that `compute_batch` is given
    is_signed: ClassVar[bool] = False  # if so, the metrics for histograms do not suit the mean of its descriptors
    needs_files: ClassVar[bool] = False  # beside its settings, as a network needs its weights
    mirror_order: ClassVar[np.ndarray | None] = None  # `rows[:, mirror_order]` describe the image flipped left to right

    def compute(self, rgb: np.ndarray) -> LazyDescriptors:
        """Describe an image.

        Parameters
        ----------
        rgb : ndarray of uint8, shape (height, width, 3)
            Upright, at the working size, and neither blank nor tiny.

        Returns
        -------
        Descriptors
            `rows` of shape (n, width) and `points` of shape (n, 2), both float32.
        """
        raise NotImplementedError

    def compute_batch(self, images: Sequence[np.ndarray]) -> Sequence[LazyDescriptors]:
        """Describe up to `batch_size` images, each as `compute` would. Their sizes may differ."""
        return list(map(self.compute, images))

    def pinned(self) -> Self:
        """Return the extractor with the digest of its files among its settings.

        It raises `InputError` if the files cannot be had.
        """
        return self

    def fetch_files(self) -> dict[str, bytes]:
        """Return the files that the extractor needs, by name.

        The driver calls this once, and the store hands them on.
        """
        return {}

    def offer_files(self, read: Callable[[], Mapping[str, bytes]]) -> None:
        """Tell this process how to get them from a store."""

    def pack(self, computed: Descriptors) -> Descriptors:
        """Turn the descriptors that `compute` gives into their stored form."""
        return computed

    def unpack(self, stored: Descriptors) -> Descriptors:
        """Turn stored descriptors into the float32 rows that are encoded."""
        return stored

    def as_stored(self) -> Self:
        """Return the extractor without the settings that only `unpack` applies.

        A change to those settings then extracts nothing again.
        """
        return self

    def at_one_scale(self) -> Self:
        """Return a variant whose descriptors each cover `patch_side` pixels, for showing what a word looks like."""
        return self

    @property
    def patch_side(self) -> int:
        return 32

    @property
    def is_stored(self) -> bool:
        return self.store or self.is_worth_storing or self.takes_batches or self.needs_files

    @property
    def takes_batches(self) -> bool:
        return type(self).compute_batch is not Extractor.compute_batch

    @property
    def piece_size(self) -> int:
        return self.images_per_piece

    def describe(self, image: np.ndarray, resizings: Resizings | None = None) -> Descriptors:
        """The descriptors of an 8-bit grey or RGB image, as a run would encode them. A blank or tiny image has none.

        Extractors that are given one dictionary of `resizings` for an image share them.
        """
        found = self.describe_lazily(image, resizings)
        return Descriptors(found.rows, found.points)

    def describe_each(self, images: Sequence[np.ndarray], resizings: Sequence[Resizings]) -> Iterator[Descriptors]:
        """Describe several images, in batches if the extractor takes them."""
        if self.takes_batches:
            return map(self.unpack, self.extract_prepared(list(map(self.prepared, images, resizings))))
        return map(self.describe, images, resizings)

    def describe_lazily(self, image: np.ndarray, resizings: Resizings | None = None) -> LazyDescriptors:
        return self.unpack(self.extract(image, resizings)) if self.is_stored else self._computed(image, resizings)

    def extract(self, image: np.ndarray, resizings: Resizings | None = None) -> Descriptors:
        """Return the descriptors in their stored form."""
        return self.extract_prepared([self.prepared(image, resizings)])[0]

    def extract_prepared(self, images: Sequence[np.ndarray | None]) -> list[Descriptors]:
        """Extract descriptors in their stored form, from any number of images that `prepared` has returned."""
        usable = [image for image in images if image is not None]
        batches = batched(usable, self.batch_size)
        computed = (found for batch in batches for _, found in zip(batch, self.compute_batch(batch), strict=True))
        in_turn = (Descriptors.none(self.width) if image is None else next(computed) for image in images)
        return [self.pack(Descriptors(found.rows, found.points)) for found in in_turn]

    def describe_with_frames(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and points of `describe`.

        Where they are known, two more columns hold each one's scale and angle.
        """
        found = self._computed(image, None)
        computed = Descriptors(found.rows, found.points)
        rows, _ = self.unpack(self.pack(computed)) if self.is_stored else computed
        return rows, self._frames_of(found)

    def _frames_of(self, computed: LazyDescriptors) -> np.ndarray:
        return computed.points

    def at_working_size(self, image: np.ndarray) -> np.ndarray:
        if not self.side:
            return image
        largest = 2 * max(image.shape[:2])  # enlarging any further would only add work
        return resized(image, min(long_side_for(image.shape[:2], self.side), largest))

    def prepared(self, image: np.ndarray, resizings: Resizings | None = None) -> np.ndarray | None:
        """Return the image in the form that `compute` takes, or `None` if it is blank or tiny."""
        if min(image.shape[:2]) < SMALLEST_SIDE or is_blank(image):
            return None
        resizings = {} if resizings is None else resizings
        if self.side not in resizings:
            resizings[self.side] = self.at_working_size(image)
        image = resizings[self.side]
        return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)

    def _computed(self, image: np.ndarray, resizings: Resizings | None) -> LazyDescriptors:
        prepared = self.prepared(image, resizings)
        return Descriptors.none(self.width) if prepared is None else self.compute_batch([prepared])[0]


def is_blank(image: np.ndarray) -> bool:
    corner, middle_row = image[0, 0], image[len(image) // 2]
    return bool((middle_row == corner).all() and (image == corner).all())  # one row settles most images


def to_gray(rgb: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
