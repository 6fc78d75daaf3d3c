"""Tables made from a run's summary. They hold raw values, for CSV, and know how to show them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bovwdist.artifacts.headline import average_of, meaning_of_accuracy
from bovwdist.store.summary import RunSummary
from bovwdist.text import byte_size, duration, percent

Row = Mapping[str, Any]
_IN_OWN_COLUMNS = (
    "encoding.kind",
    "vocabulary.words",
    "classifier",
    "accuracy",
    "svm.kernel",
    "knn.metric",
    "knn.normalize",
    "knn.k",
)


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""
    formats: Mapping[str, Callable[[Any], str]] = field(default_factory=dict)  # by column

    @property
    def name(self) -> str:
        return re.sub(r"\W+", "-", self.title.partition(":")[0].lower()).strip("-")

    def is_numeric(self, column: int) -> bool:
        return any(type(row[column]) in (int, float) for row in self.rows)

    def shown_rows(self) -> Iterator[list[str]]:
        formats = [self.formats.get(name, _plain) for name in self.header]
        for row in self.rows:
            yield ["" if cell is None else show(cell) for show, cell in zip(formats, row, strict=True)]


def _plain(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.3f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def of_records(title: str, records: Sequence[Row], note: str = "", **formats: Callable[[Any], str]) -> Table:
    """A column for each key that has a value somewhere."""
    keys = dict.fromkeys(key for record in records for key in record)
    header = [key for key in keys if any(record.get(key) is not None for record in records)]
    return Table(title, header, [[record.get(key) for key in header] for record in records], note, formats)


def results(summary: RunSummary, most: int | None = None) -> Table:
    rows, notes = summary["results"], [f"Accuracy is {meaning_of_accuracy(summary)}."]
    if most and len(rows) > most:
        notes.append(f"The best {most} of {len(rows):,} variants; the report has all.")
        rows = sorted(rows, key=lambda row: (not row["saved"], -(row["accuracy"] or 0)))[:most]
    if nested := summary.get("nested"):
        notes.append(f"With each image's variant chosen without that image, accuracy is {percent(nested['accuracy'])}.")
    if any("map" in row for row in rows):
        notes.append("Class mAP is how well each class's score ranks the test images; it is not a search score.")
    shares = dict.fromkeys(("accuracy", "deviation", "class mAP", "validation"), percent)
    is_sweep = len(summary["results"]) > 1
    records = [{**_result(row, is_sweep, average_of(summary, row)), **_origin(summary)} for row in rows]
    return of_records("Results", records, " ".join(notes), **shares)


def _origin(summary: RunSummary) -> Row:
    """An update is not scored. It shows the scores of the run that fitted its model."""
    return {"scores of run": summary.get("model_run")}


def _result(row: Row, is_sweep: bool, average: str) -> Row:
    single = "channels" not in row
    record = {"channels": None if single else " + ".join(row["channels"]), "encoding": row["encoding"]}
    record["words"] = row["words"] if single else None
    record["words used"] = row["words_used"] if single and row["words_used"] != row["words"] else None
    record |= {key: row.get(key) for key in ("classifier", "kernel", "metric", "normalize", "k")}
    record |= {key: value for key, value in row["settings"].items() if not single or key not in _IN_OWN_COLUMNS}
    interval = "interval" in row and " to ".join(map(percent, row["interval"]))
    record |= {
        "accuracy": row["accuracy"],
        "average": average,
        "95% interval": interval or None,
        "deviation": row.get("deviation"),
    }
    record |= {"class mAP": row.get("map"), "validation": row.get("validation")}
    return record | {"saved": "saved" if is_sweep and row["saved"] else None}


def retrieval(summary: RunSummary) -> Table:
    records = [
        {"mode": row["mode"]}
        | {f"precision@{k}": value for k, value in row["precision_at"].items()}
        | {"retrieval mAP": row["map"], "queries": row["queries"], **_origin(summary)}
        for row in summary["retrieval"]
    ]
    note = "A hit is right if it has the query's label. The query is left out."
    return of_records(
        "Search", records, note + " Modes that classify are asked held-out images only." * (len(records) > 1)
    )


def classes(summary: RunSummary) -> Table:
    names = {"name": "class", "average_precision": "average precision"}
    records = [{names.get(key, key): value for key, value in row.items()} for row in summary.get("classes", [])]
    return of_records("Classes", records, "", **dict.fromkeys(("recall", "precision", "average precision"), percent))


def confusion(summary: RunSummary) -> Table:
    names = [*(row["name"] for row in summary.get("classes", [])), None]  # -1 is an image without features
    cells = [(names[true], names[predicted], count) for true, predicted, count in summary.get("confusion", [])]
    return Table("Confusion matrix", ("class", "predicted", "images"), cells)


def stages(summary: RunSummary) -> Table:
    records = [
        {"stage": row["name"], "done": f"{row['done']:,} of {row['total']:,} {row['unit']}"}
        | {"computed": row["computed"], "reused": row["reused"], "time": row["seconds"], "left": row["seconds_left"]}
        for row in summary["stages"]
    ]
    return of_records("Stages", records, time=duration, left=duration)


def hits(rows: Sequence[Row], title: str = "") -> Table:
    columns = ("score", "inliers", "label", "path")
    return of_records(title, [{"rank": n} | {key: row.get(key) for key in columns} for n, row in enumerate(rows, 1)])


def predictions(rows: Sequence[Row]) -> Table:
    columns = ("path", "label", "score", "runner_up", "status", "reason")
    return of_records("", [{key.replace("_", "-"): row[key] for key in columns} for row in rows])


def plan(result: Row) -> Iterator[Table]:
    rows = [(row["name"], row["reuse"], row["compute"]) for row in result["stages"] if row["reuse"] or row["compute"]]
    note = "Later stages may find more to reuse, once their inputs exist." if result["steps"] else ""
    yield Table("Tasks", ("stage", "reuse", "compute"), rows, note)
    if result["steps"]:
        total = result["estimate"]
        rows = [
            (step["name"], step["seconds"], step["bytes"]) for step in (*result["steps"], total | {"name": "total"})
        ]
        note = f"A worker may need {byte_size(total['memory_per_worker'])}. Times are rough, from a sample here."
        title = f"Estimate for {result['workers']} workers"
        yield Table(title, ("step", "time", "storage"), rows, note, {"time": duration, "storage": byte_size})
