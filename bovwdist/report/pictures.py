"""Images as pages show them: a run's images, a query, and the points that it shares with its hits."""

import base64
import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypedDict

from markupsafe import Markup

from bovwdist.inputs.decoding.decode import jpeg_bytes
from bovwdist.inputs.decoding.pixels import Content, decoded
from bovwdist.model import Model
from bovwdist.retrieval.objects.two_images import FEWEST_INLIERS
from bovwdist.serving.hits import Hit
from bovwdist.serving.originals import Originals, matched_points
from bovwdist.serving.suspects import Suspect, class_examples
from bovwdist.storage.filesystems import overlapped
from bovwdist.store.manifest import Manifest

_PICTURE_SIDE = 400
_MOST_DRAWN_POINTS = 60


class GalleryImage(TypedDict):
    """One of a run's images. A `Hit` has these keys too, so a gallery shows either."""

    row: int
    path: str
    label: str | None


class Picture(NamedTuple):
    """An image that is embedded in a page."""

    source: Markup  # a data URL
    aspect: float  # its width over its height
    size: tuple[int, int]  # of the image that it shows


class Match(NamedTuple):
    """A hit that geometric verification confirms."""

    path: str
    picture: Picture
    inliers: int
    points: list[list[float]]  # some inliers: x and y in the query, then in the hit, as fractions of width and height


def data_url(content: bytes, media_type: str = "image/jpeg") -> Markup:
    """Embed a file in a URL."""
    return Markup(f"data:{media_type};base64,{base64.b64encode(content).decode()}")


def gallery_image(manifest: Manifest, row: int) -> GalleryImage:
    """Look up a row's path and label."""
    return {"row": row, "path": manifest.paths[row], "label": manifest.label(row)}


def examples_beside(
    model: Model, shown: Sequence[Suspect], suspects: Sequence[Suspect]
) -> dict[str, list[GalleryImage]]:
    """Return a few images of both classes of each suspect that is shown. None of them is among the `suspects`."""
    names = {name for suspect in shown for name in (suspect["label"], suspect["predicted"])}
    return examples_of(model, names, avoided=[suspect["row"] for suspect in suspects])


def examples_of(model: Model, names: Collection[str], avoided: Sequence[int]) -> dict[str, list[GalleryImage]]:
    """Return a few images of each of these classes."""
    by_class = class_examples(model.catalogue, names, avoided)
    manifest = model.catalogue.collection.manifest
    return {name: [gallery_image(manifest, row) for row in rows] for name, rows in by_class.items()}


def thumbnail_urls(model: Model, rows: Iterable[int]) -> dict[int, Markup]:
    """Read these rows' thumbnails as data URLs. From object storage, they are fetched concurrently."""
    distinct_rows = sorted(set(rows))
    if not distinct_rows:
        return {}  # an exported model has no collection to ask
    thumbnails = overlapped(model.store.root, model.catalogue.collection.thumbnail, distinct_rows)
    return {row: data_url(thumbnail) for row, thumbnail in zip(distinct_rows, thumbnails, strict=True)}


def picture(model: Model, content: Content, side: int = _PICTURE_SIDE) -> Picture:
    """Decode an image within the model's limits, and shrink it for a page."""
    pixels, size, _ = decoded(content, side, model.fitted.variant.limits)
    height, width = pixels.shape[:2]
    return Picture(data_url(jpeg_bytes(pixels, 85)), width / height, size)


def matches(model: Model, query: Content, hits: Sequence[Hit], originals: Originals) -> list[Match]:
    """Match the query's keypoints with each hit's, and keep the hits that have enough inliers."""
    contents = [originals.contents[hit["row"]] for hit in hits]
    inliers_by_hit = matched_points(query, contents, model.fitted.variant.limits)
    confirmed = []
    for hit, content, inliers in zip(hits, contents, inliers_by_hit, strict=True):
        if len(inliers) >= FEWEST_INLIERS:
            step = math.ceil(len(inliers) / _MOST_DRAWN_POINTS)
            confirmed.append(Match(hit["path"], picture(model, content), len(inliers), inliers[::step].tolist()))
    return confirmed
