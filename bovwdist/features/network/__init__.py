"""A pretrained network as an extractor: one embedding for an image, or a descriptor for each of its patches."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import cv2
import numpy as np
from pydantic import Field

from bovwdist.errors import lacks_extra
from bovwdist.features.base import Extractor, Resizings
from bovwdist.features.descriptors import Descriptors
from bovwdist.features.network import weights
from bovwdist.normalization import unit_rows

if TYPE_CHECKING:
    from bovwdist.features.network.backbone import Backbone

_WHOLE_SHARD = 256
_offered: dict[str, Callable[[], Mapping[str, bytes]]] = {}  # by digest


class Network(Extractor):
    """It sees each image squeezed into a square of `side` pixels, so that nothing is cropped away."""

    kind: str = "network"
    side: Annotated[int, Field(ge=32, le=1024)] = 154
    model: str = weights.DEFAULT_MODEL  # a name on the Hugging Face hub, or a folder
    digest: Annotated[str, Field(pattern=r"^([0-9a-f]{64})?$")] = ""  # the weights' SHA-256, which a run fills in
    output: Literal["embedding", "patches"] = "embedding"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    device: Annotated[str, Field(pattern=r"^(cpu|mps|cuda(:\d+)?)$")] = "cpu"

    is_signed: ClassVar[bool] = True
    needs_files: ClassVar[bool] = True

    def require_usable(self) -> None:
        if not all(map(find_spec, ("torch", "transformers"))):
            raise lacks_extra("the extractor 'network'", "neural")

    def pinned(self) -> Self:
        return self.model_copy(update={"digest": weights.digest_of(self.fetch_files())})

    def fetch_files(self) -> dict[str, bytes]:
        self.require_usable()
        return weights.fetch(self.model, self.digest)

    def offer_files(self, read: Callable[[], Mapping[str, bytes]]) -> None:
        _offered[self.digest] = read

    @property
    def piece_size(self) -> int:
        return _WHOLE_SHARD if self.output == "embedding" else self.images_per_piece

    def at_working_size(self, image: np.ndarray) -> np.ndarray:
        is_shrinking = min(image.shape[:2]) >= self.side
        return cv2.resize(image, (self.side,) * 2, interpolation=cv2.INTER_AREA if is_shrinking else cv2.INTER_CUBIC)

    def prepared(self, image: np.ndarray, resizings: Resizings | None = None) -> np.ndarray | None:
        """Prepare an image without the shared resizings, since no other extractor takes a square."""
        return super().prepared(image)

    def compute_batch(self, images: Sequence[np.ndarray]) -> list[Descriptors]:
        """Run the network on a batch.

        An embedding joins the class token, if there is one, and the mean of the patches, each at unit length.
        """
        tokens, patches = _backbone(self.model, self.digest, self.precision, self.device).run(np.stack(images))
        count, rows, columns, width = patches.shape
        patches = patches.reshape(count, rows * columns, width)
        if self.output == "patches":
            y, x = (np.indices((rows, columns)).reshape(2, -1) + 0.5) / [[rows], [columns]]
            return [Descriptors(unit_rows(each), np.column_stack([x, y]).astype(np.float32)) for each in patches]
        parts = [unit_rows(part) for part in (tokens, patches.mean(axis=1)) if part.size]
        return [Descriptors(row[None], np.full((1, 2), 0.5, np.float32)) for row in unit_rows(np.hstack(parts))]

    def pack(self, computed: Descriptors) -> Descriptors:
        return Descriptors(computed.rows.astype(np.float16), computed.points)

    def unpack(self, stored: Descriptors) -> Descriptors:
        return Descriptors(stored.rows.astype(np.float32), stored.points)


@lru_cache(maxsize=2)
def _backbone(model: str, digest: str, precision: str, device: str) -> "Backbone":
    """Load a network once in each process.

    Only a process that no store has offered the files, such as an estimator's, fetches them.
    """
    Network().require_usable()
    from bovwdist.features.network.backbone import Backbone

    files = _offered[digest]() if digest in _offered else weights.fetch(model, digest)
    return Backbone(model, files, precision, device)
