"""The Python interface: `run`, `load`, and the fitted model that labels and searches."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from bovwdist.arguments import locations_in
from bovwdist.classify.unknown import DEFAULT_UNKNOWN_RATE
from bovwdist.config.loading import ConfigSource, load_config
from bovwdist.engine.progress import Progress
from bovwdist.engine.read_only import ReadOnlyEngine
from bovwdist.errors import InputError
from bovwdist.inputs.survey import LabelRequest, Location
from bovwdist.launch.connect import Placement, PlacementOptions
from bovwdist.model.arrays import Arrays
from bovwdist.model.classifying import Classifying
from bovwdist.model.searching import Searching
from bovwdist.pipeline import run as running
from bovwdist.pipeline import update as updating
from bovwdist.pipeline.borrowing import borrow
from bovwdist.serving.class_scores import Evaluation
from bovwdist.serving.notebook import model_html
from bovwdist.store import Store, current, runs


def run(
    images: Location | Iterable[Location],
    out: Location,
    config: ConfigSource = None,
    *,
    labels: Location | None = None,
    label_column: str | None = None,
    path_column: str | None = None,
    group_column: str | None = None,
    group_pattern: str | None = None,
    overrides: Iterable[str] | Mapping[str, Any] = (),
    vocabulary: Location | None = None,
    plugins: Iterable[str] = (),
    progress: Progress | None = None,
    **placement: Unpack[PlacementOptions],
) -> "Model":
    """Train, evaluate and index. Calling it again resumes, and computes only what has changed.

    Parameters
    ----------
    images : path or URL, or several
        Folders, archives or files. They are only read.
    out : path or URL
        The store, which holds all results.
    config : str, path or dict, default "photos"
        A preset's name, a TOML file, or its tables.
    labels : str or path, optional
        "folder", "prefix", "name", "blocks:N", "cls", "none", or a table. By default the scheme is guessed, where that
        is safe.
    label_column, path_column : str, optional
        The table's columns, if they cannot be told by their headers.
    group_column : str, optional
        The table's column of groups, each of which stays on one side of every split. By default a column such as
        `patient_id` is used if its values repeat, and "none" uses no column.
    group_pattern : str, optional
        A regular expression whose first capture in an image's path is such a group.
    overrides : dict or list of str
        Settings to change, as ``{"svm.kernel": "linear"}`` or ``["svm.kernel=linear"]``. A list as a value is a sweep.
    vocabulary : path or URL, optional
        A store or an exported model, whose vocabularies are used. Its config is then the default one.
    plugins : list of str
        Those that the `vocabulary`'s config names, and that may be imported.
    progress : Progress, optional
        For the command line, which draws it.
    **placement
        At most one of `workers`, the number to start here; `scheduler`, an address; `cluster`, a cluster file; and
        `client`, a `distributed.Client`. By default this machine gets a worker for each core.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        For a mistake in the call, the config or the input.
    BovwError
        If the work could not be done. What was finished is kept.

    Examples
    --------
    >>> model = bovwdist.run("photos/", out="work/", overrides={"svm.c": [1, 10]})
    >>> model.summary["headline"]["accuracy"]
    """
    where, progress = Placement(**placement), progress or Progress()
    if vocabulary:
        lender, settings = borrow(vocabulary, config, overrides, list(plugins))
    else:
        lender, settings = None, load_config(config, overrides).pinned()
    store = Store.at(out)
    label_request = LabelRequest.of(labels, path_column, label_column, group_column, group_pattern)
    survey = running.prepare(locations_in(images), settings, label_request, progress)
    running.run(store, survey, settings, lender, where, progress)
    return Model(store, runs.read_result(store, progress.run), settings.kind_names)


def load(store: Location, run: str | None = None, *, plugins: Iterable[str] = ()) -> "Model":
    """Open a finished run.

    Parameters
    ----------
    store : path or URL
        A store, or an exported model.
    run : str, optional
        A run's id. By default, the current run.
    plugins : list of str
        Plug-ins that the model names, and that may be imported. Installed ones need not be listed.

    Returns
    -------
    Model

    Examples
    --------
    >>> bovwdist.load("work/").predict("new.jpg")
    """
    opened = Store.open(store)
    return Model(opened, current.answering(opened, run), plugins, is_named=run is not None)


class Model(Classifying, Searching, Arrays):
    """A finished run, which labels and searches. `run` and `load` make one.

    The methods that may need workers take `progress` and `**placement` as `run` does.

    Attributes
    ----------
    run : str
        The run's id.
    summary : RunSummary
        A dictionary of its settings, its scores and what became of each file.
    classes : list of str
        Those that the classifier knows. It is empty if the run had no labels.
    """

    def __repr__(self) -> str:
        return f"Model({self.store.root!r}, run={self.run!r})"

    def _repr_html_(self) -> str:
        return model_html(self.store.root, self.summary, self.fitted)

    def evaluate(
        self,
        images: Location | Iterable[Location],
        *,
        labels: Location | None = None,
        label_column: str | None = None,
        path_column: str | None = None,
        group_column: str | None = None,
        group_pattern: str | None = None,
        unknown_rate: float = DEFAULT_UNKNOWN_RATE,
        truth: Location | None = None,
        mode: str | None = None,
        progress: Progress | None = None,
        **placement: Unpack[PlacementOptions],
    ) -> Evaluation:
        """Score the classifier on other labelled images; or with `truth`, search on queries whose right hits are known.

        Parameters
        ----------
        images : path or URL, or several
            Files, folders or archives.
        labels, label_column, path_column, group_column, group_pattern : optional
            As for `run`. By default, the run's own scheme if it fits these images, and else a guess.
        unknown_rate : float
            As for `predict`. It decides the false alarms that are counted, and has no part in the accuracy.
        truth : path or URL, optional
            A table with the columns `query` and `match`, and a row for each right hit. A query that is among the run's
            files is no hit of its own, and one without a match is not asked.
        mode : str, optional
            The search mode. By default, the config's.

        Returns
        -------
        dict
            `results`, `classes`, `confusion`, `coverage` and `unknown`, or else `retrieval`, as in the summary. The
            scores leave out the images that are related to training ones, and `as_given` has those too.

        Warns
        -----
        BovwWarning
            If the model lacks some of the classes, or some of the images are related to those it was trained on.

        Examples
        --------
        >>> model.evaluate("field-trial/")["results"][0]["accuracy"]
        >>> model.evaluate("queries/", truth="truth.csv")["retrieval"][0]["map"]
        """
        engine = ReadOnlyEngine(self.store, Placement(**placement), progress or Progress())
        if truth:
            if labels or label_column or path_column or group_column or group_pattern:
                raise InputError("--truth scores search and --labels the classifier; give one of them")
            return self._evaluate_search(engine, locations_in(images), truth, mode)
        if mode:
            raise InputError("--mode is for scoring search, which needs --truth")
        label_request = LabelRequest.of(labels, path_column, label_column, group_column, group_pattern)
        return self._evaluate_classifier(engine, locations_in(images), label_request, unknown_rate)

    def update(
        self,
        images: Location | Iterable[Location] = (),
        *,
        add: Location | Iterable[Location] = (),
        labels: Location | None = None,
        label_column: str | None = None,
        path_column: str | None = None,
        group_column: str | None = None,
        group_pattern: str | None = None,
        force: bool = False,
        refit: bool = False,
        progress: Progress | None = None,
        **placement: Unpack[PlacementOptions],
    ) -> "Model":
        """Take in added, changed, renamed and removed images, as a new run with the same vocabularies.

        Parameters
        ----------
        images : path or URL, or several
            All the sources, if they are not the run's own.
        add : path or URL, or several
            Sources to join the present ones.
        labels, label_column, path_column, group_column, group_pattern : optional
            As for `run`. By default, images are labelled as the run labelled them.
        force : bool
            Remove images even if they are most of them, or their folder cannot be seen.
        refit : bool
            Train and score the classifier again, on the present labels. Each image keeps its side of the split.

        Returns
        -------
        Model
            Of the new run. Its summary has the `changes`.

        Examples
        --------
        >>> model = model.update(add="more-photos/")
        """
        label_request = LabelRequest.of(labels, path_column, label_column, group_column, group_pattern)
        request = updating.UpdateRequest(
            locations_in(images), locations_in(add), label_request, force, refit, self._plugins
        )
        progress = progress or Progress()
        updating.update(self.store, self.summary, self._is_named, request, Placement(**placement), progress)
        return Model(self.store, runs.read_result(self.store, progress.run), self._plugins)
