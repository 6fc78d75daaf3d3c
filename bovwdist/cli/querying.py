"""Commands on a finished run's own images: their neighbours, their copies and their export."""

import itertools
from operator import itemgetter
from typing import Annotated

import typer

from bovwdist.cli import options as o
from bovwdist.errors import InputError

commands = typer.Typer()
_PREVIEW_ROWS = 20


@commands.command()
def neighbors(
    store: o.StoreArgument,
    k: Annotated[int, typer.Option("--k", metavar="K", help="Neighbours for each image.")] = 10,
    metric: Annotated[
        str | None,
        typer.Option(help="euclidean, manhattan, chebyshev, cosine, pearson, canberra, normalized, clark or chi2."),
    ] = None,
    normalize: Annotated[bool | None, typer.Option(help="Bring vectors to unit length first.")] = None,
    csv: o.Csv = None,
    run: o.Run = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    cluster: o.Cluster = None,
    as_json: o.Json = False,
) -> None:
    """Compute the exact k-NN graph of the whole collection."""
    from bovwdist.cli import terminal
    from bovwdist.model import load
    from bovwdist.report.tables import Table
    from bovwdist.serving.destinations import Destination
    from bovwdist.serving.export import write_table

    model = load(store, run)
    csv_file = Destination.checked(csv, model.store) if csv else None
    with terminal.watched() as progress:
        rows = model.neighbors(
            k, metric, normalize, progress=progress, workers=workers, scheduler=scheduler, cluster=cluster
        )
    header = ("path", "neighbor", "rank", "distance")
    if as_json:
        all_rows = list(rows)
        terminal.print_json([dict(zip(header, row, strict=True)) for row in all_rows])
        rows = iter(all_rows)  # the CSV may need them too
    if csv_file:
        write_table(csv_file, header, rows)
        terminal.tell(f"Wrote the graph to {csv}")
    elif not as_json:
        note = "These are the first rows. The graph is kept in the store, and --csv FILE writes all of it."
        first_rows = list(itertools.islice(rows, _PREVIEW_ROWS))
        terminal.print_table(Table("", header, first_rows, note))


@commands.command()
def duplicates(
    store: o.StoreArgument,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="IMAGES", help="List only copies between these and the run's. Repeatable."),
    ] = None,
    related: Annotated[
        bool, typer.Option("--related", help="List the images that are alike, but not safe to delete.")
    ] = False,
    csv: o.Csv = None,
    html: o.Html = None,
    run: o.Run = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    cluster: o.Cluster = None,
    as_json: o.Json = False,
) -> None:
    """List groups of copies, in which all but the first can be deleted without loss. Deletes nothing."""
    from bovwdist.cli import terminal
    from bovwdist.model import load
    from bovwdist.serving.destinations import Destination
    from bovwdist.serving.export import write_table
    from bovwdist.text import counted

    model = load(store, run)
    csv_file, html_file = Destination.each_checked([csv, html], model.store, against or ())
    with terminal.watched() as progress:
        found = model.find_duplicates(
            against or (), progress=progress, workers=workers, scheduler=scheduler, cluster=cluster
        )
    groups = found.related if related else found.copies
    terminal.tell(f"Found {counted(len(found.copies), 'group')} of copies. The file to keep comes first in each.")
    if conflicts := [group[0]["path"] for group in found.copies if group[0]["labels_conflict"]]:
        terminal.tell(f"The labels conflict in {counted(len(conflicts), 'group')}, such as that of {conflicts[0]}.")
    if found.related or related:
        where = "They are listed here" if related else "--related lists them"
        terminal.tell(f"Related images, which are not safe to delete: {counted(len(found.related), 'group')}. {where}.")
    if csv_file:
        columns = ("path", "kind", "width", "height", "bytes", "label", "split", "labels_conflict")
        numbered = enumerate([*found.copies, *(found.related if related else ())], 1)
        rows = ((number, *itemgetter(*columns)(copy)) for number, group in numbered for copy in group)
        write_table(csv_file, ("group", *columns), rows)
    if html_file:
        from bovwdist.report.pages import copies_page

        html_file.write(copies_page(model, found, against or ()))
    if as_json:
        terminal.print_json([[copy["path"] for copy in group] for group in groups])
    elif not csv:
        for group in groups:
            for copy in group:
                terminal.say(copy["path"])
            terminal.say()


@commands.command()
def export(
    store: o.StoreArgument,
    vectors: Annotated[str | None, typer.Option(metavar="FILE.npy", help="One row for each image.")] = None,
    table: Annotated[
        str | None, typer.Option(metavar="FILE.csv", help="Path, label, status, split and held-out prediction.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="The model alone, for `predict` and `load`.")
    ] = None,
    zarr: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="The table, vectors and stored descriptors, as a Zarr group.")
    ] = None,
    pairs: Annotated[str | None, typer.Option(metavar="FILE", help="Image pairs for COLMAP and hloc.")] = None,
    k: Annotated[int, typer.Option("--k", metavar="K", help="Pairs for each image.")] = 10,
    run: o.Run = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    cluster: o.Cluster = None,
    plugins: o.Plugins = None,
) -> None:
    """Write vectors, the table of images, the model, a Zarr group or image pairs."""
    from bovwdist.cli import terminal
    from bovwdist.launch.connect import PlacementOptions
    from bovwdist.model import load
    from bovwdist.serving.destinations import Destination
    from bovwdist.text import counted, examples

    outputs = [output for output in (vectors, table, model, zarr, pairs) if output]
    if not outputs:
        raise InputError("say what to export: --vectors, --table, --model, --zarr or --pairs")
    loaded = load(store, run, plugins=plugins or ())
    Destination.each_checked([vectors, table, zarr, pairs], loaded.store)  # before any is written
    placement: PlacementOptions = {"workers": workers, "scheduler": scheduler, "cluster": cluster}
    with terminal.watched() as progress:
        loaded.export(vectors, table, model, zarr, progress=progress, **placement)
        root, left_out = loaded.export_pairs(pairs, k, progress=progress, **placement) if pairs else (None, [])
    if pairs:
        terminal.tell(f"The names in {pairs} are relative to {root}")
    if left_out:
        terminal.tell(f"The format cannot hold the names of {counted(len(left_out), 'image')}: {examples(left_out)}")
    terminal.tell(f"Wrote {', '.join(outputs)}")
