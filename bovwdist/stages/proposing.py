"""From thumbnails to the pairs of images that are worth aligning: regions, their matches, and a vote."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.album import Album
from bovwdist.batches import batched
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.inputs.decoding.decode import gray_from_jpeg
from bovwdist.matching.proposals import Bucket, Matches, Proposals, best_of_each_image, match_regions, vote
from bovwdist.matching.regions import HASH_PARTS, REGIONS, Regions, find_regions
from bovwdist.storage.filesystems import overlapped
from bovwdist.store.outputs import Output, Result, read_from_each

DESCRIBE = Stage("regions", 2, Step.READ, "images")
MATCH = Stage("match", 2, Step.READ)
_PAGES_PER_TASK = 4
_BUCKET_IMAGES = 100_000  # have as many regions as one task sorts
_VOTING_IMAGES = 32_768  # whose matches one task holds


class DescribedPage(NamedTuple):
    """A described page pairs stored regions with each position's image number, which is -1 if it takes no part."""

    regions: Output
    images: np.ndarray


def describe_pages(engine: Engine, album: Album) -> list[DescribedPage]:
    """Find each thumbnail's regions. A page takes less time than its task's overhead, so several are joined."""
    batches = list(batched(album.pages, _PAGES_PER_TASK))
    images = [np.concatenate([page.images for page in batch]) for batch in batches]
    tasks = [
        Task(_describe, [page.previews for page in batch], size=int(np.sum(numbers >= 0)))
        for batch, numbers in zip(batches, images, strict=True)
    ]
    return list(map(DescribedPage, engine.run(DESCRIBE, tasks), images))


def propose(engine: Engine, pages: Sequence[DescribedPage], takes_part: np.ndarray, groups: np.ndarray) -> Proposals:
    """Propose a few partners for each image of the mask `takes_part`, from other `groups` than its own."""
    masked = [
        DescribedPage(regions, np.where((images >= 0) & takes_part[images], images, -1)) for regions, images in pages
    ]
    pages = [page for page in masked if (page.images >= 0).any()]
    bucket_count = -(-int(takes_part.sum()) // _BUCKET_IMAGES)
    buckets = [Bucket(order, number, bucket_count) for order in range(HASH_PARTS) for number in range(bucket_count)]
    with engine.progress.timing(MATCH):
        matches = engine.run(MATCH, [Task(_match, pages, bucket, groups) for bucket in buckets])
        blocks = range(-(-len(groups) // _VOTING_IMAGES))
        outputs = engine.run(MATCH, [Task(_vote, pages, matches, block) for block in blocks])
    return best_of_each_image(Proposals(*(np.concatenate(read_from_each(outputs, name)) for name in Proposals._fields)))


def _describe(previews: Sequence[Output]) -> Result:
    pages = (output.read_each("thumbnails", "offsets") for output in previews)
    jpegs = [jpeg for thumbnails, offsets in pages for jpeg in np.split(thumbnails, offsets[1:-1])]
    regions = Regions.empty(len(jpegs))
    for position, jpeg in enumerate(jpegs):
        if len(jpeg):
            regions.hashes[position], regions.frames[position] = find_regions(gray_from_jpeg(jpeg))
    return Result(regions._asdict(), compress=False)


def _match(pages: Sequence[DescribedPage], bucket: Bucket, groups: np.ndarray) -> Result:
    """Match one bucket. `starts` says where the matches of each block of images begin."""

    def select(page: DescribedPage) -> tuple[np.ndarray, np.ndarray]:
        return bucket.select(page.regions.read("hashes"), page.images)

    regions, hashes = map(np.concatenate, zip(*overlapped(pages[0].regions.root, select, pages), strict=True))
    matches = match_regions(regions, hashes, groups)
    firsts = np.arange(0, len(groups) + _VOTING_IMAGES, _VOTING_IMAGES) * REGIONS
    return Result(matches._asdict(), {"starts": np.searchsorted(matches.regions[:, 0], firsts).tolist()})


def _vote(pages: Sequence[DescribedPage], matches: Sequence[Output], block: int) -> Result:
    """Propose the pairs whose lower image is in this block."""

    def read_block(output: Output) -> list[np.ndarray]:
        rows = np.arange(*output.info["starts"][block : block + 2])
        return [output.read_rows(name, rows) for name in Matches._fields]

    parts = overlapped(matches[0].root, read_block, matches)
    found = Matches(*map(np.concatenate, zip(*parts, strict=True)))
    return Result(vote(found, lambda regions: _read_frames(pages, regions))._asdict())


def _read_frames(pages: Sequence[DescribedPage], regions: np.ndarray) -> np.ndarray:
    """Return the frames of the regions with these numbers. Only a few pages are held at a time."""
    wanted, inverse = np.unique(regions, return_inverse=True)
    frames = np.empty((len(wanted), 2, 3), np.float16)

    def fill(page: DescribedPage) -> None:
        starts, ends = (np.searchsorted(wanted, (page.images + offset) * REGIONS) for offset in (0, 1))
        if (counts := ends - starts).any():
            indices = np.arange(counts.sum()) + np.repeat(ends - np.cumsum(counts), counts)
            positions = np.repeat(np.arange(len(counts)), counts)
            frames[indices] = page.regions.read("frames")[positions, wanted[indices] % REGIONS]

    overlapped(pages[0].regions.root, fill, pages)
    return frames[inverse.reshape(regions.shape)]
