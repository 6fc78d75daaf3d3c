"""The step before any task: listing the sources and labelling what is found. It runs on the driver."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from bovwdist.engine.progress import Progress
from bovwdist.engine.tasks import Stage, Step
from bovwdist.inputs.labels.labelling import label_images, with_pattern
from bovwdist.inputs.listing import Listing, list_images
from bovwdist.inputs.survey import LabelRequest, Location, Survey
from bovwdist.settings import Limits
from bovwdist.storage import files

LIST = Stage("list", 1, Step.READ, "files")


def survey_images(images: Iterable[Location], labels: LabelRequest, limits: Limits, progress: Progress) -> Survey:
    sources = [files.recordable(location) for location in images]
    scheme = labels.read()
    listing = list_sources(sources, limits, progress)
    labelling = with_pattern(label_images(listing.sources, scheme), listing.sources, labels.group_pattern)
    return Survey(sources, scheme, listing, labelling, labels.group_pattern)


def list_sources(
    sources: Iterable[str], limits: Limits, progress: Progress, of_archives: Collection[str] = ()
) -> Listing:
    with listing_progress(progress) as on_found:
        return list_images(sources, limits, on_found, of_archives)


@contextlib.contextmanager
def listing_progress(progress: Progress) -> Iterator[Callable[[int], None]]:
    """Gives the function that is told how many more files have been found."""
    with progress.timing(LIST):
        yield partial(progress.count_found, LIST)
