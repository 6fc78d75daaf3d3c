"""The newest run, and any that are running or have stalled, in Prometheus's text format."""

from collections.abc import Iterator, Sequence

from bovwdist.artifacts.headline import headline
from bovwdist.store.summary import RunSummary

_STATES = ("running", "stalled", "failed", "damaged", "finished")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_HELP = {
    "run_state": "1 for the state that the run is in",
    "run_seconds": "Time since the run started",
    "run_seconds_left": "The estimated time until the run ends",
    "heartbeat_timestamp_seconds": "When the driver last wrote its progress",
    "images": "Files by status",
    "stage_done": "Work done in a stage, in its own unit",
    "stage_size": "All work of a stage, in its own unit",
    "stage_tasks": "Tasks computed and reused",
    "worker_memory_bytes": "Resident memory of a worker",
    "worker_restarts": "Times that a worker was replaced",
    "accuracy": "The headline accuracy; for an update, that of the run that fitted its model",
    "accuracy_info": "Whether the accuracy is averaged per class or per image, and how a sweep was decided",
}


def exposition(summaries: Sequence[RunSummary]) -> str:
    """Write the gauges of these runs, of which the newest comes first."""
    newest = summaries[:1]
    unsettled = [summary for summary in summaries[1:] if summary["state"] in ("running", "stalled")]
    # The format wants all of a gauge's lines together.
    lines = {name: [f"# HELP bovwdist_{name} {text}", f"# TYPE bovwdist_{name} gauge"] for name, text in _HELP.items()}
    for summary in (*newest, *unsettled):
        for name, labels, value in _samples(summary):
            lines[name].append(_line(name, {"run": summary["run"], **labels}, value))
    return "".join(f"{line}\n" for gauge_lines in lines.values() for line in gauge_lines)


def _line(name: str, labels: dict[str, str], value: float) -> str:
    pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items())
    return f"bovwdist_{name}{{{pairs}}} {value}"


def _samples(summary: RunSummary) -> Iterator[tuple[str, dict[str, str], float]]:
    """Yield each sample's gauge, labels and value."""
    for state in _STATES:
        yield "run_state", {"state": state}, int(summary["state"] == state)
    yield "run_seconds", {}, summary["seconds"]
    if (left := summary.get("seconds_left")) is not None:
        yield "run_seconds_left", {}, left
    yield "heartbeat_timestamp_seconds", {}, summary["started"] + summary["seconds"]
    for status, count in summary["images"].items():
        yield "images", {"status": status}, count
    for stage in summary["stages"]:
        labels = {"stage": stage["name"]}
        yield "stage_done", labels, stage["done"]
        yield "stage_size", labels, stage["total"]
        yield "stage_tasks", labels | {"outcome": "computed"}, stage["computed"]
        yield "stage_tasks", labels | {"outcome": "reused"}, stage["reused"]
    for worker in summary.get("workers", []):
        yield "worker_memory_bytes", {"worker": worker["name"]}, worker["memory"]
        yield "worker_restarts", {"worker": worker["name"]}, worker["restarts"]
    if score := headline(summary):
        yield "accuracy", {}, score.accuracy
        yield "accuracy_info", {"average": score.average, "selection": score.selection}, 1
