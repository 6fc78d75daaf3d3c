"""Commands that look at a store, or look after it."""

from typing import Annotated

import typer

from bovwdist.cli import options as o
from bovwdist.errors import BovwError

commands = typer.Typer()


@commands.command()
def report(
    store: o.StoreArgument,
    html: Annotated[str, typer.Option(metavar="FILE", help="Where to write the page.")] = "report.html",
    csv: Annotated[str | None, typer.Option(metavar="FOLDER", help="Also write each table to a CSV file.")] = None,
    run: o.Run = None,
    plugins: o.Plugins = None,
) -> None:
    """Write a run's scores, tables and figures as one HTML file."""
    from bovwdist.cli.terminal import tell
    from bovwdist.export import write_table
    from bovwdist.model import load
    from bovwdist.report import pages
    from bovwdist.store import files

    model = load(store, run, plugins=plugins or ())
    with files.exporting(html) as file:
        file.write(pages.report_page(model))
    for table in pages.all_tables(model.summary) if csv else ():
        write_table(f"{csv}/{table.name}.csv", table.header, table.rows)
    tell(f"Wrote {html}")


@commands.command()
def dashboard(
    store: o.StoreArgument,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8780,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback requires a token.")] = "127.0.0.1",
    plugins: o.Plugins = None,
) -> None:
    """Serve a page that follows runs and shows their results."""
    from bovwdist.cli.terminal import tell
    from bovwdist.dashboard import serve

    serve(store, host, port, plugins or (), lambda url: tell(f"The dashboard is at {url}"))


@commands.command()
def verify(store: o.StoreArgument, as_json: o.Json = False) -> None:
    """Check every digest. What is damaged is computed again by the next run."""
    from bovwdist.cli import terminal
    from bovwdist.store import Store, upkeep
    from bovwdist.text import counted

    result = upkeep.verify(Store.open(store))
    if as_json:
        terminal.print_json(result)
    else:
        for line in (*result["damaged"], f"Checked {counted(result['checked'], 'output')}."):
            terminal.say(line)
    if result["damaged"]:
        raise BovwError(f"{counted(len(result['damaged']), 'output')} damaged; repeat the run to compute them again")


@commands.command()
def clean(
    store: o.StoreArgument,
    keep: Annotated[int | None, typer.Option(metavar="N", min=1, help="Keep only the newest N finished runs.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: o.Json = False,
) -> None:
    """Remove what no kept run refers to. By default every finished run is kept."""
    from bovwdist.cli import terminal
    from bovwdist.store import Store, upkeep
    from bovwdist.text import byte_size, counted

    result = upkeep.clean(Store.open(store), keep, dry_run)
    if as_json:
        return terminal.print_json(result)
    what = f"{counted(len(result['runs']), 'run')} and {counted(result['outputs'], 'output')}"
    terminal.say(f"{'Would remove' if dry_run else 'Removed'} {what}: {byte_size(result['bytes'])}.")
