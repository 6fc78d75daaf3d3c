"""Tables of a run's summary and of commands' answers. They hold raw values, for CSV, and know how to show them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from bovwdist.artifacts.headline import average_of, meaning_of_accuracy, why_saved
from bovwdist.serving.hits import Hit, ranked
from bovwdist.store.summary import ResultRow, RetrievalRow, RunSummary, StageRow, UnknownRow
from bovwdist.text import byte_size, counted, duration, percent

if TYPE_CHECKING:  # `status` would otherwise import all of the pipeline
    from bovwdist.pipeline.plan import Plan
    from bovwdist.serving.history import RunRow
    from bovwdist.serving.queries import Prediction
    from bovwdist.serving.suspects import Suspect

Record = dict[str, object]  # a table's row, by column name
Formats = Mapping[str, Callable[[Any], str]]  # by column name

SUSPECT_COLUMNS = ("path", "label", "predicted", "score")
# The results always have a column for these keys, so sweeping one adds no column.
_KEYS_WITH_A_COLUMN = (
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
    """Rows of raw values, with `None` for an empty cell. `formats` shows the columns that need more than a default."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""
    formats: Formats = field(default_factory=dict)

    @classmethod
    def of_records(
        cls, title: str, records: Sequence[Record], note: str = "", formats: Formats | None = None
    ) -> "Table":
        """Make a table with a column for each key that has a value in some record."""
        keys = dict.fromkeys(key for record in records for key in record)
        header = [key for key in keys if any(record.get(key) is not None for record in records)]
        rows = [[record.get(key) for key in header] for record in records]
        return cls(title, header, rows, note, formats or {})

    @property
    def name(self) -> str:
        """A name for its file: "table-1" for the title "Table 1: accuracy"."""
        short_title = self.title.partition(":")[0]
        return re.sub(r"\W+", "-", short_title.lower()).strip("-")

    @cached_property
    def is_numeric(self) -> list[bool]:
        """Whether each column holds numbers. Booleans do not count."""
        return [any(type(row[column]) in (int, float) for row in self.rows) for column in range(len(self.header))]

    def shown_rows(self) -> Iterator[list[str]]:
        """Yield each row as text."""
        formats = [self.formats.get(name, _show_value) for name in self.header]
        for row in self.rows:
            yield ["" if cell is None else show(cell) for show, cell in zip(formats, row, strict=True)]


def _show_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, int):
        return f"{value:,}"
    return str(value)


def _show_setting(value: object) -> str:
    """Show a setting without rounding it, or a sweep of 0.0001 and 0.00001 would show two zeros."""
    return str(value) if isinstance(value, float) else _show_value(value)


def results(summary: RunSummary, most: int | None = None) -> Table:
    """Tabulate each variant's scores. If there are more than `most`, keep the saved variant and the best others."""
    rows = summary["results"]
    notes = [f"Accuracy is {meaning_of_accuracy(summary)}."]
    notes += filter(None, [why_saved(summary)])
    if most and len(rows) > most:
        notes.append(f"The best {most} of {len(rows):,} variants; the report has all.")
        rows = sorted(rows, key=lambda row: (row["saved"], row["accuracy"] or 0), reverse=True)[:most]
    if nested := summary.get("nested"):
        notes.append(f"With each image's variant chosen without that image, accuracy is {percent(nested['accuracy'])}.")
    if any("map" in row for row in rows):
        notes.append("Class mAP is how well each class's score ranks the test images; it is not a search score.")

    records = [_recipe_columns(row) | _score_columns(summary, row) | _origin_column(summary) for row in rows]
    formats: Formats = {
        **{key: _show_setting for row in rows for key in row["settings"]},
        **dict.fromkeys(("accuracy", "as given", "deviation", "class mAP", "validation"), percent),
    }
    return Table.of_records("Results", records, " ".join(notes), formats)


def _recipe_columns(row: ResultRow) -> Record:
    record: Record = {
        "channels": None,
        "encoding": row["encoding"],
        "words": None,
        "words used": None,
        "classifier": row["classifier"],
        "kernel": row.get("kernel"),
        "metric": row.get("metric"),
        "normalize": row.get("normalize"),
        "k": row.get("k"),
    }
    if "channels" in row:  # each has its own vocabulary, so no one number of words is true
        record["channels"] = " + ".join(row["channels"])
        return record | row["settings"]

    record["words"] = row["words"]
    if row["words_used"] != row["words"]:
        record["words used"] = row["words_used"]
    return record | {key: value for key, value in row["settings"].items() if key not in _KEYS_WITH_A_COLUMN}


def _score_columns(summary: RunSummary, row: ResultRow) -> Record:
    is_sweep = len(summary["results"]) > 1
    return {
        "accuracy": row["accuracy"],
        "average": average_of(summary, row),
        "95% interval": " to ".join(map(percent, row["interval"])) if "interval" in row else None,
        "as given": row["as_given"]["accuracy"] if "as_given" in row else None,
        "deviation": row.get("deviation"),
        "class mAP": row.get("map"),
        "validation": row.get("validation"),
        "saved": "saved" if is_sweep and row["saved"] else None,
    }


def _origin_column(summary: RunSummary) -> Record:
    """Name the run that the scores come from.

    An update is not scored, and shows those of the run that fitted its model.
    """
    return {"scores of run": summary.get("model_run")}


def retrieval(summary: RunSummary) -> Table:
    """Tabulate each search mode's scores."""
    records = [search_scores(row) | _origin_column(summary) for row in summary["retrieval"]]
    note = "A hit is right if it has the query's label. The query and its related images are left out."
    if len(records) > 1:
        note += " Modes that classify are asked held-out images only."
    return Table.of_records("Search", records, note)


def search_scores(row: RetrievalRow) -> Record:
    """Return one search mode's scores as a row of a table."""
    precisions = {f"precision@{k}": precision for k, precision in row["precision_at"].items()}
    return {"mode": row["mode"], **precisions, "retrieval mAP": row["map"], "queries": row["queries"]}


def classes(summary: RunSummary) -> Table:
    """Tabulate each class's size and scores."""
    headings = {"name": "class", "average_precision": "average precision"}
    records = [{headings.get(key, key): value for key, value in row.items()} for row in summary.get("classes", [])]
    formats = dict.fromkeys(("recall", "precision", "average precision"), percent)
    return Table.of_records("Classes", records, formats=formats)


def confusion(summary: RunSummary) -> Table:
    """Tabulate the confusion matrix, with a row for each cell that is not empty."""
    return _cells("Confusion matrix", summary, summary.get("confusion", []))


def commonest_mistakes(summary: RunSummary, most: int) -> list[list[int]]:
    """Return the fullest cells off the confusion matrix's diagonal."""
    wrong = [[true, predicted, count] for true, predicted, count in summary.get("confusion", []) if true != predicted]
    return sorted(wrong, key=itemgetter(2), reverse=True)[:most]


def mistakes(summary: RunSummary, most: int = 10) -> Table:
    """Tabulate the commonest ones."""
    return _cells("Commonest mistakes", summary, commonest_mistakes(summary, most))


def _cells(title: str, summary: RunSummary, cells: Sequence[Sequence[int]]) -> Table:
    names: dict[int, str | None] = {label: row["name"] for label, row in enumerate(summary.get("classes", []))}
    names[-1] = None  # the prediction for an image without features
    rows = [(names[true], names[predicted], count) for true, predicted, count in cells]
    return Table(title, ("class", "predicted", "images"), rows)


def coverage(summary: RunSummary) -> Table:
    """Tabulate accuracy against coverage."""
    rows = [(row["min_score"], row["coverage"], row["accuracy"]) for row in summary.get("coverage", [])]
    note = (
        "With `predict --min-score`: the share of held-out images that score enough, and the share of those that is "
        "right. `predict` also leaves out the images that it calls unknown."
    )
    formats: Formats = {"min score": "{:g}".format, "labelled": percent, "right": percent}
    return Table("Accuracy against coverage", ("min score", "labelled", "right"), rows, note, formats)


def false_alarms(summary: RunSummary) -> Table:
    """Tabulate the classes whose images were called unknown."""
    unknown = summary.get("unknown")
    rows = list(unknown["by_class"].items()) or [("all", 0)] if unknown else []
    return Table("False alarms", ("class", "called unknown"), rows, false_alarms_in_words(unknown) if unknown else "")


def false_alarms_in_words(unknown: UnknownRow) -> str:
    """Say how many images of the model's classes, and in an evaluation of other classes, were called unknown."""
    start = f"At a rate of {unknown['rate']:g}, `predict` calls unknown"
    own = f"{percent(unknown['false_alarms'] or 0)} of"
    if "foreign" not in unknown:
        return f"{start} {own} the {unknown['tested']:,} held-out images that its threshold was set on."
    foreign = f", and {percent(unknown['caught'])} of {unknown['foreign']:,} others" if unknown["foreign"] else ""
    return f"{start} {own} {counted(unknown['tested'], 'image')} of the model's classes{foreign}."


def suspects(rows: Sequence["Suspect"], most: int) -> Table:
    """Tabulate the first of the labels that are probably wrong."""
    note = "The score is how far the predicted class's SVM passes that of the label."
    if len(rows) > most:
        note += f" These are the first {most} of {len(rows):,}; --csv FILE writes all."
    return Table("", SUSPECT_COLUMNS, list(map(itemgetter(*SUSPECT_COLUMNS), rows[:most])), note)


def shown_stages(summary: RunSummary) -> list[StageRow]:
    """Return all but those that had nothing to do."""
    return [
        stage
        for stage in summary["stages"]
        if stage["active"] or stage.get("pending") or stage["computed"] or stage["reused"] or stage["name"] == "list"
    ]


def stage_count(stage: StageRow) -> str:
    """Say how much of a stage is done."""
    if stage.get("pending"):
        return "to come"
    return f"{stage['done']}%" if stage["unit"] == "%" else f"{stage['done']:,} of {stage['total']:,} {stage['unit']}"


def stages(summary: RunSummary) -> Table:
    """Tabulate each stage's progress."""
    records: list[Record] = [
        {
            "stage": stage["name"],
            "done": stage_count(stage),
            "computed": stage["computed"],
            "reused": stage["reused"],
            "time": stage["seconds"],
            "left": stage["seconds_left"],
        }
        for stage in shown_stages(summary)
    ]
    return Table.of_records("Stages", records, formats={"time": duration, "left": duration})


def hits(rows: Sequence[Hit], title: str = "") -> Table:
    """Tabulate a search's hits. A lone query is not named."""
    has_several = len({hit["query"] for hit in rows}) > 1
    records: list[Record] = [
        {
            "query": hit["query"] if has_several else None,
            "rank": rank,
            "score": hit["score"],
            "inliers": hit.get("inliers"),
            "label": hit["label"],
            "path": hit["path"],
        }
        for rank, hit in ranked(rows)
    ]
    return Table.of_records(title, records)


def predictions(rows: Sequence["Prediction"]) -> Table:
    """Tabulate the labels of new images."""
    records: list[Record] = [
        {
            "path": row["path"],
            "label": row["label"],
            "score": row["score"],
            "nearest": None if row["label"] else row["nearest"],
            "runner-up": row["runner_up"],
            "status": row["status"],
            "reason": row["reason"],
        }
        for row in rows
    ]
    return Table.of_records("", records)


def runs(rows: Sequence["RunRow"]) -> Table:
    """Tabulate a store's runs. Of the settings, the table shows those that tell apart the runs of one config."""
    records: list[Record] = [
        {
            "run": row["run"],
            "current": "*" if row["current"] else None,
            "state": row["state"],
            "command": row["command"],
            "config": row["config"],
            "settings": " ".join(distinctive_settings(row["settings"], _settings_alike(row, rows))) or None,
            "images": row["images"],
            "accuracy": row["headline"] and row["headline"]["accuracy"],
            "average": row["headline"] and row["headline"]["average"],
            "size": row["bytes"],
        }
        for row in rows
    ]
    note = "An update shows the score of the run that fitted its model. What runs share counts in each one's size."
    return Table.of_records("", records, note=note, formats={"accuracy": percent, "size": byte_size})


def _settings_alike(row: "RunRow", rows: Sequence["RunRow"]) -> list[dict[str, Any]]:
    return [other["settings"] for other in rows if other["config"] == row["config"]]


def distinctive_settings(settings: Mapping[str, Any], alike: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return those that some other run of the same config does not have, as `--set` would take them."""
    differing = {key: value for key, value in settings.items() if any(other.get(key) != value for other in alike)}
    return [f"{key}={json.dumps(value, separators=(',', ':'), ensure_ascii=False)}" for key, value in differing.items()]


def planned_tasks(plan: "Plan") -> Table:
    """Tabulate how many tasks of each stage a run would reuse and compute."""
    rows = [
        (stage["name"], stage["reuse"], stage["compute"])
        for stage in plan["stages"]
        if stage["reuse"] or stage["compute"]
    ]
    note = "Later stages may find more to reuse, once their inputs exist." if plan["steps"] else ""
    return Table("Tasks", ("stage", "reuse", "compute"), rows, note)


def planned_costs(plan: "Plan") -> Table:
    """Tabulate the time and storage that each remaining step would take."""
    total = plan["estimate"]
    rows: list[Sequence[object]] = [(step["name"], step["seconds"], step["bytes"]) for step in plan["steps"]]
    rows.append(("total", total["seconds"], total["bytes"]))
    title = f"Estimate for {counted(plan['workers'], 'worker')}"
    note = f"A worker may need {byte_size(total['memory_per_worker'])}. Times are rough, from a sample here."
    return Table(title, ("step", "time", "storage"), rows, note, {"time": duration, "storage": byte_size})
