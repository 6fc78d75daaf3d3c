"""Commands that make a run, plan one or show its status."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from bovwdist.cli import options as o

commands = typer.Typer()
_FAILED_PATHS_SHOWN = 20  # by `status`, for each reason


@commands.command()
def demo(
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="By default, a new temporary folder.")] = None,
    workers: o.Workers = None,
    as_json: o.Json = False,
) -> None:
    """Train on views of real photographs and search them, offline."""
    import tempfile

    from bovwdist import model
    from bovwdist.cli import summary, terminal
    from bovwdist.demo import make_demo
    from bovwdist.report import pages, tables
    from bovwdist.serving.destinations import Destination

    folder = out or Path(tempfile.mkdtemp(prefix="bovwdist-demo-"))
    images, query = make_demo(folder)
    terminal.tell(f"The images are in {images}. The first run on a machine also compiles its kernels.")
    with terminal.watched() as progress:
        fitted = model.run(images, folder / "store", workers=workers, progress=progress)
    hits = fitted.search(query, top=6)
    html_file = Destination.checked(folder / "hits.html", fitted.store)
    html_file.write(pages.hits_page(fitted, query, hits))
    if as_json:
        summary.print_as_json(fitted.summary, search=hits)
    else:
        summary.print_as_text(fitted.summary)
        terminal.print_table(tables.hits(hits, f"Search for {query}, a new view of the pagoda"))
    terminal.tell("The scores are those on further simulated views of these five subjects.")
    terminal.tell(f"The hits as pictures: {folder / 'hits.html'}")
    terminal.tell(f"The dashboard: bovwdist dashboard {shlex.quote(fitted.store.root)}")


@commands.command()
def run(
    images: o.Images,
    out: o.Out,
    config: o.ConfigOption = None,
    settings: o.Settings = None,
    labels: o.Labels = None,
    label_column: o.LabelColumn = None,
    path_column: o.PathColumn = None,
    group_column: o.GroupColumn = None,
    group_pattern: o.GroupPattern = None,
    vocabulary: Annotated[
        str | None, typer.Option(metavar="STORE", help="Use the vocabularies of a store or of an exported model.")
    ] = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    cluster: o.Cluster = None,
    plugins: o.Plugins = None,
    as_json: o.Json = False,
) -> None:
    """Train, evaluate and index. Running it again resumes."""
    from bovwdist.launch.head_start import forked_workers

    # Local workers start their imports now, while this process makes the slow ones below.
    with forked_workers(is_wanted=not (scheduler or cluster)):
        from bovwdist import model
        from bovwdist.cli import summary, terminal

        with terminal.watched() as progress:
            fitted = model.run(
                images,
                out,
                config,
                overrides=settings or (),
                labels=labels,
                label_column=label_column,
                path_column=path_column,
                group_column=group_column,
                group_pattern=group_pattern,
                vocabulary=vocabulary,
                plugins=plugins or (),
                progress=progress,
                workers=workers,
                scheduler=scheduler,
                cluster=cluster,
            )
    summary.print_summary(fitted.summary, as_json)


@commands.command()
def plan(
    images: o.Images,
    out: o.Out,
    config: o.ConfigOption = None,
    settings: o.Settings = None,
    labels: o.Labels = None,
    label_column: o.LabelColumn = None,
    path_column: o.PathColumn = None,
    group_column: o.GroupColumn = None,
    group_pattern: o.GroupPattern = None,
    workers: Annotated[int | None, typer.Option(metavar="N", min=1, help="Estimate for N workers.")] = None,
    as_json: o.Json = False,
) -> None:
    """Show what a run would reuse and compute, and estimate its cost."""
    from bovwdist.cli import terminal
    from bovwdist.config.loading import load_config
    from bovwdist.engine.progress import Progress
    from bovwdist.inputs.survey import LabelRequest
    from bovwdist.pipeline import plan as planning
    from bovwdist.pipeline.run import prepare
    from bovwdist.report import tables
    from bovwdist.store import Store
    from bovwdist.text import counted

    loaded_config = load_config(config, settings or ()).pinned()
    store = Store.at(out)
    label_request = LabelRequest.of(labels, path_column, label_column, group_column, group_pattern)
    survey = prepare(images, loaded_config, label_request, Progress())
    result = planning.plan(store, survey, loaded_config, workers)
    if as_json:
        terminal.print_json(result)
        return

    image_count = counted(result["images"], "image")
    class_count = counted(result["classes"], "class", "classes")
    variant_count = counted(result["variants"], "variant")
    terminal.say(f"{image_count}, {class_count} (labels: {result['labels']}), {variant_count}")
    terminal.print_table(tables.planned_tasks(result))
    if result["steps"]:
        terminal.print_table(tables.planned_costs(result))
    else:
        terminal.say("Nothing is left to compute.")


@commands.command()
def status(
    store: o.StoreArgument,
    run: o.Run = None,
    everything: Annotated[bool, typer.Option("--all", help="List up to 1,000 failed files for each reason.")] = False,
    as_json: o.Json = False,
) -> None:
    """Show a run's progress or outcome, and its failures by reason."""
    from bovwdist.cli.summary import print_as_json, print_as_text
    from bovwdist.store import Store, current

    opened = Store.open(store)
    summary = current.of_interest(opened, run)
    current_run = current.known_current_run(opened)
    if as_json:
        print_as_json(summary, current_run=current_run)
    else:
        paths_shown = None if everything else _FAILED_PATHS_SHOWN
        print_as_text(summary, paths_shown=paths_shown, with_stages=True, current_run=current_run)


@commands.command()
def update(
    store: o.StoreArgument,
    images: Annotated[list[str] | None, typer.Argument(help="All sources, if they are not the run's own.")] = None,
    add: Annotated[
        list[str] | None, typer.Option(metavar="IMAGES", help="A source beside the present ones. Repeatable.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Remove images even if they are most, or their folder cannot be seen.")
    ] = False,
    refit: Annotated[
        bool, typer.Option("--refit", help="Also train and score the classifier again, on the same vocabularies.")
    ] = False,
    labels: o.Labels = None,
    label_column: o.LabelColumn = None,
    path_column: o.PathColumn = None,
    group_column: o.GroupColumn = None,
    group_pattern: o.GroupPattern = None,
    run: o.Run = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    cluster: o.Cluster = None,
    plugins: o.Plugins = None,
    as_json: o.Json = False,
) -> None:
    """Take in added, changed, renamed and removed images. Only new ones are encoded."""
    from bovwdist.launch.head_start import forked_workers

    with forked_workers(is_wanted=not (scheduler or cluster)):
        from bovwdist.cli import summary, terminal
        from bovwdist.model import load

        model = load(store, run, plugins=plugins or ())
        with terminal.watched() as progress:
            updated = model.update(
                images or (),
                add=add or (),
                force=force,
                refit=refit,
                labels=labels,
                label_column=label_column,
                path_column=path_column,
                group_column=group_column,
                group_pattern=group_pattern,
                progress=progress,
                workers=workers,
                scheduler=scheduler,
                cluster=cluster,
            )
    summary.print_summary(updated.summary, as_json)
