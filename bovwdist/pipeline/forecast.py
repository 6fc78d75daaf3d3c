"""The stages that lie ahead of a run, and what `plan` would estimate for them, so that it can say when it will end."""

from collections.abc import Sequence
from functools import partial

from bovwdist.artifacts.variant import Config, Variant
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage
from bovwdist.errors import BovwError
from bovwdist.inputs.survey import Survey
from bovwdist.launch.local import default_workers
from bovwdist.pipeline.costs import Workload, estimate
from bovwdist.stages.calibration import CALIBRATE
from bovwdist.stages.encoding import ENCODE
from bovwdist.stages.extraction import EXTRACT, extraction_passes
from bovwdist.stages.holdout import HOLDOUT
from bovwdist.stages.index import INDEX, PROJECT, PROJECTION, SMOOTHING, is_smoothed
from bovwdist.stages.inspection import INSPECT
from bovwdist.stages.inverted_file import POSTINGS, WORDS
from bovwdist.stages.linking import ALIGN
from bovwdist.stages.proposing import DESCRIBE, MATCH
from bovwdist.stages.retrieval import RETRIEVAL
from bovwdist.stages.sampling import SAMPLE
from bovwdist.stages.scan import MANIFEST, SCAN
from bovwdist.stages.vocabulary import VOCABULARY

_TIMED_IMAGES = 5
_FEWEST_IMAGES, _FEWEST_BYTES = 1000, 100e6  # a smaller run would be slowed more by the timing than it is worth


def foresee_run(engine: Engine, survey: Survey, config: Config, fits_words: bool) -> None:
    workload, first = Workload.of(survey, 0), config.variants[0]
    describing = [SAMPLE, VOCABULARY] if fits_words else []
    smoothing = [PROJECT, SMOOTHING] if is_smoothed(first.search, workload.images) else []
    later = [
        *_classifying(workload, config.variants),
        PROJECTION,
        *smoothing,
        *([WORDS] if first.object_search else []),
    ]
    sizes = _sizes(workload.images, config.variants, describing, later)
    engine.progress.forecast(sizes, _workers(engine), awaits_estimates=_is_worth_timing(survey))


def foresee_update(engine: Engine, survey: Survey, variant: Variant, refits: bool) -> None:
    workload = Workload.of(survey, 0)
    later = _classifying(workload, [variant]) if refits else []
    engine.progress.forecast(_sizes(workload.images, [variant], [], later), _workers(engine))


def time_on_a_worker(engine: Engine, survey: Survey, config: Config) -> None:
    """Have a worker time some images. It has the right hardware, and needs the kernels loaded anyway."""
    if _is_worth_timing(survey):
        errand = partial(_core_seconds, Workload.of(survey, _TIMED_IMAGES), config)
        engine.dispatcher.with_next_calls(errand, engine.progress.show_estimates)


def _is_worth_timing(survey: Survey) -> bool:
    files = survey.listing.files
    return len(files) >= _FEWEST_IMAGES or sum(file.size for file in files) >= _FEWEST_BYTES


def _core_seconds(workload: Workload, config: Config) -> dict[Stage, float]:
    try:
        return dict(estimate(workload, config, times_networks=False).core_seconds)
    except BovwError:  # the run will meet the same fault, if it is more than these few images'
        return {}


def _workers(engine: Engine) -> int:
    return engine.placement.workers or default_workers()


def _classifying(workload: Workload, variants: Sequence[Variant]) -> list[Stage]:
    if not workload.labelled:
        return []
    classifiers = dict.fromkeys(variant.classifier for variant in variants)
    costs = [classifier.cost(workload.labelled, 1, workload.classes) for classifier in classifiers]
    return [
        DESCRIBE,
        MATCH,
        ALIGN,
        *(stage for cost in costs for stage in cost.multiply_adds),
        HOLDOUT,
        CALIBRATE,
        RETRIEVAL,
    ]


def _sizes(
    images: int, variants: Sequence[Variant], before: Sequence[Stage], after: Sequence[Stage]
) -> dict[Stage, int]:
    """Return the size of each stage that visits every image.

    The stages given as `before` and `after` encoding are among them, with unknown sizes.
    """
    sizes = {SCAN: 0, MANIFEST: 0}
    if passes := extraction_passes(variants):
        sizes[EXTRACT] = passes * images
    sizes |= {INSPECT: images, **dict.fromkeys(before, 0), ENCODE: images, **dict.fromkeys(after, 0), INDEX: images}
    if variants[0].object_search:
        sizes[POSTINGS] = images
    if RETRIEVAL in sizes:
        sizes[RETRIEVAL] = sizes.pop(RETRIEVAL)  # it comes last
    return sizes
