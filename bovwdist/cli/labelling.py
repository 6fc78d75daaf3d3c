"""Commands that label new images, score a model on them, and look for wrong labels."""

from operator import itemgetter
from typing import Annotated

import typer

from bovwdist.cli import options as o

commands = typer.Typer()
_PRINTED_SUSPECTS = 50


@commands.command()
def predict(
    store: o.StoreArgument,
    images: o.Images,
    min_score: Annotated[
        float, typer.Option(metavar="P", help="Leave an image that scores less unlabelled, with the status unsure.")
    ] = 0,
    unknown_rate: o.UnknownRate = 0.02,
    csv: o.Csv = None,
    run: o.Run = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    cluster: o.Cluster = None,
    plugins: o.Plugins = None,
    as_json: o.Json = False,
) -> None:
    """Label new images, and call those that are unlike every class unknown."""
    from bovwdist.artifacts.status import Status, by_reason, require_most_readable
    from bovwdist.cli import terminal
    from bovwdist.model import load
    from bovwdist.report import tables
    from bovwdist.serving.destinations import Destination
    from bovwdist.serving.export import write_table

    model = load(store, run, plugins=plugins or ())
    csv_file = Destination.checked(csv, model.store, images) if csv else None
    with terminal.watched() as progress:
        rows = model.predict(
            images,
            min_score=min_score,
            unknown_rate=unknown_rate,
            progress=progress,
            workers=workers,
            scheduler=scheduler,
            cluster=cluster,
        )
    if csv_file:
        header = list(rows[0])
        write_table(csv_file, header, (list(row.values()) for row in rows))
        terminal.tell(f"Wrote {len(rows):,} rows to {csv}")
    if as_json:
        terminal.print_json(rows)
    elif not csv:
        terminal.print_table(tables.predictions(rows))
    reasons = {str(row["path"]): str(row["reason"]) for row in rows if row["status"] == Status.FAILED}
    require_most_readable(len(rows) - len(reasons), by_reason(reasons))


@commands.command()
def evaluate(
    store: o.StoreArgument,
    images: o.Images,
    labels: o.Labels = None,
    label_column: o.LabelColumn = None,
    path_column: o.PathColumn = None,
    group_column: o.GroupColumn = None,
    group_pattern: o.GroupPattern = None,
    unknown_rate: o.UnknownRate = 0.02,
    truth: Annotated[
        str | None, typer.Option(metavar="FILE", help="Score search instead, by a table with columns query and match.")
    ] = None,
    mode: o.Mode = None,
    run: o.Run = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    cluster: o.Cluster = None,
    plugins: o.Plugins = None,
    as_json: o.Json = False,
) -> None:
    """Score the saved model on other labelled images, or search on known hits."""
    from bovwdist.cli import summary, terminal
    from bovwdist.model import load

    model = load(store, run, plugins=plugins or ())
    with terminal.watched() as progress:
        evaluation = model.evaluate(
            images,
            labels=labels,
            label_column=label_column,
            path_column=path_column,
            group_column=group_column,
            group_pattern=group_pattern,
            unknown_rate=unknown_rate,
            truth=truth,
            mode=mode,
            progress=progress,
            workers=workers,
            scheduler=scheduler,
            cluster=cluster,
        )
    if as_json:
        terminal.print_json(evaluation)
    else:
        summary.print_evaluation(evaluation, model.summary)


@commands.command()
def audit(
    store: o.StoreArgument,
    csv: o.Csv = None,
    html: o.Html = None,
    run: o.Run = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    cluster: o.Cluster = None,
    as_json: o.Json = False,
) -> None:
    """List the labels that are probably wrong, the most suspect first. Changes none."""
    from bovwdist.launch.head_start import forked_workers

    with forked_workers(is_wanted=not (scheduler or cluster)):
        from bovwdist.cli import terminal
        from bovwdist.model import load
        from bovwdist.report import tables
        from bovwdist.serving.destinations import Destination
        from bovwdist.serving.export import write_table
        from bovwdist.text import counted

        model = load(store, run)
        csv_file, html_file = Destination.each_checked([csv, html], model.store)
        with terminal.watched() as progress:
            suspects = model.audit(progress=progress, workers=workers, scheduler=scheduler, cluster=cluster)
    terminal.tell(f"Another class scores higher than the label for {counted(len(suspects), 'image')}.")
    if csv_file:
        write_table(csv_file, tables.SUSPECT_COLUMNS, map(itemgetter(*tables.SUSPECT_COLUMNS), suspects))
    if html_file:
        from bovwdist.report.pages import audit_page

        html_file.write(audit_page(model, suspects))
    if as_json:
        terminal.print_json(suspects)
    elif suspects and not csv:
        terminal.print_table(tables.suspects(suspects, _PRINTED_SUSPECTS))
