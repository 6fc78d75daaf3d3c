"""One descriptor for the whole image: the root of its HSV histogram, at unit length."""

from typing import ClassVar

import cv2
import numpy as np

from bovwdist.features.base import Extractor
from bovwdist.features.descriptors import Descriptors

_BINS = [20, 10, 5]  # of hue, saturation and value


class HsvHistogram(Extractor):
    kind: str = "hsv"

    is_worth_storing: ClassVar[bool] = False
    images_per_piece: ClassVar[int] = 256  # a whole shard

    def compute(self, rgb: np.ndarray) -> Descriptors:
        hsv = cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV_FULL)
        counts = cv2.calcHist([hsv], [0, 1, 2], None, _BINS, [0, 256] * 3).reshape(1, -1)
        centre = np.full((1, 2), 0.5, np.float32)
        return Descriptors(np.sqrt(counts / counts.sum()), centre)
