"""The settings that no kind owns, with their defaults."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Table(BaseModel):
    """A table of a config. It is frozen, and refuses unknown keys and values of another type."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, validate_default=True)


class Limits(Table):
    """What one file may cost before it is refused."""

    megapixels: Positive = 250
    file_megabytes: Positive = 1000
    decode_seconds: Positive = 60
    archive_expansion: Positive = 200


class ImageSettings(Table):
    max_side: Annotated[int, Field(ge=32, le=4096)] = 640


class VocabularySettings(Table):
    """Each encoding has defaults of its own for these."""

    words: Annotated[int, Field(ge=1, le=1_000_000)] = 64
    sample_per_word: Count = 1000
    max_images: Count = 10_000
    pca: Annotated[int, Field(ge=0)] = 80
    whiten: bool = False
    xy: NotNegative = 0
    symmetric: bool = False  # closed under mirroring, if the extractor has a `mirror_order`
    rounds: Annotated[int, Field(ge=0)] = 50
    fit_on: Literal["training", "all"] = "training"

    def quota(self, images: int) -> int:
        """Return how many descriptors each of so many images gives to the sample."""
        return -(-self.words * self.sample_per_word // max(images, 1))


class SplitSettings(Table):
    kind: Literal["holdout", "k-fold", "leave-one-out"] = "holdout"
    train_per_class: Count | None = None
    test_per_class: Count | None = None
    train_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.7
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    folds: Annotated[int, Field(ge=2, le=100)] = 5
    related: bool = True  # whether related images stay together, as copies always do
    non_exclusive_per_class: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _check_repeats(self) -> Self:
        if self.repeats > 1 and self.kind == "leave-one-out":
            raise ValueError("leave-one-out has nothing random to repeat; leave split.repeats at 1")
        return self


class SearchSettings(Table):
    """The default mode, and the index that all modes share."""

    mode: str = "similar"
    dimensions: Annotated[int, Field(ge=2, le=4096)] = 256
    whitening: Annotated[float, Field(ge=0, le=0.5)] = 0  # near 1, a small collection's images are all equally far
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0
    scan_limit: Annotated[int, Field(ge=0)] = 200_000


def first_problem(error: ValidationError) -> tuple[tuple[str, ...], str]:
    """Return the key at fault, and the rest of a sentence about it. A fault in a combination has no key."""
    problem = error.errors()[0]
    key = tuple(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        return key, "is missing"
    if problem["type"] == "extra_forbidden":
        return key, "is not a known key"
    return key, f"cannot be {problem['input']!r}. {message}." if key else message
