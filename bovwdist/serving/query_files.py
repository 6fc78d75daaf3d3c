"""Asking a run many queries from files, folders and archives: in this process if they are few, or on the workers."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from bovwdist.artifacts.status import by_reason, require_most_readable
from bovwdist.batches import batched
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Call, Stage, Step
from bovwdist.errors import BovwWarning, InputError, UnreadableFile
from bovwdist.inputs.archives import is_archive
from bovwdist.inputs.contents import read_all
from bovwdist.inputs.listing import list_each
from bovwdist.pipeline.saved import read_catalogue, read_model
from bovwdist.serving.searching import Searcher
from bovwdist.settings import Limits
from bovwdist.storage import faults, files
from bovwdist.store import Store, runs
from bovwdist.store.columns import File, in_reading_order
from bovwdist.text import counted, examples, natural_key

Answer = TypeVar("Answer")
Ask = Callable[[Searcher, bytes, str], Answer]  # given a query's bytes and its path
SEARCH = Stage("search", 1, Step.INDEX, "queries")
_IN_PROCESS_QUERIES = 100  # fewer are done before a cluster would have started and loaded the index
_QUERIES_PER_CALL = 16


@dataclass(frozen=True)
class RunHandle:
    """What a worker needs to open a run for itself."""

    store: Store
    run: str
    plugins: tuple[str, ...]


class _Outcome(NamedTuple, Generic[Answer]):
    answer: Answer | None
    failure: str | None
    caveats: list[str]


def list_queries(sources: Sequence[str], limits: Limits) -> list[File]:
    """Return each source's images in turn. A file that is named is a query whatever its suffix."""
    queries = []
    for source in sources:
        with faults.as_mistake(f"cannot read {files.without_query(source)}"):
            entry = files.info(source)
        if entry["type"] == "directory" or is_archive(source):
            [listing] = list_each([source], limits, lambda count: None).values()
            queries += sorted(listing.files, key=lambda file: natural_key(file.path))
        else:
            queries.append(File(source, entry["size"] or 0, stamp=0))
    queries = list(dict.fromkeys(queries))
    addresses = Counter(map(files.without_query, {query.path for query in queries}))
    if alike := [address for address, count in addresses.items() if count > 1]:
        raise InputError(f"several queries at {examples(alike)} differ only after the '?'; download them first")
    return queries


def name_of(query: File) -> str:
    """Return a query's name without any query string, which may be a secret."""
    return files.without_query(query.path)


def ask_all(
    engine: Engine, handle: RunHandle, searcher: Searcher, queries: Sequence[File], ask: Ask[Answer]
) -> dict[str, Answer]:
    """Return each query's answer by its name, in the queries' order.

    A query that fails is left out with a warning, unless most do.
    """
    ordered = in_reading_order(queries)
    if engine.placement.is_default and len(queries) <= _IN_PROCESS_QUERIES:
        outcomes = _outcomes(searcher, ordered, ask)
    else:
        batches = batched(ordered, _QUERIES_PER_CALL)
        with engine:
            results = engine.call(SEARCH, [Call(_on_worker, handle, batch, ask, size=len(batch)) for batch in batches])
        outcomes = [outcome for batch in results for outcome in batch]

    by_name = dict(zip(map(name_of, ordered), outcomes, strict=True))
    for caveat in dict.fromkeys(caveat for outcome in outcomes for caveat in outcome.caveats):
        warnings.warn(caveat, BovwWarning, stacklevel=3)
    if failures := {name: outcome.failure for name, outcome in by_name.items() if outcome.failure}:
        require_most_readable(len(by_name) - len(failures), by_reason(failures))
        shown = examples([f"{name} ({reason})" for name, reason in failures.items()])
        warnings.warn(f"Left out {counted(len(failures), 'query', 'queries')}: {shown}.", BovwWarning, stacklevel=3)
    answers = {name: by_name[name].answer for name in map(name_of, queries)}
    return {name: answer for name, answer in answers.items() if answer is not None}


def _on_worker(handle: RunHandle, queries: Sequence[File], ask: Ask[Answer]) -> list[_Outcome[Answer]]:
    return _outcomes(_searcher_of(handle), queries, ask)


@lru_cache(maxsize=1)
def _searcher_of(handle: RunHandle) -> Searcher:
    model = read_model(handle.store, handle.run, handle.plugins)
    return Searcher(model, read_catalogue(handle.store, runs.read_result(handle.store, handle.run), model.variant))


def _outcomes(searcher: Searcher, queries: Sequence[File], ask: Ask[Answer]) -> list[_Outcome[Answer]]:
    outcomes: list[_Outcome[Answer]] = []
    for query, content in zip(queries, read_all(queries, searcher.limits), strict=True):
        with warnings.catch_warnings(record=True, action="always", category=BovwWarning) as caught:
            try:
                if isinstance(content, UnreadableFile):
                    raise content
                answer, failure = ask(searcher, content, name_of(query)), None
            except (UnreadableFile, InputError) as error:  # the latter for a box that is too large for this one
                answer, failure = None, str(error)
        caveats = [str(warning.message) for warning in caught or () if warning.category is BovwWarning]
        outcomes.append(_Outcome(answer, failure, caveats))
    return outcomes
