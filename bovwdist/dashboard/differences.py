"""What sets runs apart: their settings, their images and their labels."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, Literal

import numpy as np

from bovwdist.config.tables import dotted, leaves, merged, nested
from bovwdist.config.variants import tables_of, variant_of
from bovwdist.dashboard.reader import Reader
from bovwdist.errors import InputError
from bovwdist.evaluation.splits import content_keys
from bovwdist.report.tables import distinctive_settings
from bovwdist.store.manifest import Manifest
from bovwdist.store.summary import RunSummary
from bovwdist.text import counted

_MOST_SETTINGS = 5


def distinctions(summaries: Sequence[RunSummary]) -> dict[str, list[str]]:
    """Return for each run a few words on each way in which it differs from the others of its config."""
    written = {summary["run"]: dotted(summary["config"]["tables"]) for summary in summaries}
    image_sets, label_sets = _versions(summaries, "images"), _versions(summaries, "labels")
    found = {}
    for summary in summaries:
        run = summary["run"]
        alike = [other for other in summaries if other["config"]["name"] == summary["config"]["name"]]
        words = distinctive_settings(written[run], [written[other["run"]] for other in alike])
        if len(words) > _MOST_SETTINGS:
            words[_MOST_SETTINGS - 1 :] = [f"{len(words) - _MOST_SETTINGS + 1} more settings"]
        if len({str(other.get("sources")) for other in alike}) > 1:
            words += summary.get("sources", [])
        if run in image_sets:
            words.append(f"images, version {image_sets[run]}")
        if len({other.get("labels") for other in alike}) > 1:
            words.append(f"labels: {summary.get('labels')}")
        if run in label_sets:
            words.append(f"labels, version {label_sets[run]}")
        found[run] = words
    return found


def _versions(summaries: Sequence[RunSummary], part: Literal["images", "labels"]) -> dict[str, int]:
    """Numbered from the oldest, where there are several. Labels compare only among runs of the same images."""
    seen: dict[str, list[str]] = {}
    numbered = {}
    for summary in reversed(summaries):
        if digests := summary.get("digests"):
            versions = seen.setdefault(digests["images"] if part == "labels" else "", [])
            if digests[part] not in versions:
                versions.append(digests[part])
            numbered[summary["run"]] = versions, versions.index(digests[part]) + 1
    return {run: number for run, (versions, number) in numbered.items() if len(versions) > 1}


def settings_in_force(reader: Reader, summary: RunSummary) -> dict[str, str]:
    """Return a run's settings as text by dotted key, with every default filled in. A key that is swept has its list."""
    tables = summary["config"]["tables"]
    swept = {key: values for key, values in leaves(tables) if isinstance(values, list)}
    in_force = tables
    if summary["state"] == "finished":
        in_force = tables_of(reader.model(summary["run"]).fitted.variant)
    elif tables:
        first = reduce(merged, (nested(key, values[0]) for key, values in swept.items()), tables)
        with contextlib.suppress(InputError):  # another release's
            in_force = tables_of(variant_of(first, allowed=()))
    return _as_texts(summary, dotted(in_force) | {".".join(key): values for key, values in swept.items()})


def written_settings(summary: RunSummary) -> dict[str, str]:
    """Return only the settings that the config and the user gave."""
    return _as_texts(summary, dotted(summary["config"]["tables"]))


def _as_texts(summary: RunSummary, settings: dict[str, Any]) -> dict[str, str]:
    asked = {"config": summary["config"]["name"], "labels": summary.get("labels"), "sources": summary.get("sources")}
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in (asked | settings).items()
        if value is not None
    }


def data_differences(reader: Reader, first: RunSummary, second: RunSummary) -> list[str] | None:
    """Say in sentences how two runs' images and labels differ.

    The result is `None` unless both runs have finished and hold images.
    """
    if any(summary["state"] != "finished" or summary["command"] == "export" for summary in (first, second)):
        return None
    manifests = [reader.model(summary["run"]).catalogue.collection.manifest for summary in (first, second)]
    return list(_between(*manifests))


def _between(first: Manifest, second: Manifest) -> Iterator[str]:
    ours, theirs = (content_keys(manifest.ids[manifest.present]) for manifest in (first, second))
    shared = np.intersect1d(ours, theirs)
    only_ours, only_theirs = (int(np.sum(~np.isin(keys, shared))) for keys in (ours, theirs))
    if only_ours or only_theirs:
        yield f"The images differ: {only_ours:,} are only in the first run, and {only_theirs:,} only in the second."
    before, after = (_labelled_contents(manifest, shared) for manifest in (first, second))
    if relabelled := len({content for content, _ in before ^ after}):
        yield f"The labels differ for {counted(relabelled, 'image')} that both have."


def _labelled_contents(manifest: Manifest, among: np.ndarray) -> set[tuple[int, str | None]]:
    keys = content_keys(manifest.ids)
    rows = np.flatnonzero(manifest.present & np.isin(keys, among))
    return set(zip(keys[rows].tolist(), map(manifest.label, rows.tolist()), strict=True))
