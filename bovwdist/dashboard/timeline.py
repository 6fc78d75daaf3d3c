"""The newest tasks, laid out in a lane for each process, along the time since the run started."""

from typing import Any, NamedTuple

from bovwdist.store.summary import RunSummary
from bovwdist.text import natural_key

_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 86_400)
_MOST_TICKS = 6


class Bar(NamedTuple):
    stage: str
    seconds: float
    left: float  # in percent of the axis, as is the width
    width: float


class Timeline(NamedTuple):
    lanes: dict[str, list[Bar]]
    ticks: list[tuple[float, str]]  # each one's place in percent, and its text
    stages: list[str]


def timeline_of(summary: RunSummary) -> Timeline:
    tasks, origin = summary["timeline"], summary["started"]
    first = min(task["started"] for task in tasks) - origin
    last = max(summary["seconds"], *(task["started"] + task["seconds"] - origin for task in tasks))
    step = next((step for step in _TICK_SECONDS if last - first <= step * _MOST_TICKS), _TICK_SECONDS[-1])
    start = max(0, first // step * step)  # a worker's clock may be behind
    scale = 100 / max(last - start, step)

    lanes: dict[str, list[Bar]] = {}
    for task in tasks:
        bar = Bar(task["stage"], task["seconds"], (task["started"] - origin - start) * scale, task["seconds"] * scale)
        lanes.setdefault(_lane_of(task), []).append(bar)
    moments = [start + step * number for number in range(int((last - start) / step) + 1)]
    return Timeline(
        {name: lanes[name] for name in sorted(lanes, key=natural_key)},
        [((moment - start) * scale, _clock(moment)) for moment in moments],
        list(dict.fromkeys(task["stage"] for task in tasks)),
    )


def _lane_of(task: dict[str, Any]) -> str:
    if "worker_name" not in task:  # format 1 has only the host and the process
        return task["worker"]
    return "driver" if task["worker_name"] is None else f"worker {task['worker_name']}"


def _clock(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1):g} s"
    hours, minutes = divmod(int(seconds) // 60, 60)
    return f"{hours}:{minutes:02}:{seconds % 60:02.0f}" if hours else f"{minutes}:{seconds % 60:02.0f}"
