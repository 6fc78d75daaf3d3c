"""The newest run, and any that are running, in Prometheus's text format."""

import json
from collections.abc import Iterator, Sequence

from bovwdist.artifacts.headline import headline
from bovwdist.store.summary import RunSummary

_STATES = ("running", "stalled", "failed", "damaged", "finished")
_HELP = {
    "run_state": "1 for the state that the run is in",
    "run_seconds": "Time since the run started",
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
    shown = [summary for index, summary in enumerate(summaries) if not index or summary["state"] == "running"]
    lines = {name: [f"# HELP bovwdist_{name} {text}", f"# TYPE bovwdist_{name} gauge"] for name, text in _HELP.items()}
    for summary in shown:
        for name, labels, value in _samples(summary):
            pairs = (
                f"{key}={json.dumps(own, ensure_ascii=False)}"
                for key, own in ({"run": summary["run"]} | labels).items()
            )
            lines[name].append(f"bovwdist_{name}{{{','.join(pairs)}}} {value}")
    return "".join(f"{line}\n" for own in lines.values() for line in own)


def _samples(summary: RunSummary) -> Iterator[tuple[str, dict[str, str], float]]:
    yield from (("run_state", {"state": state}, int(summary["state"] == state)) for state in _STATES)
    yield "run_seconds", {}, summary["seconds"]
    yield "heartbeat_timestamp_seconds", {}, summary["started"] + summary["seconds"]
    yield from (("images", {"status": status}, count) for status, count in summary["images"].items())
    for stage in summary["stages"]:
        labels = {"stage": stage["name"]}
        yield from (("stage_done", labels, stage["done"]), ("stage_size", labels, stage["total"]))
        yield from (
            ("stage_tasks", labels | {"outcome": outcome}, stage[outcome]) for outcome in ("computed", "reused")
        )
    for worker in summary.get("workers", []):
        yield "worker_memory_bytes", {"worker": worker["name"]}, worker["memory"]
        yield "worker_restarts", {"worker": worker["name"]}, worker["restarts"]
    if score := headline(summary):
        yield "accuracy", {}, score.accuracy
        yield "accuracy_info", {"average": score.average, "selection": score.selection}, 1
