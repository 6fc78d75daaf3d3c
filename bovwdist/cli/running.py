"""Commands that make a run, or tell of one."""

import contextlib
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from bovwdist.cli import options as o

commands = typer.Typer()


@commands.command()
def demo(
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="By default, a new temporary folder.")] = None,
    workers: o.Workers = None,
    as_json: o.Json = False,
) -> None:
    """Train on views of real photographs and search them, offline."""
    import tempfile

    from bovwdist import demo as photographs
    from bovwdist import model
    from bovwdist.cli import summary, terminal
    from bovwdist.report import pages, tables
    from bovwdist.serving.destinations import Destination

    folder = out or Path(tempfile.mkdtemp(prefix="bovwdist-demo-"))
    images, query = photographs.make_demo(folder)
    terminal.tell(f"The images are in {images}. The first run on a machine also compiles its kernels.")
    with terminal.watched() as progress:
        fitted = model.run(images, folder / "store", workers=workers, progress=progress)
    hits = fitted.search(query, top=6)
    Destination.checked(folder / "hits.html", fitted.store).write(pages.hits_page(fitted, query, hits))
    summary.print_summary(fitted.summary, as_json, search=hits)
    if not as_json:
        terminal.print_table(tables.hits(hits, f"Search for {query}, a new view of the pagoda"))
    terminal.tell("The views of a class overlap, so these scores show that the parts work, and no more.")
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
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    cluster: o.Cluster = None,
    as_json: o.Json = False,
) -> None:
    """Train, evaluate and index. Running it again resumes."""
    from bovwdist.launch.head_start import forked_workers

    with contextlib.nullcontext() if scheduler or cluster else forked_workers():
        from bovwdist import model
        from bovwdist.cli import summary, terminal

        where: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "cluster": cluster}
        labelling: dict[str, Any] = {"labels": labels, "label_column": label_column, "path_column": path_column}
        with terminal.watched() as progress:
            fitted = model.run(images, out, config, overrides=settings or (), progress=progress, **labelling, **where)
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

    chosen, store = load_config(config, settings or ()), Store.at(out)
    found = prepare(images, chosen, LabelRequest.of(labels, path_column, label_column), Progress())
    result = planning.plan(store, found, chosen, workers)
    if as_json:
        return terminal.print_json(result)
    counts = counted(result["images"], "image"), counted(result["classes"], "class", "classes")
    terminal.say(f"{counts[0]}, {counts[1]} (labels: {result['labels']}), {counted(result['variants'], 'variant')}")
    for table in tables.plan(result):
        terminal.print_table(table)
    if not result["steps"]:
        terminal.say("Nothing is left to compute.")


@commands.command()
def status(
    store: o.StoreArgument,
    run: o.Run = None,
    everything: Annotated[bool, typer.Option("--all", help="List up to 1,000 failed files for each reason.")] = False,
    as_json: o.Json = False,
) -> None:
    """Show a run's progress or outcome, and its failures by reason."""
    from bovwdist.cli.summary import print_summary
    from bovwdist.store import Store, current

    opened = Store.open(store)
    summary = current.of_interest(opened, run)
    print_summary(
        summary,
        as_json,
        paths_shown=1000 if everything else 20,
        with_stages=True,
        current_run=current.known_current_run(opened),
    )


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
    labels: o.Labels = None,
    label_column: o.LabelColumn = None,
    path_column: o.PathColumn = None,
    run: o.Run = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    cluster: o.Cluster = None,
    plugins: o.Plugins = None,
    as_json: o.Json = False,
) -> None:
    """Take in added, changed, renamed and removed images, without refitting."""
    from bovwdist.cli import summary, terminal
    from bovwdist.model import load

    model = load(store, run, plugins=plugins or ())
    where: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "cluster": cluster}
    labelling: dict[str, Any] = {"labels": labels, "label_column": label_column, "path_column": path_column}
    with terminal.watched() as progress:
        updated = model.update(images or (), add=add or (), force=force, progress=progress, **labelling, **where)
    summary.print_summary(updated.summary, as_json)
