"""The two papers' tables, with their published figures beside a run's own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from bovwdist.artifacts.headline import meaning_of_accuracy
from bovwdist.report.tables import Record, Table
from bovwdist.store.summary import ResultRow, RunSummary
from bovwdist.text import percent

_ENCODINGS_2017 = {"fisher": "Fisher", "vq": "VQ", "vlad": "VLAD"}  # with their headings


class _Table2017(NamedTuple):
    title: str
    score: Literal["accuracy", "map"]
    is_non_exclusive: bool  # its test images were also trained on
    percentages: Mapping[str, Sequence[float | None]]  # by kernel, in the order of _ENCODINGS_2017


_TABLES_2017 = (
    _Table2017(
        "Table 1: accuracy, exclusive test set",
        score="accuracy",
        is_non_exclusive=False,
        percentages={
            "linear": (71.67, 62.50, 67.08),
            "hellinger": (73.30, 58.75, 64.58),
            "chi2": (73.30, 62.08, 65.00),
        },
    ),
    _Table2017(
        "Table 2: accuracy, non-exclusive test set",
        score="accuracy",
        is_non_exclusive=True,
        percentages={
            "linear": (74.58, 65.00, 69.17),
            "hellinger": (74.58, 61.25, 66.67),
            "chi2": (75.83, 65.00, 69.17),
        },
    ),
    _Table2017(
        "Table 3: class mAP, exclusive test set",
        score="map",
        is_non_exclusive=False,
        percentages={"linear": (79.65, 69.28, None), "hellinger": (79.56, 68.24, None), "chi2": (80.17, 70.15, None)},
    ),
    _Table2017(
        "Table 4: class mAP, non-exclusive test set",
        score="map",
        is_non_exclusive=True,
        percentages={
            "linear": (81.74, 71.78, 75.94),
            "hellinger": (82.83, 72.24, 74.55),
            "chi2": (83.59, 73.87, 75.04),
        },
    ),
)

_HEADINGS_2012 = {False: "raw", True: "normalised"}  # by knn.normalize
# By the number of words: the accuracy with raw counts, and with normalised ones.
_TABLE_1_2012 = {
    50: (0.920, 0.890),
    100: (0.925, 0.915),
    250: (0.895, 0.895),
    500: (0.910, 0.910),
    1000: (0.930, 0.930),
    2500: (0.955, 0.955),
    5000: (0.965, 0.965),
}
# The same by metric. The paper's "Chisquare" is the metric clark.
_TABLE_2_2012 = {
    "pearson": (0.965, 0.965),
    "clark": (0.920, 0.895),
    "manhattan": (0.900, 0.910),
    "cosine": (0.960, 0.960),
    "euclidean": (0.925, 0.960),
    "normalized": (0.890, 0.875),
    "canberra": (0.895, 0.865),
    "chebyshev": (0.875, 0.830),
}
# By kernel: the accuracy for each of these numbers of words.
_WORDS_2012 = (50, 100, 250, 500, 1000, 2500, 5000)
_TABLE_3_2012 = {
    "linear": (0.870, 0.870, 0.925, 0.940, 0.945, 0.940, 0.940),
    "chi2": (0.880, 0.885, 0.930, 0.940, 0.960, 0.955, 0.955),
    "intersection": (0.855, 0.895, 0.930, 0.935, 0.940, 0.960, 0.965),
    "rbf": (0.905, 0.890, 0.930, 0.945, 0.945, 0.940, 0.940),
    "cauchy": (0.900, 0.890, 0.900, 0.930, 0.915, 0.960, 0.905),
}


def paper_of(summary: RunSummary) -> str | None:
    """Return the name of the paper that the run's config follows, if any."""
    return summary.get("config", {}).get("paper")


def scored(summary: RunSummary) -> list[ResultRow]:
    """Return the results of the variants that were tested on some images."""
    return [row for row in summary["results"] if row["accuracy"] is not None]


def matching(rows: Sequence[ResultRow], **wanted: object) -> list[ResultRow]:
    """Return the rows that have all these values, as in ``matching(rows, classifier="knn", k=1)``."""
    return [row for row in rows if all(row.get(key) == value for key, value in wanted.items())]


def accuracy_of(row: ResultRow) -> float:
    """Return the accuracy of a row from `scored`."""
    assert row["accuracy"] is not None
    return row["accuracy"]


def tables(summary: RunSummary) -> list[Table]:
    """Return those tables of the run's paper for which it has results."""
    paper = paper_of(summary)
    if paper == "fisher-2017":
        all_tables = _tables_2017(summary)
    elif paper == "knn-2012":
        all_tables = [_knn_by_words_2012(summary), _knn_by_metric_2012(summary), _svm_by_words_2012(summary)]
    else:
        return []
    return [_with_meaning_of_accuracy(table, summary) for table in all_tables if table.rows]


def _with_meaning_of_accuracy(table: Table, summary: RunSummary) -> Table:
    if "accuracy" not in table.title:
        return table
    note = f"{table.note} This run's accuracy is {meaning_of_accuracy(summary)}."
    return replace(table, note=note.strip())


def _describe_images(summary: RunSummary) -> str:
    return f"this run has {summary['images']['ok']:,} images in {len(summary.get('classes', []))} classes"


def _best(rows: Sequence[ResultRow], **wanted: object) -> ResultRow:
    """Return the most accurate of the matching rows, or an empty row."""
    return max(matching(rows, **wanted), key=accuracy_of, default=ResultRow())


def _tables_2017(summary: RunSummary) -> list[Table]:
    rows = matching(scored(summary), classifier="svm")
    if not rows:
        return []
    return [_table_2017(summary, rows, published) for published in _TABLES_2017]


def _table_2017(summary: RunSummary, rows: Sequence[ResultRow], published: _Table2017) -> Table:
    records = []
    for kernel, percentages in published.percentages.items():
        record: Record = {"kernel": kernel}
        for (encoding, heading), percentage in zip(_ENCODINGS_2017.items(), percentages, strict=True):
            row = _best(rows, encoding=encoding, kernel=kernel)
            scores = row.get("non_exclusive", {}) if published.is_non_exclusive else row
            record[heading] = scores.get(published.score)
            record[f"{heading}, paper"] = None if percentage is None else round(percentage / 100, 4)
        records.append(record)

    if published.is_non_exclusive:
        note = "These test images were trained on, so the scores say nothing of new images."
    else:
        note = f"The paper had 20,000 images of Corel-10K and GHIM-10K in 120 classes; {_describe_images(summary)}."
    if None in published.percentages["linear"]:
        note += " The paper's VLAD column here repeats its Table 2, and is left out."
    formats = {column: percent for column in records[0] if column != "kernel"}
    return Table.of_records(published.title, records, note, formats)


def _knn_by_words_2012(summary: RunSummary) -> Table:
    rows = matching(scored(summary), classifier="knn")
    records = []
    for words in sorted({row["words"] for row in rows}):
        record: Record = {"words": words, "used": _best(rows, words=words)["words_used"]}
        published = _TABLE_1_2012.get(words, (None, None))
        for (normalize, heading), published_accuracy in zip(_HEADINGS_2012.items(), published, strict=True):
            best = _best(rows, words=words, normalize=normalize)
            record[heading] = best.get("accuracy")
            record[f"{heading} by"] = f"{best['metric']}, k={best['k']}" if best else None
            record[f"{heading}, paper"] = published_accuracy
        records.append(record)
    note = (
        f"The paper had 200 photos of shoes in 5 classes; {_describe_images(summary)}. "
        "As in the paper, the metric and k are picked on the score shown."
    )
    return Table.of_records("Table 1: the best leave-one-out accuracy for each vocabulary", records, note)


def _knn_by_metric_2012(summary: RunSummary) -> Table:
    rows = matching(scored(summary), classifier="knn")
    records = []
    for metric in dict.fromkeys(row["metric"] for row in rows):
        record: Record = {"metric": metric}
        published = _TABLE_2_2012.get(metric, (None, None))
        for (normalize, heading), published_accuracy in zip(_HEADINGS_2012.items(), published, strict=True):
            best = _best(rows, metric=metric, normalize=normalize)
            record[heading] = best.get("accuracy")
            record[f"{heading} at"] = f"{best['words']:,} words, k={best['k']}" if best else None
            record[f"{heading}, paper"] = published_accuracy
        records.append(record)
    note = "What the paper calls Chisquare is clark here. It does not have the usual chi-square."
    return Table.of_records("Table 2: the best leave-one-out accuracy for each metric", records, note)


def _svm_by_words_2012(summary: RunSummary) -> Table:
    rows = matching(scored(summary), classifier="svm")
    word_counts = sorted({row["words"] for row in rows})
    records: list[Record] = []
    for kernel in dict.fromkeys(row["kernel"] for row in rows):
        measured = {f"{words:,}": _best(rows, kernel=kernel, words=words).get("accuracy") for words in word_counts}
        records.append({"kernel": kernel, "source": "this run", **measured})
        if kernel in _TABLE_3_2012:
            by_words = dict(zip(_WORDS_2012, _TABLE_3_2012[kernel], strict=True))
            published = {f"{words:,}": by_words.get(words) for words in word_counts}
            records.append({"kernel": kernel, "source": "paper", **published})
    return Table.of_records("Table 3: cross-validated SVM accuracy, by number of words", records)
