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
    from bovwdist.model import load
    from bovwdist.report import pages
    from bovwdist.serving.destinations import Destination
    from bovwdist.serving.export import write_table

    model = load(store, run, plugins=plugins or ())
    page = Destination.checked(html, model.store)
    tables = pages.all_tables(model.summary) if csv else []
    files = [Destination.checked(f"{csv}/{table.name}.csv", model.store) for table in tables]
    page.write(pages.report_page(model))
    for file, table in zip(files, tables, strict=True):
        write_table(file, table.header, table.rows)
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

    serve(store, host, port, plugins or (), tell)


@commands.command()
def runs(store: o.StoreArgument, as_json: o.Json = False) -> None:
    """List each run's state, settings, score and size, and which is current."""
    from bovwdist.cli import terminal
    from bovwdist.report import tables
    from bovwdist.serving.history import list_runs
    from bovwdist.store import Store

    rows = list_runs(Store.open(store))
    if as_json:
        terminal.print_json(rows)
    elif rows:
        terminal.print_table(tables.runs(rows))
    else:
        terminal.say("The store has no runs.")


@commands.command()
def verify(store: o.StoreArgument, as_json: o.Json = False) -> None:
    """Check all that the store's runs rely on, and say how to mend what is damaged."""
    from bovwdist.cli import terminal
    from bovwdist.text import counted
    from bovwdist.upkeep import verification

    findings = verification.verify(store)
    if as_json:
        terminal.print_json(vars(findings))
    else:
        for line in (*findings.damaged, f"Checked {counted(findings.checked, 'output')}."):
            terminal.say(line)
    if findings.damaged:
        raise BovwError(f"the store is damaged in {counted(len(findings.damaged), 'place')}")


@commands.command()
def clean(
    store: o.StoreArgument,
    keep: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Keep only N finished runs: the current one and the latest.")
    ] = None,
    named: Annotated[
        list[str] | None, typer.Option("--run", metavar="ID", help="Remove this run, in any state. Repeatable.")
    ] = None,
    compact: Annotated[
        bool, typer.Option("--compact", help="Also drop work that no answer needs: samples, Gram tiles, descriptors.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: o.Json = False,
) -> None:
    """Remove what no kept run refers to. By default every finished run is kept, and all that can be resumed."""
    from bovwdist.cli import terminal
    from bovwdist.store import Store
    from bovwdist.text import byte_size, counted
    from bovwdist.upkeep import cleaning

    result = cleaning.clean(Store.open(store), keep, named or (), dry_run, compact)
    for summary in result.spared:
        why = summary["error"] if summary["state"] == "damaged" else "it may yet be resumed"
        terminal.tell(f"Run {summary['run']} is {summary['state']}, and is kept unless --run names it: {why}.")
    if as_json:
        return terminal.print_json({"runs": result.runs, "outputs": result.outputs, "bytes": result.bytes})
    what = f"{counted(len(result.runs), 'run')} and {counted(result.outputs, 'output')}"
    terminal.say(f"{'Would remove' if dry_run else 'Removed'} {what}: {byte_size(result.bytes)}.")
    for run in result.runs:
        terminal.say(f"  {run}")


@commands.command("compile")
def compile_kernels(
    levels: Annotated[
        list[str] | None, typer.Option("--level", metavar="NAME", help="Only x86-64-v3, or only x86-64-v4.")
    ] = None,
) -> None:
    """Compile all kernels into this installation, for every CPU with AVX2 or AVX-512."""
    from bovwdist.cli.terminal import tell
    from bovwdist.precompile import precompile

    compiled = precompile(levels or ())
    tell(
        f"Compiled for {' and '.join(compiled)}." if compiled else "This is no x86-64 machine, so nothing was compiled."
    )
