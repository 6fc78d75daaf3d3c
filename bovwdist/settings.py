"""Every setting, with its default. One `Variant` is one complete recipe, with no sweep left in it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from bovwdist.errors import InputError

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Metric = Literal["euclidean", "manhattan", "chebyshev", "cosine", "pearson", "canberra", "normalized", "clark", "chi2"]
Kernel = Literal["linear", "hellinger", "chi2", "intersection", "rbf", "cauchy"]
SearchMode = Literal["similar", "class-colour", "blend"]

FEATURE_KINDS = ("dense-sift", "dense-colour", "sift", "orb", "hsv")
HISTOGRAM_METRICS = ("normalized", "clark", "chi2")
_DEFAULT_VOCABULARIES: dict[str, dict[str, Any]] = {
    "fisher": {"words": 64, "sample_per_word": 1000, "pca": 80, "whiten": False, "rounds": 50},
    "vlad": {"words": 64, "sample_per_word": 1000, "pca": 100, "whiten": True, "rounds": 20},
    "vq": {"words": 1024, "sample_per_word": 200, "pca": 0, "whiten": False, "rounds": 6},
    "mean": {"words": 1, "sample_per_word": 1000, "pca": 0, "max_images": 1000},
}


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, validate_default=True)


class Limits(Table):
    """What one file may cost before it is refused."""

    megapixels: Positive = 250
    file_megabytes: Positive = 1000
    decode_seconds: Positive = 60
    archive_expansion: Positive = 200


class Images(Table):
    max_side: Annotated[int, Field(ge=32, le=4096)] = 640


class Features(Table):
    kind: str = "dense-sift"
    side: Annotated[int, Field(ge=0, le=4096)] = 0
    step: Annotated[int, Field(ge=1, le=256)] = 3
    bin_size: Annotated[int, Field(ge=1, le=64)] = 8
    scales: Annotated[int, Field(ge=1, le=16)] = 5
    root: bool = False
    mirror: bool = False
    store: bool = False
    max_points: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    contrast: Positive = 0.04
    options: dict[str, JsonValue] = Field(default_factory=dict)


class Vocabulary(Table):
    words: Annotated[int, Field(ge=1, le=1_000_000)] = 64
    sample_per_word: Count = 1000
    max_images: Count = 10_000
    pca: Annotated[int, Field(ge=0)] = 80
    whiten: bool = False
    xy: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    rounds: Annotated[int, Field(ge=0)] = 50
    fit_on: Literal["training", "all"] = "training"


class Encoding(Table):
    kind: Literal["fisher", "vlad", "vq", "mean"] = "fisher"
    pyramid: Annotated[str, Field(pattern=r"^[1-8]x[1-8](\+[1-8]x[1-8])*$")] = "1x1"
    counts: bool = False

    @property
    def grids(self) -> list[tuple[int, int]]:
        """The pyramid's levels as (rows, columns)."""
        return [(int(level[0]), int(level[2])) for level in self.pyramid.split("+")]


class Channel(Table):
    """One kind of evidence about an image, from features to its part of the vector."""

    features: Features = Features()
    vocabulary: Vocabulary = Vocabulary()
    encoding: Encoding = Encoding()
    weight: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1

    @model_validator(mode="before")
    @classmethod
    def _default_vocabulary_by_encoding(cls, given: Any) -> Any:
        match given:
            case {"encoding": {"kind": str(kind)}} if isinstance(given.get("vocabulary", {}), dict):
                return {**given, "vocabulary": _DEFAULT_VOCABULARIES.get(kind, {}) | given.get("vocabulary", {})}
        return given


class Split(Table):
    kind: Literal["holdout", "k-fold", "leave-one-out"] = "holdout"
    train_per_class: Count | None = None
    test_per_class: Count | None = None
    train_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.7
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    folds: Annotated[int, Field(ge=2, le=100)] = 5
    non_exclusive_per_class: Annotated[int, Field(ge=0)] = 0


class Svm(Table):
    kernel: Kernel = "linear"
    c: Positive | Literal["auto"] = 1
    width: Positive | Literal["auto"] = "auto"
    balanced: bool = False
    validation_images: Annotated[int, Field(ge=10, le=20_000)] = 5000
    gram_limit: Annotated[int, Field(ge=0)] = 20_000


class Knn(Table):
    k: Annotated[int, Field(ge=1, le=1000)] = 1
    metric: Metric = "cosine"
    normalize: bool = False
    ties: Literal["nearest", "highest-class"] = "nearest"


class Search(Table):
    mode: SearchMode = "similar"
    dimensions: Annotated[int, Field(ge=2, le=4096)] = 256
    whitening: Annotated[float, Field(ge=0, le=0.5)] = 0  # near 1, a small collection's images are all equally far
    blend: Share = 0.5
    scan_limit: Annotated[int, Field(ge=0)] = 200_000


class Variant(Table):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    paper: Literal["fisher-2017", "knn-2012"] | None = None
    limits: Limits = Limits()
    images: Images = Images()
    channels: dict[str, Channel]
    split: Split = Split()
    accuracy: Literal["per-class", "per-image"] = "per-class"
    classifier: Literal["svm", "knn"] = "svm"
    svm: Svm = Svm()
    knn: Knn = Knn()
    search: Search = Search()

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if not self.channels:
            raise ValueError("every channel has weight 0, so nothing describes the images")
        if self.classifier == "knn":
            self.require_suited_metric(self.knn.metric)
        if self.split.repeats > 1 and self.split.kind == "leave-one-out":
            raise ValueError("leave-one-out has nothing random to repeat; leave split.repeats at 1")
        return self

    def require_suited_metric(self, metric: str) -> None:
        signed = [c.encoding.kind for c in self.channels.values() if c.encoding.kind in ("fisher", "vlad")]
        if metric in HISTOGRAM_METRICS and signed:
            raise InputError(
                f"the metric {metric} is for histograms, and {signed[0]} vectors are signed; "
                "use the vq encoding, or a metric such as cosine"
            )


def first_problem(error: ValidationError) -> tuple[tuple[str, ...], str]:
    """The key at fault, and the rest of a sentence about it. A fault in a combination has no key."""
    problem = error.errors()[0]
    key, message = tuple(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    if problem["type"] in ("missing", "extra_forbidden"):
        return key, "is missing" if problem["type"] == "missing" else "is not a known key"
    return key, f"cannot be {problem['input']!r}. {message}." if key else message
