"""A run's summary: what its heartbeat and its result hold. docs/commands.md explains each key to users."""

from typing import Any, Literal, NotRequired, TypedDict

from bovwdist.evaluation.scores import CoverageRow, Scores

State = Literal["running", "stalled", "failed", "damaged", "finished", "removed"]


class ConfigSummary(TypedDict):
    name: str
    tables: dict[str, Any]  # as written, with overrides applied
    paper: NotRequired[str | None]


class TableIdentity(TypedDict):
    """Enough of a label table to know it again."""

    bytes: int
    id: str


class CollectionDigests(TypedDict):
    """Equal for runs of the same images, or of the same labels on those."""

    images: str
    labels: str


class RunDescription(TypedDict, total=False):
    """What was asked for. It is known before any work."""

    command: str  # run, update, refit or export
    config: ConfigSummary
    store: str
    sources: list[str]
    labels: str  # the scheme, or the table's location
    label_table: TableIdentity
    digests: CollectionDigests  # once the files have been read
    model_run: str  # in an update, the run that fitted the model
    vocabulary_run: str  # the run whose vocabularies it has kept, if it has fitted only a classifier
    advice: str  # on a cheaper way to do what it is doing
    named_run: str  # in an update, the run that the user chose


class FilesWithReason(TypedDict):
    reason: str
    count: int
    paths: list[str]  # some of them


class ImageAccount(TypedDict, total=False):
    """What has become of every file."""

    images: dict[str, int]  # by status
    failures: list[FilesWithReason]
    featureless: list[FilesWithReason]
    ignored: list[FilesWithReason]


class ResultRow(TypedDict, total=False):
    """One variant, and its `Scores` as their mean over the repeats."""

    encoding: str
    words: int
    words_used: int | None
    classifier: str
    kernel: str
    metric: str
    normalize: bool
    k: int
    channels: list[str]
    accuracy: float | None
    interval: list[float]
    tested: int
    groups: int
    map: float
    validation: float | None
    c: float
    converged: bool
    non_exclusive: Scores
    as_given: Scores
    repeats: int
    deviation: float
    settings: dict[str, Any]  # its value for each swept key
    saved: bool


class ClassRow(TypedDict, total=False):
    name: str
    images: int
    tested: int
    recall: float | None
    precision: float | None
    average_precision: float | None


class RetrievalRow(TypedDict):
    mode: str
    precision_at: dict[str, float]
    map: float
    queries: int


class SkippedVariant(TypedDict):
    settings: dict[str, Any]
    reason: str


class HeadlineRow(TypedDict):
    accuracy: float
    interval: list[float]
    tested: int
    average: str
    selection: str
    groups: int
    as_given: Scores | None


class RelatedImages(TypedDict):
    """The images that share a group with another, and so their side of every split."""

    images: int
    groups: int
    largest: list[list[str]]  # the paths of the largest groups
    background_share: float  # as in `Grouping`


class UnknownRow(TypedDict):
    """What calling images unknown at some rate costs, and what it gains."""

    rate: float
    tested: int  # images of the model's classes
    false_alarms: float | None  # the share of those that is called unknown
    by_class: dict[str, int]  # how many of each class are
    foreign: NotRequired[int]  # in an evaluation, images of other classes
    caught: NotRequired[float | None]  # the share of those that is called unknown


class Findings(TypedDict, total=False):
    """What a run that has finished adds."""

    results: list[ResultRow]
    nested: Scores | None
    headline: HeadlineRow | None
    classes: list[ClassRow]
    confusion: list[list[int]]  # [true class, predicted class, images]
    coverage: list[CoverageRow]
    retrieval: list[RetrievalRow]
    copies: list[list[str]]
    related: RelatedImages
    unknown: UnknownRow | None
    skipped: list[SkippedVariant]
    changes: dict[str, int]
    convergence: dict[str, list[float]]  # by vocabulary, its objective in each round


class StageRow(TypedDict):
    name: str
    computed: int  # tasks
    reused: int
    seconds: float
    done: int  # in `unit`
    total: int
    unit: str
    active: bool
    pending: NotRequired[bool]  # foreseen, and not yet begun
    rate: float
    seconds_left: float | None


class WorkerRow(TypedDict):
    name: str
    address: str
    threads: int
    memory: int
    restarts: int


class Driver(TypedDict):
    host: str
    boot: int
    pid: int


class RunSummary(RunDescription, ImageAccount, Findings, total=False):
    """Every summary has the keys that `runs.blank_summary` gives."""

    run: str
    state: State
    error: str
    damaged: str  # the record that is
    version: str
    started: float
    seconds: float
    seconds_left: float | None  # for the whole run, while it is running
    heartbeat: float
    driver: Driver
    stages: list[StageRow]
    timeline: list[dict[str, Any]]  # the `cost` of the latest receipts
    workers: list[WorkerRow]
    dask_dashboard: str
    notes: list[str]
