"""A decoded file, with the planes and the facts that comparing it needs."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from PIL import Image

from bovwdist.matching import compression
from bovwdist.matching.compression import BLOCK
from bovwdist.matching.registration import reduced
from bovwdist.provenance import Provenance

_LOSSLESS_STEPS = np.ones(BLOCK**2, np.float32)
_OTHER_CODECS_STEPS = compression.steps_at(50)  # stand for the loss of WebP, HEIC and AVIF, which have no such table
_CHROMA_SIDE = 1024
_DOCUMENT_GROUND = 0.5  # of a document's pixels have one brightness


@dataclass(frozen=True)
class Picture:
    """The pixels are in RGB."""

    pixels: np.ndarray
    provenance: Provenance

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[:2]

    @cached_property
    def gray(self) -> np.ndarray:
        return cv2.cvtColor(self.pixels, cv2.COLOR_RGB2GRAY)

    @cached_property
    def chroma(self) -> np.ndarray:
        """The two planes of chroma, about zero and at no more than half the size."""
        small = reduced(self.pixels, min(max(self.shape) / 2, _CHROMA_SIDE))
        planes = cv2.cvtColor(small, cv2.COLOR_RGB2YCrCb).transpose(2, 0, 1)[1:]
        return np.ascontiguousarray(planes) - np.float32(128)

    @cached_property
    def unclipped(self) -> np.ndarray:
        """A plane that is 0 wherever a colour is at either end of its range."""
        return cv2.inRange(self.pixels, (1, 1, 1), (254, 254, 254))

    @cached_property
    def is_document(self) -> bool:
        """Whether the picture is mostly one ground, on which a few strokes may be all that matters."""
        values = self.gray.ravel()[:: self.gray.size // 20_000 * 2 + 1]
        return bool(np.mean(np.abs(values - np.median(values)) <= 2) > _DOCUMENT_GROUND)

    @property
    def is_lossless(self) -> bool:
        return self.provenance.steps is None and not self.provenance.has_other_loss

    @property
    def steps(self) -> np.ndarray:
        """The 64 steps that the file was saved with, if it is a JPEG."""
        return _LOSSLESS_STEPS if self.provenance.steps is None else self.provenance.steps.ravel()

    @cached_property
    def earlier_steps(self) -> np.ndarray | None:
        """The steps of a coarser JPEG that the pixels still show."""
        earlier = compression.earlier_steps(self.on_grid(self.gray))
        return earlier if earlier is not None and earlier[:3].sum() > 1.2 * self.steps[:3].sum() else None

    @property
    def worst_steps(self) -> np.ndarray:
        """Steps that cover all the compression that the picture is known to have been through."""
        own = _OTHER_CODECS_STEPS if self.provenance.has_other_loss else self.steps
        return own if self.earlier_steps is None else own + self.earlier_steps

    def reduced(self, factor: float) -> "Picture":
        """Return a smaller picture, whose steps stand for what is left of this one's compression."""
        if factor >= 1:
            return self
        steps = np.maximum(compression.steps_at_scale(self.worst_steps, factor), 1)
        return Picture(reduced(self.pixels, factor * max(self.shape)), Provenance(steps=steps))

    def window(self, start: np.ndarray, end: np.ndarray) -> tuple["Picture", np.ndarray]:
        """Cut out what lies between two points of x and y. Also return the (3, 3) mapping from that to the whole."""
        size = np.array(self.shape[::-1])
        start = np.clip(start, 0, size - 1).astype(int)
        (left, top), (right, bottom) = start, np.clip(end, start + 1, size).astype(int)
        grid = tuple(((self.provenance.grid - start) % BLOCK).tolist())
        mapping = np.array([[right - left, 0, left], [0, bottom - top, top], [0, 0, 1]]) / np.append(size, 1)[:, None]
        return Picture(self.pixels[top:bottom, left:right].copy(), self.provenance._replace(grid=grid)), mapping

    def detail_beyond(self, factor: float) -> float:
        """Return the detail that a reduction by this factor would lose, over that of the octave below it.

        A photograph has about as much in each octave. One that was enlarged from that size has little in the first.
        """
        image, lanczos = Image.fromarray(self.gray.astype(np.float32)), Image.Resampling.LANCZOS
        size = image.size
        sizes = [[max(1, round(length * factor / divisor)) for length in size] for divisor in (1, 2)]
        first, second = (np.asarray(image.resize(each, lanczos).resize(size, lanczos)) for each in sizes)
        return float(np.linalg.norm(self.gray - first) / (np.linalg.norm(first - second) + 1))

    def on_grid(self, plane: np.ndarray, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
        """Extend a plane of this picture to whole JPEG blocks."""
        left, top = (-start % BLOCK for start in self.provenance.grid)
        right, bottom = -(left + plane.shape[1]) % BLOCK, -(top + plane.shape[0]) % BLOCK
        return cv2.copyMakeBorder(plane, top, bottom, left, right, border) if left + top + right + bottom else plane

    def off_grid(self, plane: np.ndarray) -> np.ndarray:
        """Undo `on_grid`."""
        left, top = (-start % BLOCK for start in self.provenance.grid)
        return plane[top : top + self.shape[0], left : left + self.shape[1]]
