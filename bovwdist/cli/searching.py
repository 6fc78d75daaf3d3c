"""The command that searches a finished run."""

from typing import Annotated

import typer

from bovwdist.cli import options as o

commands = typer.Typer()
Queries = Annotated[list[str], typer.Argument(metavar="QUERY...", help="Files, folders or archives.")]


@commands.command()
def search(
    store: o.StoreArgument,
    queries: Queries,
    top: Annotated[int, typer.Option(metavar="N", help="How many hits for each query.")] = 12,
    mode: o.Mode = None,
    box: Annotated[str | None, typer.Option(metavar="X,Y,W,H", help="Only this part of the upright query.")] = None,
    label: Annotated[str | None, typer.Option(metavar="NAME", help="Only images with this label are hits.")] = None,
    exclude_self: Annotated[bool, typer.Option("--exclude-self", help="A query is no hit of its own.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Re-rank by geometrically matched points.")] = False,
    csv: o.Csv = None,
    html: o.Html = None,
    run: o.Run = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    cluster: o.Cluster = None,
    plugins: o.Plugins = None,
    as_json: o.Json = False,
) -> None:
    """Find the images most like a query, or that hold its object."""
    from bovwdist.arguments import checked_box
    from bovwdist.cli import terminal
    from bovwdist.model import load
    from bovwdist.report import tables
    from bovwdist.serving.destinations import Destination
    from bovwdist.serving.export import write_hits
    from bovwdist.storage.files import without_query

    model = load(store, run, plugins=plugins or ())
    csv_file, html_file = Destination.each_checked([csv, html], model.store, queries)
    part = None if box is None else checked_box(box.split(","))
    with terminal.watched() as progress:
        hits = model.search(
            queries,
            top,
            mode,
            verify,
            box=part,
            label=label,
            exclude_self=exclude_self,
            progress=progress,
            workers=workers,
            scheduler=scheduler,
            cluster=cluster,
        )
    if not hits:
        shown = ", ".join(map(without_query, queries))
        terminal.tell(f"{shown} has no features, or its class has no images, so it matches nothing.")
    if csv_file:
        write_hits(csv_file, hits)
        terminal.tell(f"Wrote {len(hits):,} rows to {csv}")
    if html_file:
        from bovwdist.report.pages import hits_page

        html_file.write(hits_page(model, queries, hits, mode, part))
    if as_json:
        terminal.print_json(hits)
    elif hits and not csv:
        terminal.print_table(tables.hits(hits))
