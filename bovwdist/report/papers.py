"""The two papers' tables, with their published figures beside a run's own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from bovwdist.artifacts.headline import meaning_of_accuracy
from bovwdist.report.tables import Row, Table, of_records
from bovwdist.store.summary import RunSummary
from bovwdist.text import percent

_ENCODERS = {"fisher": "Fisher", "vq": "VQ", "vlad": "VLAD"}
_KERNELS_2017 = ("linear", "hellinger", "chi2")
# Title, score and test set; then a row for each kernel, in percent, in the order of _ENCODERS.
_TABLES_2017: dict[tuple[str, str, bool], Sequence[Sequence[float | None]]] = {
    ("Table 1: accuracy, exclusive test set", "accuracy", False): (
        (71.67, 62.50, 67.08),
        (73.30, 58.75, 64.58),
        (73.30, 62.08, 65.00),
    ),
    ("Table 2: accuracy, non-exclusive test set", "accuracy", True): (
        (74.58, 65.00, 69.17),
        (74.58, 61.25, 66.67),
        (75.83, 65.00, 69.17),
    ),
    ("Table 3: class mAP, exclusive test set", "map", False): (
        (79.65, 69.28, None),
        (79.56, 68.24, None),
        (80.17, 70.15, None),
    ),
    ("Table 4: class mAP, non-exclusive test set", "map", True): (
        (81.74, 71.78, 75.94),
        (82.83, 72.24, 74.55),
        (83.59, 73.87, 75.04),
    ),
}
_WORDS_2012 = (50, 100, 250, 500, 1000, 2500, 5000)
# Raw counts, then normalised ones. The paper's "Chisquare" is the metric clark.
_TABLE_1_2012 = ((0.920, 0.890), (0.925, 0.915), (0.895,) * 2, (0.910,) * 2, (0.930,) * 2, (0.955,) * 2, (0.965,) * 2)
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
_TABLE_3_2012 = {
    "linear": (0.870, 0.870, 0.925, 0.940, 0.945, 0.940, 0.940),
    "chi2": (0.880, 0.885, 0.930, 0.940, 0.960, 0.955, 0.955),
    "intersection": (0.855, 0.895, 0.930, 0.935, 0.940, 0.960, 0.965),
    "rbf": (0.905, 0.890, 0.930, 0.945, 0.945, 0.940, 0.940),
    "cauchy": (0.900, 0.890, 0.900, 0.930, 0.915, 0.960, 0.905),
}


def paper_of(summary: RunSummary) -> str | None:
    return summary.get("config", {}).get("paper")


def scored(summary: RunSummary, classifier: str) -> list[Row]:
    return [row for row in summary["results"] if row["classifier"] == classifier and row["accuracy"] is not None]


def tables(summary: RunSummary) -> list[Table]:
    makers = {"fisher-2017": _tables_2017, "knn-2012": _tables_2012}
    paper = paper_of(summary)
    found = [table for table in makers[paper](summary) if table.rows] if paper in makers else []
    meaning = f"This run's accuracy is {meaning_of_accuracy(summary)}."
    return [
        replace(table, note=f"{table.note} {meaning}".strip()) if "accuracy" in table.title else table
        for table in found
    ]


def _ours(summary: RunSummary) -> str:
    return f"this run has {summary['images']['ok']:,} images in {len(summary.get('classes', []))} classes"


def _best(rows: Sequence[Row], **wanted: Any) -> Row:
    matching = [row for row in rows if all(row.get(key) == value for key, value in wanted.items())]
    return max(matching, key=lambda row: row["accuracy"], default={})


def _tables_2017(summary: RunSummary) -> Iterator[Table]:
    rows = scored(summary, "svm")
    differences = f"The paper had 20,000 images of Corel-10K and GHIM-10K in 120 classes; {_ours(summary)}."
    for (title, score, non_exclusive), published in _TABLES_2017.items() if rows else ():
        records = []
        for kernel, figures in zip(_KERNELS_2017, published, strict=True):
            records.append(record := dict[str, Any](kernel=kernel))
            for (encoding, name), figure in zip(_ENCODERS.items(), figures, strict=True):
                row = _best(rows, encoding=encoding, kernel=kernel)
                record[name] = (row.get("non_exclusive", {}) if non_exclusive else row).get(score)
                record[f"{name}, paper"] = figure and round(figure / 100, 4)
        note = (
            "These test images were trained on, so the scores say nothing of new images."
            if non_exclusive
            else differences
        )
        note += " The paper's VLAD column here repeats its Table 2, and is left out." * (published[0][2] is None)
        yield of_records(title, records, note, **dict.fromkeys(list(records[0])[1:], percent))


def _tables_2012(summary: RunSummary) -> Iterator[Table]:
    knn, svm = scored(summary, "knn"), scored(summary, "svm")
    differences = f"The paper had 200 photos of shoes in 5 classes; {_ours(summary)}."
    sides = {False: "raw", True: "normalised"}

    records = []
    for words in sorted({row["words"] for row in knn}):
        records.append(record := {"words": words, "used": _best(knn, words=words)["words_used"]})
        published = dict(zip(_WORDS_2012, _TABLE_1_2012, strict=True)).get(words, (None, None))
        for normalize, side in sides.items():
            best = _best(knn, words=words, normalize=normalize)
            record |= {side: best.get("accuracy"), f"{side} by": f"{best['metric']}, k={best['k']}" if best else None}
            record[f"{side}, paper"] = published[normalize]
    note = f"{differences} As in the paper, the metric and k are picked on the score shown."
    yield of_records("Table 1: the best leave-one-out accuracy for each vocabulary", records, note)

    records = []
    for metric in dict.fromkeys(row["metric"] for row in knn):
        records.append(record := {"metric": metric})
        for normalize, side in sides.items():
            best = _best(knn, metric=metric, normalize=normalize)
            record |= {
                side: best.get("accuracy"),
                f"{side} at": f"{best['words']:,} words, k={best['k']}" if best else None,
            }
            record[f"{side}, paper"] = _TABLE_2_2012.get(metric, (None, None))[normalize]
    note = "What the paper calls Chisquare is clark here. It does not have the usual chi-square."
    yield of_records("Table 2: the best leave-one-out accuracy for each metric", records, note)

    records, sizes = [], sorted({row["words"] for row in svm})
    for kernel in dict.fromkeys(row["kernel"] for row in svm):
        ours = {f"{words:,}": _best(svm, kernel=kernel, words=words).get("accuracy") for words in sizes}
        records.append({"kernel": kernel, "source": "this run"} | ours)
        if kernel in _TABLE_3_2012:
            theirs = {f"{w:,}": own for w, own in zip(_WORDS_2012, _TABLE_3_2012[kernel], strict=True) if w in sizes}
            records.append({"kernel": kernel, "source": "paper"} | theirs)
    yield of_records("Table 3: cross-validated SVM accuracy, by number of words", records)
