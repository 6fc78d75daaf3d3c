"""The stages that lie ahead of a run, and what `plan` would estimate for them, so that it can say when it will end."""

from collections.abc import Sequence
from functools import partial

from bovwdist.artifacts.variant import Config, Variant
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage
from bovwdist.inputs.survey import Survey
from bovwdist.launch.local import default_workers
from bovwdist.pipeline.costs import Workload, estimate
from bovwdist.stages.copies import COPIES
from bovwdist.stages.encoding import ENCODE
from bovwdist.stages.extraction import EXTRACT, extraction_passes
from bovwdist.stages.holdout import HOLDOUT
from bovwdist.stages.index import INDEX, PROJECT, PROJECTION, SMOOTHING, is_smoothed
from bovwdist.stages.inspection import INSPECT
from bovwdist.stages.inverted_file import POSTINGS, WORDS
from bovwdist.stages.retrieval import RETRIEVAL
from bovwdist.stages.sampling import SAMPLE
from bovwdist.stages.scan import MANIFEST, SCAN
from bovwdist.stages.vocabulary import VOCABULARY

_TIMED_IMAGES = 5
_FEWEST_IMAGES, _FEWEST_BYTES = 1000, 100e6  # a smaller run would be slowed more by the timing than it is worth


def foresee_run(engine: Engine, survey: Survey, config: Config, fits_words: bool) -> None:
    workload = Workload.of(survey, _TIMED_IMAGES)
    describing = [SAMPLE, VOCABULARY] if fits_words else []
    first = config.variants[0]
    smoothing = [PROJECT, SMOOTHING] if is_smoothed(first.search, workload.images) else []
    indexing = [PROJECTION, *smoothing, *([WORDS] if first.object_search else [])]
    _show(engine, workload, config.variants, describing, [*_classifying(workload, config.variants), *indexing])


def foresee_update(engine: Engine, survey: Survey, variant: Variant, refits: bool) -> None:
    workload = Workload.of(survey, 0)
    _show(engine, workload, [variant], [], _classifying(workload, [variant]) if refits else [])


def time_on_a_worker(engine: Engine, survey: Survey, config: Config) -> None:
    """A worker has the right hardware, and needs the kernels loaded anyway."""
    files = survey.listing.files
    if len(files) >= _FEWEST_IMAGES or sum(file.size for file in files) >= _FEWEST_BYTES:
        errand = partial(_core_seconds, Workload.of(survey, _TIMED_IMAGES), config)
        engine.dispatcher.with_next_calls(errand, engine.progress.show_estimates)


def _core_seconds(workload: Workload, config: Config) -> dict[Stage, float]:
    return dict(estimate(workload, config, times_networks=False).core_seconds)


def _classifying(workload: Workload, variants: Sequence[Variant]) -> list[Stage]:
    if not workload.labelled:
        return []
    classifiers = dict.fromkeys(variant.classifier for variant in variants)
    costs = [classifier.cost(workload.labelled, 1, workload.classes) for classifier in classifiers]
    return [COPIES, *(stage for cost in costs for stage in cost.multiply_adds), HOLDOUT, RETRIEVAL]


def _show(
    engine: Engine, workload: Workload, variants: Sequence[Variant], before: Sequence[Stage], after: Sequence[Stage]
) -> None:
    """Those that visit every image, with the given ones `before` and `after` encoding."""
    images = workload.images
    sizes = {SCAN: 0, MANIFEST: 0}
    if passes := extraction_passes(variants):
        sizes[EXTRACT] = passes * images
    sizes |= {INSPECT: images, **dict.fromkeys(before, 0), ENCODE: images, **dict.fromkeys(after, 0), INDEX: images}
    if variants[0].object_search:
        sizes[POSTINGS] = images
    if RETRIEVAL in sizes:
        sizes[RETRIEVAL] = sizes.pop(RETRIEVAL)  # it comes last
    engine.progress.forecast(sizes, engine.placement.workers or default_workers())
